"""What a key file holds, between the keys above and the file formats below."""

from typing import Literal, NamedTuple

from ecmsg.curves.curve import Curve
from ecmsg.errors import InvalidKey

Kind = Curve | Literal["X25519"]


class StoredKey(NamedTuple):
    """Bytes that nobody has validated. A private key's file may hold its public half too."""

    kind: Kind
    secret: bytes | None = None
    public: bytes | None = None

    def __repr__(self) -> str:
        return f"<StoredKey of {self.kind}>"


def damaged() -> InvalidKey:
    return InvalidKey("the key file is damaged", hint="copy it again, without changing it")
