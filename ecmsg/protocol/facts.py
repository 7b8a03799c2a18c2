"""Settings that several devices share: "Facts" in docs/protocol.md.

A *fact* is the latest word on one setting, such as "bob is blocked" or "this group's timer is a
day". Of two facts with the same scope and key the greater `(version, value)` holds, so every
device comes to the same one, in whatever order it hears them and however often.

A new setting is one more row in the table at the end of this file. Storing it, merging it,
catching up, linking and backups then work for it.
"""

import re
from collections.abc import Iterable
from enum import Flag, auto
from typing import Annotated, Any, Generic, TypeVar

from msgspec import Meta, Struct
from msgspec.structs import replace

from ecmsg.errors import Malformed
from ecmsg.protocol.content import MAX_TIME, Ref, Seconds, Time
from ecmsg.protocol.encoding import (
    NAME_PATTERN,
    Bytes32,
    Count,
    Id,
    Name,
    Record,
    Word,
    decode,
    encode,
)
from ecmsg.protocol.identity import ProfileBytes
from ecmsg.protocol.invitation import IssuedInvitation, Promise
from ecmsg.protocol.ratchet import Secret
from ecmsg.protocol.requests import IssuedRequest

T = TypeVar("T")

MAX_FACTS = 5000
_MAX_VALUE_SIZE = 2**14
# A conversation keeps this many pins, and as many ended ones, so that no member can fill a store.
MAX_PINS = 100
# The account's record names so many messages that were erased, deleted or edited, of each.
MAX_ERASED = 1000

# The scope of the account's own facts. Every other scope is a conversation's topic.
ACCOUNT = ""

# What a setting can be about, as patterns. Ids are in hex, and a message is its author and id.
_NOTHING = r"\A\Z"
_PERSON = NAME_PATTERN
_GROUP = r"\A\+[0-9a-f]{32}\Z"
_TOPIC = f"{_PERSON}|{_GROUP}"
_ID = r"\A([0-9a-f]{2}){6,32}\Z"
_MESSAGE = r"\A[0-9a-f]{96}\Z"


class Scope(Flag):
    """Who may write a fact, and who is told of it."""

    DEVICES = auto()
    PAIR = auto()
    GROUP = auto()


_SCOPES = {Scope.DEVICES: _NOTHING, Scope.PAIR: _PERSON, Scope.GROUP: _GROUP}


class Fact(Secret, frozen=True):
    """Its key is `(setting, subject)`. Its value is encoded, and may be an invitation's secret."""

    scope: Word
    setting: Word
    subject: Annotated[str, Meta(max_length=128)]
    version: Count
    value: Annotated[bytes, Meta(max_length=_MAX_VALUE_SIZE)]

    def beats(self, other: "Fact | None") -> bool:
        return other is None or (self.version, self.value) > (other.version, other.value)


Facts = Annotated[list[Fact], Meta(max_length=MAX_FACTS)]


class Setting(Struct, Generic[T], frozen=True):
    """One row of the rules."""

    name: str
    scopes: Scope
    # The pattern of its subjects.
    about: str
    value_type: Any
    # Its value while there is no fact.
    default: T

    def fact(self, version: int, value: T, subject: str = "", scope: str = ACCOUNT) -> Fact:
        return Fact(scope, self.name, subject, version, encode(value))

    def value(self, fact: Fact | None) -> T:
        return decode(fact.value, self.value_type) if fact else self.default


def next_version(before: int, now: int) -> int:
    """Number a change by its time in milliseconds, or past the last if a clock has gone back."""
    return max(now, before + 1)


def highest_version(ours: Fact | None, now: int) -> int:
    """Return the highest version that we take on somebody's word.

    No clock is so wrong that it gets there. And the bound rises with the time, so that whoever
    goes right up to it cannot keep the others from changing the setting again.
    """
    return max(MAX_TIME + now, ours.version + 1 if ours else 0)


def check(fact: Fact) -> None:
    """Raise unless a row of the rules allows the fact."""
    setting = SETTINGS.get(fact.setting)
    if not (
        setting
        and any(re.match(_SCOPES[scope], fact.scope) for scope in setting.scopes)
        and re.match(setting.about, fact.subject)
        and encode(setting.value(fact)) == fact.value  # Or equal values could differ in a digest.
    ):
        raise Malformed("the fact fits no setting")


def subject_of(message: Ref) -> str:
    return (message.author + message.id).hex()


def message_in(subject: str) -> Ref:
    return Ref(bytes.fromhex(subject[:64]), bytes.fromhex(subject[64:]))


