"""Who is in a group. Rosters merge seat by seat, so crossing changes all take effect."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Annotated, Self

from msgspec import Meta
from msgspec.structs import replace

from ecmsg.protocol.encoding import ID_SIZE, Bytes32, Count, Id, Name, Record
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

    def role_of(self, name: str, fingerprint: bytes) -> Role:
        seat = self.members.get(name)
        return seat.role if seat and seat.fingerprint == fingerprint else Role.GONE

    def merged(self, others: Iterable[Seat]) -> Self:
        ranked = sorted((*self.seats, *others), key=lambda s: (s.epoch, s.role, s.fingerprint))
        winners = {seat.name: seat for seat in ranked}.values()
        kept = sorted(winners, key=lambda s: (s.role == Role.GONE, -s.epoch, s.name))[:MAX_SEATS]
        return replace(self, seats=sorted(kept, key=lambda seat: seat.name))
