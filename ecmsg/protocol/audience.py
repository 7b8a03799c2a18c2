"""Whom a token writes to in a group: "Tokens in groups" in docs/protocol.md.

A token keeps nothing between runs, so the relay holds its *audience*: a chain of signed *links*,
each with the group's seats. The token's owner signs the first. Each later one is signed by an admin
in the one before, so any admin can change the audience, and the relay cannot. The last link, the
*head*, says who gets the next message. A head with no seats ends the token's use in that group.

A run, an admin and the relay all check a chain with the code here.
"""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Annotated, Self

from msgspec import Meta, Struct
from msgspec.structs import replace

from ecmsg.curves import PrivateKey
from ecmsg.errors import Malformed
from ecmsg.protocol import roster as rosters
from ecmsg.protocol import signing
from ecmsg.protocol.encoding import ID_SIZE, Count, Id, Name, Record, decode, encode
from ecmsg.protocol.handshake import LocalDevice
from ecmsg.protocol.identity import Card, Profile, ProfileBytes
from ecmsg.protocol.roster import MAX_MEMBERS, MAX_SEATS, NotYet, Role, Roster, Seat
from ecmsg.protocol.signing import Signed

# Every run reads and checks the whole chain. One that is this long takes no new admin.
MAX_LINKS = 100
_MAX_CHAIN_SIZE = 2**19
# Additions that cross can take a group past its limit.
_MAX_READERS = 2 * MAX_MEMBERS

LinkBytes = Annotated[bytes, Meta(max_length=2**17)]
Links = Annotated[list[LinkBytes], Meta(max_length=MAX_LINKS + 1)]


class Link(Record, frozen=True, dict=True):
    # The token's device, since its card stays the same when it is made again.
    token: Id
    group: Id
    number: Count
    seats: Annotated[list[Seat], Meta(max_length=MAX_SEATS)]
    # The number of each member's device list, as far as the signer has seen one.
    floors: Annotated[dict[Name, Count], Meta(max_length=_MAX_READERS)]
    signer: ProfileBytes
    # None in the first link, which the identity key signs.
    device: Id | None

    @classmethod
    def stored(cls, encoded: bytes) -> Self:
        """Read a link, and check nothing."""
        return decode(decode(encoded, Signed).body, cls)

    def signed(self, key: PrivateKey) -> bytes:
        return encode(signing.sign(key, "audience", encode(self)))

    @cached_property
    def roster(self) -> Roster:
        """The seats, in a roster whose id means nothing."""
        return Roster(bytes(32), bytes(ID_SIZE), "audience", []).merged(self.seats)

    @property
    def author(self) -> Card:
        return Profile.stored(self.signer).card

    def lets_sign(self, signer: Profile) -> bool:
        """Say whether a device in this list may sign the next link."""
        is_recent = signer.number >= self.floors.get(signer.card.name, 0)
        return self.roster.role_of(signer.card) == Role.ADMIN and is_recent


class Chain(Struct, frozen=True, dict=True):
    """The links of one token for one group, which have been checked."""

    owner: Card
    encoded: list[bytes]

    @classmethod
    def verify(cls, token: Profile, group: bytes, encoded: Sequence[bytes]) -> Self:
        """Follow a chain from elsewhere. The token's own signatures are the caller's to check."""
        grant, before = token.claimed_grant(), None
        if group not in grant.groups or not encoded:
            raise Malformed("the token has no audience in that group")
        for each in encoded:
            before = _verified(each, before, grant.owner)
            if (before.token, before.group) != (token.first, group):
                raise Malformed("the link is for another token or group")
        return cls(grant.owner, list(encoded))

    @cached_property
    def links(self) -> list[Link]:
        return list(map(Link.stored, self.encoded))

    @property
    def head(self) -> Link:
        return self.links[-1]

    @property
    def is_full(self) -> bool:
        return len(self.encoded) >= MAX_LINKS or sum(map(len, self.encoded)) >= _MAX_CHAIN_SIZE

    def extended(self, encoded: bytes) -> Self:
        """Return the chain with a new head. The old one stays only if it lets somebody new sign."""
        head = self.head
        link = _verified(encoded, head, self.owner)
        if (link.token, link.group, link.number) != (head.token, head.group, head.number + 1):
            raise Malformed("the link is not the next of this chain")
        if self.is_full and not link.roster.admins <= head.roster.admins:
            raise Malformed("the chain has no room for a new admin")
        if len(self.links) == 1 or not head.roster.admins <= self.links[-2].roster.admins:
            return replace(self, encoded=[*self.encoded, encoded])
        if self.links[-2].lets_sign(Profile.stored(link.signer)):
            return replace(self, encoded=[*self.encoded[:-1], encoded])
        if self.is_full:
            raise Malformed("the chain has no room for a new admin")
        return replace(self, encoded=[*self.encoded, encoded])  # The head has mended a false floor.

    def last_by_known_signer(self, held: Roster) -> Link:
        """Return the last link whose signer our roster knows as an admin, or as removed.

        Any later signer's right to sign rests on that link alone.
        """

        def is_known(signer: Card) -> bool:
            return held.seat(signer.name) is not None and held.role_of(signer) != Role.MEMBER

        return next((link for link in reversed(self.links) if is_known(link.author)), self.links[0])

    def next_link(self, seats: list[Seat], floors: dict[str, int], me: LocalDevice) -> bytes:
        """Sign a link with these seats. Raise if the chain would not take it from this device."""
        token, group, number = self.head.token, self.head.group, self.head.number + 1
        link = Link(token, group, number, seats, floors, me.profile.encoded, me.id).signed(me.key)
        self.extended(link)
        return link


