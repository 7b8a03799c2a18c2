"""The Double Ratchet (Perrin and Marlinspike), as values: no step changes the state it is given.

A new ratchet key is made when it is first needed to send, not on receipt. And now and then a turn
also mixes in an ML-KEM secret, as in Apple's PQ3: one side offers a key with its turn, and the
other's next turn answers it.
"""

import hmac
from contextlib import suppress
from typing import Self

from msgspec.structs import replace

from ecmsg.curves import PRIME_CURVES, PrivateKey, get_curve
from ecmsg.errors import Malformed, Undecryptable
from ecmsg.protocol import kem
from ecmsg.protocol.disclosure import made_with
from ecmsg.protocol.encoding import Count, PointBytes, Record, Unprinted, compressed, labelled
from ecmsg.protocol.symmetric import KEY_SIZE, derive_pair, digest
from ecmsg.trace import KeysAgreed, MessageKeyDerived, Observer, RatchetRekeyed, RatchetTurned

# One header can demand this many derivations in a chain. A longer gap is mended by a new session.
MAX_SKIP = 1000
# Beyond this many keys for late messages, the oldest go; those messages are then sent again.
MAX_SKIPPED_KEYS = 2000
# An exchange adds a kilobyte to every envelope of two chains, so not every turn has one.
REKEY_ENVELOPES = 50
REKEY_SECONDS = 86400


class Superseded(Undecryptable):
    """An envelope that came after we had stopped waiting for it. Nothing is broken."""


class Secret(Unprinted, Record, frozen=True):
    """A record that holds keys."""


class Position(Record, frozen=True):
    """The ratchet header: which chain, how long the last one was, and where in this one."""

    key: PointBytes
    previous: Count
    index: Count
    # Every envelope of a chain repeats these, so that any one of them suffices.
    offer: kem.Key | None = None
    answer: kem.Ciphertext | None = None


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
    # Empty once it is erased.
    key: bytes
    since: float


