"""The steps of sealing and opening a message, as an optional observer sees them."""

from collections.abc import Callable

from msgspec import Struct

# No repr shows these fields, and a renderer shows them only when asked to.
SECRET_FIELDS = frozenset({"shared_secret", "root_key", "chain_key", "message_key"})


class _Record(Struct, frozen=True):
    """Every command defines these types, and a dataclass takes a millisecond to define."""

    def __rich_repr__(self) -> list[tuple[str, object]]:
        names = (name for name in self.__struct_fields__ if name not in SECRET_FIELDS)
        return [(name, getattr(self, name)) for name in names]

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in self.__rich_repr__())
        return f"{type(self).__name__}({shown})"


class PrekeyUsed(_Record, frozen=True):
    id: bytes
    last_resort: bool


class KeysAgreed(_Record, frozen=True):
    curve: str
    own_key: bytes
    their_key: bytes
    shared_secret: bytes


class KemUsed(_Record, frozen=True):
    encapsulated: bool
    ciphertext: bytes
    shared_secret: bytes


class RootDerived(_Record, frozen=True):
    transcript: bytes
    root_key: bytes


class RatchetTurned(_Record, frozen=True):
    root_key: bytes
    chain_key: bytes


class RatchetRekeyed(_Record, frozen=True):
    encapsulated: bool
    offer: bytes
    ciphertext: bytes
    shared_secret: bytes


class MessageKeyDerived(_Record, frozen=True):
    index: int
    message_key: bytes


class CipherUsed(_Record, frozen=True):
    encrypted: bool
    plaintext_size: int
    nonce: bytes
    ciphertext: bytes
    tag: bytes


class SignatureMade(_Record, frozen=True):
    curve: str
    e: int
    r: int
    s: int


class SignatureChecked(_Record, frozen=True):
    curve: str
    e: int
    r: int
    s: int
    u1: int
    u2: int
    v: int


class RelaySaw(_Record, frozen=True):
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
    | RatchetRekeyed
    | MessageKeyDerived
    | CipherUsed
    | SignatureMade
    | SignatureChecked
    | RelaySaw
)
Observer = Callable[[Step], None] | None


class Trace(_Record, frozen=True):
    """Every step of one envelope, reported once its effects are on disk."""

    message_id: str
    peer: str
    outgoing: bool
    steps: tuple[Step, ...]
