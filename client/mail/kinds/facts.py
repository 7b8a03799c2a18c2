"""Facts are changes of the settings that several devices share."""

from ecmsg.client.mail import facts
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.facts import Source
from ecmsg.client.store import Transaction
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.encoding import decode
from ecmsg.protocol.facts import Facts


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    source = Source.LATE if arrival.content.repeat else Source.NEWS
    for fact in decode(arrival.own_body(tx), Facts):
        facts.merge_own(tx, fact, source)
    return "receipt"
