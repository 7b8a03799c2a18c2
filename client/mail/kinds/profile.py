"""An account's new device list. We tell contacts ourselves, since a relay could hide it."""

from ecmsg.client.mail import queueing, trust
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.store import Transaction
from ecmsg.errors import Malformed
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Kind
from ecmsg.protocol.identity import Profile


def send(tx: Transaction) -> None:
    known = tx.peers.all_but(tx.name)
    told = {p.name: p.fingerprint for p in known if p.trusted and not tx.peers.is_blocked(p.name)}
    queueing.enqueue(tx, queueing.new_content(tx, Kind.PROFILE, tx.me.profile.encoded), told)


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    profile = Profile.verify(arrival.content.body)
    if profile.card != arrival.peer.profile.card:
        raise Malformed("the profile is not the sender's")
    trust.learn(tx, profile)
    return "receipt"
