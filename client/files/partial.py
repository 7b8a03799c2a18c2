"""A download as it collects on disk, from one attempt to the next."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ecmsg.durable import sync_open_file, write_behind
from ecmsg.protocol import files
from ecmsg.protocol.files import CHUNK_SIZE, Offer

_WRITE_BEHIND = 16 * CHUNK_SIZE


def size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def whole_chunks(path: Path, offer: Offer) -> int:
    """The last is always fetched again, since it is short."""
    return min(size(path) // CHUNK_SIZE, files.chunk_count(offer.size) - 1)


def kept_chunks(path: Path, count: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        for _ in range(count):
            yield file.read(CHUNK_SIZE)


@contextmanager
def appending(path: Path, kept: int) -> Iterator[Callable[[bytes], None]]:
    """Go on after `kept` chunks. It is on disk at the end of the block."""
    with path.open("ab") as file:
        file.truncate(kept * CHUNK_SIZE)

        def append(chunk: bytes) -> None:
            file.write(chunk)
            if chunk and (end := file.tell()) % _WRITE_BEHIND == 0:
                write_behind(file, 0, end)

        yield append
        sync_open_file(file)
