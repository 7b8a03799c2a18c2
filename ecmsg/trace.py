"""The steps of sealing and opening a message, as an optional observer sees them.

A field with `repr=False` is a secret. Renderers show it only when asked to.
"""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class PrekeyUsed:
    id: bytes
    last_resort: bool


@dataclass(frozen=True, slots=True)
class KeysAgreed:
    curve: str
    own_key: bytes
    their_key: bytes
    shared_secret: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class KemUsed:
    encapsulated: bool
    ciphertext: bytes
    shared_secret: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class RootDerived:
    transcript: bytes
    root_key: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class RatchetTurned:
    root_key: bytes = field(repr=False)
    chain_key: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class MessageKeyDerived:
    index: int
    message_key: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class CipherUsed:
    encrypted: bool
    plaintext_size: int
    nonce: bytes
    ciphertext: bytes
    tag: bytes


@dataclass(frozen=True, slots=True)
class SignatureMade:
    curve: str
    e: int
    r: int
    s: int


@dataclass(frozen=True, slots=True)
class SignatureChecked:
    curve: str
    e: int
    r: int
    s: int
    u1: int
    u2: int
    v: int


@dataclass(frozen=True, slots=True)
class RelaySaw:
    sender: str
    recipient_device: bytes
    size: int
    handshake: bool


Step = (
    PrekeyUsed
    | KeysAgreed
    | KemUsed
    | RootDerived
    | RatchetTurned
    | MessageKeyDerived
    | CipherUsed
    | SignatureMade
    | SignatureChecked
    | RelaySaw
)
Observer = Callable[[Step], None] | None


@dataclass(frozen=True, slots=True)
class Trace:
    """Every step of one envelope, reported once its effects are on disk."""

    message_id: str
    peer: str
    outgoing: bool
    steps: tuple[Step, ...]
