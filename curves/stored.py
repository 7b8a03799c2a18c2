"""What a key file holds, between the keys above and the file formats below."""

from typing import Literal

from ecmsg.curves.curve import Curve
from ecmsg.errors import InvalidKey

Kind = Curve | Literal["X25519", "Ed25519"]


class StoredKey:
    """Bytes that nobody has validated. A private key's file may hold its public half too."""

    def __init__(
        self, kind: Kind, secret: bytes | None = None, public: bytes | None = None
    ) -> None:
        self.kind, self.secret, self.public = kind, secret, public


def damaged() -> InvalidKey:
    return InvalidKey("the key file is damaged", hint="copy it again, without changing it")


def wrong_half(found: Literal["private", "public"], call: str) -> InvalidKey:
    what = "a private key" if found == "private" else "a public key or a certificate"
    return InvalidKey(f"this is {what}", hint=f"use {call}")


def cut_short() -> InvalidKey:
    return InvalidKey("the key file is cut short", hint="copy the whole file again")


def unsupported(kind: str, hint: str = "make one with: ecmsg key generate") -> InvalidKey:
    return InvalidKey(f"this is {kind}, not a key that ecmsg can use", hint=hint)
