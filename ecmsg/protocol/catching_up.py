"""The rules of catching up, as pure functions: "Catching up" in docs/protocol.md.

Devices share some state: who is in a group, a conversation's timer, what became of a message, and,
within one account, the user's decisions. Each change travels once, when it is made. A device that
was restored from a backup, or was blocking the sender, has missed it and would stay behind.

Say that Bob restores last week's backup, and Alice has since added Dave to their group.

1. ASK. Bob has a `Reason`, so he sends each contact a summary: a digest of each roster that they
   share, and their timers. Alice answers with her own. An answer is not answered.
2. ADOPT. A summary holds whole timers, so each side takes the greater one from it at once.
3. REPEAT. Alice sees that Bob's digest is not hers, and sends her roster again. That is the same
   content that carried it first, and it counts on the same authority: a roster only from an admin,
   an edit only from its author, a decision only from one's own device. Taking it twice is harmless.
4. TELL. If Alice is no admin, her roster only shows Bob whom to ask. What is still unsettled once
   his mailbox is empty is told to Bob, with who can help.

Ordinary mail carries a roster's digest and a timer too, so a difference that nobody had a reason
to suspect shows with the next message. The traffic always stops, because a name gets only so many
rounds an hour (`Round`), and the same difference is acted on once a day (`IfNew`).

Each function takes how we stand and what we heard, and returns effects. The client carries them
out in client/mail/catching_up.py. Which roster wins is a matter for roster.py.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import Enum

from msgspec import Struct
from msgspec.structs import astuple

from ecmsg.protocol import roster as rosters
from ecmsg.protocol.content import Content, Kind, TimerSetting
from ecmsg.protocol.encoding import MAX_COUNT, encode
from ecmsg.protocol.identity import MAX_DEVICES, Card, Profile, Removal
from ecmsg.protocol.roster import Role, Roster
from ecmsg.protocol.summary import MAX_ENTRIES, GroupState, Summary

HOUR, DAY = 3600, 86400
# However much cause a name gives, it gets only so many rounds of summaries and repeats in an hour.
ROUNDS_AN_HOUR = 60
# A restored device is repeated at most this many edits and deletes, and as many reactions.
MAX_REPEATED_CHANGES = 500
MAX_REPEATED_BYTES = 16 * 2**20
CHANGES_A_ROUND = 100
# A restore may have brought back a removed device. The devices that it kept get nothing until a
# contact, who would know, has answered, or for this long.
AWAIT_CONTACT_SECONDS = 7 * DAY
# A text that had no receipt at the backup may have been deleted since. It is sent again once
# another of our devices, which would know, has answered, or after this long.
AWAIT_OWN_DEVICE_SECONDS = DAY
# No version that is taken on somebody's word is higher, so that there is always room for the next.
MAX_VERSION = MAX_COUNT // 2
# Anybody may raise a timer's version by this much. More could leave no room to change it again.
_MAX_TIMER_LEAP = 2**20
# The first change of a timer after a restore passes this many that the store may have forgotten.
_TIMER_LEAP_AFTER_RESTORE = 1024
# Of the admins that somebody else's roster names, so many are asked.
_MAX_HEARSAY_ADMINS = 8


class Reason(Enum):
    """Why a device asks. These are the rows of the table in docs/protocol.md."""

    RESTORED = "restored"
    LINKED = "linked"
    NEW_DEVICE = "new device"
    ACCEPTED = "accepted"
    OUT_OF_STEP = "out of step"
    MEMBERS_DIFFER = "members differ"
    DECISIONS_DIFFER = "decisions differ"
    LEARNT_LATE = "learnt late"


# How we stand


class Group(Struct, frozen=True):
    """A group as this device knows it, whether or not we are still in it."""

    conversation: str
    roster: Roster
    timer: TimerSetting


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


class OurState(Struct, frozen=True):
    """All that a summary is made from, and compared with."""

    groups: Sequence[Group]
    # The timers of conversations with one person, by that person's name.
    timers: Mapping[str, TimerSetting]
    # A digest of the user's trust, blocks and mutes. It is needed for our own devices only.
    decisions: bytes | None
    # It is 0 at first, and grows each time that the store is restored or put back.
    era: int


class Difference(Struct, frozen=True):
    """How a name differed from us on a group, or on a conversation's timer."""

    # The group's id, or the conversation's name.
    subject: bytes
    name: str
    # Stands for both sides' state, so that the same difference is known again.
    key: bytes
    # Their epoch, and their roster if we saw it.
    epoch: int = 0
    roster: Roster | None = None


