"""A file as the relay holds it: compressed, padded, and cut into sealed chunks.

    file     | 1 MiB        | 1 MiB        | the rest |
    stream   | frame  | frame        | frame | padding |
    blob     | chunk        | chunk        | chunk     |

A frame is a four-byte length and that much zstd, or a length of 0 and the MiB as it is. Chunks
have one size, since those of the frames would fingerprint a file. So the relay learns only the
padded total. The offer gives the file's true size, which tells a reader where everything ends.
"""

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from blake3 import blake3

from ecmsg.errors import Malformed
from ecmsg.protocol import symmetric
from ecmsg.protocol.encoding import labelled
from ecmsg.protocol.files import CHUNK_SIZE, Offer

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BLOCK_SIZE = 2**20
_HEADER_SIZE = 4
# Compressing less would save no time, and a short secret shows most in its compressed size.
_SMALLEST_COMPRESSED = 2**16
_LEVEL = 1
_PROBES, _PROBE_SIZE = 4, 4096
_WORTHWHILE = 0.9
_BOUNDED_WINDOW: dict[int, int] = {
    zstd.DecompressionParameter.window_log_max: BLOCK_SIZE.bit_length()
}


class Hasher(Protocol):
    def update(self, data: bytes, /) -> object: ...

    def digest(self) -> bytes: ...


def new_hasher() -> Hasher:
    return blake3()


def hash_of(pieces: Iterable[bytes]) -> bytes:
    hasher = new_hasher()
    for piece in pieces:
        hasher.update(piece)
    return hasher.digest()


