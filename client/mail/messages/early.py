"""Keep an edit that comes before its message, whose secret alone can open it."""

from contextlib import suppress

from msgspec.structs import replace

from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.outgoing import queueing
from ecmsg.client.store import Transaction, stored
from ecmsg.errors import Malformed
from ecmsg.protocol.amendments import Edit, Topic
from ecmsg.protocol.content import Ref
from ecmsg.protocol.encoding import Record, decode, encode
from ecmsg.protocol.snapshot import Details, PastMessage


class _Kept(Record, frozen=True):
    topic: Topic
    edit: Edit


def keep(tx: Transaction, arrival: Arrival, edit: Edit) -> None:
    kept = _Kept(queueing.topic_of(tx, arrival.conversation(tx)), edit)
    ref = Ref(arrival.peer.fingerprint, edit.original.id)
    tx.backfills.note_version(ref, edit.version, encode(kept))


def waits(tx: Transaction, message: Ref) -> bool:
    _, edit = tx.backfills.noted(message)
    return edit is not None


def applied(tx: Transaction, message: PastMessage) -> tuple[PastMessage, int]:
    """Return a new message with any edit that was kept for it, and its latest known version."""
    ref = Ref(message.author, message.id)
    latest, encoded = tx.backfills.noted(ref)
    if encoded and message.secret:
        tx.backfills.drop_edit(ref)
        tx.note_erasure()
        with suppress(Malformed):  # A bad edit must not keep its message out.
            message = _edited(tx, message, stored(encoded, _Kept))
    return message, latest


def _edited(tx: Transaction, message: PastMessage, kept: _Kept) -> PastMessage:
    edit = kept.edit.opened(message.secret)
    fits = message.kind == "text" and kept.topic == queueing.topic_of(tx, message.conversation)
    if not (edit and fits and (edit.version, edit.text) > (message.edited, message.text or "")):
        return message
    details = decode(message.details, Details) if message.details else Details()
    details = replace(details, salt=edit.salt, from_author=bool(message.backfilled_by))
    return replace(message, text=edit.text, edited=edit.version, details=encode(details))
