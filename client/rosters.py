"""The stored groups, and which incoming mail may change them or be posted to them."""

from ecmsg.client import history, outbox
from ecmsg.client.local import Local
from ecmsg.client.peers import Peer
from ecmsg.errors import InvalidInput, Malformed
from ecmsg.protocol.content import Content, Kind
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.roster import MAX_MEMBERS, Role, Roster, Seat


class NotYet(Exception):
    """The mail is from an epoch whose roster has not reached us."""


def by_id(local: Local, group_id: bytes | None) -> tuple[str, Roster] | None:
    for alias, roster in local.store.query(
        "SELECT alias, roster FROM groups WHERE id = ?", group_id
    ):
        return alias, decode(roster, Roster)
    return None


def by_alias(local: Local, alias: str) -> Roster:
    roster = local.store.value("SELECT roster FROM groups WHERE alias = ?", alias)
    if roster is None:
        raise InvalidInput(
            f"there is no group named +{alias}",
            hint="list yours with: ecmsg group list",
            code="unknown_group",
        )
    return decode(roster, Roster)


def my_role(local: Local, roster: Roster) -> Role:
    return roster.role_of(local.name, local.fingerprint)


def others(local: Local, conversation: str) -> list[str]:
    return [name for name in by_alias(local, conversation[1:]).members if name != local.name]


def add(local: Local, wanted: str, roster: Roster, inviter: bytes | None = None) -> str:
    """Store a new group under a free alias, so that no mail can rebind one."""
    alias, number = wanted, 1
    while local.store.value("SELECT 1 FROM groups WHERE alias = ?", alias):
        number += 1
        alias = f"{wanted[:24]}-{number}"
    row = alias, roster.id, encode(roster), inviter
    local.store.query("INSERT INTO groups VALUES (?, ?, ?, ?)", *row)
    local.store.query("INSERT OR IGNORE INTO conversations (name) VALUES (?)", f"+{alias}")
    return alias


def announce(local: Local, roster: Roster, to: list[Seat]) -> None:
    content = outbox.new_content(
        local, Kind.ROSTER, encode(roster), group=roster.id, epoch=roster.epoch
    )
    outbox.enqueue(local, content, {s.name: s.fingerprint for s in to if s.name != local.name})


def update(local: Local, alias: str, old: Roster, new: Roster, by: str) -> None:
    local.store.query("UPDATE groups SET roster = ? WHERE alias = ?", encode(new), alias)
    changes = []
    for name, seat in old.members.items():
        if name not in new.members:
            changes.append(f"{name} left." if name == by else f"{by} removed {name}.")
            # Not even a message that is queued, or due to be sent again, may reach them now.
            outbox.fail_where(local, "removed", "group_id = ? AND name = ?", new.id, name)
        elif new.members[name].fingerprint != seat.fingerprint:
            changes.append(f"{by} added {name} again, with a new key.")
    for name, seat in new.members.items():
        if name not in old.members:
            changes.append(f"{by} added {name}.")
        elif seat.role > old.members[name].role:
            changes.append(f"{by} made {name} an admin.")
    if changes:
        report(local, alias, by, " ".join(changes))


def report(local: Local, alias: str, by: str, text: str) -> None:
    history.notice(
        local, "group_changed", by, text, conversation=f"+{alias}", unread=by != local.name
    )


def _current(local: Local, content: Content) -> tuple[str, Roster]:
    known = by_id(local, content.group)
    if known is None or content.epoch > known[1].epoch:
        raise NotYet
    return known


def admit(local: Local, sender: Peer, content: Content) -> str:
    """The conversation that the mail belongs in, if both ends are members."""
    alias, roster = _current(local, content)
    if Role.GONE in (roster.role_of(sender.name, sender.fingerprint), my_role(local, roster)):
        raise Malformed("the mail is from or to somebody outside the group")
    return f"+{alias}"


def apply_roster(local: Local, sender: Peer, content: Content) -> None:
    offered = decode(content.body, Roster).merged([])
    if offered.id != content.group or len(offered.members) > MAX_MEMBERS:
        raise Malformed("the roster does not fit its group")
    known = by_id(local, offered.id)
    if known and known[1].role_of(sender.name, sender.fingerprint) == Role.ADMIN:
        alias, old = known
        new = offered if _disowns_inviter(local, sender, offered) else _merge(local, old, offered)
        update(local, alias, old, new, sender.name)
        # Two changes crossed, so whoever either of them added has seen only one.
        if my_role(local, new) == Role.ADMIN and new.members not in (old.members, offered.members):
            announce(local, new, list(new.members.values()))
    elif known and my_role(local, known[1]) != Role.GONE:
        if offered.epoch > known[1].epoch:
            raise NotYet  # The roster that makes the sender an admin may be on its way.
        raise Malformed("the sender is not an admin")
    else:
        _join(local, sender, offered)


def _merge(local: Local, old: Roster, offered: Roster) -> Roster:
    new = old.merged(offered.seats)
    if my_role(local, old) == Role.ADMIN or old.admins <= new.admins:
        return new
    # The sender refuses whatever the admin that it removed was doing meanwhile, and takes no
    # roster from us. So we drop those seats, or would write to people whom no admin can see.
    return offered.merged(seat for seat in old.seats if seat.role == Role.GONE)


def _disowns_inviter(local: Local, sender: Peer, offered: Roster) -> bool:
    """Our first roster was one sender's word. If that was no admin, its seats must not spread."""
    inviter = local.store.value("SELECT inviter FROM groups WHERE id = ?", offered.id)
    if inviter is None or inviter in offered.admins or my_role(local, offered) == Role.GONE:
        return False
    local.store.query("UPDATE groups SET inviter = ? WHERE id = ?", sender.fingerprint, offered.id)
    return True


def _join(local: Local, sender: Peer, roster: Roster) -> None:
    if my_role(local, roster) == Role.GONE:
        raise NotYet
    if roster.role_of(sender.name, sender.fingerprint) != Role.ADMIN:
        raise Malformed("the sender is not an admin")
    # Nobody we know of vouches that this is the group that we once left, so it starts afresh.
    local.store.query("UPDATE groups SET id = NULL WHERE id = ?", roster.id)
    alias = add(local, roster.title, roster, sender.fingerprint)
    members = ", ".join(roster.members)
    report(local, alias, sender.name, f"{sender.name} added you to +{alias}: {members}.")


def apply_leave(local: Local, sender: Peer, content: Content) -> None:
    alias, old = _current(local, content)
    seat = decode(content.body, Seat)
    own_seat = Seat(sender.name, sender.fingerprint, min(seat.epoch, old.epoch), Role.GONE)
    if old.role_of(sender.name, sender.fingerprint) != Role.GONE:
        new = old.merged([own_seat])
        update(local, alias, old, new, sender.name)
        # The leaver did not know of the latest members, so they have not been told.
        if content.epoch < old.epoch and my_role(local, new) == Role.ADMIN:
            announce(local, new, list(new.members.values()))
