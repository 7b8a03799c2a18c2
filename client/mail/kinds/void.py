"""A void takes the place of a content that must not be sent any more, so that no gap opens."""

from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.store import Transaction
from ecmsg.protocol.channel import Answer


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    return "receipt"