def agree(own: PrivateKey, their_key: bytes, observer: Observer) -> bytes:
    """Cofactor ECDH with a point that is checked to lie on our own key's curve."""
    secret = own.exchange(own.curve.decode_point(compressed(their_key)))
    if observer:
        step = KeysAgreed(own.curve.name, own.public_key.to_bytes(), their_key, secret)
        observer(made_with(own, step))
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
    # What our sending chain carries, and the seed of its offer until the peer has turned.
    offer: kem.Key | None = None
    answer: kem.Ciphertext | None = None
    seed: kem.Seed | None = None
    # What our next turn answers.
    their_offer: kem.Key | None = None
    # When ML-KEM was last used or offered, and the envelopes since.
    rekeyed_at: float | None = None
    since_rekey: int = 0

    def __post_init__(self) -> None:
        """Decoding turns this error into its own, so a damaged state is never put to use."""
        scalar = self.own_scalar
        if self.curve not in PRIME_CURVES or (scalar is None) == (self.their_key is None):
            raise ValueError("the ratchet has no curve, or it is nobody's turn")
        if scalar is not None and not 0 < int.from_bytes(scalar) < get_curve(self.curve).order:
            raise ValueError("the ratchet's private key is out of range")

    def next_sending_key(
        self, now: float, observer: Observer = None
    ) -> tuple[Self, Position, bytes]:
        state = self._our_turn(self.their_key, now, observer) if self.their_key else self
        if state.sending is None:
            raise ValueError("a responder cannot send before it has received")
        ratchet_key, index = state.sending.ratchet_key, state.sending.index
        position = Position(ratchet_key, state.previous, index, state.offer, state.answer)
        chain, message_key = state.sending.step()
        if observer:
            observer(MessageKeyDerived(index, message_key))
        return (
            replace(state, sending=chain, since_rekey=state.since_rekey + 1),
            position,
            message_key,
        )

    def receiving_key(
        self, position: Position, now: float, observer: Observer = None
    ) -> tuple[Self, bytes]:
        """The key for `position`, and the state to keep only if that key opens the message."""
        state, message_key = self._late_key(position) or self._new_key(position, now, observer)
        if observer:
            observer(MessageKeyDerived(position.index, message_key))
        return state, message_key

    def forgetting(self, before: float) -> Self:
        return replace(self, skipped=tuple(key for key in self.skipped if key.since >= before))

    def without_skipped_keys(self) -> Self:
        """Their places stay, to tell a late envelope from a sender that has lost its state."""
        if not (self.skipped and self.skipped[-1].key):
            return self
        return replace(self, skipped=tuple(replace(key, key=b"") for key in self.skipped))

    def _our_turn(self, their_key: bytes, now: float, observer: Observer) -> Self:
        own = PrivateKey.generate(get_curve(self.curve))
        rekey = answer = seed = offer = None
        if self.their_offer:
            with suppress(Malformed):  # An offer that is no key goes unanswered.
                secret, answer = kem.encapsulate(self.their_offer)
                rekey = RatchetRekeyed(True, self.their_offer, answer, secret)
        # The initiator's first turn follows the handshake's own ML-KEM secret.
        fresh = answer is not None or self.receiving is None
        if not fresh and self._is_due_a_rekey(now):
            seed, offer = kem.generate()
        root, chain_key = self._turn(own, their_key, rekey, observer)
        state = replace(self, rekeyed_at=now, since_rekey=0) if fresh or offer else self
        return replace(
            state,
            root=root,
            own_scalar=own.export_scalar(),
            their_key=None,
            sending=_Chain(own.public_key.to_bytes(), chain_key),
            previous=self.sending.index if self.sending else 0,
            offer=offer,
            answer=answer,
            seed=seed,
            their_offer=None,
        )

    def _is_due_a_rekey(self, now: float) -> bool:
        if self.rekeyed_at is None or self.since_rekey >= REKEY_ENVELOPES:
            return True
        return abs(now - self.rekeyed_at) >= REKEY_SECONDS

    def _their_turn(self, position: Position, observer: Observer) -> tuple[Self, _Chain]:
        if self.own_scalar is None:
            raise Undecryptable("the message is from a chain that this session does not have")
        rekey = None
        if position.answer:
            if not (self.seed and self.offer):
                raise Undecryptable("the message answers an offer that this session did not make")
            secret = kem.decapsulate(self.seed, position.answer)
            rekey = RatchetRekeyed(False, self.offer, position.answer, secret)
        own = PrivateKey.from_scalar(get_curve(self.curve), self.own_scalar)
        root, chain_key = self._turn(own, position.key, rekey, observer)
        state = replace(self, root=root, own_scalar=None, their_key=position.key, seed=None)
        return state, _Chain(position.key, chain_key)

    def _turn(
        self, own: PrivateKey, their_key: bytes, rekey: RatchetRekeyed | None, observer: Observer
    ) -> tuple[bytes, bytes]:
        secret, label = agree(own, their_key, observer), "ratchet"
        if rekey:
            secret += rekey.shared_secret + digest("rekey", rekey.offer, rekey.ciphertext)
            label = "hybrid ratchet"
            if observer:
                observer(rekey)
        root, chain_key = derive_pair(secret, self.root, label)
        if observer:
            observer(RatchetTurned(root, chain_key))
        return root, chain_key

    def _late_key(self, position: Position) -> tuple[Self, bytes] | None:
        for at, key in enumerate(self.skipped):
            if key.index == position.index and key.ratchet_key == position.key:
                if not key.key:
                    raise Superseded("the message's key was erased when its gap closed")
                return replace(self, skipped=self.skipped[:at] + self.skipped[at + 1 :]), key.key
        return None

    def _new_key(self, position: Position, now: float, observer: Observer) -> tuple[Self, bytes]:
        state, chain, skipped = self, self.receiving, list(self.skipped)
        if chain is None or chain.ratchet_key != position.key:
            if chain is not None and self.own_scalar is not None:
                _skip(chain, position.previous, now, skipped)
            state, chain = self._their_turn(position, observer)
        if position.index < chain.index:
            raise Undecryptable("the message's key was used and erased")
        chain, message_key = _skip(chain, position.index, now, skipped).step()
        return replace(
            state,
            receiving=chain,
            skipped=tuple(skipped[-MAX_SKIPPED_KEYS:]),
            their_offer=position.offer if state.their_key else None,
            since_rekey=state.since_rekey + 1,
        ), message_key


def _skip(chain: _Chain, until: int, now: float, skipped: list[_SkippedKey]) -> _Chain:
    if until - chain.index > MAX_SKIP:
        raise Undecryptable(f"the message is more than {MAX_SKIP} ahead in its chain")
    while chain.index < until:
        index = chain.index
        chain, message_key = chain.step()
        skipped.append(_SkippedKey(chain.ratchet_key, index, message_key, now))
    return chain
