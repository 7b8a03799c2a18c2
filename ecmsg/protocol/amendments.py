"""What can happen to a message once it is sent: "Changing a message" in docs/protocol.md."""

import re
import unicodedata
from contextlib import suppress
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from ecmsg.errors import Malformed, Undecryptable
from ecmsg.protocol import symmetric
from ecmsg.protocol.content import MAX_TEXT_SIZE, Content, Kind, Ref, Time
from ecmsg.protocol.encoding import ID_SIZE, MAX_COUNT, Count, Id, Record, Word, decode, encode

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


def id_for(secret: bytes) -> bytes:
    """Return the id of the message that has this secret. So no giver can pass on a false one."""
    return symmetric.digest("message id", secret)[:ID_SIZE]


class Edit(Record, frozen=True):
    """Of two the greater `(version, text)` holds.

    It travels with its text and salt in `box`, which a device that lacks the message cannot open.
    Only a message from ecmsg 1 has no secret for that.
    """

    original: Original
    version: Annotated[int, Meta(ge=1, le=MAX_COUNT)]
    text: Annotated[str, Meta(max_length=MAX_TEXT_SIZE)]
    # It is erased with the text, so that `proof` then confirms no guess.
    salt: Id | None = None
    box: bytes = b""

    @property
    def proof(self) -> bytes:
        """Return the hash by which its author knows the edit when a reader returns it."""
        return symmetric.digest("edit proof", encode((self.salt, self.text)))[:ID_SIZE]

    def sealed(self, secret: bytes | None) -> "Edit":
        if secret is None:
            return self
        box = symmetric.encrypt(self._key(secret), encode(_Boxed(self.text, self.salt)), b"")
        return replace(self, text="", salt=None, box=box)

    def opened(self, secret: bytes | None) -> "Edit | None":
        """Return it with its text, or None if that takes another secret. Raise if it is unfit."""
        text, salt = self.text, self.salt
        if self.box:
            try:
                boxed = decode(symmetric.decrypt(self._key(secret or b""), self.box, b""), _Boxed)
            except Undecryptable:
                return None
            text, salt = boxed.text, boxed.salt
        if self.original.kind != "text" or not 0 < len(text.encode()) <= MAX_TEXT_SIZE:
            raise Malformed("only a text can be edited, and only into one that could be sent")
        return Edit(self.original, self.version, text, salt)

    def _key(self, secret: bytes) -> bytes:
        return symmetric.digest("edit key", secret, self.version.to_bytes(8))


class _Boxed(Record, frozen=True):
    text: str
    salt: Id | None


class Wanted(Record, frozen=True):
    """Asks for the latest edit of each message: the reader's own, or the sender's."""

    messages: Refs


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
