"""Where a download's blocks go: into a folder, or into a stream."""

import errno
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

from ecmsg.client.files import placing, quarantine, room, unpacking
from ecmsg.client.files.partial import Disturbed, OpenPartial, Partial
from ecmsg.client.files.saved import Survey
from ecmsg.protocol.files import Offer
from ecmsg.protocol.stream import BLOCK_SIZE, Place, hash_of


class OverMaxSize(Exception):
    pass


class Sink(Protocol):
    def kept(self) -> Place:
        """Say how much an earlier attempt has left."""

    def open(self, kept: Place) -> Iterator[bytes]:
        """Get ready to go on from there, and yield the blocks that are kept."""

    def write(self, block: bytes, end: Place) -> None: ...

    def finish(self, offer: Offer) -> None:
        """Called when all has come and its hash is right."""

    def close(self) -> None: ...

    def discard(self) -> bool:
        """Drop what was written, and say whether that could be done."""


class IntoStream:
    """Passes on each block as it comes. Each is authentic, but the hash is checked only last."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write = write

    def kept(self) -> Place:
        return Place()

    def open(self, kept: Place) -> Iterator[bytes]:
        yield from ()

    def write(self, block: bytes, end: Place) -> None:
        self._write(block)

    def finish(self, offer: Offer) -> None:
        pass

    def close(self) -> None:
        pass

    def discard(self) -> bool:
        return False


class IntoFolder:
    """Collects in hidden files. Once it has finished, it only lacks its name."""

    def __init__(self, partial: Partial, *, programs: bool = True) -> None:
        self.partial, self._programs = partial, programs
        self._open: OpenPartial | None = None
        self._ready = partial.tree if partial.offer.folder else partial.blocks
        # For a folder, the names that had to change.
        self.renamed: dict[str, str] = {}
        # What identifies it, once it has finished.
        self.hash = b""
        self.survey: Survey | None = None

    def admit(self, max_size: int | None, promised: int = 0) -> None:
        """Raise unless the file is wanted and has room, beside `promised` bytes of other files."""
        offer = self.partial.offer
        if max_size is not None and offer.size > max_size:
            raise OverMaxSize
        self.partial.downloads.make()
        self._check_room(promised + offer.size * offer.folder, self.kept())

    def kept(self) -> Place:
        return self.partial.kept()

    def open(self, kept: Place) -> Iterator[bytes]:
        self._open = OpenPartial(self.partial, kept.blocks)
        return self._open.kept_blocks()

    def write(self, block: bytes, end: Place) -> None:
        self._check_room(0, end)  # Other downloads have counted on the same room.
        self._opened.append(block, end)

    def finish(self, offer: Offer) -> None:
        self._opened.finish()
        if offer.folder:
            with self.partial.blocks.open("rb") as blocks:
                unpacked = unpacking.unpack(
                    blocks, offer.size, self.partial.tree, programs=self._programs
                )
            self.renamed, self.hash, self.survey = unpacked
        else:
            self.hash = offer.hash if offer.framed else _hash_of(self._ready)
        quarantine.mark(self._ready, is_folder=offer.folder)
        if offer.executable or not offer.private:
            mode = placing.mode_for(offer.executable or offer.folder, offer.private)
            placing.set_mode(self._ready, mode)

    def move_to(self, target: Path) -> None:
        """Name the finished download, unless it was cut short while it waited for that."""
        offer = self.partial.offer
        if not offer.folder and self._ready.stat().st_size != offer.size:
            raise Disturbed
        placing.move_new(self._ready, target)

    def close(self) -> None:
        if self._open:
            self._open.close()

    def discard(self) -> bool:
        self.close()
        self.partial.remove()
        return True

    @property
    def _opened(self) -> OpenPartial:
        if self._open is None:
            raise TypeError("the sink is not open")
        return self._open

    def _check_room(self, more: int, kept: Place) -> None:
        rest = self.partial.offer.size - kept.blocks * BLOCK_SIZE
        if not room.for_files(self.partial.folder, rest + more):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _hash_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return hash_of(iter(lambda: file.read(BLOCK_SIZE), b""))
