"""Change a group's seats as its admin, for the user or for somebody whom they invited."""

from collections.abc import Collection

from ecmsg.client.mail.groups import roster as rosters
from ecmsg.client.mail.outgoing import queueing
from ecmsg.client.mail.outgoing.queueing import Destination
from ecmsg.client.store import Peer, StoredGroup, Transaction
from ecmsg.errors import InvalidInput
from ecmsg.protocol import roster as rules
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import MAX_COUNT, encode
from ecmsg.protocol.roster import MAX_MEMBERS, MAX_NAMES, Role, Seat

# Each second of a restore mark leaves room for this many changes, as bits.
_CHANGE_BITS = 10


def check_size(count: int) -> None:
    if count > MAX_MEMBERS:
        raise InvalidInput(
            f"a group has at most {MAX_MEMBERS} members", hint="make two groups", code="too_large"
        )


def check_change(tx: Transaction, group: StoredGroup, adding: Collection[str] = ()) -> None:
    """Raise unless we can change the group, and it has room for these names."""
    roster, where = group.roster, group.conversation
    if roster.role_of(tx.card) != Role.ADMIN:
        admins = ", ".join(n for n, seat in roster.members.items() if seat.role == Role.ADMIN)
        hint = f"ask {admins}" if admins else "it has none left, so make a new group"
        raise InvalidInput(f"only an admin can change {where}", hint=hint, code="not_admin")
    new_names = sum(roster.seat(name) is None for name in adding)
    if roster.epoch == MAX_COUNT or (new_names and len(roster.seats) + new_names > MAX_NAMES):
        raise InvalidInput(f"{where} can take no more changes", hint="make a new group")
    if adding:
        check_size(len({*roster.members, *adding}))


def add(tx: Transaction, group: StoredGroup, fingerprints: dict[str, bytes]) -> None:
    """Seat each name with its fingerprint, in one roster."""
    seated = {(seat.name, seat.fingerprint) for seat in group.roster.members.values()}
    new = {name: key for name, key in fingerprints.items() if (name, key) not in seated}
    check_change(tx, group, new)
    if new:
        seats = [rules.added(group.roster, name, key, tx.time) for name, key in new.items()]
        to_group = queueing.to_group(tx, rosters.change(tx, group, seats))
        for peer in filter(None, map(tx.peers.find, new.values())):
            _send_facts(tx, to_group, peer)


def promote(tx: Transaction, group: StoredGroup, name: str) -> None:
    check_change(tx, group)
    rosters.change(tx, group, [rules.promoted(_seat_of(group, name))])


def remove(tx: Transaction, group: StoredGroup, names: list[str]) -> None:
    check_change(tx, group)
    at_least, seats = (
        tx.settings.restore_mark << _CHANGE_BITS,
        [_seat_of(group, name) for name in names],
    )
    gone = [rules.removed(group.roster, seat.name, tx.card, at_least) for seat in seats]
    rosters.change(tx, group, gone)


def _seat_of(group: StoredGroup, name: str) -> Seat:
    if seat := group.roster.members.get(name):
        return seat
    hint = "`ecmsg group list` shows its members"
    raise InvalidInput(f"{name} is not in {group.conversation}", hint=hint)


def advice_on_admins(tx: Transaction, group_id: bytes) -> str | None:
    """Return the advice to name a second admin, once for each group that needs one."""
    group = tx.groups.by_id(group_id)
    if group is None or group.roster.admins != {tx.card.fingerprint}:
        return None
    if len(group.roster.members) == 1 or not tx.groups.note_advised(group_id):
        return None
    text = f"You are the only admin of {group.conversation}. If you lost this account, nobody "
    return f"{text}could change it, so name a second: ecmsg group admin {group.alias} MEMBER"


def _send_facts(tx: Transaction, to: Destination, peer: Peer) -> None:
    if shared := tx.facts.in_scopes([to.topic]):
        content = queueing.new_content(tx, Kind.FACTS, encode(shared), repeat=True, **to.fields)
        queueing.enqueue_for(tx, content, peer)
