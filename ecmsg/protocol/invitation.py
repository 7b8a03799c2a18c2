"""Invitations: the code, the proof that its holder gives, and whom the inviter then seats.

The code's secret gives two things. The *ticket* goes to the relay, which admits its holder and
remembers who came first. The *proof* goes to the inviter alone, and ties the secret to both cards.
A joiner is seated only if the two agree. So the relay is the one clock and the one judge for all
of the inviter's devices and restores, and yet it can only say no.
"""

import hashlib
import hmac
from enum import Enum, auto
from typing import Annotated, ClassVar

from msgspec import Meta

from ecmsg.errors import InvalidInput
from ecmsg.protocol import symmetric
from ecmsg.protocol.address import INVITE_SIZE
from ecmsg.protocol.codes import Code, CodeKind
from ecmsg.protocol.content import MAX_TIME, Time
from ecmsg.protocol.encoding import Bytes32, Count, Id, Name, Record, labelled
from ecmsg.protocol.identity import Card
from ecmsg.protocol.ratchet import Secret
from ecmsg.protocol.roster import Role, Roster

ID_SIZE = 6
_ADMINS_DIGEST_SIZE = 12
MAX_GROUPS = 32
LONGEST_LIFE = 366 * 86400
# For so many seconds after a join, a promised group's first roster must be one that can be checked.
PROMISE_WAIT = 7 * 86400

InvitationId = Annotated[bytes, Meta(min_length=ID_SIZE, max_length=ID_SIZE)]
AdminsDigest = Annotated[bytes, Meta(max_length=_ADMINS_DIGEST_SIZE)]


def check_life(seconds: float) -> None:
    if not 1 <= seconds <= LONGEST_LIFE:
        raise InvalidInput("an invitation lasts from a second to a year", hint="try --expires 7d")


def hash_of(ticket: bytes) -> bytes:
    """Return what the relay stores of a ticket. Its first bytes are the invitation's id."""
    return hashlib.sha256(ticket).digest()


def _keys(secret: bytes, inviter: bytes) -> tuple[bytes, bytes]:
    """Return the ticket and the key of the proof."""
    ticket, key = symmetric.derive_pair(secret, inviter, "invitation")
    return ticket[:INVITE_SIZE], key


def _proof(secret: bytes, inviter: bytes, joiner: bytes) -> bytes:
    return hmac.digest(_keys(secret, inviter)[1], labelled("join", inviter, joiner), "sha256")


class Join(Record, frozen=True):
    """The body of a joiner's first content."""

    id: InvitationId
    proof: Bytes32


def admins_digest(roster: Roster) -> bytes:
    return symmetric.digest("admins", *sorted(roster.admins))[:_ADMINS_DIGEST_SIZE]


class Promise(Record, frozen=True):
    """What an invitation has told its user of a group. Any member could invent a roster for it."""

    name: Name
    inviter: Bytes32
    admins: AdminsDigest

    def is_kept_by(self, roster: Roster, admin: Card) -> bool:
        """Say whether a roster is from the inviter, or has the very admins that they knew."""
        return admin.fingerprint == self.inviter or admins_digest(roster) == self.admins


class InvitationCode(Code, frozen=True):
    kind: ClassVar[CodeKind] = CodeKind.INVITATION

    inviter: Name
    fingerprint: Bytes32
    secret: Id
    # The only name that can use it, if there is one.
    name: Name | None
    # The id, the name and the `admins_digest` of each group that it leads to.
    groups: Annotated[tuple[tuple[Id, Name, AdminsDigest], ...], Meta(max_length=MAX_GROUPS)] = ()

    @property
    def ticket(self) -> bytes:
        return _keys(self.secret, self.fingerprint)[0]

    @property
    def id(self) -> bytes:
        return hash_of(self.ticket)[:ID_SIZE]

    def join(self, joiner: Card) -> Join:
        return Join(self.id, _proof(self.secret, self.fingerprint, joiner.fingerprint))


class IssuedInvitation(Secret, frozen=True):
    """What the inviter's devices and backups keep of an invitation."""

    id: InvitationId
    secret: Id
    name: Name | None
    # In seconds since 1970.
    expires: Annotated[int, Meta(ge=0, le=MAX_TIME // 1000)]
    # Each group's id, with its roster's epoch when the invitation was made.
    groups: Annotated[list[tuple[Id, Count]], Meta(max_length=MAX_GROUPS)]
    # The fingerprint of the one who was seated.
    joiner: Bytes32 | None = None
    revoked: bool = False
    # Whether the user has been told that a second party tried it.
    reused: bool = False
    # From when on its user is given the groups' past, if at all.
    history: Time | None = None

    @property
    def is_open(self) -> bool:
        return self.joiner is None and not self.revoked

    def is_proved(self, join: Join, inviter: Card, joiner: Card) -> bool:
        expected = _proof(self.secret, inviter.fingerprint, joiner.fingerprint)
        return hmac.compare_digest(join.proof, expected)


class Ruling(Enum):
    """What becomes of somebody who has proved the secret."""

    SEAT = auto()
    SEATED_BEFORE = auto()
    SECOND_USER = auto()
    REVOKED = auto()
    OTHER_NAME = auto()
    # The relay has no record of their using it: it had expired, or the relay has lost that.
    UNCONFIRMED = auto()


def rule(invitation: IssuedInvitation, joiner: Card, used_by: bytes | None) -> Ruling:
    """Decide on a proved join. `used_by` is the fingerprint that the relay saw first."""
    if invitation.joiner == joiner.fingerprint:
        return Ruling.SEATED_BEFORE
    if invitation.joiner or used_by not in (None, joiner.fingerprint):
        return Ruling.SECOND_USER
    if invitation.revoked:
        return Ruling.REVOKED
    if invitation.name not in (None, joiner.name):
        return Ruling.OTHER_NAME
    return Ruling.SEAT if used_by else Ruling.UNCONFIRMED


def was_removed_since(roster: Roster, name: str, epoch: int) -> bool:
    """Say whether the name was removed after an invitation of this epoch was made."""
    seat = roster.seat(name)
    return seat is not None and seat.role == Role.GONE and seat.epoch > epoch
