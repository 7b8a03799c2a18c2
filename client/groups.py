"""The user's changes to groups."""

import secrets
from collections.abc import Iterable

from ecmsg.client import outbox, rosters, sending
from ecmsg.client.local import Local
from ecmsg.client.records import Group
from ecmsg.client.uplink import Uplink
from ecmsg.errors import InvalidInput, RelayAway
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import ID_SIZE, MAX_COUNT, encode
from ecmsg.protocol.identity import clean_name
from ecmsg.protocol.roster import MAX_MEMBERS, Role, Roster, Seat


def _alias(typed: str) -> str:
    return clean_name(typed.strip().removeprefix("+"))


def describe(local: Local, alias: str) -> Group:
    roster = rosters.by_alias(local, alias)
    return Group(
        name=alias,
        id=roster.id.hex(),
        epoch=roster.epoch,
        members=tuple(roster.members),
        admins=tuple(name for name, seat in roster.members.items() if seat.role == Role.ADMIN),
        joined=rosters.my_role(local, roster) != Role.GONE,
    )


def everything(local: Local) -> list[Group]:
    return [describe(local, a) for a in local.store.column("SELECT alias FROM groups ORDER BY 1")]


def _check_size(count: int) -> None:
    if count > MAX_MEMBERS:
        raise InvalidInput(
            f"a group has at most {MAX_MEMBERS} members", hint="make two groups", code="too_large"
        )


def _fingerprint(uplink: Uplink, name: str, online: bool) -> bytes:
    peer = sending.contact(uplink, name, online)
    if peer is None:
        raise RelayAway(
            f"the relay is out of reach, and {name}'s card is not known yet; nothing was changed",
            hint="try again when it is back",
        )
    return peer.fingerprint


def create(uplink: Uplink, typed: str, members: Iterable[str]) -> Group:
    local, alias = uplink.local, _alias(typed)
    names = sorted({clean_name(member) for member in members} - {local.name})
    _check_size(len(names) + 1)
    with sending.exchanging(uplink) as online:
        seats = [Seat(name, _fingerprint(uplink, name, online), 1, Role.MEMBER) for name in names]
        mine = Seat(local.name, local.fingerprint, 1, Role.ADMIN)
        roster = Roster(local.fingerprint, secrets.token_bytes(ID_SIZE), alias, [mine]).merged(
            seats
        )
        with local.store.transaction():
            if rosters.add(local, alias, roster) != alias:
                raise InvalidInput(f"you have a group named +{alias}", hint="choose another name")
            rosters.report(local, alias, local.name, f"{local.name} made +{alias}.")
            rosters.announce(local, roster, seats)
    return describe(local, alias)


def set_role(uplink: Uplink, typed: str, member: str, role: Role) -> Group:
    """MEMBER adds, ADMIN promotes and GONE removes."""
    local, alias, name = uplink.local, _alias(typed), clean_name(member)
    if name == local.name and role == Role.GONE:
        return leave(uplink, alias)
    with sending.exchanging(uplink) as online:
        added = _fingerprint(uplink, name, online) if role == Role.MEMBER else None
        with local.store.transaction():
            old = rosters.by_alias(local, alias)
            if rosters.my_role(local, old) != Role.ADMIN:
                admins = ", ".join(describe(local, alias).admins)
                raise InvalidInput(
                    f"only an admin can change +{alias}", hint=f"ask {admins}", code="not_admin"
                )
            seat = old.members.get(name)
            if added and seat and seat.fingerprint == added:
                return describe(local, alias)
            fingerprint = added or (seat and seat.fingerprint)
            if not fingerprint:
                raise InvalidInput(
                    f"{name} is not in +{alias}", hint="see who is with: ecmsg group list"
                )
            if old.epoch == MAX_COUNT:
                raise InvalidInput(f"+{alias} can take no more changes", hint="make a new group")
            changed = Seat(name, fingerprint, old.epoch + 1, role)
            new = old.merged([changed])
            _check_size(len(new.members))
            rosters.update(local, alias, old, new, local.name)
            rosters.announce(local, new, [*new.members.values(), changed])
    return describe(local, alias)


def leave(uplink: Uplink, typed: str) -> Group:
    local, alias = uplink.local, _alias(typed)
    with sending.exchanging(uplink), local.store.transaction():
        group, old = describe(local, alias), rosters.by_alias(local, alias)
        if not group.joined:
            return group
        if group.admins == (local.name,) and len(group.members) > 1:
            raise InvalidInput(
                f"you are the only admin of +{alias}",
                hint=f"first name another: ecmsg group admin {alias} MEMBER",
            )
        seat = Seat(local.name, local.fingerprint, old.members[local.name].epoch, Role.GONE)
        new = old.merged([seat])
        rosters.update(local, alias, old, new, local.name)
        content = outbox.new_content(local, Kind.LEAVE, encode(seat), group=old.id, epoch=old.epoch)
        outbox.enqueue(local, content, {name: s.fingerprint for name, s in new.members.items()})
    return describe(local, alias)
