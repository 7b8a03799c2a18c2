"""Codes that people paste: a record and its checksum, written as one word of base32.

To add a kind, describe it in `CodeKind` and derive its record from `Code`.
"""

import itertools
import re
import unicodedata
from collections.abc import Iterator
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
_MAX_CODE_SIZE = 2500
_MAX_PASTE = 2**18
_MAX_BEGINNINGS = 16
# How every code's record begins: an array, the host, the port, and the length of the pin.
_BEGINNING = re.compile(
    rb"[\x90-\x9f](?:[\xa1-\xbf]|\xd9.|\xda..)[!-~]{1,300}?(?:[\x01-\x7f]|\xcc.|\xcd..)\xc4\x20",
    re.DOTALL,
)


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
    REQUEST = "request code", "ecmsg put", "ecmsg request"
    RECOVERY = "recovery code", "ecmsg recover", "ecmsg recovery-code"

    @property
    def start(self) -> str:
        """The command before a code, as it stands in pasted text that has lost its spaces."""
        return self.taken_by.replace(" ", "").lower()

    def checksum(self, body: bytes) -> bytes:
        return digest(self.noun, body)[:_CHECK_SIZE]

    def refusal(self, cause: str, hint: str) -> InvalidInput:
        return InvalidInput(cause, hint=hint, code=f"invalid_{self.noun.replace(' ', '_')}")

    def is_whole(self, data: bytes) -> bool:
        return data[-_CHECK_SIZE:] == self.checksum(data[:-_CHECK_SIZE])

    def body_at(self, data: bytes) -> bytes | None:
        """Return the body of the code that `data` begins with, if it is whole and of this kind."""
        ends = range(_CHECK_SIZE, len(data) + 1)
        return next((data[: end - _CHECK_SIZE] for end in ends if self.is_whole(data[:end])), None)


class _Beginning(NamedTuple):
    """A place in pasted text where a code begins, which may be broken or of any kind."""

    # The letters just before it.
    after: str
    # It and whatever follows, decoded.
    data: bytes


def letters_of(pasted: str) -> str:
    """Return only the letters of base32, without the spaces, quotes and dashes between them."""
    return re.sub("[^a-z2-7]", "", unicodedata.normalize("NFKC", pasted[:_MAX_PASTE]).lower())


def _beginnings(pasted: str) -> Iterator[_Beginning]:
    """Find codes among other words. Eight letters are five bytes, so there are eight readings."""
    letters = letters_of(pasted)
    for skipped in range(8):
        rest = letters[skipped:]
        data = from_text(rest + "a" * (-len(rest) % 8))[: len(rest) * 5 // 8]
        for match in _BEGINNING.finditer(data):
            if (start := match.start()) % 5 == 0:
                place = skipped + start // 5 * 8
                before = letters[max(0, place - 20) : place]
                yield _Beginning(before, data[start : start + _MAX_CODE_SIZE])


class Code(Secret, frozen=True):
    """A secret for use at one relay, whose address it begins with."""

    kind: ClassVar[CodeKind]

    host: Annotated[str, Meta(max_length=300)]
    port: Annotated[int, Meta(ge=1, le=65535)]
    pin: Bytes32

    @classmethod
    def parse(cls, pasted: str) -> Self:
        """Read a code, alone or anywhere in a mail, however that has wrapped or quoted it."""
        found = list(itertools.islice(_beginnings(pasted), _MAX_BEGINNINGS))
        bodies = {
            cls.kind.body_at(each.data) for each in found if each.after.endswith(cls.kind.start)
        }
        # A broken one behind our command has counted, since it may be the one that was meant.
        bodies |= {body for each in found if (body := cls.kind.body_at(each.data))}
        if len(bodies) > 1:
            raise cls.kind.refusal(f"that is more than one {cls.kind.noun}", "give just yours")
        with suppress(InvalidInput):
            for body in filter(None, bodies):
                code = decode(body, cls)
                # The host is shown and stored, so it must be one that an address could have.
                if Address.parse(str(code.address)) == code.address:
                    return code
        raise _explained(cls.kind, pasted, found)

    def export(self) -> str:
        body = encode(self)
        return to_text(body + self.kind.checksum(body))

    @property
    def address(self) -> Address:
        return Address(self.host, self.port, self.pin)


def _explained(wanted: CodeKind, pasted: str, found: list[_Beginning]) -> InvalidInput:
    if not as_pasted(pasted):
        return wanted.refusal(f"no {wanted.noun} was given", f"get one from `{wanted.printed_by}`")
    if placeholders.is_placeholder(pasted):
        cause = f"that is no {wanted.noun}: it is the name of a variable, and not its value"
        return wanted.refusal(cause, placeholders.HINT)
    for other in CodeKind:
        if other != wanted and any(other.body_at(each.data) for each in found):
            cause = f"that is no {wanted.noun}: it comes from `{other.printed_by}`"
            return wanted.refusal(cause, f"give it to: {other.taken_by}")
    if not found and "ecmsg://" in as_pasted(pasted):
        cause = f"that is no {wanted.noun}: it is a relay's address"
        return wanted.refusal(cause, "give it to: ecmsg register NAME --relay")
    hint = f"copy the whole line that `{wanted.printed_by}` printed"
    return wanted.refusal(f"that {wanted.noun} is cut short or mistyped", hint)
