"""Take somebody who is leaving out of all groups at once."""

from contextlib import suppress

from ecmsg.client import problems
from ecmsg.client.actions import online
from ecmsg.client.mail import audiences
from ecmsg.client.mail.groups import seating
from ecmsg.client.models import Departure, Warned
from ecmsg.client.store import StoredGroup, Transaction
from ecmsg.client.sync import directory
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import EcmsgError, InvalidInput, TryLater
from ecmsg.protocol.identity import clean_name
from ecmsg.protocol.roster import Role


def remove_from_all_groups(uplink: Uplink, typed: str) -> Departure:
    name = clean_name(typed)
    if name == uplink.store.read().name:
        hint = "to leave a group, run: ecmsg group leave NAME. To leave the relay: ecmsg unregister"
        raise InvalidInput(f"{name} is this account; nothing was changed", hint=hint)
    with online.exchanging(uplink) as reached:
        on_relay = _is_on_relay(uplink, name) if reached else None
        with uplink.store.write() as tx:
            changed = _groups_with(tx, name, Role.ADMIN)
            for group in changed:
                seating.remove(tx, group, [name])
    tx = uplink.store.read()
    left_to = {g.alias: _other_admins(tx, g, name) for g in _groups_with(tx, name, Role.MEMBER)}
    if on_relay is False and not (changed or left_to or _was_known(tx, name)):
        raise problems.unknown_recipient(name)
    removed_from = tuple(group.alias for group in changed)
    return Departure(name, removed_from, left_to, _ended_tokens(uplink, changed, name), on_relay)


def _was_known(tx: Transaction, name: str) -> bool:
    return tx.peers.pinned(name) is not None or any(r.seat(name) for r in tx.groups.rosters())


def _is_on_relay(uplink: Uplink, name: str) -> bool | None:
    """Say whether the name has an account, and warn if that may be somebody else's by now."""
    with suppress(TryLater):
        served = directory.look_up(uplink, [name]).get(name)
        seated = _groups_with(uplink.store.read(), name, Role.ADMIN, Role.MEMBER)
        keys = {group.roster.members[name].fingerprint for group in seated}
        if served and keys and served.fingerprint not in keys:
            text = f"The relay's {name} has a new key, and may not be the one who is leaving."
            text += " Ask them before the operator removes that name."
            uplink.tell(Warned("key_changed", text))
        return served is not None
    return None


def _groups_with(tx: Transaction, name: str, *our_roles: Role) -> list[StoredGroup]:
    theirs = (group for group in tx.groups.all() if name in group.roster.members)
    return [group for group in theirs if group.roster.role_of(tx.card) in our_roles]


def _other_admins(tx: Transaction, group: StoredGroup, name: str) -> tuple[str, ...]:
    unable = {name, *tx.absences.gone()}
    seats = group.roster.members.values()
    return tuple(seat.name for seat in seats if seat.role == Role.ADMIN and seat.name not in unable)


def _ended_tokens(uplink: Uplink, changed: list[StoredGroup], name: str) -> tuple[str, ...]:
    """Name their tokens that have ended in these groups. Raise if a token still writes to them."""
    tx, ended, leaks = uplink.store.read(), set(), []
    for remark in (r for group in changed for r in audiences.remarks(tx, group.roster.id)):
        if name in remark.leaks_to:
            leaks.append(remark.text)
        elif remark.ended and remark.ended.startswith(f"{name}."):
            ended.add(remark.ended)
        else:
            uplink.tell(Warned("token_audience", remark.text))
    if leaks:
        where = ", ".join(group.conversation for group in changed)
        cause = f"{name} is out of {where}, but a token still writes to them"
        raise EcmsgError(cause, hint=". ".join(leaks), code="token_audience")
    return tuple(sorted(ended))