def padded(length: int) -> int:
    """Round a stream's length up, to four significant bits or, past one chunk, by Padmé.

    Padmé (Nikitin and others, 2019) keeps as many bits as the length's exponent has, which costs
    at most a 32nd.
    """
    if length <= CHUNK_SIZE:
        return symmetric.bucket(length)
    exponent = length.bit_length() - 1
    step = 1 << (exponent - exponent.bit_length())
    return -(-length // step) * step


def block_count(size: int) -> int:
    return -(-size // BLOCK_SIZE)


def longest_frames(count: int) -> int:
    return count * (_HEADER_SIZE + BLOCK_SIZE)


def sealed_size(length: int) -> int:
    """Return the size of the blob that holds a padded stream of this length."""
    return length + -(-length // CHUNK_SIZE) * symmetric.OVERHEAD


def largest_blob(size: int) -> int:
    """Return the size of a file's blob if none of it is compressed."""
    return sealed_size(padded(size + block_count(size) * _HEADER_SIZE))


class _Bytes:
    """A queue that copies each byte at most once."""

    def __init__(self) -> None:
        self._pieces: deque[memoryview] = deque()
        self.length = 0

    def add(self, piece: bytes | memoryview) -> None:
        self._pieces.append(memoryview(piece))
        self.length += len(piece)

    def take(self, count: int) -> bytes:
        self.length -= count
        taken = []
        while count:
            piece = self._pieces.popleft()
            if len(piece) > count:
                self._pieces.appendleft(piece[count:])
            taken.append(piece[:count])
            count -= len(taken[-1])
        return b"".join(taken)


def cut(pieces: Iterable[bytes], size: int) -> Iterator[bytes]:
    """Yield the same bytes in pieces of `size`, and then any rest."""
    waiting = _Bytes()
    for piece in pieces:
        if len(piece) == size and not waiting.length:
            yield piece
            continue
        waiting.add(piece)
        while waiting.length >= size:
            yield waiting.take(size)
    if waiting.length:
        yield waiting.take(waiting.length)


# Packing


def packed(blocks: Iterable[bytes], compress: bool) -> Iterator[bytes]:
    """Yield the stream of a file that is cut into blocks: its frames, then the padding."""
    length = 0
    for block in blocks:
        smaller = _compressed(block) if compress and len(block) >= _SMALLEST_COMPRESSED else b""
        yield len(smaller).to_bytes(_HEADER_SIZE)
        yield smaller or block
        length += _HEADER_SIZE + len(smaller or block)
    for left in range(padded(length) - length, 0, -CHUNK_SIZE):
        yield bytes(min(left, CHUNK_SIZE))


def _compressed(block: bytes) -> bytes:
    """Return the block in zstd, or nothing if that gains little. A sample is tried first."""
    starts = range(0, len(block) - _PROBE_SIZE, len(block) // _PROBES)
    sample = b"".join(block[start : start + _PROBE_SIZE] for start in starts)
    if len(zstd.compress(sample, _LEVEL)) > _WORTHWHILE * len(sample):
        return b""
    smaller = zstd.compress(block, _LEVEL)
    return smaller if len(smaller) < len(block) else b""


def _keys(key: bytes) -> tuple[bytes, bytes]:
    """Derive the key of the chunks, and that of their nonces."""
    return symmetric.derive_pair(key, b"", "stream keys")


def _position(index: int) -> bytes:
    return labelled("stream chunk", index.to_bytes(8))


def sealed(key: bytes, stream: Iterable[bytes], first: int = 0) -> Iterator[bytes]:
    """Yield the stream's sealed chunks, from number `first` on.

    A chunk's nonce is a keyed hash of the stream up to its end. So no nonce meets two plaintexts,
    a chunk that is sealed again comes out the same, and one nonce shows a sender who resumes
    whether all that the relay has is still right.
    """
    chunk_key, nonce_key = _keys(key)
    so_far = blake3(key=nonce_key)
    for index, chunk in enumerate(cut(stream, CHUNK_SIZE)):
        so_far.update(chunk)
        if index >= first:
            nonce = so_far.digest(symmetric.NONCE_SIZE)
            yield symmetric.encrypt(chunk_key, chunk, _position(index), nonce)


# Unpacking


class Place(NamedTuple):
    """Where a frame begins: after so many blocks of the file, and so many bytes of the stream."""

    blocks: int = 0
    offset: int = 0


class Unpacker:
    """Turns a blob's chunks, in order, back into the file's blocks."""

    new_hasher = staticmethod(new_hasher)

    def __init__(self, offer: Offer, start: Place) -> None:
        self.place, self.next_chunk = start, start.offset // CHUNK_SIZE
        self.most_chunks = -(-largest_blob(offer.size) // (CHUNK_SIZE + symmetric.OVERHEAD))
        self.is_complete = False
        self._offer, self._unread = offer, _Bytes()
        self._chunk_key, _ = _keys(offer.key)
        # That of the next frame, once it has been read.
        self._header: int | None = None

    def take(self, box: bytes | memoryview) -> Iterator[bytes]:
        """Yield each block that this chunk completes. `place` is then just behind its frame."""
        chunk = symmetric.decrypt(self._chunk_key, box, _position(self.next_chunk))
        begin = self.next_chunk * CHUNK_SIZE
        self.next_chunk += 1
        self._unread.add(memoryview(chunk)[max(0, self.place.offset - begin) :])
        while self._size_left and (block := self._next_block()):
            yield block
        if not self._size_left:
            self._take_padding(begin + len(chunk))
        if len(chunk) != CHUNK_SIZE and not self.is_complete:
            raise Malformed("the stream is shorter than its offer says")

    @property
    def _size_left(self) -> int:
        return max(0, self._offer.size - self.place.blocks * BLOCK_SIZE)

    def _next_block(self) -> bytes | None:
        size = min(self._size_left, BLOCK_SIZE)
        if self._header is None:
            if self._unread.length < _HEADER_SIZE:
                return None
            self._header = int.from_bytes(self._unread.take(_HEADER_SIZE))
        if self._header >= size:
            raise Malformed("a compressed frame is no shorter than its block")
        if self._unread.length < (self._header or size):
            return None
        body = self._unread.take(self._header or size)
        block = _decompressed(body, size) if self._header else body
        self.place = Place(self.place.blocks + 1, self.place.offset + _HEADER_SIZE + len(body))
        self._header = None
        return block

    def _take_padding(self, end: int) -> None:
        """The padding is fetched too, or the relay would see where it begins."""
        padding, length = self._unread.take(self._unread.length), padded(self.place.offset)
        if end > length or padding != bytes(len(padding)):
            raise Malformed("the stream is longer than its offer says")
        self.is_complete = end == length


def _decompressed(body: bytes, size: int) -> bytes:
    decompressor = zstd.ZstdDecompressor(options=_BOUNDED_WINDOW)
    try:
        block = decompressor.decompress(body, max_length=size + 1)
    except zstd.ZstdError:
        raise Malformed("a frame is not valid zstd") from None
    if len(block) != size or not decompressor.eof or decompressor.unused_data:
        raise Malformed("a frame does not unpack to its block's size")
    return block
