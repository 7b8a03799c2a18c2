"""A void takes the place of a content that must not be sent any more, so that no gap opens."""

from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.store import Transaction
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Content, Kind


def in_place_of(content: Content) -> Content:
    return Content(content.id, Kind.VOID, content.time, b"", silent=True)


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    return "receipt"
