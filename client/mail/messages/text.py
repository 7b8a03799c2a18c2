"""Send and receive texts."""

from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.messages import storing
from ecmsg.client.mail.outgoing.queueing import Destination
from ecmsg.client.store import Transaction
from ecmsg.errors import Malformed
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import MAX_TEXT_SIZE, Content, Kind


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
        _take_new_id(tx, first.cursor, arrival.content)
    else:
        storing.add_incoming(tx, arrival, text=text)
    return "receipt"


def _take_new_id(tx: Transaction, cursor: int, repeat: Content) -> None:
    """Give a message the only id that its author still knows, so that changes reach it."""
    tx.marks.delete_of([cursor])
    tx.deliveries.erase_of([cursor])
    tx.messages.rename(cursor, repeat.id, repeat.secret)
    tx.messages.change_details(cursor, keyed=repeat.keyed)
