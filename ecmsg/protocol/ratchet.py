"""The Double Ratchet (Perrin and Marlinspike), as values: no step changes the state it is given.

One departure: a new ratchet key is made when it is first needed to send, not on receipt.
"""

import hmac
from typing import Self

from msgspec.structs import replace

from ecmsg.curves import PRIME_CURVES, PrivateKey, get_curve
from ecmsg.errors import Undecryptable
from ecmsg.protocol.encoding import Count, PointBytes, Record, compressed, labelled
from ecmsg.protocol.symmetric import KEY_SIZE, derive_pair
from ecmsg.trace import KeysAgreed, MessageKeyDerived, Observer, RatchetTurned

# One header can demand this many derivations in a chain. A longer gap is mended by a new session.
MAX_SKIP = 1000
# Beyond this many keys for late messages, the oldest go; those messages are then sent again.
MAX_SKIPPED_KEYS = 2000


class Secret(Record, frozen=True):
    """A record that holds keys, and so prints none of its fields."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    def __rich_repr__(self) -> list[object]:  # type: ignore[override]
        return []


class Position(Record, frozen=True):
    """The ratchet header: which chain, how long the last one was, and where in this one."""

    key: PointBytes
    previous: Count
    index: Count


class _Chain(Secret, frozen=True):
    ratchet_key: bytes
    key: bytes
    index: int = 0

    def step(self) -> tuple[Self, bytes]:
        block = hmac.digest(self.key, labelled("chain"), "sha512")
        return replace(self, key=block[:KEY_SIZE], index=self.index + 1), block[KEY_SIZE:]


class _SkippedKey(Secret, frozen=True):
    ratchet_key: bytes
    index: int
    key: bytes
    since: float


def agree(own: PrivateKey, their_key: bytes, observer: Observer) -> bytes:
    """Cofactor ECDH with a point that is checked to lie on our own key's curve."""
    secret = own.exchange(own.curve.decode_point(compressed(their_key)))
    if observer:
        observer(KeysAgreed(own.curve.name, own.public_key.to_bytes(), their_key, secret))
    return secret


class Ratchet(Secret, frozen=True):
    """Holds `own_scalar` while the next turn is the peer's, and `their_key` while it is ours."""

    curve: str
    root: bytes
    own_scalar: bytes | None = None
    their_key: bytes | None = None
    sending: _Chain | None = None
    receiving: _Chain | None = None
    previous: int = 0
    skipped: tuple[_SkippedKey, ...] = ()

    def __post_init__(self) -> None:
        """Decoding turns this error into its own, so a damaged state is never put to use."""
        scalar = self.own_scalar
        if self.curve not in PRIME_CURVES or (scalar is None) == (self.their_key is None):
            raise ValueError("the ratchet has no curve, or it is nobody's turn")
        if scalar is not None and not 0 < int.from_bytes(scalar) < get_curve(self.curve).order:
            raise ValueError("the ratchet's private key is out of range")

    def next_sending_key(self, observer: Observer = None) -> tuple[Self, Position, bytes]:
        state, chain = self, self.sending
        if self.their_key is not None:
            own = PrivateKey.generate(get_curve(self.curve))
            root, chain_key = self._turn(own, self.their_key, observer)
            previous = chain.index if chain else 0
            chain = _Chain(own.public_key.to_bytes(), chain_key)
            state = replace(
                self, root=root, own_scalar=own.export_scalar(), their_key=None, previous=previous
            )
        if chain is None:
            raise ValueError("a responder cannot send before it has received")
        position = Position(chain.ratchet_key, state.previous, chain.index)
        chain, message_key = chain.step()
        if observer:
            observer(MessageKeyDerived(position.index, message_key))
        return replace(state, sending=chain), position, message_key

    def receiving_key(
        self, position: Position, now: float, observer: Observer = None
    ) -> tuple[Self, bytes]:
        """The key for `position`, and the state to keep if that key opens the message."""
        state, message_key = self._late_key(position) or self._new_key(position, now, observer)
        if observer:
            observer(MessageKeyDerived(position.index, message_key))
        return state, message_key

    def forgetting(self, before: float) -> Self:
        return replace(self, skipped=tuple(key for key in self.skipped if key.since >= before))

    def _turn(self, own: PrivateKey, their_key: bytes, observer: Observer) -> tuple[bytes, bytes]:
        root, chain_key = derive_pair(agree(own, their_key, observer), self.root, "ratchet")
        if observer:
            observer(RatchetTurned(root, chain_key))
        return root, chain_key

    def _late_key(self, position: Position) -> tuple[Self, bytes] | None:
        for at, key in enumerate(self.skipped):
            if key.index == position.index and key.ratchet_key == position.key:
                return replace(self, skipped=self.skipped[:at] + self.skipped[at + 1 :]), key.key
        return None

    def _new_key(self, position: Position, now: float, observer: Observer) -> tuple[Self, bytes]:
        state, chain, skipped = self, self.receiving, list(self.skipped)
        if chain is None or chain.ratchet_key != position.key:
            if self.own_scalar is None:
                raise Undecryptable("the message is from a chain that this session does not have")
            if chain is not None:
                _skip(chain, position.previous, now, skipped)
            own = PrivateKey.from_scalar(get_curve(self.curve), self.own_scalar)
            root, chain_key = self._turn(own, position.key, observer)
            chain = _Chain(position.key, chain_key)
            state = replace(self, root=root, own_scalar=None, their_key=position.key)
        if position.index < chain.index:
            raise Undecryptable("the message's key was used and erased")
        chain, message_key = _skip(chain, position.index, now, skipped).step()
        kept = tuple(skipped[-MAX_SKIPPED_KEYS:])
        return replace(state, receiving=chain, skipped=kept), message_key


def _skip(chain: _Chain, until: int, now: float, skipped: list[_SkippedKey]) -> _Chain:
    if until - chain.index > MAX_SKIP:
        raise Undecryptable(f"the message is more than {MAX_SKIP} ahead in its chain")
    while chain.index < until:
        index = chain.index
        chain, message_key = chain.step()
        skipped.append(_SkippedKey(chain.ratchet_key, index, message_key, now))
    return chain
