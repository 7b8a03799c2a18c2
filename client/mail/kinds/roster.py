"""A group's whole roster, from one of its admins."""

from collections.abc import Iterable

from ecmsg.client.mail import delivery, notices, queueing
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.store import StoredGroup, Transaction
from ecmsg.errors import Malformed
from ecmsg.protocol import roster as rules
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.roster import MAX_MEMBERS, Roster, Seat, Taken


def send(tx: Transaction, roster: Roster, to: Iterable[Seat]) -> None:
    fields = {"group": roster.id, "epoch": roster.epoch}
    content = queueing.new_content(tx, Kind.ROSTER, encode(roster), **fields)
    queueing.enqueue(tx, content, {s.name: s.fingerprint for s in to if s.name != tx.name})


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    offered, sender = decode(arrival.content.body, Roster).merged([]), arrival.peer.profile.card
    if offered.id != arrival.content.group or len(offered.members) > MAX_MEMBERS:
        raise Malformed("the roster does not fit its group")
    group = tx.groups.by_id(offered.id)
    held, inviter = (group.roster, group.inviter) if group else (None, None)
    taken = rules.take(held, inviter, offered, sender, tx.card)
    if group and not taken.joined:
        update(tx, group, taken, sender.name)
    else:
        group = add(tx, offered.title, taken.roster, taken.inviter)
        text = f"{sender.name} added you to {group.conversation}: {', '.join(offered.members)}."
        report(tx, group, sender.name, text)
    return "receipt"


def add(tx: Transaction, wanted: str, roster: Roster, inviter: bytes | None = None) -> StoredGroup:
    """Store a new group under a free alias, so that no mail can rebind one."""
    alias, number = wanted, 1
    while tx.groups.by_alias(alias):
        number += 1
        alias = f"{wanted[:24]}-{number}"
    group = StoredGroup(alias, roster, inviter)
    tx.groups.add(group)
    tx.messages.open_conversation(group.conversation)
    tx.held.wake(group=roster.id)
    return group


def update(tx: Transaction, group: StoredGroup, taken: Taken, by: str) -> None:
    old, new, changes = group.roster.members, taken.roster.members, []
    tx.groups.update(StoredGroup(group.alias, taken.roster, taken.inviter))
    for name, seat in old.items():
        if name not in new:
            changes.append(f"{name} left." if name == by else f"{by} removed {name}.")
            # Not even a message that is queued, or due to be sent again, may reach them now.
            delivery.fail(tx, tx.outbox.routes(group=group.roster.id, name=name), "removed")
        elif new[name].fingerprint != seat.fingerprint:
            changes.append(f"{by} added {name} again, with a new key.")
    for name, seat in new.items():
        if name not in old:
            changes.append(f"{by} added {name}.")
        elif seat.role > old[name].role:
            changes.append(f"{by} made {name} an admin.")
    if changes:
        report(tx, group, by, " ".join(changes))
    if taken.pass_on:
        send(tx, taken.roster, new.values())
    if taken.roster != group.roster:
        tx.held.wake(group=group.roster.id)


def report(tx: Transaction, group: StoredGroup, by: str, text: str) -> None:
    notices.add(tx, "group_changed", by, text, group.conversation, unread=by != tx.name)
