"""One ratchet message, encrypted and then signed."""

from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from ecmsg.curves import PublicKey
from ecmsg.errors import InvalidPoint, Malformed, Undecryptable
from ecmsg.protocol import signing, symmetric
from ecmsg.protocol.encoding import ID_SIZE, Count, Id, Name, Record, decode, encode, labelled
from ecmsg.protocol.handshake import Handshake, LocalDevice, Session
from ecmsg.protocol.ratchet import Position
from ecmsg.protocol.signing import Signed
from ecmsg.protocol.symmetric import NONCE_SIZE, TAG_SIZE
from ecmsg.trace import CipherUsed, Observer, RelaySaw

VERSION = 1


class Header(Record, frozen=True):
    version: Count
    sender: Name
    sender_device: Id
    recipient_device: Id
    session: Id
    handshake: Handshake | None
    position: Position


class _Body(Record, frozen=True):
    header: bytes
    box: bytes


class Envelope(Struct, frozen=True):
    """Well-formed, but nothing in it can be believed before `authenticate`."""

    header: Header
    size: int
    _body: _Body
    _signed: Signed

    @classmethod
    def from_bytes(cls, wire: bytes) -> Self:
        signed = decode(wire, Signed)
        body = decode(signed.body, _Body)
        header = decode(body.header, Header)
        if header.version != VERSION:
            raise Malformed(f"the envelope has version {header.version}, not {VERSION}")
        return cls(header, len(wire), body, signed)

    @property
    def id(self) -> bytes:
        return _envelope_id(self._signed.body)

    def authenticate(self, key: PublicKey, observer: Observer = None) -> "AuthenticEnvelope":
        if observer:
            observer(_relay_view(self.header, self.size))
        signing.verify(key, "envelope", self._signed, observer)
        return AuthenticEnvelope(self.header, self._body)


class AuthenticEnvelope(Struct, frozen=True):
    """Holding one means that its signature held, so only these ever meet a secret."""

    header: Header
    _body: _Body

    def open(
        self, session: Session, now: float, observer: Observer = None
    ) -> tuple[Session, bytes]:
        """The next state and the plaintext. `session` never changes."""
        if (session.id, session.peer_device) != (self.header.session, self.header.sender_device):
            raise Undecryptable("the envelope belongs to another session")
        try:
            ratchet, key = session.ratchet.receiving_key(self.header.position, now, observer)
        except InvalidPoint:
            raise Undecryptable("the ratchet key is not a usable point") from None
        box = self._body.box
        padded = symmetric.decrypt(key, box, labelled("message", self._body.header))
        plaintext = symmetric.unpad(padded)
        if observer:
            observer(_cipher_view(False, plaintext, box))
        return replace(session, ratchet=ratchet, handshake=None), plaintext


class Sealed(Struct, frozen=True):
    id: bytes
    wire: bytes


def seal(
    me: LocalDevice, session: Session, plaintext: bytes, now: float, observer: Observer = None
) -> tuple[Session, Sealed]:
    """The next state and the envelope. `session` never changes."""
    ratchet, position, key = session.ratchet.next_sending_key(now, observer)
    handshake = session.handshake and replace(session.handshake, profile=me.profile.encoded)
    header = Header(
        VERSION, me.profile.card.name, me.id, session.peer_device, session.id, handshake, position
    )
    header_bytes = encode(header)
    box = symmetric.encrypt(key, symmetric.pad(plaintext), labelled("message", header_bytes))
    if observer:
        observer(_cipher_view(True, plaintext, box))
    body = encode(_Body(header_bytes, box))
    wire = encode(signing.sign(me.key, "envelope", body, observer))
    if observer:
        observer(_relay_view(header, len(wire)))
    return replace(session, ratchet=ratchet), Sealed(_envelope_id(body), wire)


def _envelope_id(body: bytes) -> bytes:
    # Anyone can turn (r, s) into (r, -s), so the signature stays out of the id.
    return symmetric.digest("envelope id", body)[:ID_SIZE]


def _cipher_view(encrypted: bool, plaintext: bytes, box: bytes) -> CipherUsed:
    parts = box[:NONCE_SIZE], box[NONCE_SIZE:-TAG_SIZE], box[-TAG_SIZE:]
    return CipherUsed(encrypted, len(plaintext), *parts)


def _relay_view(header: Header, size: int) -> RelaySaw:
    return RelaySaw(header.sender, header.recipient_device, size, header.handshake is not None)
