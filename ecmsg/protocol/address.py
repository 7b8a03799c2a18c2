"""A relay's address, `ecmsg://HOST:PORT/PIN[/INVITE]`, and the text form of binary codes."""

import base64
import re
from dataclasses import dataclass, field
from typing import Self

from ecmsg.errors import InvalidInput

DEFAULT_PORT = 7447
PIN_SIZE = 32
INVITE_SIZE = 20
_MAX_LENGTH = 500
_FORM = re.compile(
    r"(?:ecmsg://)?(?:\[(?P<ipv6>[0-9a-f:.]{2,45})\]|(?P<host>(?:[a-z0-9_-]{1,63}\.?)++))"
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


def as_pasted(text: str) -> str:
    """`text` without the line breaks, quotes and capitals that it picks up in a mail."""
    return "".join(text.split()).strip("\ufeff'\"`<>.").lower()


@dataclass(frozen=True, slots=True)
class Address:
    host: str
    port: int
    pin: bytes | None = None
    invite: bytes | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, typed: str, default_port: int = DEFAULT_PORT) -> Self:
        match = _FORM.fullmatch(as_pasted(typed)) if len(typed) <= _MAX_LENGTH else None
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
