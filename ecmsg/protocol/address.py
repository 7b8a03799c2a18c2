"""A relay's address, `ecmsg://HOST:PORT/PIN[/INVITE]`, and the text form of binary codes."""

import base64
import re
import unicodedata
from dataclasses import dataclass, field
from typing import Self

from ecmsg.errors import InvalidInput

DEFAULT_PORT = 7447
PIN_SIZE = 32
INVITE_SIZE = 20
_MAX_LENGTH = 500
_MAX_PASTE = 4000
# A line's end as a shell or quoted-printable continues it, and the marks of a quoted line.
_WRAPPING = re.compile(r"[\\=]\r?$|^[ \t]*(?:[>|][ \t]*)+", re.MULTILINE)
# Quotes and brackets of any kind, but for those of an IPv6 address.
_OPENING = re.compile(r"\A(?:[^\w\[]|_|\[(?![0-9a-f:.]+\]))+")
_CLOSING = re.compile(r"\A(?:[^\w\]]|_|\](?![0-9a-f:.]+\[))+")  # For the text in reverse.
_FORM = re.compile(
    r"(?:\[(?P<ipv6>[0-9a-f:.]{2,45})\]|(?P<host>(?:[a-z0-9_-]{1,63}\.?)++))"
    r"(?::(?P<port>[0-9]{1,5}))?(?:/(?P<pin>[^/]+)(?:/(?P<invite>[^/]+))?)?/?"
)


def to_text(data: bytes) -> str:
    return base64.b32encode(data).decode().rstrip("=").lower()


def from_text(text: str) -> bytes:
    """The inverse of `to_text`, or nothing if `text` is not such a code."""
    try:
        return base64.b32decode(text + "=" * (-len(text) % 8), casefold=True)
    except ValueError:
        return b""


def as_pasted(text: str, start: str = "") -> str:
    """A code without what mail and chat programs put around and inside it.

    If it has the word `start` in it, the code is what follows that.
    """
    text = _WRAPPING.sub("", unicodedata.normalize("NFKC", text[:_MAX_PASTE]))
    text = "".join(c for c in text if not c.isspace() and unicodedata.category(c) != "Cf").lower()
    text = text.replace("\u2010", "-").rpartition(start)[2] if start else text
    return _CLOSING.sub("", _OPENING.sub("", text)[::-1])[::-1]


@dataclass(frozen=True, slots=True)
class Address:
    host: str
    port: int
    pin: bytes | None = None
    invite: bytes | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, typed: str, default_port: int = DEFAULT_PORT) -> Self:
        text = as_pasted(typed, "ecmsg://")
        match = _FORM.fullmatch(text) if len(text) <= _MAX_LENGTH else None
        if match is None:
            raise _bad("it does not have the form ecmsg://HOST:PORT/PIN or HOST:PORT")
        host, port = match["ipv6"] or match["host"], int(match["port"] or default_port)
        if any(len(label) > 63 for label in host.split(".")):
            raise _bad("its host name is too long")
        if not 0 < port < 65536:
            raise _bad("its port is not between 1 and 65535")
        pin = _code(match["pin"], PIN_SIZE, "pin")
        return cls(host, port, pin, _code(match["invite"], INVITE_SIZE, "invitation"))

    @property
    def location(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        """Without the invitation, which is a secret."""
        return f"ecmsg://{self.location}" + (f"/{to_text(self.pin)}" if self.pin else "")

    def with_invitation(self) -> str:
        return f"{self}/{to_text(self.invite)}" if self.invite else str(self)


def _code(text: str | None, size: int, what: str) -> bytes | None:
    if text is None:
        return None
    code = from_text(text)
    if len(code) != size:
        raise _bad(f"its {what} is cut short or mistyped")
    return code


def _bad(reason: str) -> InvalidInput:
    return InvalidInput(
        f"that is not a relay address: {reason}",
        hint="copy the whole ecmsg:// address that `ecmsg serve` or `ecmsg relay invite` printed",
        code="invalid_address",
    )
