"""The seam between the relay's rules and where chunks lie, and its form as a folder."""

import errno
import os
import re
import secrets
import shutil
from pathlib import Path
from typing import Protocol

from ecmsg.durable import sync_folder
from ecmsg.server.database import storage_full

BLOB_NAME = re.compile("[0-9a-f]{32}")


class ChunkStore(Protocol):
    def put(self, blob: bytes, index: int, data: bytes) -> None:
        """Store a chunk whole or not at all."""

    def get(self, blob: bytes, index: int) -> bytes | None: ...

    def stored(self, blob: bytes) -> list[int]:
        """The chunks that would outlive a power cut."""

    def delete(self, blob: bytes) -> None: ...

    def blobs(self) -> list[bytes]: ...

    def free_space(self) -> int | None: ...


class FolderStore:
    def __init__(self, root: Path) -> None:
        root.mkdir(0o700, parents=True, exist_ok=True)
        self._root = root

    def put(self, blob: bytes, index: int, data: bytes) -> None:
        folder = self._root / blob.hex()
        partial = folder / f"partial-{secrets.token_hex(8)}"
        try:
            folder.mkdir(exist_ok=True)
            with partial.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(folder / str(index))
        except OSError as error:
            partial.unlink(missing_ok=True)
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise storage_full() from None
            raise

    def get(self, blob: bytes, index: int) -> bytes | None:
        try:
            return (self._root / blob.hex() / str(index)).read_bytes()
        except FileNotFoundError:
            return None

    def stored(self, blob: bytes) -> list[int]:
        folder = self._root / blob.hex()
        try:
            indexes = sorted(int(path.name) for path in folder.iterdir() if path.name.isdigit())
            sync_folder(folder)
        except FileNotFoundError:
            return []
        sync_folder(self._root)
        return indexes

    def delete(self, blob: bytes) -> None:
        shutil.rmtree(self._root / blob.hex(), ignore_errors=True)

    def blobs(self) -> list[bytes]:
        names = (path.name for path in self._root.iterdir())
        return [bytes.fromhex(name) for name in names if BLOB_NAME.fullmatch(name)]

    def free_space(self) -> int:
        return shutil.disk_usage(self._root).free
