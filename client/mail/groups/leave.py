"""A leave is a member's own word that it has left a group."""

from msgspec.structs import replace

from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.groups import membership, roster
from ecmsg.client.mail.outgoing import queueing
from ecmsg.client.store import Peer, StoredGroup, Transaction
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.roster import Role, Roster, Seat, take_leave


def send(tx: Transaction, group: StoredGroup) -> None:
    old = group.roster
    seat = replace(old.members[tx.name], role=Role.GONE)
    new = old.merged([seat])
    membership.update(tx, group, replace(group, roster=new, intents=[seat]), tx.name, unread=False)
    if old.role_of(tx.card) == Role.ADMIN:
        # Its last changes would be refused if its leaving overtook them.
        roster.send(tx, new, new.members.values())
    else:
        fields = queueing.to_group(tx, group).fields
        content = queueing.new_content(tx, Kind.LEAVE, encode(seat), **fields)
        queueing.enqueue(tx, content, {name: s.fingerprint for name, s in new.members.items()})


def send_repeat(tx: Transaction, ours: Roster, peer: Peer, device: bytes | None) -> None:
    """Say again that we have left, unless we are still in the group or were removed."""
    seat = ours.seat(tx.name)
    if seat and seat.role == Role.GONE and seat.fingerprint == tx.card.fingerprint:
        fields = {"group": ours.id, "repeat": True}
        content = queueing.new_content(tx, Kind.LEAVE, encode(seat), **fields)
        queueing.enqueue_for(tx, content, peer, device)


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    group, content, sender = arrival.group(tx), arrival.content, arrival.peer.profile.card
    seat = decode(content.body, Seat)
    taken = take_leave(group.roster, group.inviter, seat, content.epoch, sender, tx.card)
    crossed = content.members not in (None, group.roster.digest)
    if crossed and taken.roster.role_of(tx.card) == Role.ADMIN:
        taken = replace(taken, pass_on=True)
    # A leaver undoes nobody's change, and so the user's intents for that seat end here.
    group = replace(group, intents=[s for s in group.intents if s.name != sender.name])
    roster.adopt(tx, group, taken, None if content.repeat else sender.name, None)
    return "receipt"
