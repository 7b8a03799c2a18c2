"""Who is in a group. Rosters merge seat by seat, so crossing changes all take effect."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Annotated, Self

from msgspec import Meta, Struct
from msgspec.structs import replace

from ecmsg.errors import Malformed
from ecmsg.protocol.encoding import ID_SIZE, Bytes32, Count, Id, Name, Record
from ecmsg.protocol.identity import Card
from ecmsg.protocol.symmetric import digest

MAX_MEMBERS = 100
# Former members keep a seat, so that an old roster cannot bring them back.
MAX_SEATS = 1000


class Role(IntEnum):
    """Within one epoch the greater wins, so a removal beats whatever crossed it."""

    MEMBER = 0
    ADMIN = 1
    GONE = 2


class Seat(Record, frozen=True):
    name: Name
    fingerprint: Bytes32
    epoch: Count
    role: Role


class Roster(Record, frozen=True):
    creator: Bytes32
    nonce: Id
    title: Name
    seats: Annotated[list[Seat], Meta(min_length=1, max_length=MAX_SEATS)]

    @property
    def id(self) -> bytes:
        return digest("group", self.creator, self.nonce)[:ID_SIZE]

    @property
    def epoch(self) -> int:
        return max(seat.epoch for seat in self.seats)

    @property
    def members(self) -> dict[str, Seat]:
        return {seat.name: seat for seat in self.seats if seat.role != Role.GONE}

    @property
    def admins(self) -> set[bytes]:
        """Their fingerprints."""
        return {seat.fingerprint for seat in self.seats if seat.role == Role.ADMIN}

    def role_of(self, card: Card) -> Role:
        seat = self.members.get(card.name)
        return seat.role if seat and seat.fingerprint == card.fingerprint else Role.GONE

    def merged(self, others: Iterable[Seat]) -> Self:
        ranked = sorted((*self.seats, *others), key=lambda s: (s.epoch, s.role, s.fingerprint))
        winners = {seat.name: seat for seat in ranked}.values()
        kept = sorted(winners, key=lambda s: (s.role == Role.GONE, -s.epoch, s.name))[:MAX_SEATS]
        return replace(self, seats=sorted(kept, key=lambda seat: seat.name))


# Which roster is taken: "Groups" in docs/protocol.md.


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
    if epoch > held.epoch:
        raise NotYet
    if Role.GONE in (held.role_of(sender), held.role_of(me)):
        raise Malformed("the mail is from or to somebody outside the group")


def take(
    held: Roster | None, inviter: bytes | None, offered: Roster, sender: Card, me: Card
) -> Taken:
    if held and held.role_of(sender) == Role.ADMIN:
        # Our first roster was one sender's word. If that was no admin, its seats must not spread.
        if inviter and inviter not in offered.admins and offered.role_of(me) != Role.GONE:
            return Taken(offered, sender.fingerprint)
        new = _merge(held, offered, me)
        # Two changes crossed, so whoever either of them added has seen only one.
        crossed = new.members not in (held.members, offered.members)
        return Taken(new, inviter, pass_on=crossed and new.role_of(me) == Role.ADMIN)
    if held and held.role_of(me) != Role.GONE:
        if offered.epoch > held.epoch:
            raise NotYet  # The roster that makes the sender an admin may be on its way.
        raise Malformed("the sender is not an admin")
    if offered.role_of(me) == Role.GONE:
        raise NotYet
    if offered.role_of(sender) != Role.ADMIN:
        raise Malformed("the sender is not an admin")
    # Nobody we know of vouches that this is the group that we once left, so it starts afresh.
    return Taken(offered, sender.fingerprint, joined=True)


def _merge(held: Roster, offered: Roster, me: Card) -> Roster:
    new = held.merged(offered.seats)
    if held.role_of(me) == Role.ADMIN or held.admins <= new.admins:
        return new
    # The sender refuses whatever the admin that it removed was doing meanwhile, and takes no
    # roster from us. So we drop those seats, or would write to people whom no admin can see.
    return offered.merged(seat for seat in held.seats if seat.role == Role.GONE)


def take_leave(
    held: Roster, inviter: bytes | None, seat: Seat, epoch: int, sender: Card, me: Card
) -> Taken:
    if epoch > held.epoch:
        raise NotYet
    if held.role_of(sender) == Role.GONE:
        return Taken(held, inviter)
    gone = Seat(sender.name, sender.fingerprint, min(seat.epoch, held.epoch), Role.GONE)
    new = held.merged([gone])
    # A leaver who did not know of the latest members has not told them.
    return Taken(new, inviter, pass_on=epoch < held.epoch and new.role_of(me) == Role.ADMIN)
