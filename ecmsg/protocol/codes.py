"""Codes that people paste: a record and its checksum, written as one word of base32.

To add a kind, describe it in `CodeKind` and derive its record from `Code`.
"""

from contextlib import suppress
from enum import Enum
from typing import Annotated, ClassVar, NamedTuple, Self

from msgspec import Meta

from ecmsg import placeholders
from ecmsg.errors import InvalidInput
from ecmsg.protocol.address import Address, as_pasted, from_text, to_text
from ecmsg.protocol.encoding import Bytes32, decode, encode
from ecmsg.protocol.ratchet import Secret
from ecmsg.protocol.symmetric import digest

_CHECK_SIZE = 4


class _Description(NamedTuple):
    # What messages call it. It is also the label of its checksum, so it must never change.
    noun: str
    taken_by: str
    printed_by: str


class CodeKind(_Description, Enum):
    LINK = "link code", "ecmsg link", "ecmsg device add"
    INVITATION = "invitation code", "ecmsg join", "ecmsg invite"
    TOKEN = "token", "ECMSG_TOKEN=", "ecmsg token create"
    SHARE = "share code", "ecmsg get", "ecmsg share"
    RECOVERY = "recovery code", "ecmsg recover", "ecmsg recovery-code"

    @property
    def start(self) -> str:
        """The command before a code, as it stands in pasted text that has lost its spaces."""
        return self.taken_by.replace(" ", "").lower()

    def checksum(self, body: bytes) -> bytes:
        return digest(self.noun, body)[:_CHECK_SIZE]

    def body_in(self, pasted: str) -> bytes | None:
        """Return the body of the code in `pasted`, if it is a whole one of this kind."""
        code = as_pasted(pasted, self.start).partition("--")[0]  # Options may follow it.
        data = from_text(code)
        body, checksum = data[:-_CHECK_SIZE], data[-_CHECK_SIZE:]
        return body if checksum == self.checksum(body) else None


class Code(Secret, frozen=True):
    """A secret for use at one relay, whose address it begins with."""

    kind: ClassVar[CodeKind]

    host: Annotated[str, Meta(max_length=300)]
    port: Annotated[int, Meta(ge=1, le=65535)]
    pin: Bytes32

    @classmethod
    def parse(cls, pasted: str) -> Self:
        """Read a code, alone or behind its command, as mail and chat programs pass it on."""
        if as_pasted(pasted).count(cls.kind.start) > 1:
            raise _refusal(cls.kind, f"that is more than one {cls.kind.noun}", "give just yours")
        with suppress(InvalidInput):
            if body := cls.kind.body_in(pasted):
                code = decode(body, cls)
                # The host is shown and stored, so it must be one that an address could have.
                if Address.parse(str(code.address)) == code.address:
                    return code
        raise _explained(cls.kind, pasted)

    def export(self) -> str:
        body = encode(self)
        return to_text(body + self.kind.checksum(body))

    @property
    def address(self) -> Address:
        return Address(self.host, self.port, self.pin)


def _explained(wanted: CodeKind, pasted: str) -> InvalidInput:
    if not as_pasted(pasted):
        return _refusal(
            wanted, f"no {wanted.noun} was given", f"get one from `{wanted.printed_by}`"
        )
    if placeholders.is_placeholder(pasted):
        cause = f"that is no {wanted.noun}: it is the name of a variable, and not its value"
        return _refusal(wanted, cause, placeholders.HINT)
    for other in CodeKind:
        if other != wanted and other.body_in(pasted):
            cause = f"that is no {wanted.noun}: it comes from `{other.printed_by}`"
            return _refusal(wanted, cause, f"give it to: {other.taken_by}")
    if "ecmsg://" in as_pasted(pasted):
        cause = f"that is no {wanted.noun}: it is a relay's address"
        return _refusal(wanted, cause, "give it to: ecmsg register NAME --relay")
    hint = f"copy the whole line that `{wanted.printed_by}` printed, and nothing after it"
    return _refusal(wanted, f"that {wanted.noun} is cut short or mistyped", hint)


def _refusal(kind: CodeKind, cause: str, hint: str) -> InvalidInput:
    return InvalidInput(cause, hint=hint, code=f"invalid_{kind.noun.replace(' ', '_')}")
