"""Giving somebody the past: "Backfill" in docs/protocol.md.

A *giver* quotes its messages to a *holder*, whose store marks them as only the giver's word. The
giver also tells each author, who can then correct the holder with no more help from the giver.
"""

from typing import Annotated

from msgspec import Meta

from ecmsg.errors import Malformed
from ecmsg.protocol import amendments
from ecmsg.protocol.amendments import Original
from ecmsg.protocol.content import MAX_TEXT_SIZE, Time
from ecmsg.protocol.encoding import MAX_COUNT, Bytes32, Id, Name, Record, Table, encode
from ecmsg.protocol.files import MAX_NAME_SIZE, Offer
from ecmsg.protocol.identity import Card
from ecmsg.protocol.roster import Role, Roster
from ecmsg.protocol.snapshot import PAGE_LENGTH, PastMessage
from ecmsg.protocol.symmetric import digest

# A delete's version, which is above every edit's.
DELETED = MAX_COUNT + 1

# Ids of one author's messages, each with the version of its latest edit, or 0.
Versions = Annotated[
    list[tuple[Id, Annotated[int, Meta(ge=0, le=DELETED)]]],
    Meta(max_length=amendments.MAX_REFS),
]


class Page(Table, frozen=True):
    """Messages of the conversation that its content names."""

    messages: Annotated[list[PastMessage], Meta(max_length=PAGE_LENGTH)] = []
    # The file of its one message.
    offer: Offer | None = None
    last: bool = False


class Given(Table, frozen=True):
    """Tells a group that a backfill has begun or, with `messages`, an author what went into it."""

    holder: Name
    fingerprint: Bytes32
    since: Time = 0
    messages: Versions = []


class Outdated(Record, frozen=True):
    """Gives the versions of the sender's messages. An older copy is hidden, or asked for anew."""

    messages: Versions


class Disputed(Record, frozen=True):
    """Asks an author to settle the messages on which two givers differ.

    Each id comes with the `gist` of the copy that the holder did not take. The author sends only a
    message that has that gist, which takes its secret, so neither an id nor a guess earns a text.
    """

    messages: Annotated[list[tuple[Id, Bytes32]], Meta(max_length=PAGE_LENGTH)]


def gist(
    original: Original, text: str | None, name: str | None, size: int | None, secret: bytes | None
) -> bytes:
    """Hash what honest givers of one version of a message agree on."""
    return digest("gist", encode((original, text, name, size, secret)))


def earliest(roster: Roster, giver: Card, holder: str) -> int:
    """Return the time from which on a member may be given a group's messages."""
    seated = roster.members[holder].since
    return seated + 1 if seated and roster.role_of(giver) != Role.ADMIN else 0


def check(message: PastMessage) -> None:
    """Raise unless it is a message that could have been sent, and that may be passed on."""
    if message.kind == "text":
        is_whole = 0 < len((message.text or "").encode()) <= MAX_TEXT_SIZE
    else:
        has_name = message.name is not None and len(message.name) <= MAX_NAME_SIZE
        is_whole = message.kind == "file" and has_name and message.size is not None
    if not is_whole or message.deleted:
        raise Malformed("a backfill holds only texts and files")
    if not all(
        mark.kind == "reaction" and amendments.is_emoji(mark.emoji) for mark in message.marks
    ):
        raise Malformed("a backfilled reaction is not an emoji")


class Testimony(Record, frozen=True):
    """Whose word a backfilled message is, and for which version."""

    giver: str
    is_authors: bool
    version: int

    def replaces(self, held: "Testimony", *, is_outdated: bool) -> bool:
        """Say whether this copy takes the place of the one that is held.

        Anybody may fill in a text that its author has outdated. One that still shows gives way only
        to its author, or to a later version from the same giver.
        """
        if is_outdated:
            return self.version >= held.version
        if self.is_authors and not held.is_authors:
            return True
        may_correct = self.is_authors or (self.giver == held.giver and not held.is_authors)
        return may_correct and self.version > held.version
