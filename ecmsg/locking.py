"""Lock a file against other threads and processes. The system frees the lock if its holder dies."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

_POLL_SECONDS = 0.005


class Taken(OSError):
    """Another thread or process holds the lock."""


if sys.platform == "win32":
    import msvcrt

    _OPEN_FLAGS = 0

    def _lock(file: FileIO) -> None:
        try:
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        except OSError:  # Not every C runtime says why.
            raise BlockingIOError from None

    def _unlock(file: FileIO) -> None:
        msvcrt.locking(file.fileno(), msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    _OPEN_FLAGS = os.O_NOFOLLOW

    def _lock(file: FileIO) -> None:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _unlock(file: FileIO) -> None:
        fcntl.flock(file, fcntl.LOCK_UN)


# A forked child shares these files, and would keep their locks after its parent's death.
_open_files: set[FileIO] = set()


def _close_inherited() -> None:
    while _open_files:
        _open_files.pop().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited)


@contextmanager
def holding(path: Path, seconds: float = 0, *, remove: bool = False) -> Iterator[None]:
    """Hold the lock at `path`, or raise `Taken` after waiting so many seconds for it.

    The file and its folder are made if need be. With `remove`, the file is deleted at the end.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + seconds
    while not (file := _locked_file(path)):
        if time.monotonic() >= deadline:
            raise Taken(f"{path} is locked")
        time.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        if not file.closed:  # It is closed in a forked child, whose lock this never was.
            _release(file, path, remove)


def _locked_file(path: Path) -> FileIO | None:
    file = FileIO(os.open(path, os.O_RDWR | os.O_CREAT | _OPEN_FLAGS, 0o600), "r+")
    _open_files.add(file)
    try:
        with suppress(BlockingIOError, PermissionError, FileNotFoundError):
            _lock(file)
            # The last holder may have removed the file since it was opened here.
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                return file
    except BaseException:
        _close(file)
        raise
    _close(file)
    return None


def _release(file: FileIO, path: Path, remove: bool) -> None:
    try:
        if remove and sys.platform != "win32":
            _remove(path)  # While it is still ours, or it could be the next holder's.
        _unlock(file)
    finally:
        _close(file)
    if remove and sys.platform == "win32":
        _remove(path)  # Windows refuses this while anybody has the file open.


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _close(file: FileIO) -> None:
    _open_files.discard(file)
    file.close()