# Effects. Those that send something go to the other name of the `Pair`.


class Ask(Struct, frozen=True):
    """Have `on_due` run for this name before the next mail leaves. Many asks make one summary."""

    name: str
    reason: Reason


class SendSummary(Struct, frozen=True):
    answer: bool


class AdoptTimer(Struct, frozen=True):
    """Take this timer if `weigh_timer` says that it wins."""

    conversation: str
    timer: TimerSetting


class RepeatTimer(Struct, frozen=True):
    """Send our timer to all of their devices."""

    conversation: str


class RepeatRoster(Struct, frozen=True):
    roster: Roster
    to_all_devices: bool = False


class HandBack(Struct, frozen=True):
    """Return the rosters that they sealed as an admin. A sole admin has nobody else to ask."""

    roster: Roster


class RepeatLeave(Struct, frozen=True):
    """Say again that we left this group, if we did."""

    roster: Roster


class RepeatDecisions(Struct, frozen=True):
    """Send our own device the user's trust, blocks and mutes."""


class RepeatChanges(Struct, frozen=True):
    """Send our latest edits, deletes and reactions again, once for this `era` of their device.

    Our own device also gets the names of our groups, and which messages were erased.
    """

    era: int


class ConfirmOwnChanges(Struct, frozen=True):
    """Somebody who matters has our roster, so the user's changes to it can no longer be undone."""

    roster: Roster


class Round(Struct, frozen=True):
    """Carry these out unless the name's rounds are used up. Then ask it when the hour is over."""

    effects: Sequence["Effect"]


class IfNew(Struct, frozen=True):
    """Carry these out unless this difference was met within a day. `on_unsettled` may `tell` it."""

    difference: Difference
    effects: Sequence["Effect"]
    tell: bool = True


class ForgetDifferences(Struct, frozen=True):
    """Count every difference with the name as new again."""


class TellOfRestore(Struct, frozen=True):
    """The group may have changed since the store was saved. These admins would know."""

    group: Group
    admins: Sequence[str]


class TellBehind(Struct, frozen=True):
    """They know of a change to the group that we lack. These admins could send it."""

    group: Group
    admins: Sequence[str]


class TellOfUnknownGroup(Struct, frozen=True):
    """They have us in a group that we do not know of. We may have seen their roster of it."""

    roster: Roster | None
    admins: Sequence[str]


class TellOfSplit(Struct, frozen=True):
    """They and we will never agree on whether these members were removed."""

    group: Group
    disputed: Sequence[str]


Repeat = RepeatTimer | RepeatRoster | HandBack | RepeatLeave | RepeatDecisions | RepeatChanges
Tell = TellOfRestore | TellBehind | TellOfUnknownGroup | TellOfSplit
Bookkeeping = ConfirmOwnChanges | Round | IfNew | ForgetDifferences
Effect = Ask | SendSummary | AdoptTimer | Repeat | Tell | Bookkeeping


# 1. Whom to ask


def ask(reason: Reason, *names: str) -> list[Ask]:
    return [Ask(name, reason) for name in names]


def ask_everybody(me: Card, contacts: Iterable[str], groups: Iterable[Group]) -> list[Ask]:
    joined = (group for group in groups if group.roster.role_of(me) != Role.GONE)
    members = {name for group in joined for name in group.roster.members}
    return ask(Reason.RESTORED, *{me.name, *members, *contacts})


