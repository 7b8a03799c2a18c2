"""Save a shared text as a private file."""

import os
from contextlib import suppress

from ecmsg import folders
from ecmsg.client.files import placing
from ecmsg.client.files.reservations import write_new
from ecmsg.errors import InvalidInput
from ecmsg.folders import StrPath
from ecmsg.protocol.symmetric import digest


class TextFile:
    """The file `out`, or if that is a folder, a file in it that is named after the share."""

    def __init__(self, out: StrPath, share: bytes, download_id: bytes) -> None:
        self.path = folders.expanded(out)
        if self.path.is_dir() or os.fspath(out).endswith(("/", os.sep)):
            self.path /= f"share-{share[:4].hex()}.txt"
        self._draft = self.path.with_name(f".ecmsg-{digest('draft', download_id)[:12].hex()}.part")

    def check_free(self) -> None:
        if os.path.lexists(self.path):
            raise self._taken()
        self.path.parent.mkdir(parents=True, exist_ok=True)

    def save(self, contents: bytes) -> None:
        """Give the path these contents, unless an earlier try has. Nothing is overwritten."""
        self.remove_draft()
        if self._holds(contents):
            return
        self.check_free()
        try:
            write_new(self._draft, contents)
            placing.move_new(self._draft, self.path)
        except FileExistsError:
            raise self._taken() from None
        finally:
            self.remove_draft()

    def remove_draft(self) -> None:
        with suppress(OSError):
            self._draft.unlink()

    def _holds(self, contents: bytes) -> bool:
        is_alike = self.path.is_file() and self.path.stat().st_size == len(contents)
        return is_alike and self.path.read_bytes() == contents

    def _taken(self) -> InvalidInput:
        return InvalidInput(
            f"{self.path} exists already, and was left as it is",
            hint="choose another --out",
            code="exists",
        )
