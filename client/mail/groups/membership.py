"""Apply a new roster to the stored group, and tell the user of it."""

from collections.abc import Collection

from msgspec.structs import replace

from ecmsg.client.mail import audiences, notices
from ecmsg.client.mail.groups import promises
from ecmsg.client.mail.outgoing import delivery, readers
from ecmsg.client.store import StoredGroup, Transaction
from ecmsg.protocol.facts import BROUGHT_BY, GROUP_NAME
from ecmsg.protocol.roster import Role, Roster, Seat

_LONGEST_NAME = 32
_UNDONE = {
    Role.MEMBER: ("is not a member", "add"),
    Role.ADMIN: ("is not an admin", "admin"),
    Role.GONE: ("is a member", "remove"),
}


def add(tx: Transaction, wanted: str, roster: Roster, inviter: bytes | None = None) -> StoredGroup:
    """Store a new group under a free alias, so that no mail can rebind one."""
    wanted = _chosen_name(tx, roster) or wanted
    if roster.creator == tx.card.fingerprint:
        make_room(tx, wanted)
    is_ours = inviter in (None, tx.card.fingerprint)
    kept = set() if is_ours else promises.kept_names(tx, but_for=roster.topic)
    group = StoredGroup(_free_alias(tx, wanted, kept), roster, inviter)
    tx.groups.add(group)
    tx.conversations.open(group.conversation)
    tx.held.wake(group=roster.id)
    audiences.note_change(tx, roster)
    tx.chores.vouching_due = tx.record.lists_changed = True
    return group


def first_name(tx: Transaction, roster: Roster, promised: str | None) -> str:
    """Return the name for a group that we were added to. A stranger's says who brought it."""
    if stranger := tx.facts.value(BROUGHT_BY, roster.topic):
        return f"from-{stranger[:12]}.{roster.title}"[:_LONGEST_NAME]
    if promised:
        make_room(tx, promised)
        return promised
    kept = promises.kept_names(tx)
    return _free_alias(tx, roster.title, kept) if roster.title in kept else roster.title


def _chosen_name(tx: Transaction, roster: Roster) -> str:
    """Return the name that the user last gave the group, on any device. It may be empty."""
    return tx.facts.value(GROUP_NAME, roster.topic)


def is_forgotten(tx: Transaction, group: StoredGroup) -> bool:
    left = group.roster.role_of(tx.card) == Role.GONE
    return left and not tx.conversations.has(group.conversation)


def make_room(tx: Transaction, alias: str) -> bool:
    """Move a forgotten group out of an alias's way. Return whether the alias is free."""
    holder = tx.groups.by_alias(alias)
    if holder and is_forgotten(tx, holder):
        rename(tx, holder, _free_alias(tx, alias))
        return True
    return holder is None


def _free_alias(tx: Transaction, wanted: str, kept: Collection[str] = ()) -> str:
    alias, number = wanted, 1
    while alias in kept or tx.groups.by_alias(alias):
        number += 1
        alias = f"{wanted[:24]}-{number}"
    return alias


def follow_chosen_names(tx: Transaction) -> None:
    """Rename the groups that another of our devices has renamed, where those names are free."""
    moving = [
        (group, chosen)
        for group in tx.groups.all()
        if (chosen := _chosen_name(tx, group.roster)) not in ("", group.alias)
        and not is_forgotten(tx, group)
    ]
    # All step aside first, since two groups may have swapped names. No alias has a colon.
    for group, _ in moving:
        rename(tx, group, f":{group.alias}")
    for group, chosen in moving:
        alias = _free_alias(tx, chosen if make_room(tx, chosen) else group.alias)
        rename(tx, replace(group, alias=f":{group.alias}"), alias)
        if alias != group.alias:
            text = f"{group.conversation} is now +{alias}, as another of your devices has it."
            report(tx, replace(group, alias=alias), None, text, unread=True)


def rename(tx: Transaction, group: StoredGroup, alias: str) -> None:
    tx.conversations.rename(group.conversation, f"+{alias}")


def update(
    tx: Transaction, before: StoredGroup, after: StoredGroup, by: str | None, *, unread: bool
) -> None:
    """Store the new roster, and tell the user what changed. `by` is None if nobody knows who."""
    tx.groups.update(after)
    old, new, changes = before.roster.members, after.roster.members, []
    is_out = after.roster.role_of(tx.card) == Role.GONE
    for name, seat in old.items():
        if is_out and not after.roster.seat(name):
            continue  # An outsider is sent only part of the roster, so they may well be in it.
        if name not in new:
            changes.append(f"{name} left." if name == by else _said(by, "removed", name))
            # Not even a message that is queued, or due to be sent again, may reach them now.
            delivery.fail(tx, tx.deliveries.routes(group=after.roster.id, name=name), "removed")
            delivery.fail(tx, tx.deliveries.failed(after.roster.id, name), "removed")
            if name == tx.name:
                readers.end_uploads(tx, after.roster.id)
            else:
                readers.bar_from(tx, after.conversation, name)
        elif new[name].fingerprint != seat.fingerprint:
            changes.append(_said(by, "added", name, " again, with a new key"))
    for name, seat in new.items():
        if name not in old:
            changes.append(_said(by, "added", name))
        elif seat.role > old[name].role:
            changes.append(_said(by, "made", name, " an admin"))
    if changes:
        report(tx, after, by, " ".join(changes), unread=unread)
    if after.roster != before.roster:
        tx.held.wake(group=after.roster.id)
        audiences.note_change(tx, before.roster, after.roster)
        tx.chores.vouching_due = tx.record.lists_changed = True


def _said(by: str | None, verb: str, name: str, rest: str = "") -> str:
    if by is None and verb == "removed":
        return f"{name} is no longer a member."
    return f"{by} {verb} {name}{rest}." if by else f"{name} was {verb}{rest}."


def report(
    tx: Transaction, group: StoredGroup, by: str | None, text: str, *, unread: bool = False
) -> None:
    """Add a notice. Another device's change should be `unread`, since that may be stolen."""
    notices.add(tx, "group_changed", by or tx.name, text, group.conversation, unread=unread)


def report_undone(tx: Transaction, group: StoredGroup, change: Seat) -> None:
    state, command = _UNDONE[change.role]
    text = f"Your change to {group.conversation} does not hold: {change.name} {state}. To make it "
    text += f"again, an admin can run: ecmsg group {command} {group.alias} {change.name}"
    notices.add(tx, "change_undone", tx.name, text, group.conversation)