def first_link(
    token: Profile, roster: Roster, floors: dict[str, int], owner: Profile, identity: PrivateKey
) -> bytes:
    link = Link(token.first, roster.id, 1, roster.seats, floors, owner.encoded, None)
    return link.signed(identity)


def _verified(encoded: bytes, before: Link | None, owner: Card) -> Link:
    link = Link.stored(encoded)
    if before is None:
        if link.device is not None or link.author != owner or link.number != 1 or not link.seats:
            raise Malformed("the first link is not the owner's")
        key = signing.signing_key(owner.curve, owner.key)
    else:
        if not before.lets_sign(signer := Profile.verify(link.signer)):
            raise Malformed("the link is not signed by an admin in the one before")
        if link.number <= before.number:
            raise Malformed("the links are out of order")
        key = signer.device_key(link.device or b"")
    signing.verify(key, "audience", decode(encoded, Signed))
    if link.seats and link.roster.role_of(owner) != Role.ADMIN:
        raise Malformed("the token's owner is no admin in the link")
    if len(link.roster.members) > _MAX_READERS:
        raise Malformed("the link has too many members")
    return link


# What an admin does about a chain


class Renewal(Struct, frozen=True):
    # Those of the next link, or None if the head can stay.
    seats: list[Seat] | None = None
    # Whether the next link leaves out somebody whom we know to be gone.
    is_removal: bool = False
    # Those whose place in the head we have not heard of.
    unknown: tuple[str, ...] = ()
    # Our members whose removal only the head knows of.
    left_out: tuple[str, ...] = ()


def renewal(
    chain: Chain, held: Roster, *, by_removed_device: bool, reinstated: Collection[str] = ()
) -> Renewal:
    """Decide how the chain should follow our roster.

    We sign no member whom our own roster lacks, so a false link never spreads. We do copy the
    head's removals, or an admin who is behind would undo them. The `reinstated` names stay in.
    """
    head, owner = chain.head.roster, chain.owner
    if held.role_of(owner) != Role.ADMIN:
        # Either the owner has gone since, or we know of no promotion that allowed the token.
        since = held.merged([chain.links[0].roster.members[owner.name]])
        has_gone = since.role_of(owner) != Role.ADMIN and bool(head.seats)
        return Renewal([], is_removal=True) if has_gone else Renewal()
    is_ousted = held.role_of(chain.last_by_known_signer(held).author) == Role.GONE
    if is_ousted or by_removed_device:
        wanted, unknown = held, []
    else:
        wanted = held.merged(seat for seat in head.gone if seat.name not in reinstated)
        both = wanted.merged(head.members.values())
        unknown = [name for name, seat in both.members.items() if wanted.members.get(name) != seat]
    if chain.is_full:
        wanted = replace(wanted, seats=[_unpromoted(seat, head) for seat in wanted.seats])
    # Whatever its epoch in the head, or a false one could outlast any removal.
    is_removal = any(seat.name in head.members for seat in wanted.gone) or any(
        seat.fingerprint != ours.fingerprint and seat.epoch < ours.epoch
        for name, seat in head.members.items()
        if (ours := wanted.members.get(name))
    )
    # While we are behind our link would drop people, which only a removal is worth.
    is_due = is_removal or by_removed_device or (wanted.seats != head.seats and not unknown)
    left_out = tuple(name for name in held.members if name not in wanted.members)
    return Renewal(wanted.seats if is_due else None, is_removal, tuple(unknown), left_out)


def _unpromoted(seat: Seat, head: Roster) -> Seat:
    is_new_admin = seat.role == Role.ADMIN and seat.fingerprint not in head.admins
    return replace(seat, role=Role.MEMBER) if is_new_admin else seat


# What a reader does about a token's message


def admit(held: Roster, epoch: int, owner: Card, me: Card) -> None:
    """Raise unless a token of this owner's may write in the group, by our own roster."""
    rosters.admit(held, epoch, owner, me)
    if held.role_of(owner) != Role.ADMIN:
        raise NotYet


def predates_removal(held: Roster, epoch: int) -> bool:
    """Say whether somebody was removed after mail of this epoch was addressed."""
    return any(seat.epoch > epoch and seat.name != held.id.hex() for seat in held.gone)
