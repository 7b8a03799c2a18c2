"""A delete withdraws one's own message. It beats every edit."""

import dataclasses

from ecmsg.client.mail import notices
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.messages import amending, erased, file
from ecmsg.client.mail.outgoing import delivery, queueing
from ecmsg.client.mail.outgoing.queueing import Destination
from ecmsg.client.models import Message
from ecmsg.client.store import Transaction
from ecmsg.protocol.amendments import Original
from ecmsg.protocol.backfill import DELETED
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.encoding import decode


def send(tx: Transaction, message: Message, to: Destination) -> None:
    take(tx, message)
    erased.note_delete(tx, message, to.topic)
    amending.send(tx, message.cursor, to)


def withdraw(tx: Transaction, message: Message) -> None:
    """Delete a message only for those whose copy is at the relay, and keep it here."""
    if not (to := queueing.to_conversation(tx, message.conversation)):
        return
    keys = amending.recipients(tx, message, to)
    others = keys.keys() - {tx.name}  # Our other devices would hand the delete back to this one.
    waiting = {name: keys[name] for name in others if message.recipients[name] == "sent"}
    if waiting:
        deleted = dataclasses.replace(message, deleted=True)
        content = amending.change_of(tx, deleted, to, repeat=False)
        tx.outbox.add(content, waiting, None, content.group, None)


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    original = decode(arrival.content.body, Original)
    message, was_read = amending.target(tx, arrival, original, DELETED)
    if message and not message.deleted:
        obey(tx, arrival, message, was_read, arrival.content.id)
    return "receipt"


def obey(
    tx: Transaction, arrival: Arrival, message: Message, was_read: bool, cause: bytes | None = None
) -> None:
    """Delete a message on its author's word, and tell a user who had read it."""
    take(tx, message)
    amending.pass_on_if_forgotten(tx, arrival, message)
    if was_read:
        name = arrival.peer.name
        notices.about(tx, message, "deleted", name, f"{name} deleted a message.", cause=cause)


def take(tx: Transaction, message: Message) -> None:
    """Blank the message. Whatever the outbox still holds of it then goes as the delete."""
    cursor, waiting = message.cursor, tx.transfers.download_of(message.cursor)
    file.close(tx, cursor, "receipt")
    file.go_with_delete(tx, message)
    if tx.messages.origin(cursor).author == tx.card.fingerprint:
        # Another of our devices may have uploaded it, and be away.
        sent = tx.blobs.sent_as(bytes.fromhex(message.id))
        tx.blobs.withdraw(sent + ([waiting.blob] if waiting else []))
    tx.outbox.discard_envelopes([cursor])
    for item, state in tx.outbox.items(tx.outbox.items_of([cursor])).items():
        tx.outbox.forget_file(item)
        if not {"queued", "sent"} & {status for status, _ in state.deliveries.values()}:
            delivery.drop(tx, [item])  # It had failed, and there is now nothing to try again.
    if message.backfilled_by:  # This is its author's word, so the message itself need not come.
        author, id_, _ = tx.messages.origin(cursor)
        tx.seen.add_content(author, id_, "receipt")
    tx.messages.change_details(cursor, reasons={}, skipped=[], renamed={}, saved=b"", reactions=[])
    tx.marks.delete_of([cursor])
    tx.messages.blank(cursor)
    tx.note_erasure()
