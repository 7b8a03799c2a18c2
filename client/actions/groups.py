"""Make the user's changes to groups."""

import secrets
from collections.abc import Iterable
from contextlib import suppress

from ecmsg.client.actions import contacts, online
from ecmsg.client.mail import audiences, facts, inviting
from ecmsg.client.mail.backfill import giving
from ecmsg.client.mail.groups import leave as leaving
from ecmsg.client.mail.groups import membership, seating, vouch
from ecmsg.client.mail.groups import roster as rosters
from ecmsg.client.mail.people import trust
from ecmsg.client.models import Group, Warned
from ecmsg.client.store import StoredGroup, Transaction
from ecmsg.client.sync.audiences import reinstate
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import EcmsgError, InvalidInput, RelayAway, TryLater
from ecmsg.protocol.encoding import ID_SIZE
from ecmsg.protocol.facts import GROUP_NAME
from ecmsg.protocol.identity import clean_name
from ecmsg.protocol.roster import Role, Roster, Seat


def clean_names(typed: Iterable[str], prefix: str = "") -> list[str]:
    """Return each of the names once, in its stored form. They may be typed behind `prefix`."""
    if isinstance(typed, str):
        raise InvalidInput("the names are one string", hint="give a list of names")
    return list(dict.fromkeys(clean_name(name.strip().removeprefix(prefix)) for name in typed))


def _alias(typed: str) -> str:
    return clean_name(typed.strip().removeprefix("+"))


def named(tx: Transaction, typed: str) -> StoredGroup:
    if (group := tx.groups.by_alias(_alias(typed))) and not membership.is_forgotten(tx, group):
        return group
    hint = "list yours with: ecmsg group list"
    if inviter := inviting.awaited_inviter(tx):
        hint = f"{inviter} invited you, and adds you to their groups when they next run ecmsg"
    raise InvalidInput(f"there is no group named +{_alias(typed)}", hint=hint, code="unknown_group")


def describe(tx: Transaction, typed: str) -> Group:
    return _describe(tx, named(tx, typed), vouch.standing(tx))


def _describe(tx: Transaction, group: StoredGroup, vouched_by: dict[str, str]) -> Group:
    roster, members = group.roster, group.roster.members
    admins = tuple(name for name, seat in members.items() if seat.role == Role.ADMIN)
    joined = roster.role_of(tx.card) != Role.GONE
    seated = list(filter(None, (tx.peers.find(seat.fingerprint) for seat in members.values())))
    outdated = tuple(peer.name for peer in seated if peer.replaced and not peer.trusted)
    others = [peer for peer in seated if peer.trusted and peer.name != tx.name]
    verified = tuple(peer.name for peer in others if trust.is_verified(tx, peer))
    vouched = tuple(p.name for p in others if p.name in vouched_by and p.name not in verified)
    heading = group.alias, roster.id.hex(), roster.epoch
    gone = tuple(sorted(members.keys() & tx.absences.gone()))
    return Group(*heading, tuple(members), admins, joined, outdated, verified, vouched, gone)


def everything(tx: Transaction) -> list[Group]:
    vouched_by = vouch.standing(tx)
    listed = (g for g in tx.groups.all(superseded=True) if not membership.is_forgotten(tx, g))
    return [_describe(tx, group, vouched_by) for group in listed]


def _fingerprint(uplink: Uplink, name: str, reached: bool) -> bytes:
    if peer := contacts.addressee(uplink, name, reached):
        return peer.fingerprint
    raise RelayAway(
        f"the relay is out of reach, and {name}'s card is not known yet; nothing was changed",
        hint="try again when it is back",
    )


def _claim(tx: Transaction, alias: str) -> None:
    if not membership.make_room(tx, alias):
        raise InvalidInput(f"you have a group named +{alias}", hint="choose another name")


def create(uplink: Uplink, typed: str, members: Iterable[str]) -> Group:
    alias, me = _alias(typed), uplink.store.read().card
    names = sorted(set(clean_names(members)) - {me.name})
    seating.check_size(len(names) + 1)
    with online.exchanging(uplink) as reached:
        seats = [Seat(name, _fingerprint(uplink, name, reached), 1, Role.MEMBER) for name in names]
        mine = Seat(me.name, me.fingerprint, 1, Role.ADMIN)
        roster = Roster(me.fingerprint, secrets.token_bytes(ID_SIZE), alias, [mine]).merged(seats)
        with uplink.store.write() as tx:
            _claim(tx, alias)
            group = membership.add(tx, alias, roster)
            membership.report(tx, group, me.name, f"{me.name} made +{alias}.")
            tx.outbox.describe(rosters.send(tx, roster, seats), group.conversation, "The new group")
            advice = seating.advice_on_admins(tx, roster.id)
    _advise(uplink, advice)
    return describe(uplink.store.read(), alias)


