"""Encrypt a file into the account's folder, for a source that may not be there later."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from ecmsg.durable import replacing
from ecmsg.errors import InvalidInput
from ecmsg.protocol import stream
from ecmsg.protocol.files import Offer
from ecmsg.quantities import size_text


def path(folder: Path, blob: bytes) -> Path:
    return folder / "spool" / blob.hex()


def check_size(name: str, size: int, limit: int | None) -> None:
    if limit is not None and size > limit:
        raise InvalidInput(
            f"{name} is larger than the {size_text(limit)} that the relay takes",
            hint="split it, or ask the operator to raise the limit file-size",
            code="too_large",
        )


def write(
    folder: Path, offer: Offer, pieces: Iterable[bytes], limit: int | None, compress: bool
) -> Offer:
    """Spool the pieces as their sealed chunks, and return the offer with their size and hash."""
    hasher, size = stream.new_hasher(), 0

    def blocks() -> Iterator[bytes]:
        nonlocal size
        for block in stream.cut(pieces, stream.BLOCK_SIZE):
            size += len(block)
            check_size(offer.name, size, limit)
            hasher.update(block)
            yield block

    path(folder, offer.blob).parent.mkdir(0o700, exist_ok=True)
    with replacing(path(folder, offer.blob)) as spool:
        spool.writelines(stream.sealed(offer.key, stream.packed(blocks(), compress)))
    return replace(offer, size=size, hash=hasher.digest())
