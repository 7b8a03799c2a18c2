"""A request: a token for one sending to its owner, behind a code as short as a share's.

The relay keeps the token in a box that only the code opens. No grant vouches for its card, since a
linked device could not sign one. The owner's devices know the card from a fact instead.
"""

import re
import secrets
from typing import Annotated, ClassVar, Self

from msgspec import Meta

from ecmsg.curves import PrivateKey, get_curve
from ecmsg.protocol import symmetric
from ecmsg.protocol.address import Address
from ecmsg.protocol.codes import Code, CodeKind
from ecmsg.protocol.encoding import ID_SIZE, Bytes32, Count, Id, Record, decode, encode, labelled
from ecmsg.protocol.files import Offer
from ecmsg.protocol.handshake import LocalDevice
from ecmsg.protocol.identity import Profile, ProfileBytes, new_identity
from ecmsg.protocol.ratchet import Secret
from ecmsg.protocol.tokens import Recipient

# With these two, a sending for eight devices is one batch, whatever its files are called.
MAX_FILES = 64
MAX_TEXT_SIZE = 2**15
_ID_SIZE = 6
_NAME = re.compile(r"request-([0-9a-f]{12})")

RequestId = Annotated[bytes, Meta(min_length=_ID_SIZE, max_length=_ID_SIZE)]
TermsBox = Annotated[bytes, Meta(max_length=2048)]


def name_of(id_: bytes) -> str:
    """Return the name that the request writes as. No account or token can have it."""
    return f"request-{id_.hex()}"


def id_in(name: str) -> str | None:
    """Return the id, in hex, of the request that has this name, or None for any other name."""
    match = _NAME.fullmatch(name)
    return match[1] if match else None


def proof_hash(proof: bytes) -> bytes:
    """Return what the relay stores. It does not give the proof back."""
    return symmetric.digest("request id", proof)


def id_of(hash_: bytes) -> bytes:
    return hash_[:_ID_SIZE]


class Terms(Secret, frozen=True):
    """What a code's holder needs: the token's keys, whom it writes to, and how much."""

    profile: ProfileBytes
    device_key: Annotated[bytes, Meta(max_length=66)]
    owner: Recipient
    max_size: Count

    def device(self) -> LocalDevice:
        profile = Profile.stored(self.profile)
        key = PrivateKey.from_scalar(get_curve(profile.card.curve), self.device_key)
        return LocalDevice(profile, profile.first, key)


class IssuedRequest(Record, frozen=True):
    """What the owner's devices know of a request. It holds no secret."""

    fingerprint: Bytes32
    max_size: Count
    # In seconds since 1970.
    expires: Count


class Sending(Secret, frozen=True):
    """The body of a request's one content."""

    text: Annotated[bytes, Meta(max_length=MAX_TEXT_SIZE)]
    # One more, for a text that was too long.
    offers: Annotated[list[Offer], Meta(max_length=MAX_FILES + 1)]

    @property
    def size(self) -> int:
        return len(self.text) + sum(offer.size for offer in self.offers)


def part_id(sending: bytes, place: int) -> bytes:
    """Return the id of one of a sending's messages: its text at place 0, then its files."""
    return symmetric.digest("sending part", sending, place.to_bytes(1))[:ID_SIZE]


class RequestCode(Code, frozen=True):
    kind: ClassVar[CodeKind] = CodeKind.REQUEST

    secret: Id

    @classmethod
    def issue(cls, relay: Address, owner: Profile, max_size: int) -> tuple[Self, Terms]:
        code = cls(relay.host, relay.port, relay.pin or b"", secrets.token_bytes(ID_SIZE))
        # The card's own key is dropped, so nobody can ever give it another device.
        profile, key, _ = new_identity(name_of(code.id), get_curve(owner.card.curve))
        recipient = Recipient(owner.card.name, owner.card.fingerprint, owner.number)
        return code, Terms(profile.encoded, key.export_scalar(), recipient, max_size)

    @property
    def proof(self) -> bytes:
        """What a holder shows the relay. It opens nothing."""
        return self._keys()[0]

    @property
    def id(self) -> bytes:
        return id_of(proof_hash(self.proof))

    def seal(self, terms: Terms) -> bytes:
        return symmetric.encrypt(self._keys()[1], encode(terms), labelled("request"))

    def open(self, box: bytes) -> Terms:
        return decode(symmetric.decrypt(self._keys()[1], box, labelled("request")), Terms)

    def _keys(self) -> tuple[bytes, bytes]:
        return symmetric.derive_pair(self.secret, self.pin, "request keys")
