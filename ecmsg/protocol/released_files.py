"""Open the blobs that releases before 2.0 left waiting."""

import hashlib
from collections.abc import Iterator

from ecmsg.errors import Malformed
from ecmsg.protocol import eax, stream, symmetric
from ecmsg.protocol.encoding import labelled
from ecmsg.protocol.files import CHUNK_SIZE, Offer
from ecmsg.protocol.stream import Place, Unpacker


def unpacker(offer: Offer, start: Place) -> Unpacker:
    return Unpacker(offer, start) if offer.framed else _Unframed(offer, start)


class _Unframed(Unpacker):
    """Each chunk is one block of the file. The last is always short, and alone is padded."""

    def __init__(self, offer: Offer, start: Place) -> None:
        super().__init__(offer, start)
        self.most_chunks = offer.size // CHUNK_SIZE + 1

    @staticmethod
    def new_hasher() -> stream.Hasher:
        return hashlib.sha512()

    def take(self, box: bytes | memoryview) -> Iterator[bytes]:
        index, last = self.next_chunk, self.next_chunk == self.most_chunks - 1
        position = labelled("chunk", index.to_bytes(8), bytes([last]))
        chunk = eax.decrypt(self._offer.key, box, position)
        block = symmetric.unpad(chunk) if last else chunk
        if len(block) != (self._offer.size % CHUNK_SIZE if last else CHUNK_SIZE):
            raise Malformed("a chunk does not fit the file's size")
        self.next_chunk, self.is_complete = index + 1, last
        self.place = Place(index + 1, (index + 1) * CHUNK_SIZE)
        yield block
