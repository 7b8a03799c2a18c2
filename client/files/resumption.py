"""Keep, beside a share's partial download, what the next `get` needs to go on with it."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ecmsg import locking
from ecmsg.client.files.reservations import read_own
from ecmsg.durable import replacing
from ecmsg.errors import EcmsgError, InvalidInput
from ecmsg.protocol.encoding import Id, Record, decode, encode
from ecmsg.protocol.shares import DescriptorBox


class Named(Record, frozen=True):
    """The name that a finished download was about to get, and how to recognise it there."""

    name: str
    hash: bytes
    renamed: dict[str, str]


class Resumption(Record, frozen=True):
    # Kept here too, for a folder that outlasts its machine, as a container's volume does.
    download_id: Id
    # With it the partial file can be found and removed, even when the share is gone.
    sealed_descriptor: DescriptorBox
    named: Named | None = None


class ResumptionFile:
    def __init__(self, folder: Path, share: bytes) -> None:
        self._path = folder / f".ecmsg-{share[:12].hex()}.share"
        self._draft, self._lock = self._path.with_suffix(".new"), self._path.with_suffix(".lock")

    def has_traces(self) -> bool:
        return os.path.lexists(self._path) or os.path.lexists(self._lock)

    def read(self) -> Resumption | None:
        with suppress(InvalidInput):
            return decode(read_own(self._path), Resumption)
        return None

    def write(self, resumption: Resumption) -> None:
        self._draft.unlink(missing_ok=True)
        with replacing(self._path, self._draft) as file:
            file.write(encode(resumption))

    def remove(self) -> None:
        self._draft.unlink(missing_ok=True)
        self._path.unlink(missing_ok=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep out any other download of this share into this folder, which is made if need be."""
        with ExitStack() as stack:
            try:
                stack.enter_context(locking.holding(self._lock, remove=True))
            except locking.Taken:
                raise EcmsgError(
                    f"another ecmsg process is downloading this share into {self._path.parent}",
                    hint="let it finish",
                    code="busy",
                ) from None
            yield
