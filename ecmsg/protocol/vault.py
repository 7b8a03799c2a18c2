"""A random key, kept bare or wrapped under a passphrase with Argon2id."""

import secrets
import unicodedata
from contextlib import suppress
from typing import Annotated, Self

from msgspec import Meta

from ecmsg.errors import EcmsgError, InvalidInput, Undecryptable, WrongPassphrase
from ecmsg.protocol import symmetric
from ecmsg.protocol.encoding import Count, Id, Record, labelled
from ecmsg.protocol.ratchet import Secret

_VERSION = 1
_LINE_ENDS = "\r\n"
# How a passphrase begins that opens an account only while its lender has that open.
TEMPORARY = "ecmsg-temporary-"


def is_temporary(passphrase: object) -> bool:
    return isinstance(passphrase, str) and passphrase.startswith(TEMPORARY)


def refuse_temporary(passphrase: str) -> None:
    if is_temporary(passphrase):
        raise InvalidInput(
            "that passphrase is a temporary one, so whatever it locked would be lost",
            hint="give a passphrase of your own for this, in a file",
            code="passphrase_needed",
        )


class _Stretch(Record, frozen=True):
    """RFC 9106's second recommended setting. The bounds keep a damaged file from eating memory."""

    salt: Id
    passes: Annotated[int, Meta(ge=1, le=16)] = 3
    lanes: Annotated[int, Meta(ge=1, le=16)] = 4
    kibibytes: Annotated[int, Meta(ge=1024, le=2**20)] = 64 * 1024

    def key(self, passphrase: str) -> bytes:
        from cryptography.hazmat.primitives.kdf.argon2 import Argon2id

        # One spelling of each accent, whichever keyboard typed it.
        typed = unicodedata.normalize("NFKC", passphrase).encode(errors="surrogatepass")
        return Argon2id(
            salt=self.salt,
            length=symmetric.KEY_SIZE,
            iterations=self.passes,
            lanes=self.lanes,
            memory_cost=self.kibibytes,
        ).derive(typed)


class Vault(Secret, frozen=True):
    version: Count
    stretch: _Stretch | None
    box: bytes

    @classmethod
    def holding(cls, key: bytes, passphrase: str | None) -> Self:
        if passphrase is None:
            return cls(_VERSION, None, key)
        if not isinstance(passphrase, str) or not (passphrase := passphrase.rstrip(_LINE_ENDS)):
            raise InvalidInput(
                "the passphrase is empty or no text", hint="choose one of several words"
            )
        refuse_temporary(passphrase)
        stretch = _Stretch(secrets.token_bytes(16))
        box = symmetric.encrypt(stretch.key(passphrase), key, labelled("vault"))
        return cls(_VERSION, stretch, box)

    def key(self, passphrase: str | None) -> bytes:
        if self.version > _VERSION:
            raise EcmsgError(
                "this was written by a newer ecmsg, and was left untouched",
                hint="upgrade ecmsg",
                code="newer_format",
            )
        if self.stretch is None:
            return self.box
        if passphrase is None:
            raise WrongPassphrase(
                "a passphrase is needed",
                hint="set ECMSG_PASSPHRASE, give --passphrase-file, or run this in a terminal",
                code="passphrase_needed",
            )
        # Release 1 took a line end for part of the passphrase.
        for spelling in dict.fromkeys((passphrase.rstrip(_LINE_ENDS), passphrase)):
            with suppress(Undecryptable):
                return symmetric.decrypt(self.stretch.key(spelling), self.box, labelled("vault"))
        raise WrongPassphrase(
            "the passphrase is wrong; nothing was changed",
            hint="check its capitals and spaces, and ECMSG_PASSPHRASE if that is set",
        )
