"""What a slash command is given, and what it may answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ecmsg.cli.chat.live import Live
from ecmsg.client import Message
from ecmsg.errors import InvalidInput


@dataclass(frozen=True, slots=True)
class Place:
    """Where the user was when the line was entered."""

    live: Live
    conversation: str | None
    picked: Message | None = None

    @property
    def here(self) -> str:
        if self.conversation is None:
            raise InvalidInput("no conversation is open", hint="open one with: /open NAME")
        return self.conversation


@dataclass(frozen=True, slots=True)
class Say:
    text: str
    # Whether a screen shows the result anyway.
    passing: bool = False


@dataclass(frozen=True, slots=True)
class Sheet:
    """More than a line. It leaves the screen when a message that it is `about` disappears."""

    title: str = field(repr=False)
    lines: Sequence[str] = field(repr=False)
    qr_code: Sequence[str] = ()
    about: Sequence[Message] = ()
    # What the screen puts on the clipboard, since it has to break long lines.
    copied: str = field(default="", repr=False)
    # Ends the codes that it holds, if they cannot be printed.
    revoke: Callable[[], object] | None = None


@dataclass(frozen=True, slots=True)
class Queued:
    messages: Sequence[Message]


@dataclass(frozen=True, slots=True)
class Open:
    conversation: str


@dataclass(frozen=True, slots=True)
class Switch:
    """Go to another account of the home."""

    handle: str


@dataclass(frozen=True, slots=True)
class Draft:
    """Open this text in the user's editor."""

    text: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class Listing:
    """Messages that are shown in the conversation's place, such as those that a search finds."""

    title: str = field(repr=False)
    messages: Sequence[Message]
    if_none: str
    # The words that were searched for.
    words: str = field(default="", repr=False)
    # Whether the line mode prints their ids, since it has no other way to pick one.
    with_ids: bool = False


Reply = Say | Sheet | Queued | Open | Switch | Draft | Listing | Literal["help", "quit"]
