"""What an edit and a delete share: who gets them, and which message they change."""

from msgspec.structs import replace

from ecmsg.client.mail import history, queueing
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.queueing import Destination
from ecmsg.client.records import Message
from ecmsg.client.store import Transaction
from ecmsg.errors import InvalidInput, Malformed
from ecmsg.protocol.amendments import Original
from ecmsg.protocol.content import Kind, Ref
from ecmsg.protocol.encoding import MAX_COUNT, encode


def enqueue(tx: Transaction, message: Message, to: Destination, kind: Kind, body: object) -> None:
    """For those who were sent the message, so that a member who came later learns nothing."""
    names = message.recipients.keys() - called_off(kind, message)
    recipients = {name: card for name, card in to.recipients.items() if name in names}
    timer = tx.messages.original(message.cursor)[1]
    content = queueing.new_content(tx, kind, encode(body), timer=timer, **to.fields)
    item = queueing.enqueue(tx, content, recipients)
    tx.outbox.describe(item, to.conversation, described(kind, message))
    tx.outbox.set_amends(item, message.cursor)


def called_off(kind: Kind, message: Message) -> set[str]:
    """Those who were not to get the message after all, and to whom an edit would bring it."""
    ended = {name for name, why in message.reasons.items() if why in ("cancelled", "removed")}
    return ended if kind == Kind.EDIT else set()


def next_version(tx: Transaction, before: int) -> int:
    if before >= MAX_COUNT:
        raise InvalidInput(
            "another of your devices has made it so that this cannot be changed again",
            hint="delete the message, and look over your devices with: ecmsg device list",
        )
    return max(tx.time, before + 1)


def described(kind: Kind, message: Message) -> str:
    return f"Your {'edit' if kind == Kind.EDIT else 'deletion'} of message {message.id[:8]}"


def target(tx: Transaction, arrival: Arrival, original: Original) -> tuple[Message | None, bool]:
    """The sender's own message, unless it is gone; and whether its reader must be told.

    One that has not come yet is given its place now, and is a repeat when it does.
    """
    author, conversation = arrival.peer.fingerprint, arrival.conversation(tx)
    cursor = known = tx.messages.find(Ref(author, original.id))
    if cursor is None and not tx.seen.content(author, original.id)[0]:
        fields = {name: getattr(original, name) for name in Original.__struct_fields__}
        cursor = history.receive(tx, replace(arrival, content=replace(arrival.content, **fields)))
        tx.seen.add_content(author, original.id, "receipt")
    message = tx.messages.get(cursor) if cursor else None
    if message and (message.conversation, message.kind) != (conversation, original.kind):
        raise Malformed("the change does not fit its message")
    return message, bool(known and message and not message.unread and not message.outgoing)
