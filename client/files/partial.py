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


@contextmanager
def appending(
    path: Path, kept: int, digest: Callable[[bytes], object]
) -> Iterator[Callable[[bytes], None]]:
    """Go on after `kept` chunks. `digest` sees them too, since a power cut may have torn them."""
    with path.open("a+b") as file:
        file.truncate(kept * CHUNK_SIZE)
        file.seek(0)
        for _ in range(kept):
            digest(file.read(CHUNK_SIZE))

        def append(chunk: bytes) -> None:
            digest(chunk)
            file.write(chunk)
            if chunk and (end := file.tell()) % _WRITE_BEHIND == 0:
                write_behind(file, end - _WRITE_BEHIND, _WRITE_BEHIND)

        yield append
        sync_open_file(file)
