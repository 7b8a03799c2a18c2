"""Who is in a group. Rosters merge seat by seat, so crossing changes all take effect."""

from collections.abc import Iterable
from enum import IntEnum
from functools import cached_property
from typing import Annotated, Self

from msgspec import Meta, Struct
from msgspec.structs import replace

from ecmsg.errors import Malformed
from ecmsg.protocol.content import Time
from ecmsg.protocol.encoding import ID_SIZE, Bytes32, Count, Id, Name, Record, encode
from ecmsg.protocol.identity import Card
from ecmsg.protocol.symmetric import digest

MAX_MEMBERS = 100
# Former members keep a seat, so that an old roster cannot bring them back.
MAX_SEATS = 1000
# No name is added past this, which leaves room for additions that cross.
MAX_NAMES = 900


class Role(IntEnum):
    """Within one epoch the greater wins, so a removal beats whatever crossed it."""

    MEMBER = 0
    ADMIN = 1
    GONE = 2


class Seat(Record, frozen=True, omit_defaults=True):
    """A seat that is gone has the fingerprint of whoever ended it."""

    name: Name
    fingerprint: Bytes32
    epoch: Count
    role: Role
    # When an admin added this key. It is 0 for the first members, and for those of ecmsg 1.
    since: Time = 0


class Roster(Record, frozen=True, dict=True):
    creator: Bytes32
    nonce: Id
    title: Name
    seats: Annotated[list[Seat], Meta(min_length=1, max_length=MAX_SEATS)]

    @cached_property
    def id(self) -> bytes:
        return digest("group", self.creator, self.nonce)[:ID_SIZE]

    @property
    def topic(self) -> str:
        return f"+{self.id.hex()}"

    @property
    def epoch(self) -> int:
        return max(seat.epoch for seat in self.seats)

    @cached_property
    def members(self) -> dict[str, Seat]:
        return {seat.name: seat for seat in self.seats if seat.role != Role.GONE}

    @property
    def admins(self) -> set[bytes]:
        """The admins' fingerprints."""
        return {seat.fingerprint for seat in self.seats if seat.role == Role.ADMIN}

    @property
    def gone(self) -> list[Seat]:
        return [seat for seat in self.seats if seat.role == Role.GONE]

    @cached_property
    def digest(self) -> bytes:
        """Hash the members and their roles, which is all that a user sees of a roster."""
        seats = [(seat.name, seat.fingerprint, seat.role) for seat in self.members.values()]
        return digest("members", encode(seats))[:8]

    def seat(self, name: str) -> Seat | None:
        return next((seat for seat in self.seats if seat.name == name), None)

    def shows(self, change: Seat) -> bool:
        """Say whether this change is in effect."""
        seat = self.members.get(change.name)
        if change.role == Role.GONE or seat is None:
            return change.role == Role.GONE and seat is None
        return seat.fingerprint == change.fingerprint and seat.role >= change.role

    def role_of(self, card: Card) -> Role:
        seat = self.members.get(card.name)
        return seat.role if seat and seat.fingerprint == card.fingerprint else Role.GONE

    def merged(self, others: Iterable[Seat]) -> Self:
        ranked = sorted(
            (*self.seats, *others), key=lambda s: (s.epoch, s.role, s.fingerprint, s.since)
        )
        winners = {seat.name: seat for seat in ranked}.values()
        kept = sorted(winners, key=lambda s: (s.role == Role.GONE, -s.epoch, s.name))[:MAX_SEATS]
        return replace(self, seats=sorted(kept, key=lambda seat: seat.name))


# The rules of "Groups" in docs/protocol.md: how a change is numbered, and which roster is taken.


def added(held: Roster, name: str, fingerprint: bytes, time: int = 0) -> Seat:
    """Return a new member's seat. It is just above any old one, so it beats no later removal."""
    seat = held.seat(name)
    return Seat(name, fingerprint, seat.epoch + 1 if seat else 1, Role.MEMBER, time)


def promoted(seat: Seat) -> Seat:
    """Return the seat as an admin's. It keeps its epoch, so any removal beats it."""
    return replace(seat, role=Role.ADMIN)


def removed(held: Roster, name: str, by: Card, at_least: int) -> Seat:
    """Return a gone seat. With `at_least`, a restored device beats the changes that it forgot."""
    return Seat(name, by.fingerprint, max(held.epoch + 1, at_least), Role.GONE)


def changed(held: Roster, *seats: Seat) -> Roster:
    """Return the roster with these seats, in a new epoch, so that later mail waits for it."""
    counter = Seat(held.id.hex(), bytes(32), held.epoch + 1, Role.GONE)
    is_later = any(seat.epoch > held.epoch for seat in seats)
    return held.merged(seats if is_later else [*seats, counter])


class NotYet(Exception):
    """The mail depends on a roster that has not reached us."""


class Taken(Struct, frozen=True):
    roster: Roster
    # Whose word our first roster was. None for a group that we made.
    inviter: bytes | None
    # Whether the other members may lack it, so that we must send it to them.
    pass_on: bool = False
    # Whether it begins a new conversation, instead of changing the one that we have.
    joined: bool = False


def admit(held: Roster, epoch: int, sender: Card, me: Card) -> None:
    """Raise unless mail that was written in `epoch` belongs in the group."""
    outside = [held.seat(card.name) for card in (sender, me) if held.role_of(card) == Role.GONE]
    if any(seat and seat.epoch >= epoch for seat in outside):
        raise Malformed("the mail is from or to somebody who has no seat any more")
    if outside:
        raise NotYet


