"""An edit gives one's own message a new text."""

import secrets

from ecmsg.client.mail import notices
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.messages import amending, early, erased, storing
from ecmsg.client.mail.outgoing.queueing import Destination
from ecmsg.client.models import Message
from ecmsg.client.store import Transaction
from ecmsg.errors import Malformed
from ecmsg.protocol.amendments import Edit
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import MAX_TIME, Ref
from ecmsg.protocol.encoding import ID_SIZE, decode


def send(tx: Transaction, message: Message, to: Destination, text: str) -> None:
    original, _, version = tx.messages.revision(message.cursor)
    if storing.is_hearsay(tx, message):
        version = min(version, MAX_TIME)  # Or a giver could leave no room for a later one.
    edit = Edit(original, amending.next_version(tx, version), text, secrets.token_bytes(ID_SIZE))
    tx.outbox.void_edits(message.cursor)  # This one goes to all who lack an earlier one.
    take(tx, message, edit)
    erased.note_edit(tx, message, edit)
    amending.send(tx, message.cursor, to)


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    sealed, name = decode(arrival.content.body, Edit), arrival.peer.name
    ref = Ref(arrival.peer.fingerprint, sealed.original.id)
    cursor = tx.messages.find(ref)
    # An edit that was held in its message's place has been given that one's secret.
    edit = sealed.opened((tx.messages.secret(cursor) if cursor else None) or arrival.content.secret)
    if edit is None:
        _take_unopened(tx, arrival, ref, sealed)
        return "receipt"
    message, was_read = amending.target(tx, arrival, edit.original, edit.version)
    if message and take(tx, message, edit):
        amending.pass_on_if_forgotten(tx, arrival, message)
        if was_read:
            text = f"{name} edited a message: {edit.text}"
            notices.about(tx, message, "edited", name, text, cause=arrival.content.id)
    return "receipt"


def _take_unopened(tx: Transaction, arrival: Arrival, ref: Ref, sealed: Edit) -> None:
    """Keep the edit until its message comes, and hide a copy that was given without its secret."""
    held = tx.messages.named(ref)
    if held and held.deleted:
        return
    if held and not held.backfilled_by:
        raise Malformed("the edit is not sealed with its message's secret")
    if not tx.seen.has(ref.author, ref.id):
        early.keep(tx, arrival, sealed)
        if held and held.kind == "text" and storing.is_hearsay(tx, held):
            storing.hide_outdated(tx, held.cursor, sealed.version)


def take(tx: Transaction, message: Message, edit: Edit) -> bool:
    """Store the new text. Return False if a delete or later edit stands."""
    version = tx.messages.revision(message.cursor).version
    # A giver could have made up a version that no edit would beat.
    is_hearsay = storing.is_hearsay(tx, message)
    is_older = (edit.version, edit.text) <= (version, message.text or "")
    if message.deleted or (is_older and not (is_hearsay and message.text)):
        return False
    tx.messages.change_details(
        message.cursor, salt=edit.salt, from_author=bool(message.backfilled_by)
    )
    tx.backfills.drop_edit(*tx.messages.refs([message.cursor]))
    mentioned = storing.mentions_us(tx, message, edit.text, message.forwarded)
    tx.messages.edit(message.cursor, edit.version, edit.text, mentioned)
    tx.outbox.discard_envelopes([message.cursor])
    tx.note_erasure()
    return True
