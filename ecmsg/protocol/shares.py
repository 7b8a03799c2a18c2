"""A share: a text or a file that waits at the relay for whoever has its code.

The code's secret is the hash of the share's descriptor, which holds the file's own random key. So
the secret cannot be guessed, and not even somebody who knows it can swap the contents.
"""

import hmac
from typing import Annotated, ClassVar, Self

from msgspec import Meta

from ecmsg.errors import Undecryptable
from ecmsg.protocol import symmetric
from ecmsg.protocol.address import Address
from ecmsg.protocol.codes import Code, CodeKind
from ecmsg.protocol.content import MAX_TEXT_SIZE
from ecmsg.protocol.encoding import ID_SIZE, Id, decode, encode, labelled
from ecmsg.protocol.files import Offer
from ecmsg.protocol.ratchet import Secret

MAX_DOWNLOADS = 10_000
MAX_LATCHED_SIZE = MAX_TEXT_SIZE + symmetric.OVERHEAD
_LABEL_LENGTH = 200

DescriptorBox = Annotated[bytes, Meta(max_length=6144)]
LabelBox = Annotated[bytes, Meta(max_length=2048)]


class Descriptor(Secret, frozen=True):
    offer: Offer
    is_text: bool


def share_id(proof: bytes) -> bytes:
    """Return what the relay stores. It does not give the proof back."""
    return symmetric.digest("share id", proof)[:ID_SIZE]


class ShareCode(Code, frozen=True):
    kind: ClassVar[CodeKind] = CodeKind.SHARE

    secret: Id

    @classmethod
    def issue(cls, relay: Address, descriptor: Descriptor) -> tuple[Self, bytes]:
        """Return the descriptor's code, and the descriptor sealed for the relay to keep."""
        encoded = encode(descriptor)
        code = cls(relay.host, relay.port, relay.pin or b"", _secret_of(encoded))
        _, key = code._keys()
        return code, symmetric.encrypt(key, symmetric.pad(encoded), labelled("share"))

    @property
    def proof(self) -> bytes:
        """What a reader shows the relay. It opens nothing."""
        return self._keys()[0]

    @property
    def id(self) -> bytes:
        return share_id(self.proof)

    def open(self, box: bytes) -> Descriptor:
        _, key = self._keys()
        encoded = symmetric.unpad(symmetric.decrypt(key, box, labelled("share")))
        if not hmac.compare_digest(_secret_of(encoded), self.secret):
            raise Undecryptable("the descriptor is not the one that this code was made for")
        return decode(encoded, Descriptor)

    def _keys(self) -> tuple[bytes, bytes]:
        return symmetric.derive_pair(self.secret, self.pin, "share keys")


def _secret_of(descriptor: bytes) -> bytes:
    return symmetric.digest("share", descriptor)[:ID_SIZE]


# The relay hands out a text's latch as it counts a download. Its chunks do not open without it.


def latch_text(latch: bytes, text: str) -> bytes:
    return symmetric.encrypt(latch, text.encode(), labelled("share text"))


def unlatch_text(latch: bytes, stream: bytes) -> str:
    return symmetric.decrypt(latch, stream, labelled("share text")).decode(errors="replace")


# The relay keeps a share's name for its owner's list, under a key of the device that made it.


def seal_label(device_key: bytes, name: str) -> bytes:
    padded = symmetric.pad(name[:_LABEL_LENGTH].encode())
    return symmetric.encrypt(_label_key(device_key), padded, labelled("share label"))


def open_label(device_key: bytes, box: bytes) -> str:
    padded = symmetric.decrypt(_label_key(device_key), box, labelled("share label"))
    return symmetric.unpad(padded).decode()


def _label_key(device_key: bytes) -> bytes:
    return symmetric.derive_pair(device_key, b"", "share label")[0]
