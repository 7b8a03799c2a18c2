"""Read and write a large file past the system's cache.

Its bytes are used once. Caching them takes more processor time than encrypting them, pushes out
what other programs need, and leaves a long wait for the sync at the end.
"""

import errno
import mmap
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from pathlib import Path

# Offsets must be multiples of this. So must lengths and addresses, which `BulkFile` sees to.
SECTOR_SIZE = 4096
_HUGE_PAGE_SIZE = 2**21
_SLOW_TO_FREE = 2**26


def whole_sectors(size: int) -> int:
    return -(-size // SECTOR_SIZE) * SECTOR_SIZE


def remove(path: Path) -> None:
    """Delete a file. A large one's space is freed on a thread, since that takes long."""
    if os.name == "posix" and path.stat().st_size >= _SLOW_TO_FREE:
        file = FileIO(path, "r+")
        path.unlink()
        threading.Thread(target=_free, args=(file,), daemon=True).start()
    else:
        path.unlink()


def _free(file: FileIO) -> None:
    """Empty a file that has no name left, or whoever still has it open would keep its space."""
    with file, suppress(OSError):
        if not os.fstat(file.fileno()).st_nlink:
            file.truncate(0)


def _memory(size: int) -> mmap.mmap:
    return mmap.mmap(-1, size, access=mmap.ACCESS_COPY)


def _contiguous_memory(size: int) -> mmap.mmap:
    """A disk takes a huge page in one piece, and a MiB of ordinary pages in 256."""
    memory = _memory(max(size, _HUGE_PAGE_SIZE))
    if sys.platform == "linux":
        with suppress(OSError):  # Not every kernel has them.
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


class BulkFile:
    """An open file that is used in pieces of up to `longest` bytes."""

    def __init__(self, file: FileIO, longest: int, *, cached: bool = False) -> None:
        self._file = file
        size = whole_sectors(longest)
        self._buffer = memoryview(_memory(size) if cached else _contiguous_memory(size))
        self._bypass_cache(not cached)

    def write_at(self, offset: int, data: bytes | memoryview) -> None:
        """Write `data`, and zeros up to the end of its last sector."""
        view = self._buffer[: whole_sectors(len(data))]
        view[: len(data)], view[len(data) :] = data, bytes(len(view) - len(data))
        self._file.seek(offset)
        while view:
            view = view[self._move(self._file.write, view) :]

    def read_at(self, offset: int, size: int) -> memoryview:
        """Return up to `size` bytes, in a buffer that the next call uses again."""
        self._file.seek(offset)
        count = self._move(self._file.readinto, self._buffer[: whole_sectors(size)])
        return self._buffer[: min(count, size)]

    def _move(self, call: Callable[[memoryview], int | None], view: memoryview) -> int:
        try:
            return call(view) or 0
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
        self._bypass_cache(False)  # This file system wants other alignments.
        return call(view) or 0

    def _bypass_cache(self, bypass: bool) -> None:
        if sys.platform == "linux":
            import fcntl

            with suppress(OSError):  # Not every file system can.
                others = fcntl.fcntl(self._file, fcntl.F_GETFL) & ~os.O_DIRECT
                fcntl.fcntl(self._file, fcntl.F_SETFL, others | (os.O_DIRECT if bypass else 0))
