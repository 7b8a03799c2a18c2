"""The rules of catching up: "Catching up" in docs/protocol.md.

Devices share some state: who is in a group, the facts of a conversation, and what became of a
message. Each change travels once, when it is made. A device that was restored, away for long or
blocking the sender has missed it, and would stay behind.

Say that Bob restores last week's backup, and Alice has since added Dave to their group.

1. ASK. Bob has a cause from the table below, so he sends each contact a summary of what the two
   share. Alice answers with her own. An answer is not answered.
2. MERGE. A summary holds whole facts, so each side takes the greater ones from it at once.
3. REPEAT. Alice sees that Bob's roster is not hers, and sends hers again. As Bob has lost mail, she
   also repeats her edits, deletes and reactions. They count on the same authority as they
   did at first, and taking one twice is harmless.
4. TELL. If Alice is no admin, her roster only shows Bob whom to ask. What is still unsettled once
   his mailbox is empty is told to Bob, with who can help.

Every packet carries a digest of what its two ends share, so a difference that nobody suspected
shows with the next mail. The traffic always stops, because the same difference is acted on once
a day, and a name gets only so many rounds an hour.

client/mail/catching_up.py takes these steps. Which roster wins is a matter for roster.py, and
which fact for facts.py.
"""

from collections.abc import Collection, Iterable, Mapping
from enum import Enum, Flag, auto
from typing import NamedTuple

from msgspec import Struct

from ecmsg.protocol import roster as rosters
from ecmsg.protocol.channel import Channel
from ecmsg.protocol.content import Packet
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.facts import Fact
from ecmsg.protocol.identity import MAX_DEVICES, Card, Removal
from ecmsg.protocol.roster import Role, Roster
from ecmsg.protocol.symmetric import digest

HOUR, DAY = 3600, 86400
# However much cause a name gives, it gets only so many rounds of summaries and repeats in an hour.
ROUNDS_AN_HOUR = 60
# After a loss a device gets so many edits and reactions unasked. Older edits are only listed.
MAX_REPEATED_CHANGES = 500
MAX_REPEATED_BYTES = 16 * 2**20
CHANGES_A_ROUND = 100
# A restore may have brought back a removed device. The devices that it kept get nothing until a
# contact, who would know, has answered, or for this long.
AWAIT_CONTACT_SECONDS = 7 * DAY
# A text that had no receipt at the backup may have been deleted since. It is sent again once
# another of our devices, which would know, has answered, or after this long.
AWAIT_OWN_DEVICE_SECONDS = DAY
# Of the admins that somebody else's roster names, so many are asked.
_MAX_HEARSAY_ADMINS = 8


# 1. Whom to ask


class Whom(Flag):
    # Those whom the event is about.
    THEM = auto()
    OWN_DEVICES = auto()
    CONTACTS = auto()
    FELLOW_MEMBERS = auto()


class Cause(NamedTuple):
    whom: Whom
    # Whether we may have lost mail of theirs, so that they must repeat their changes to messages.
    is_loss: bool


# The store was restored, recovered or put back.
RESTORED = Cause(Whom.OWN_DEVICES | Whom.CONTACTS | Whom.FELLOW_MEMBERS, is_loss=True)
# This device took in no mail for longer than the relay keeps it.
AWAY = Cause(Whom.OWN_DEVICES | Whom.CONTACTS, is_loss=True)
# This device was just linked, and the first one may not have had all of its mail.
LINKED = Cause(Whom.CONTACTS, is_loss=True)
# Their packets skip numbers for good, a session broke, their first device was replaced, or we stop
# blocking or distrusting them.
MAIL_LOST = Cause(Whom.THEM, is_loss=True)
# Their digest or roster is not ours, they can confirm a change, or they have a new device.
DIFFERS = Cause(Whom.THEM, is_loss=False)
# We have learnt something late, and it may have passed them by too.
LEARNT_LATE = Cause(Whom.THEM | Whom.OWN_DEVICES, is_loss=False)


def other_admins(me: Card, roster: Roster | None) -> list[str]:
    seats = roster.members.values() if roster else ()
    return [seat.name for seat in seats if seat.role == Role.ADMIN and seat.name != me.name]


def who_can_confirm(me: Card, ours: Roster | None, theirs: Roster) -> list[str]:
    """List those whose word would count for the changes that somebody else's roster shows."""
    names = other_admins(me, theirs)[:_MAX_HEARSAY_ADMINS]
    if ours:
        names += other_admins(me, ours)
        names += ours.members.keys() - theirs.members.keys()  # They may have left by themselves.
        if ours.role_of(me) == Role.ADMIN:  # Then our other devices are admins too.
            names.append(me.name)
    return names


# 2. What two ends share


