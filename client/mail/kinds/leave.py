"""A member's own word that it has left a group."""

from msgspec.structs import replace

from ecmsg.client.mail import queueing
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.kinds import roster
from ecmsg.client.store import StoredGroup, Transaction
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.roster import Role, Seat, Taken, take_leave


def send(tx: Transaction, group: StoredGroup) -> None:
    old = group.roster
    seat = replace(old.members[tx.name], role=Role.GONE)
    new = old.merged([seat])
    roster.update(tx, group, Taken(new, group.inviter), tx.name)
    content = queueing.new_content(tx, Kind.LEAVE, encode(seat), group=old.id, epoch=old.epoch)
    queueing.enqueue(tx, content, {name: s.fingerprint for name, s in new.members.items()})


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    group, content, sender = arrival.group(tx), arrival.content, arrival.peer.profile.card
    seat = decode(content.body, Seat)
    taken = take_leave(group.roster, group.inviter, seat, content.epoch, sender, tx.card)
    roster.update(tx, group, taken, sender.name)
    return "receipt"
