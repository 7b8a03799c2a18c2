"""ECMQV: key agreement that long-term keys authenticate, without signatures.

The one-pass form is NIST SP 800-56A's. The three-pass form, with key confirmation, is Basold's
protocol 2.14. These functions make and take messages; carrying them is up to the caller.
"""

import hmac
from typing import NamedTuple

from ecmsg.curves.hashes import HASHES, digest_of, hash_name
from ecmsg.curves.keys import PrivateKey, PublicKey
from ecmsg.curves.multiply import multiply_public_scalar
from ecmsg.errors import InvalidInput, InvalidPoint

KEY_BYTES = 32
_HASH = "sha512"


class ConfirmationFailed(InvalidInput):
    code = "confirmation_failed"


class Party(NamedTuple):
    """The other side: its name, and the long-term key that is known to be its own."""

    name: str
    key: PublicKey


def bar(ephemeral: PublicKey) -> int:
    """The low half of x, with a bit set above it."""
    half = 1 << (ephemeral.curve.order.bit_length() + 1) // 2
    return ephemeral.x % half + half


def shared_secret(
    static: PrivateKey, ephemeral: PrivateKey, peer_static: PublicKey, peer_ephemeral: PublicKey
) -> bytes:
    """The x of h·s·(R' + bar(R')·Q'), where s = k + bar(R)·d is the implicit signature."""
    curve = static.curve
    ephemeral.public_key.point.require_curve(curve)
    d, k = int.from_bytes(static.export_scalar()), int.from_bytes(ephemeral.export_scalar())
    s = (k + bar(ephemeral.public_key) * d) % curve.order
    base = peer_ephemeral.point + multiply_public_scalar(bar(peer_ephemeral), peer_static.point)
    if s == 0 or base.is_infinity:
        raise InvalidPoint(
            "the agreement gave the point at infinity", hint="start again with new ephemeral keys"
        )
    return PrivateKey(curve, s).exchange(base)


def derive_key(secret: bytes, other_info: bytes, length: int, hash: str = _HASH) -> bytes:
    """SP 800-56A's concatenation KDF: H(counter ‖ secret ‖ other_info), counting from 1."""
    counters = range(1, -(-length // HASHES[hash_name(hash)]) + 1)
    return b"".join(digest_of(i.to_bytes(4) + secret + other_info, hash) for i in counters)[:length]


def _joined(*parts: str | PublicKey) -> bytes:
    """Each part with its length, so that no two lists of parts give the same bytes."""
    encoded = (part.encode() if isinstance(part, str) else part.to_bytes() for part in parts)
    return b"".join(len(part).to_bytes(4) + part for part in encoded)


def send_one_pass(name: str, key: PrivateKey, recipient: Party) -> tuple[PublicKey, bytes]:
    """The ephemeral key to send, and the session key.

    The recipient's long-term key stands in for its ephemeral one, so the message can be replayed,
    and whoever later learns that key can recover the session key.
    """
    ephemeral = PrivateKey.generate(key.curve)
    secret = shared_secret(key, ephemeral, recipient.key, recipient.key)
    return ephemeral.public_key, derive_key(secret, _joined(name, recipient.name), KEY_BYTES)


def receive_one_pass(name: str, key: PrivateKey, sender: Party, ephemeral: PublicKey) -> bytes:
    """The session key. It differs from the sender's unless the sender is who it claims to be."""
    secret = shared_secret(key, key, sender.key, ephemeral)
    return derive_key(secret, _joined(sender.name, name), KEY_BYTES)


class Handshake:
    """One side of one three-pass agreement.

    A → B   alice.ephemeral
    B → A   bob.ephemeral, bob.tag(alice.ephemeral)
    A → B   alice.tag(bob.ephemeral), once alice.finish(…) has accepted Bob's
    """

    def __init__(self, name: str, key: PrivateKey, peer: Party, *, initiator: bool) -> None:
        self._name, self._key, self._peer, self._initiator = name, key, peer, initiator
        self._ephemeral = PrivateKey.generate(key.curve)
        self._agreed: tuple[PublicKey, bytes] | None = None

    @property
    def ephemeral(self) -> PublicKey:
        return self._ephemeral.public_key

    def tag(self, peer_ephemeral: PublicKey) -> bytes:
        """The proof, for the peer, that this side holds the same key."""
        parts = (self._name, self._peer.name, self.ephemeral, peer_ephemeral)
        return self._mac(peer_ephemeral, self._initiator, _joined(*parts))

    def finish(self, peer_ephemeral: PublicKey, peer_tag: bytes) -> bytes:
        """The session key, which is given out only if the peer's tag is right."""
        parts = (self._peer.name, self._name, peer_ephemeral, self.ephemeral)
        expected = self._mac(peer_ephemeral, not self._initiator, _joined(*parts))
        if not hmac.compare_digest(expected, peer_tag):
            raise ConfirmationFailed(
                f"{self._peer.name} did not prove to hold the same key",
                hint="check both names and long-term keys, then start again",
            )
        return self._keys(peer_ephemeral)[KEY_BYTES:]

    def _mac(self, peer_ephemeral: PublicKey, by_initiator: bool, message: bytes) -> bytes:
        number = b"\x03" if by_initiator else b"\x02"  # Of the pass, so a tag cannot be reflected.
        return hmac.digest(self._keys(peer_ephemeral)[:KEY_BYTES], number + message, _HASH)

    def _keys(self, peer_ephemeral: PublicKey) -> bytes:
        """k₁ for the tags, then k₂ for the session."""
        if self._agreed is None:
            secret = shared_secret(self._key, self._ephemeral, self._peer.key, peer_ephemeral)
            names = (self._name, self._peer.name)[:: 1 if self._initiator else -1]
            self._agreed = peer_ephemeral, derive_key(secret, _joined(*names), 2 * KEY_BYTES)
        if self._agreed[0] != peer_ephemeral:
            raise ConfirmationFailed(
                f"{self._peer.name}'s ephemeral key changed during the handshake",
                hint="start a new handshake",
            )
        return self._agreed[1]
