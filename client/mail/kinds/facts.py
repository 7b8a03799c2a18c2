"""Facts are changes of a conversation's settings."""

from msgspec.structs import replace

from ecmsg.client.mail import facts, queueing
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.facts import Source
from ecmsg.client.store import Transaction
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.encoding import decode
from ecmsg.protocol.facts import Facts


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    content = arrival.content
    source = Source.LATE if content.repeat else Source.NEWS
    # They count only in the conversation that they came in, whatever scope they claim.
    topic = queueing.topic_of(tx, arrival.conversation(tx))
    for fact in decode(content.body, Facts):
        facts.merge(tx, replace(fact, scope=topic), source, arrival.peer.name)
    return "receipt"
