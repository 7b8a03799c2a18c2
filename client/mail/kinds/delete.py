"""A delete withdraws one's own message. It beats every edit."""

from msgspec.structs import replace

from ecmsg.client.mail import amending, delivery, history, notices
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.kinds import file
from ecmsg.client.mail.queueing import Destination
from ecmsg.client.records import Message
from ecmsg.client.store import Transaction
from ecmsg.protocol.amendments import Original
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import decode, encode


def send(tx: Transaction, message: Message, to: Destination) -> None:
    original = tx.messages.revision(message.cursor).original
    _take(tx, message, replace(original, reply=None))
    amending.send(tx, message.cursor, to)


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    original, name = decode(arrival.content.body, Original), arrival.peer.name
    message, was_read = amending.target(tx, arrival, original)
    if message and not message.deleted:
        _take(tx, message, original)
        amending.pass_on_if_forgotten(tx, arrival, message)
        if was_read:
            text = f"{name} deleted a message."
            notices.about(tx, message, "deleted", name, text, cause=arrival.content.id)
    return "receipt"


def _take(tx: Transaction, message: Message, original: Original) -> None:
    """Blank the message, and turn whatever the outbox still holds of it into the delete."""
    cursor, waiting = message.cursor, tx.transfers.download_of(message.cursor)
    file.close(tx, cursor, "receipt")
    file.go_with_delete(tx, message)
    if tx.messages.origin(cursor).author == tx.card.fingerprint:
        # Another of our devices may have uploaded it, and be away.
        tx.blobs.withdraw(tx.blobs.sent_as(original.id) + ([waiting.blob] if waiting else []))
    withdrawn = {"kind": Kind.DELETE, "body": encode(original), "silent": True, "reply": None}
    for item, content in tx.outbox.contents_of(cursor).items():
        tx.outbox.overwrite(item, replace(content, **withdrawn))
    for item, state in tx.outbox.items(tx.outbox.items_of([cursor])).items():
        if not {"queued", "sent"} & {status for status, _ in state.deliveries.values()}:
            delivery.drop(tx, [item])  # It had failed, and there is now nothing to try again.
    for details in tx.messages.details([cursor]).values():
        reasons = {n: why for n, why in details.reasons.items() if n in details.recipients}
        blank = replace(details, reasons=reasons, skipped=[], renamed={}, saved=b"")
        tx.messages.set_details({cursor: blank})
    history.withhold(tx, [cursor])
    tx.marks.delete_of([cursor])
    tx.messages.blank(cursor)
    tx.note_erasure()