def by_priority(facts: Iterable[Fact]) -> list[Fact]:
    """Put pins last, so that they crowd nothing out. The ended ones make room for the others."""
    return sorted(facts, key=lambda fact: (fact.setting == PINNED.name, fact.value))


class Trust(Record, frozen=True):
    """The card that has a name. At version 0 it was only seen first, and replaces no other."""

    profile: ProfileBytes
    verified: bool
    weak_allowed: bool
    # Whether the name has had another card, which a device may never have seen.
    replaces: bool = False


class Ending(Record, frozen=True):
    """The revocation of a share or a request, by its id, or of a token, by its device's."""

    # When it would have expired anyway, in seconds since 1970. A token's is never forgotten.
    expires: Count | None
    # Whether a token's waiting mail was deleted too.
    discard: bool = False


def of_invitation(invitation: IssuedInvitation) -> list[Fact]:
    """Split an invitation into facts that are each written once, so that nothing reopens it."""
    made = replace(invitation, joiner=None, revoked=False, reused=False)
    subject = invitation.id.hex()
    found = [INVITATION.fact(1, made, subject)]
    if invitation.joiner:
        found.append(JOINER.fact(1, invitation.joiner, subject))
    if invitation.revoked:
        found.append(REVOKED.fact(1, None, subject))
    if invitation.reused:
        found.append(REUSED.fact(1, None, subject))
    return found


# The rules. A setting of the type None has no value: its fact is there or not.

SETTINGS: dict[str, Setting[Any]] = {}


def _row(name: str, scopes: Scope, about: str, value_type: Any, default: T) -> Setting[T]:
    SETTINGS[name] = Setting(name, scopes, about, value_type, default)
    return SETTINGS[name]


_DEVICES, _CONVERSATION = Scope.DEVICES, Scope.PAIR | Scope.GROUP

TRUST: Setting[Trust | None] = _row("trust", _DEVICES, _PERSON, Trust, None)
BLOCKED = _row("blocked", _DEVICES, _PERSON, bool, False)
# The relay's latest word on a name's role.
GUEST = _row("guest", _DEVICES, _PERSON, bool, False)
# The stranger who has added us. Until the group is accepted, we pass on no roster of it unasked.
BROUGHT_BY = _row("brought by", _DEVICES, _GROUP, Name, "")
ACCEPTED = _row("accepted", _DEVICES, _TOPIC, type(None), None)
MUTED_UNTIL = _row("muted until", _DEVICES, _TOPIC, Time, 0)
GROUP_NAME = _row("group name", _DEVICES, _GROUP, Name, "")
PROMISE: Setting[Promise | None] = _row("promise", _DEVICES, _GROUP, Promise, None)
# What no backfill may bring back: a message, and the first and last time of a forgotten stretch.
ERASED = _row("erased", _DEVICES, _MESSAGE, type(None), None)
FORGOTTEN: Setting[tuple[int, int] | None] = _row(
    "forgotten", _DEVICES, _TOPIC, tuple[Time, Time], None
)
# What a backup may not know of a message of ours: its delete's topic and its latest edit's `proof`.
WITHDRAWN = _row("withdrawn", _DEVICES, _MESSAGE, Word, "")
EDITED = _row("edited", _DEVICES, _MESSAGE, Id, b"")
INVITATION: Setting[IssuedInvitation | None] = _row(
    "invitation", _DEVICES, _ID, IssuedInvitation, None
)
# The fingerprint of whoever an invitation has seated.
JOINER: Setting[bytes | None] = _row("joiner", _DEVICES, _ID, Bytes32, None)
REVOKED = _row("revoked", _DEVICES, _ID, type(None), None)
REUSED = _row("reused", _DEVICES, _ID, type(None), None)
REQUEST: Setting[IssuedRequest | None] = _row("request", _DEVICES, _ID, IssuedRequest, None)
# The id of the content that has used a request up.
FILLED: Setting[bytes | None] = _row("filled", _DEVICES, _ID, Id, None)
# Its version is the restore mark to which a linked device, or else the first, moved its cursors.
CURSORS_MOVED = _row("cursors moved", _DEVICES, f"{_ID}|{_NOTHING}", type(None), None)
ENDED: Setting[Ending | None] = _row("ended", _DEVICES, _ID, Ending, None)
# The latest that was made for the group. It only tells the members, and any of them can write it.
TOKEN = _row("token", Scope.GROUP, _NOTHING, Name, "")
TIMER = _row("timer", _CONVERSATION, _NOTHING, Seconds, 0)
# Its subject is the message's author and id.
PINNED = _row("pinned", _CONVERSATION, _MESSAGE, bool, False)
