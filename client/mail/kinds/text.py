"""A text."""

from ecmsg.client.mail import history, queueing
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.queueing import Destination
from ecmsg.client.records import Message
from ecmsg.client.store import Transaction
from ecmsg.errors import Malformed
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import MAX_TEXT_SIZE, Kind


def send(tx: Transaction, to: Destination, text: str, key: str | None) -> int:
    """The message's cursor."""
    return history.send(tx, to, Kind.TEXT, text.encode(), key, text=text)[0]


def send_again(tx: Transaction, message: Message) -> None:
    """After a restore, to those who have not confirmed it. Whoever has it only says so again."""
    to = queueing.to_conversation(tx, message.conversation)
    waiting = {name for name, status in message.recipients.items() if status == "sent"}
    if to and message.text and (names := waiting & to.recipients.keys()):
        fields = {"id": bytes.fromhex(message.id), "time": round(message.time.timestamp() * 1000)}
        content = queueing.new_content(tx, Kind.TEXT, message.text.encode(), **fields, **to.fields)
        queueing.enqueue(tx, content, {name: to.recipients[name] for name in names}, message.cursor)


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    if len(arrival.content.body) > MAX_TEXT_SIZE:
        raise Malformed("the text is too long")
    try:
        text = arrival.content.body.decode()
    except UnicodeDecodeError:
        raise Malformed("the text is not UTF-8") from None
    history.receive(tx, arrival, text=text)
    return "receipt"