def take(
    held: Roster | None, inviter: bytes | None, offered: Roster, sender: Card, me: Card
) -> Taken:
    """Decide what a roster from another account makes of ours. Raise if it does not count."""
    if held and held.role_of(sender) == Role.ADMIN:
        # Our first roster was one sender's word. If that was no admin, its members must not spread.
        if inviter and inviter not in offered.admins and offered.role_of(me) != Role.GONE:
            return Taken(offered.merged(held.gone), sender.fingerprint)
        return _merge(held, inviter, offered, me)
    new = offered.merged(held.gone if held else [])
    if new.role_of(sender) != Role.ADMIN:
        raise Malformed("the sender is not an admin")
    if new.role_of(me) == Role.GONE or (held and held.role_of(me) != Role.GONE):
        raise NotYet  # The roster that adds us, or makes the sender an admin, may be on its way.
    # Nobody we know of vouches that this is the group that we once left, so it starts afresh.
    return Taken(new, sender.fingerprint, joined=True)


def take_back(held: Roster | None, inviter: bytes | None, signed: Roster, me: Card) -> Taken:
    """Take a roster that our own account signed, and that a member has handed back."""
    if held is None:
        return Taken(signed, None, pass_on=True, joined=True)
    if held.merged(signed.seats).role_of(me) != Role.ADMIN:
        return Taken(held, inviter)
    return _merge(held, inviter, signed, me)


def _merge(held: Roster, inviter: bytes | None, offered: Roster, me: Card) -> Taken:
    new = held.merged(offered.seats)
    if new.role_of(me) == Role.ADMIN:
        # If two changes crossed, whoever either of them added has seen only one.
        return Taken(new, inviter, pass_on=new.digest not in (held.digest, offered.digest))
    if held.admins <= new.admins:
        return Taken(new, inviter)
    # The sender refuses whatever the admin that it removed was doing meanwhile, and takes no
    # roster from us. So we drop those members, or would write to people whom no admin can see.
    return Taken(offered.merged(held.gone), inviter)


def take_leave(
    held: Roster, inviter: bytes | None, seat: Seat, epoch: int, sender: Card, me: Card
) -> Taken:
    """End the seat of a member who says, in mail of this `epoch`, that they have left."""
    if held.role_of(sender) == Role.GONE:
        if epoch > held.epoch or held.seat(sender.name) is None:
            raise NotYet
        return Taken(held, inviter)
    if seat.epoch > held.epoch and epoch > held.epoch:
        raise NotYet
    gone = Seat(sender.name, sender.fingerprint, min(seat.epoch, held.epoch), Role.GONE)
    new = held.merged([gone])
    # A leaver who did not know of the latest members has not told them.
    return Taken(new, inviter, pass_on=epoch < held.epoch and new.role_of(me) == Role.ADMIN)


def has_news(held: Roster, other: Roster) -> bool:
    return held.merged(other.seats).digest != held.digest


def contested(one: Roster, other: Roster) -> list[Seat]:
    """Return the removals in `one` that the other side will refuse.

    It refuses them because it has removed the admin who made them.
    """
    return [
        seat
        for seat in one.gone
        if (live := other.members.get(seat.name))
        and live.epoch <= seat.epoch
        and seat.fingerprint not in (member.fingerprint for member in other.members.values())
        and _is_gone(seat.fingerprint, one, other)
    ]


def _is_gone(author: bytes, one: Roster, other: Roster) -> bool:
    """Say whether `other` has removed the author. Gone seats lose their keys, so go by name."""
    names = [seat.name for seat in one.members.values() if seat.fingerprint == author]
    return not names or other.seat(names[0]) is not None


def correction(held: Roster, other: Roster, me: Card) -> Roster | None:
    """Return what to show somebody outside the group: our seat, and the removals that they lack.

    A member who is no admin shows them only if the group has split, which no admin can tell them.
    """
    ended = [seat for seat in held.gone if seat.name in other.members]
    role = held.role_of(me)
    may_tell = role == Role.ADMIN or (role == Role.MEMBER and bool(contested(held, other)))
    if not (may_tell and has_news(other, replace(held, seats=ended))):
        return None
    return replace(held, seats=[held.members[me.name], *ended])


def take_recorded(held: Roster, recorded: Roster, me: Card, *, restoring: bool) -> Roster:
    """Merge a roster that one of our own devices has put in the account's record.

    That device may have been stolen, and unless we are an admin we could never undo a seat that
    it made up. So we take only the removals, and hear of the rest from an admin. A device that is
    `restoring` has missed the admins' mail, and takes the later roster whole.
    """
    if held.role_of(me) == Role.ADMIN:
        return _without_unseen(held, held.merged(recorded.seats), recorded, me)
    if restoring and recorded.epoch >= held.epoch:
        return recorded.merged(held.gone)
    new = held.merged(
        seat
        for seat in recorded.gone
        if (member := held.members.get(seat.name))
        and (seat.fingerprint in held.admins or seat.fingerprint == member.fingerprint)
    )
    return _without_unseen(held, new, recorded, me)


def _without_unseen(held: Roster, new: Roster, recorded: Roster, me: Card) -> Roster:
    """Drop the members whom an admin's remover has not seen, as `_merge` does for mail."""
    if new.role_of(me) == Role.ADMIN or held.admins <= new.admins:
        return new
    seen = [seat for seat in new.seats if seat.role == Role.GONE or seat.name in recorded.members]
    return replace(new, seats=seen)
