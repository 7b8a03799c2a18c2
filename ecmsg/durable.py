"""Writing files so that a crash leaves the old one or the new one, never half."""

import errno
import os
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO, RawIOBase
from pathlib import Path
from typing import BinaryIO

PARTIAL_PREFIX = ".partial-"
# Up to so many are synced one by one, which does not wait for other programs' writes.
_FEW_ENTRIES = 64
# The types of ext4, XFS, Btrfs, F2FS and overlayfs. FUSE, for one, would ignore the call.
_SYNCED_WHOLE = 0xEF53, 0x58465342, 0x9123683E, 0xF2F52010, 0x794C7630
_WINDOWS_PAUSES = 0.01, 0.05, 0.2, 0.5, 1


def sync_folder(folder: Path) -> None:
    """Make the folder's names durable. Windows has no such call, and needs none."""
    if os.name == "posix":
        sync_file(folder)


def sync_file(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
    try:
        _sync(descriptor)
    finally:
        os.close(descriptor)


def sync_open_file(file: BinaryIO | FileIO) -> None:
    file.flush()
    _sync(file.fileno())


def write_all(stream: BinaryIO, data: bytes) -> None:
    """Write and flush. A stream without a buffer may take only a part, and raise nothing."""
    if not isinstance(stream, RawIOBase):
        stream.write(data)
        stream.flush()
        return
    left = memoryview(data)
    while left:
        if (written := stream.write(left)) is None:
            raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN))
        left = left[written:]


def _sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # Its fsync stops at the drive's cache.
        import fcntl

        with suppress(OSError):  # Not every file system can do more.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_tree(root: Path, entries: int) -> None:
    """Make a folder durable, with its so many entries."""
    if entries > _FEW_ENTRIES and _sync_file_system(root):
        return
    for where, _, names in os.walk(root):
        for name in names:
            sync_file(Path(where, name))
        sync_folder(Path(where))


def _sync_file_system(path: Path) -> bool:
    """Sync everything beside `path` in one go, if the system can. Only Linux has the call."""
    if sys.platform != "linux":
        return False
    import ctypes

    descriptor = os.open(path, os.O_RDONLY)
    try:
        libc, status = ctypes.CDLL(None, use_errno=True), ctypes.create_string_buffer(256)
        libc.fstatfs(descriptor, status)
        if ctypes.c_uint32.from_buffer(status).value not in _SYNCED_WHOLE:
            return False
        if libc.syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
        return True
    finally:
        os.close(descriptor)


def partial_beside(path: Path) -> Path:
    return path.with_name(f"{PARTIAL_PREFIX}{secrets.token_hex(8)}")


def _replace(source: Path, target: Path) -> None:
    """Windows replaces no file that is open, so give a reader or a virus scanner a moment."""
    for pause in _WINDOWS_PAUSES if os.name == "nt" else ():
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)


@contextmanager
def replacing(path: Path, partial: Path | None = None) -> Iterator[BinaryIO]:
    """Write a private file, `partial`, that takes the name `path` once it is whole and on disk."""
    partial = partial or partial_beside(path)
    try:
        partial.touch(0o600, exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        with partial.open("wb") as file:
            yield file
            sync_open_file(file)
        _replace(partial, path)
        sync_folder(path.parent)
    finally:
        partial.unlink(missing_ok=True)
