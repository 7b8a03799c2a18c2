"""What can happen to a message once it is sent: "Changing a message" in docs/protocol.md."""

import re
import unicodedata
from contextlib import suppress
from typing import Annotated, Literal

from msgspec import Meta

from ecmsg.errors import Malformed
from ecmsg.protocol.content import MAX_TEXT_SIZE, Content, Kind, Ref, Time
from ecmsg.protocol.encoding import MAX_COUNT, Count, Id, Record, Word, decode

MAX_REFS = 2000
# In code points. A family, or a flag made of tags, takes about ten.
_MAX_EMOJI = 16
_JOINERS = re.compile("[\u200d\ufe0f\U000e0020-\U000e007f]|[0-9#*]\ufe0f?(?=\u20e3)")

Refs = Annotated[list[Ref], Meta(max_length=MAX_REFS)]
# A person's name, or a plus and a group's id in hex. Unlike an alias, it is the same everywhere.
Topic = Word


class Original(Record, frozen=True):
    """Enough of the sender's message to give it its place, should the change come first."""

    id: Id
    kind: Literal["text", "file"]
    time: Time
    reply: Ref | None


class Edit(Record, frozen=True):
    """Of two the greater `(version, text)` holds."""

    original: Original
    version: Annotated[int, Meta(ge=1, le=MAX_COUNT)]
    text: Annotated[str, Meta(min_length=1, max_length=MAX_TEXT_SIZE)]


class Reaction(Record, frozen=True):
    """Of one person's, the greater `(version, emoji)` holds. An empty one takes it back."""

    message: Ref
    version: Count
    emoji: Word


class Read(Record, frozen=True):
    messages: Refs


class Erasure(Record, frozen=True):
    """With a topic, also all that was read there and is no newer than `until`."""

    messages: Refs
    topic: Topic | None = None
    until: Time = 0


def changed_by(content: Content, sender: bytes) -> Ref | None:
    """Return the message that an edit, a delete or a reaction from this fingerprint is for."""
    if content.kind == Kind.REACTION:
        return decode(content.body, Reaction).message
    message, version = version_of(content)
    return Ref(sender, message) if version else None


def version_of(content: Content) -> tuple[bytes, int]:
    """Return the id of the message that a content is a version of, and which version it is.

    The message itself is version 0, and its delete is above every edit.
    """
    with suppress(Malformed):
        if content.kind == Kind.EDIT:
            edit = decode(content.body, Edit)
            return edit.original.id, edit.version
        if content.kind == Kind.DELETE:
            return decode(content.body, Original).id, MAX_COUNT + 1
    return content.id, 0


def is_emoji(text: str) -> bool:
    """Accept symbols, their modifiers, and code points that this Python does not know yet."""
    symbols = _JOINERS.sub("", text)
    return (
        0 < len(symbols) <= len(text) <= _MAX_EMOJI
        and not any(char.isascii() for char in symbols)
        and all(
            unicodedata.category(char) in ("So", "Sk", "Sm", "Me", "Cn") or f"{char}\ufe0f" in text
            for char in symbols
        )
        and all(char.isprintable() or unicodedata.category(char) == "Cn" for char in symbols)
    )