def on_restore(me: Card, contacts: Iterable[str], groups: Sequence[Group]) -> list[Effect]:
    """The store was restored or put back, so it may have forgotten anything."""
    effects: list[Effect] = [*ask_everybody(me, contacts, groups)]
    for group in groups:
        if group.roster.role_of(me) != Role.GONE and (admins := _other_admins(me, group.roster)):
            effects.append(TellOfRestore(group, admins))
    return effects


def on_new_device(me: Card, before: Profile, after: Profile) -> list[Ask]:
    """A device list has grown. A list that begins with a new device comes from a restore."""
    restored = next(iter(after.devices)) not in before.devices
    # A device that we link ourselves gets our whole state as it is linked.
    return ask(Reason.NEW_DEVICE, after.card.name) if restored or after.card != me else []


def on_late_roster(me: Card, before: Roster | None, after: Roster) -> list[Ask]:
    """A repeat has changed our roster. The timer may have passed the same people by."""
    newly_known = after.members.keys() - (before.members.keys() if before else set())
    return ask(Reason.LEARNT_LATE, me.name, *newly_known)


def on_late_timer(me: Card, sender: str, members: Iterable[str]) -> list[Ask]:
    """A repeat has changed our timer. What did not reach us may not have reached the others."""
    return ask(Reason.LEARNT_LATE, me.name, *(name for name in members if name != sender))


def on_due(pair: Pair, ours: OurState) -> list[Effect]:
    """An `Ask` has come due."""
    return [Round([SendSummary(answer=False)])] if heeds(pair, ours.groups) else []


def heeds(pair: Pair, groups: Iterable[Group]) -> bool:
    """Whether we compare with the name. Who is in our groups must stay true, whoever says so."""
    return not pair.blocked or any(pair.shares(group.roster) for group in groups)


# 2. Summaries


def summary(
    pair: Pair, ours: OurState, profile: Profile, removals: list[Removal], *, answer: bool
) -> Summary:
    """Say how we stand on what we share with the name, and on nothing else."""
    groups = [
        GroupState(group.roster.id, group.roster.digest, group.timer)
        for group in ours.groups
        if pair.shares(group.roster)
    ]
    return Summary(
        profile=profile.encoded,
        groups=groups[:MAX_ENTRIES],
        timers=list(_timers_for(pair, ours).items())[:MAX_ENTRIES],
        removals=removals,
        decisions=ours.decisions if pair.is_own else None,
        answer=answer,
        era=ours.era,
    )


def removals_to_show(removals: Mapping[bytes, Removal], listed: Collection[bytes]) -> list[Removal]:
    """Choose among the removals of a name's devices, given oldest first.

    A restore may have put a removed device back in the name's list, so those come first. The
    name's own list may also be older than the one that we hold, so the latest fill the rest.
    """
    ranked = sorted(removals, key=lambda device: device in listed)
    return [removals[device] for device in ranked[-MAX_DEVICES:]]


def _timers_for(pair: Pair, ours: OurState) -> dict[str, TimerSetting]:
    if pair.blocked:
        return {}
    return {name: timer for name, timer in ours.timers.items() if pair.is_own or name == pair.name}


def on_summary(pair: Pair, ours: OurState, theirs: Summary) -> list[Effect]:
    """Adopt their timers, answer them, and repeat whatever they seem to lack."""
    if not heeds(pair, ours.groups):
        return []
    states = {state.id: state for state in theirs.groups}
    reply: list[Effect] = []
    # Changes go before the answer, since a restored device waits for that to send its old texts.
    if theirs.era and not pair.blocked:
        reply.append(RepeatChanges(theirs.era))
    if not theirs.answer:  # They may have forgotten what we have told them already.
        reply += [ForgetDifferences(), SendSummary(answer=True)]
    for group in ours.groups:
        roster, state = group.roster, states.get(group.roster.id)
        differs = state.members != roster.digest if state else pair.we_are_in(roster)
        if differs and (pair.is_own or pair.they_are_in(roster)):
            reply += _repeat_group(pair, roster)
    if pair.is_own and theirs.decisions != ours.decisions:
        reply.append(RepeatDecisions())
    return [*_timers_in(pair, ours, theirs), Round(reply)]


