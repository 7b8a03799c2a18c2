"""Collect a download on disk, from one attempt to the next."""

import os
import shutil
import stat
import struct
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from io import FileIO

from ecmsg.bulk_file import BulkFile, whole_sectors
from ecmsg.durable import sync_open_file
from ecmsg.folders import Downloads, of_any_length
from ecmsg.protocol.files import Offer
from ecmsg.protocol.stream import BLOCK_SIZE, Place, block_count, longest_frames
from ecmsg.protocol.symmetric import digest

_OFFSET = struct.Struct(">Q")
# A smaller file may well be read again soon, and a folder's is at once.
_SMALLEST_UNCACHED = 16 * BLOCK_SIZE
# With no cache each write waits for the disk, so a thread does that, up to so many blocks behind.
_WRITES_BEHIND = 4


class Disturbed(OSError):
    """Somebody else has removed or changed what was downloaded so far."""

    def __init__(self) -> None:
        super().__init__("a download was removed or changed before it was complete")


class Partial:
    """The hidden files of one download. No sender can choose their names."""

    def __init__(self, downloads: Downloads, reader: bytes, offer: Offer) -> None:
        stem = digest("partial", reader, offer.blob, offer.key)[:12].hex()
        self.downloads, self.folder, self.offer = downloads, downloads.path, offer
        # The blocks so far; where in the stream each one's frame ended; and a folder, unpacked.
        self.blocks, self.offsets, self.tree = (
            of_any_length(self.folder) / f".ecmsg-{stem}.{ending}"
            for ending in ("part", "ends", "tree")
        )

    def kept(self) -> Place:
        """Return how much need not come again. The last block always does, with the padding."""
        with suppress(OSError), self.offsets.open("rb") as offsets:
            listed, status = os.fstat(offsets.fileno()).st_size, self.blocks.lstat()
            count = min(listed // _OFFSET.size, status.st_size // BLOCK_SIZE)
            # After a crash, it may be a second name of the user's file.
            if 0 < count < block_count(self.offer.size) and _is_alone(status):
                offsets.seek((count - 1) * _OFFSET.size)
                [offset] = _OFFSET.unpack(offsets.read(_OFFSET.size))
                return Place(count, offset) if offset <= longest_frames(count) else Place()
        return Place()

    def remove(self) -> None:
        for folder in (self.tree, self.tree.with_suffix(".mode")):
            shutil.rmtree(folder, ignore_errors=True)
        for path in (self.offsets, self.blocks):
            with suppress(OSError):
                path.unlink()


def _is_alone(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) and status.st_nlink < 2


def _open_privately(path: str, flags: int) -> int:
    """It only appends: if somebody cuts the file short, it stays so, and gets no hole of zeros."""
    return os.open(path, flags | os.O_APPEND | getattr(os, "O_NOFOLLOW", 0), 0o600)


class OpenPartial:
    """Adds blocks to a partial download, behind the first `kept`."""

    def __init__(self, partial: Partial, kept: int) -> None:
        self._partial, self._count, offer = partial, kept, partial.offer
        partial.downloads.make()
        if not kept:
            partial.remove()
        with ExitStack() as opened:
            mode = "r+" if kept else "x+"
            self._file = opened.enter_context(FileIO(partial.blocks, mode, opener=_open_privately))
            self._file.truncate(kept * BLOCK_SIZE)
            self._offsets = None
            if offer.size > BLOCK_SIZE:
                self._offsets = opened.enter_context(
                    FileIO(partial.offsets, "a", opener=_open_privately)
                )
                self._offsets.truncate(kept * _OFFSET.size)
            cached = offer.folder or offer.size < _SMALLEST_UNCACHED
            self._bulk = BulkFile(self._file, min(BLOCK_SIZE, offer.size + 1), cached=cached)
            self._writer = None
            if not cached:
                from concurrent.futures import ThreadPoolExecutor  # Slow to import.

                self._writer = opened.enter_context(ThreadPoolExecutor(1))
            # Each waits for a write that has been started, and raises if that failed.
            self._writes: deque[Callable[[], None]] = deque()
            self.close = opened.pop_all().close

    def kept_blocks(self) -> Iterator[bytes]:
        for number in range(self._count):
            yield bytes(self._bulk.read_at(number * BLOCK_SIZE, BLOCK_SIZE))

    def append(self, block: bytes, end: Place) -> None:
        """A write that fails may be raised only by a later call."""
        if self._writer:
            self._writes.append(self._writer.submit(self._write, block, end).result)
            self._await_writes(_WRITES_BEHIND)
        else:
            self._write(block, end)

    def _await_writes(self, left: int) -> None:
        while len(self._writes) > left:
            self._writes.popleft()()

    def _write(self, block: bytes, end: Place) -> None:
        self._check(self._count * BLOCK_SIZE)
        self._bulk.write_at(self._count * BLOCK_SIZE, block)
        self._count += 1
        if self._offsets and self._count < block_count(self._partial.offer.size):
            self._offsets.write(_OFFSET.pack(end.offset))

    def finish(self) -> None:
        """Put it on disk, and check that its name still leads to all that was written."""
        offer = self._partial.offer
        self._await_writes(0)
        self._check(whole_sectors(offer.size))
        self._file.truncate(offer.size)
        if not offer.folder:
            sync_open_file(self._file)
        self.close()

    def _check(self, written: int) -> None:
        with suppress(FileNotFoundError):
            named, opened = self._partial.blocks.lstat(), os.fstat(self._file.fileno())
            if os.path.samestat(named, opened) and named.st_size == written:
                return
        raise Disturbed
