"""An edit gives one's own message a new text."""

from ecmsg.client.mail import notices
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.messages import amending, erased, storing
from ecmsg.client.mail.outgoing.queueing import Destination
from ecmsg.client.models import Message
from ecmsg.client.store import Transaction
from ecmsg.errors import Malformed
from ecmsg.protocol.amendments import Edit
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import MAX_TEXT_SIZE, MAX_TIME
from ecmsg.protocol.encoding import decode


def send(tx: Transaction, message: Message, to: Destination, text: str) -> None:
    original, _, version = tx.messages.revision(message.cursor)
    if storing.is_hearsay(tx, message):
        version = min(version, MAX_TIME)  # Or a giver could leave no room for a later one.
    edit = Edit(original, amending.next_version(tx, version), text)
    tx.outbox.void_edits(message.cursor)  # This one goes to all who lack an earlier one.
    _take(tx, message, edit)
    erased.note_change(tx, message, deleted=False)
    amending.send(tx, message.cursor, to)


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    edit, name = decode(arrival.content.body, Edit), arrival.peer.name
    if edit.original.kind != "text" or len(edit.text.encode()) > MAX_TEXT_SIZE:
        raise Malformed("only a text can be edited, and only into one that could be sent")
    message, was_read = amending.target(tx, arrival, edit.original, edit.version)
    if message and _take(tx, message, edit):
        amending.pass_on_if_forgotten(tx, arrival, message)
        if was_read:
            text = f"{name} edited a message: {edit.text}"
            notices.about(tx, message, "edited", name, text, cause=arrival.content.id)
    return "receipt"


def _take(tx: Transaction, message: Message, edit: Edit) -> bool:
    """Store the new text. Return False if a delete or later edit stands."""
    version = tx.messages.revision(message.cursor).version
    # A giver could have made up a version that no edit would beat.
    is_hearsay = storing.is_hearsay(tx, message)
    is_older = (edit.version, edit.text) <= (version, message.text or "")
    if message.deleted or (is_older and not (is_hearsay and message.text)):
        return False
    if is_hearsay:
        tx.messages.change_details(message.cursor, from_author=True)
    mentioned = storing.mentions_us(tx, message, edit.text, message.forwarded)
    tx.messages.edit(message.cursor, edit.version, edit.text, mentioned)
    tx.outbox.discard_envelopes([message.cursor])
    tx.note_erasure()
    return True
