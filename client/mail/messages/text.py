"""Send and receive texts."""

from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.messages import storing
from ecmsg.client.mail.outgoing.queueing import Destination
from ecmsg.client.store import Transaction
from ecmsg.errors import Malformed
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import MAX_TEXT_SIZE, Kind


def send(tx: Transaction, to: Destination, text: str, key: str | None) -> int:
    """Store and queue the text. Return its cursor."""
    cursor, _ = storing.add_outgoing(tx, to, Kind.TEXT, key, text.encode(), text=text)
    return cursor


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    if len(arrival.content.body) > MAX_TEXT_SIZE:
        raise Malformed("the text is too long")
    try:
        text = arrival.content.body.decode()
    except UnicodeDecodeError:
        raise Malformed("the text is not UTF-8") from None
    if first := storing.sent_before(tx, arrival):
        storing.take_repeat(tx, first, arrival)
    else:
        storing.add_incoming(tx, arrival, text=text)
    return "receipt"