class Pair(Struct, frozen=True):
    """This device, and the name that it compares itself with. That may be our own."""

    me: Card
    name: str
    # None if we have not seen the name's card yet.
    card: Card | None
    blocked: bool

    @property
    def is_own(self) -> bool:
        return self.card == self.me

    def we_are_in(self, roster: Roster) -> bool:
        return roster.role_of(self.me) != Role.GONE

    def we_are_admin(self, roster: Roster) -> bool:
        return roster.role_of(self.me) == Role.ADMIN

    def they_are_in(self, roster: Roster) -> bool:
        return roster.role_of(self.card) != Role.GONE if self.card else self.name in roster.members

    def shares(self, roster: Roster) -> bool:
        return self.we_are_in(roster) and self.they_are_in(roster)

    def is_heeded(self, known: Iterable[Roster]) -> bool:
        """Say whether we compare with the name. A block must not hide who is in our groups."""
        return not self.blocked or any(map(self.shares, known))


def shared_digest(pair: Pair, shared: Iterable[Roster], facts: Iterable[Fact]) -> bytes:
    """Hash the rosters and facts that two ends share, so that both come to the same."""
    entries = [encode((roster.id, roster.digest)) for roster in shared]
    for fact in facts:
        # Two people each know their conversation by the other's name.
        scope = "" if fact.scope == pair.name and not pair.is_own else fact.scope
        entries.append(encode((scope, fact.setting, fact.subject, fact.version, fact.value)))
    return digest("shared", *sorted(entries))[:8]


def is_current(channel: Channel, packet: Packet) -> bool:
    """Say whether the packet's digest should be ours, as no content is on its way between us."""
    return not channel.gaps and packet.highest + 1 >= channel.next_sequence


def removals_to_show(removals: Mapping[bytes, Removal], listed: Collection[bytes]) -> list[Removal]:
    """Choose among the removals of a name's devices, given oldest first.

    A restore may have put a removed device back in the name's list, so those come first. The
    name's own list may also be older than the one that we hold, so the latest fill the rest.
    """
    ranked = sorted(removals, key=lambda device: device in listed)
    return [removals[device] for device in ranked[-MAX_DEVICES:]]


# 3. What to repeat


def must_repeat(pair: Pair, ours: Roster, their_digest: bytes | None) -> bool:
    """Say whether a summary calls for our roster. It has no digest if it left the group out."""
    differs = their_digest != ours.digest if their_digest else pair.we_are_in(ours)
    return differs and (pair.is_own or pair.they_are_in(ours))


# 4. What the user is told


class Difference(Struct, frozen=True):
    """How a name differed from us on a group, or one of its devices on all that we share."""

    # The id of the group or of the device.
    subject: bytes
    name: str
    # Stands for both sides' state, so that the same difference is known again.
    key: bytes
    # Their epoch, and their roster if we saw it.
    epoch: int = 0
    roster: Roster | None = None


class Unsettled(Enum):
    UNKNOWN_GROUP = "they have us in a group that we do not know of"
    SPLIT = "they and we will never agree on whether somebody was removed"
    BEHIND = "they know of a change to the group that we lack"


def unsettled(
    pair: Pair,
    ours: Roster | None,
    difference: Difference,
    blocked: Collection[str],
    *,
    mail_waits: bool,
) -> Unsettled | None:
    """Return what remains of a difference, now that what was merely overtaken has come.

    `mail_waits` says whether we hold mail for the group that our roster does not admit.
    """
    if pair.blocked:
        return None
    theirs = difference.roster
    if ours is None or not pair.we_are_in(ours):
        known_admins = other_admins(pair.me, ours or theirs)
        if known_admins and all(name in blocked for name in known_admins):
            return None  # Only they could bring us in, and the user wants nothing from them.
        if mail_waits or (theirs and not ours):
            return Unsettled.UNKNOWN_GROUP
    if ours and theirs and disputed(ours, theirs, pair.name):
        return Unsettled.SPLIT
    if ours and pair.we_are_in(ours) and _lacks(ours, difference, mail_waits):
        return Unsettled.BEHIND
    return None


def _lacks(ours: Roster, difference: Difference, mail_waits: bool) -> bool:
    """Say whether the other name knows of a change that our roster lacks."""
    seat = ours.seat(difference.name)
    if seat and seat.role == Role.GONE:
        return False
    if difference.roster:
        return rosters.has_news(ours, difference.roster)
    return difference.epoch > ours.epoch or (seat is None and mail_waits)


def disputed(ours: Roster, theirs: Roster, name: str) -> list[str]:
    """List the members whom one side has removed and the other never will."""
    seats = rosters.contested(theirs, ours)
    if name in ours.members:
        return [seat.name for seat in (*seats, *rosters.contested(ours, theirs))]
    # Somebody who was removed counts only for having removed their own remover.
    remover = (ours.seat(name) or ours.seats[0]).fingerprint
    return [seat.name for seat in seats if ours.members[seat.name].fingerprint == remover]
