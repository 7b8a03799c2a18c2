"""What offers a file, and a folder as a manifest before its files. `stream.py` seals either."""

from enum import IntEnum
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from ecmsg.errors import Malformed
from ecmsg.protocol import symmetric
from ecmsg.protocol.encoding import Bytes32, Count, Id, Record, decode, encode
from ecmsg.protocol.ratchet import Secret

CHUNK_SIZE = 2**20
SEALED_CHUNK_SIZE = CHUNK_SIZE + symmetric.OVERHEAD
MAX_ENTRIES = 200_000
MAX_NAME_SIZE = 1024
MAX_MANIFEST_SIZE = 64 * 2**20
MANIFEST_PREFIX_SIZE = 4


class Offer(Secret, frozen=True):
    """The body of a file message. `size` and `hash` are those of the file before compression."""

    blob: Id
    key: Bytes32
    name: Annotated[str, Meta(max_length=MAX_NAME_SIZE)]
    size: Count
    hash: Annotated[bytes, Meta(max_length=64)]
    folder: bool
    executable: bool
    # False for a blob from before 2.0, which `released.py` opens.
    framed: bool = False
    # Whether only its owner may read it.
    private: bool = True
    # How many the blob has, or 0 if that is not known.
    chunks: Count = 0

    @property
    def is_preoffer(self) -> bool:
        return not self.hash

    def as_preoffer(self) -> "Offer":
        """Return what it takes to collect the chunks: the offer as it is before its upload."""
        return replace(self, name="", hash=b"", chunks=0)


class Preoffer(Secret, frozen=True):
    """The body of a preoffer: the id that the file's message will have, and its offer so far."""

    id: Id
    offer: Offer


class EntryKind(IntEnum):
    FOLDER = 0
    FILE = 1
    EXECUTABLE = 2


class Entry(Record, frozen=True, gc=False):
    """`parent` counts entries from 1, and 0 is the folder itself: there is no path to abuse."""

    parent: Count
    name: Annotated[bytes, Meta(max_length=MAX_NAME_SIZE)]
    kind: EntryKind
    size: Count
    modified: Annotated[int, Meta(ge=-(2**62), le=2**62)]
    private: bool = False


class _Manifest(Record, frozen=True):
    entries: Annotated[list[Entry], Meta(max_length=MAX_ENTRIES)]


def encode_manifest(entries: list[Entry]) -> bytes:
    body = encode(_Manifest(entries))
    return len(body).to_bytes(MANIFEST_PREFIX_SIZE) + body


def manifest_size(prefix: bytes) -> int:
    size = int.from_bytes(prefix)
    if size > MAX_MANIFEST_SIZE:
        raise Malformed("the folder's manifest is too large")
    return size


def decode_manifest(body: bytes, stream_size: int) -> list[Entry]:
    entries = decode(body, _Manifest).entries
    for before, entry in enumerate(entries):
        if entry.parent > before or (
            entry.parent and entries[entry.parent - 1].kind != EntryKind.FOLDER
        ):
            raise Malformed("the manifest puts an entry under something that is not a folder")
        if entry.kind == EntryKind.FOLDER and entry.size:
            raise Malformed("the manifest gives a folder contents of its own")
    if MANIFEST_PREFIX_SIZE + len(body) + sum(entry.size for entry in entries) != stream_size:
        raise Malformed("the manifest's sizes do not add up to the folder's")
    return entries
