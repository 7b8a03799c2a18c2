"""The seam between the relay's rules and where chunks lie, and its form as a folder.

A store knows a blob only by its `Blob.place`. How far it is whole stands in the database.
"""

import errno
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Protocol

from ecmsg import bulk_file
from ecmsg.bulk_file import BulkFile, whole_sectors
from ecmsg.durable import sync_folder, sync_open_file
from ecmsg.errors import Refused
from ecmsg.protocol.files import SEALED_CHUNK_SIZE
from ecmsg.server.database import storage_full

BLOB_NAME = re.compile("[0-9a-f]{32}|[0-9a-f]{48}")
_SUFFIX = ".blob"
_SLOT_SIZE = whole_sectors(SEALED_CHUNK_SIZE)

Chunk = bytes | memoryview


def incomplete_blob() -> Refused:
    return Refused("some of the file's chunks are missing", code="incomplete_blob")


def chunk_count(size: int) -> int:
    return -(-size // SEALED_CHUNK_SIZE)


class ChunkStore(Protocol):
    def put(self, blob: bytes, first: int, chunks: Iterable[Chunk]) -> None:
        """Store the chunks from number `first` on, so that they would outlive a power cut."""

    def get(self, blob: bytes, size: int, indexes: range) -> Iterator[Chunk]:
        """Yield chunks of a blob of `size` bytes, up to any that is lost.

        Each may be overwritten by the next.
        """

    def delete(self, blob: bytes) -> None: ...

    def blobs(self) -> list[bytes]: ...

    def free_space(self) -> int | None: ...


class FolderStore:
    """One file for each blob, with each chunk in a slot of whole sectors.

    Writers need no lock, on one node or several: a chunk that is sent twice is the same both times.
    """

    def __init__(self, root: Path) -> None:
        root.mkdir(0o700, parents=True, exist_ok=True)
        self._root = root
        for path in list(root.iterdir()):
            if BLOB_NAME.fullmatch(path.name) and path.is_dir():
                self._convert(path)

    def put(self, blob: bytes, first: int, chunks: Iterable[Chunk]) -> None:
        try:
            with FileIO(self._path(blob), "r+", opener=None if first else _creating) as file:
                slots = BulkFile(file, _SLOT_SIZE)
                for index, chunk in enumerate(chunks, first):
                    slots.write_at(index * _SLOT_SIZE, chunk)
                sync_open_file(file)
        except FileNotFoundError:
            raise incomplete_blob() from None
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise storage_full() from None
            raise
        if not first:
            sync_folder(self._root)

    def get(self, blob: bytes, size: int, indexes: range) -> Iterator[Chunk]:
        with suppress(FileNotFoundError), FileIO(self._path(blob)) as file:
            slots = BulkFile(file, _SLOT_SIZE)
            for index in indexes:
                length = min(SEALED_CHUNK_SIZE, size - index * SEALED_CHUNK_SIZE)
                if len(chunk := slots.read_at(index * _SLOT_SIZE, length)) < length:
                    return
                yield chunk

    def delete(self, blob: bytes) -> None:
        # Windows deletes no file that is being read. The sweep comes back for it.
        with suppress(FileNotFoundError, PermissionError):
            bulk_file.remove(self._path(blob))

    def blobs(self) -> list[bytes]:
        names = (path.stem for path in self._root.glob(f"*{_SUFFIX}"))
        return [bytes.fromhex(name) for name in names if BLOB_NAME.fullmatch(name)]

    def free_space(self) -> int:
        return shutil.disk_usage(self._root).free

    def _path(self, blob: bytes) -> Path:
        return self._root / f"{blob.hex()}{_SUFFIX}"

    def _convert(self, folder: Path) -> None:
        """Join a folder of chunks from before 2.0. A crash or another node only repeats this."""
        blob = bytes.fromhex(folder.name)
        self.put(blob, 0, [])
        indexes = []
        with suppress(FileNotFoundError):
            indexes = sorted(int(path.name) for path in folder.iterdir() if path.name.isdigit())
        for index in indexes:
            with suppress(FileNotFoundError):
                path = folder / str(index)
                self.put(blob, index, [path.read_bytes()])
                path.unlink()  # At once, since the disk may have no room for a second copy.
        shutil.rmtree(folder, ignore_errors=True)


def _creating(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o600)