def add(uplink: Uplink, typed: str, members: Iterable[str], history: int | None = None) -> Group:
    """Add all of these names, or none. With `history`, begin to give them the past since then."""
    alias, names = _alias(typed), clean_names(members)
    seating.check_size(len(names))
    with online.exchanging(uplink) as reached:
        fingerprints = {name: _fingerprint(uplink, name, reached) for name in names}
        with uplink.store.write() as tx:
            seating.add(tx, group := named(tx, alias), fingerprints)
            advice = seating.advice_on_admins(tx, group.roster.id)
            if history is not None:
                for name in (name for name in names if name != tx.name):
                    giving.welcome(tx, tx.peers.get(fingerprints[name]), group, history)
        if reached and (seated := group.roster.members.keys() & names):
            _reinstate(uplink, group.roster, seated)
    _advise(uplink, advice)
    return _changed(uplink, alias)


def _reinstate(uplink: Uplink, roster: Roster, names: set[str]) -> None:
    """Have the group's tokens write to members whom the user has added once more."""
    with suppress(TryLater):
        reinstate(uplink, roster.id, names)
    with uplink.store.write(durable=False) as tx:
        audiences.make_due(tx, roster)


def _changed(uplink: Uplink, alias: str, removed: Iterable[str] = ()) -> Group:
    """Describe a group after a change. Warn of each token that has not followed it, or raise."""
    tx = uplink.store.read()
    for remark in audiences.remarks(tx, named(tx, alias).roster.id):
        if names := ", ".join(name for name in removed if name in remark.leaks_to):
            cause = f"+{alias} is changed, but a token still writes to {names}"
            raise EcmsgError(cause, hint=remark.text, code="token_audience")
        uplink.tell(Warned("token_audience", remark.text))
    return describe(tx, alias)


def remove(uplink: Uplink, typed: str, members: Iterable[str]) -> Group:
    """Remove all of these names, or none. To name oneself alone is to leave."""
    alias, names, me = _alias(typed), clean_names(members), uplink.store.read().name
    if names == [me]:
        return leave(uplink, alias)
    if me in names:
        hint = f"remove the others first, then run: ecmsg group leave {alias}"
        raise InvalidInput(f"{me} is this account; nothing was changed", hint=hint)
    with online.exchanging(uplink), uplink.store.write() as tx:
        if names:
            seating.remove(tx, named(tx, alias), names)
    return _changed(uplink, alias, names)


def promote(uplink: Uplink, typed: str, member: str) -> Group:
    alias, name = _alias(typed), clean_name(member)
    with online.exchanging(uplink), uplink.store.write() as tx:
        seating.promote(tx, named(tx, alias), name)
    return _changed(uplink, alias)


def _advise(uplink: Uplink, advice: str | None) -> None:
    if advice:
        uplink.tell(Warned("one_admin", advice))


def rename(uplink: Uplink, typed: str, new: str) -> Group:
    alias = _alias(new)
    with online.exchanging(uplink), uplink.store.write() as tx:
        group = named(tx, typed)
        if alias != group.alias:
            _claim(tx, alias)
            if tx.groups.by_id(group.roster.id) == group:  # A superseded one is known only here.
                facts.decide(tx, GROUP_NAME, alias, group.roster.topic)
            membership.rename(tx, group, alias)
    return describe(uplink.store.read(), alias)


def leave(uplink: Uplink, typed: str) -> Group:
    with online.exchanging(uplink), uplink.store.write() as tx:
        group = describe(tx, typed)
        if group.joined:
            _check_an_admin_stays(group, tx.name, group.admins)
            leaving.send(tx, named(tx, typed))
    return _changed(uplink, _alias(typed))


def _check_an_admin_stays(group: Group, me: str, admins: Iterable[str]) -> None:
    """Raise if our leaving would leave the other members without one of these admins."""
    staying = set(group.members) - {me, *group.gone}
    if me in group.admins and staying and staying.isdisjoint(admins):
        raise InvalidInput(
            f"you are the only admin of +{group.name} who is on the relay"
            if set(group.admins) & set(group.gone)
            else f"you are the only admin of +{group.name}",
            hint=f"first name another: ecmsg group admin {group.name} MEMBER",
        )


def repeat_leaves(tx: Transaction, ids: list[str]) -> None:
    """Say again that we are out of any of these that another device has left. It cannot, later."""
    for roster in (roster for roster in tx.groups.rosters() if roster.id.hex() in ids):
        for peer in filter(None, (tx.peers.find(s.fingerprint) for s in roster.members.values())):
            leaving.send_repeat(tx, roster, peer, None)


def leave_all(tx: Transaction) -> list[str]:
    """Leave every group, naming a new admin where it needs one. Return a line about each such."""
    told = []
    for group in (group for group in everything(tx) if group.joined):
        others = [name for name in group.members if name != tx.name]
        heirs = others[:1] if group.admins == (tx.name,) else []
        # If the heir is gone the user must choose, or the relay could have its favourite promoted.
        _check_an_admin_stays(group, tx.name, [*group.admins, *heirs])
        for heir in heirs:
            seating.promote(tx, named(tx, group.name), heir)
            told.append(f"You were the only admin of +{group.name}, so {heir} is now one.")
        leaving.send(tx, named(tx, group.name))
    return told