def _timers_in(pair: Pair, ours: OurState, theirs: Summary) -> list[AdoptTimer]:
    """Pick the timers that the name has a say in: those of the conversations that it is in."""
    if pair.blocked:
        return []
    if pair.is_own:
        timers = [AdoptTimer(name, timer) for name, timer in theirs.timers]
    else:
        timers = [AdoptTimer(pair.name, timer) for to, timer in theirs.timers if to == pair.me.name]
    shared = {group.roster.id: group for group in ours.groups if pair.shares(group.roster)}
    for state in theirs.groups:
        if state.id in shared:
            timers.append(AdoptTimer(shared[state.id].conversation, state.timer))
    return timers


def _repeat_group(pair: Pair, roster: Roster) -> list[Effect]:
    """Send all that we know of a group."""
    return [
        HandBack(roster),
        RepeatRoster(roster, to_all_devices=pair.we_are_admin(roster)),
        RepeatLeave(roster),  # Last, since it may end our roster's authority.
    ]


# 3. What ordinary mail shows


def on_group_mail(pair: Pair, group: Group | None, mail: Content) -> list[Effect]:
    """Compare our roster with the one that a text, a file or a timer was written under."""
    ours = group.roster if group else None
    if ours and mail.members == ours.digest:
        from_admin = pair.card is not None and ours.role_of(pair.card) == Role.ADMIN
        confirmed = from_admin or not _other_admins(pair.me, ours)
        return [ConfirmOwnChanges(ours)] if confirmed else []
    effects: list[Effect] = [Ask(pair.name, Reason.MEMBERS_DIFFER)]
    if ours and pair.we_are_admin(ours) and mail.kind == Kind.TIMER:
        # It did not go to the members that its sender does not know.
        effects += ask(Reason.MEMBERS_DIFFER, *ours.members)
    if ours and mail.epoch > ours.epoch:
        effects += ask(Reason.MEMBERS_DIFFER, *_other_admins(pair.me, ours))
    key = (ours.digest if ours else b"") + (mail.members or b"")
    return [IfNew(Difference(mail.group or b"", pair.name, key, mail.epoch), effects)]


def on_roster(pair: Pair, group: Group | None, theirs: Roster) -> list[Effect]:
    """Compare our roster with one that has just come, whether or not it was taken."""
    ours = group.roster if group else None
    if ours and ours.digest == theirs.digest:
        return []
    if not pair.we_are_in(theirs) and not (ours and pair.we_are_in(ours)):
        return []
    effects: list[Effect] = []
    if ours is None or rosters.has_news(ours, theirs):
        hearsay = _other_admins(pair.me, theirs)[:_MAX_HEARSAY_ADMINS]
        # Somebody who has left is the only one, but for an admin, whose word for that counts.
        leavers = [name for name in (ours.members if ours else ()) if name not in theirs.members]
        effects += ask(Reason.MEMBERS_DIFFER, *hearsay, *_other_admins(pair.me, ours), *leavers)
        if ours and pair.we_are_admin(ours):  # Our other devices are admins too.
            effects += ask(Reason.MEMBERS_DIFFER, pair.me.name)
    if group and rosters.has_news(theirs, group.roster):
        effects.append(Round(_correct(pair, group, theirs)))
    key = (ours.digest if ours else b"") + theirs.digest
    return [IfNew(Difference(theirs.id, pair.name, key, theirs.epoch, theirs), effects)]


def _correct(pair: Pair, group: Group, theirs: Roster) -> list[Effect]:
    """Send what their roster lacks. An outsider learns who was removed, and not who has joined."""
    if not pair.is_own and not pair.they_are_in(group.roster):
        correction = rosters.correction(group.roster, theirs, pair.me)
        return [RepeatRoster(correction, to_all_devices=True)] if correction else []
    return _repeat_group(pair, group.roster)


def on_message_timer(
    pair: Pair, conversation: str, ours: TimerSetting, mail: Content
) -> list[Effect]:
    """Compare our timer with the one that a text or a file carries."""
    theirs = TimerSetting(mail.timer_version, mail.timer)
    if mail.own_timer or theirs == ours:
        return []
    if astuple(theirs) > astuple(ours):
        return [AdoptTimer(conversation, theirs)]
    difference = Difference(conversation.encode(), pair.name, encode((ours, theirs)))
    repeat = Round([RepeatTimer(conversation)])
    return [IfNew(difference, [repeat], tell=False)]


# 4. Which of two values holds


class Verdict(Enum):
    """What becomes of a timer that we have heard."""

    KEEP_OURS = "keep ours"
    ADOPT = "adopt"
    # The user set ours after a restore, and it has lost to an older one that the store forgot.
    SET_OURS_AGAIN = "set ours again"


def next_timer_version(ours: TimerSetting, *, first_since_restore: bool) -> int:
    return ours.version + (_TIMER_LEAP_AFTER_RESTORE if first_since_restore else 1)


def timer_limit(pair: Pair, ours: TimerSetting, roster: Roster | None, *, repeat: bool) -> int:
    """Return the highest version of a timer that we take from the name.

    A newcomer or a restored device may be any number of versions behind. It takes the word of a
    group's admin for that, or, in a conversation of two, the other person's repeat.
    """
    if roster:
        vouches = pair.card is not None and roster.role_of(pair.card) == Role.ADMIN
    else:
        vouches = repeat and not pair.is_own
    return max(ours.version + _MAX_TIMER_LEAP, MAX_VERSION if vouches else 0)


def weigh_timer(ours: TimerSetting, theirs: TimerSetting, limit: int, *, insist: bool) -> Verdict:
    """The greater `(version, seconds)` wins, unless the user is to `insist` on ours."""
    if astuple(theirs) <= astuple(ours) or theirs.version > limit:
        return Verdict.KEEP_OURS
    return Verdict.SET_OURS_AGAIN if insist and theirs.seconds != ours.seconds else Verdict.ADOPT


# 5. What the user is told


def on_unsettled(
    pair: Pair,
    group: Group | None,
    difference: Difference,
    blocked: Collection[str],
    *,
    mail_waits: bool,
) -> Tell | None:
    """The mailbox is empty, so what was merely overtaken has come. Does the difference remain?

    `mail_waits` says whether we hold mail for the group that our roster does not admit.
    """
    if pair.blocked:
        return None
    theirs = difference.roster
    if group is None or not pair.we_are_in(group.roster):
        known_admins = _other_admins(pair.me, group.roster if group else theirs)
        if known_admins and all(name in blocked for name in known_admins):
            return None  # Only they could bring us in, and the user wants nothing from them.
        if mail_waits or (theirs and not group):
            return TellOfUnknownGroup(theirs, _other_admins(pair.me, theirs))
    if group and theirs and (disputed := _disputed(group.roster, theirs, pair.name)):
        return TellOfSplit(group, disputed)
    if group and pair.we_are_in(group.roster) and _lacks(group.roster, difference, mail_waits):
        return TellBehind(group, _other_admins(pair.me, group.roster))
    return None


def _lacks(ours: Roster, difference: Difference, mail_waits: bool) -> bool:
    """Whether the other name knows of a change that our roster lacks."""
    seat = ours.seat(difference.name)
    if seat and seat.role == Role.GONE:
        return False
    if difference.roster:
        return rosters.has_news(ours, difference.roster)
    return difference.epoch > ours.epoch or (seat is None and mail_waits)


def _disputed(ours: Roster, theirs: Roster, name: str) -> list[str]:
    """List whom one of two members holds removed, where the other never will."""
    seats = rosters.contested(theirs, ours)
    if name in ours.members:
        return [seat.name for seat in (*seats, *rosters.contested(ours, theirs))]
    # Somebody who was removed counts only for having removed their own remover.
    remover = (ours.seat(name) or ours.seats[0]).fingerprint
    return [seat.name for seat in seats if ours.members[seat.name].fingerprint == remover]


def _other_admins(me: Card, roster: Roster | None) -> list[str]:
    seats = roster.members.values() if roster else ()
    return [seat.name for seat in seats if seat.role == Role.ADMIN and seat.name != me.name]
