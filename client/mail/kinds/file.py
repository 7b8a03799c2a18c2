"""The offer of a file that waits on the relay. Its receipt follows the download."""

from msgspec.structs import replace

from ecmsg.client.files import placing
from ecmsg.client.mail import history
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.queueing import Destination
from ecmsg.client.store import Transaction, Upload, WaitingFile
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import decode
from ecmsg.protocol.files import Offer


def send(
    tx: Transaction, to: Destination, upload: Upload, skipped: list[str], key: str | None
) -> int:
    """The message's cursor. The content gets its body once the upload is complete."""
    shown = {"name": upload.offer.name, "size": upload.offer.size, "skipped": skipped}
    cursor, item = history.send(tx, to, Kind.FILE, b"", key, **shown)
    tx.outbox.attach(item, upload)
    return cursor


def apply(tx: Transaction, arrival: Arrival) -> Answer | None:
    offer, key = decode(arrival.content.body, Offer), (arrival.peer.fingerprint, arrival.content.id)
    cursor = tx.messages.file_from(*key)
    if cursor is None:
        if tx.seen.content(*key)[0]:
            return "refusal"  # It disappeared by its timer before it was fetched.
        cursor = history.receive(tx, arrival, name=offer.name, size=offer.size)
    if tx.offers.is_lost(cursor, offer.blob):
        return tx.seen.content(*key)[1] or "refusal"
    present = tx.offers.get(cursor)
    if present is None or present.offer != offer:
        if present:
            _discard(tx, cursor, present)
        tx.messages.set_file(cursor, offer.name, offer.size)
    tx.offers.put(cursor, offer, arrival.device)
    return None


def close(tx: Transaction, cursor: int, answer: Answer) -> None:
    """End the wait: answer the sender, and let the relay delete the blob."""
    if file := tx.offers.get(cursor):
        author, content_id, _ = tx.messages.origin(cursor)
        tx.seen.add_content(author, content_id, answer)
        tx.channels.owe(file.device, content_id, answer)
        if answer != "receipt":
            tx.offers.note_lost(cursor, file.offer.blob)
        _discard(tx, cursor, file)


def explain(tx: Transaction, cursor: int, reason: str | None, renamed: dict[str, str]) -> None:
    """Record why the file is not saved, or which of its names changed."""
    for details in tx.messages.details([cursor]).values():
        sender = tx.messages.origin(cursor)[2]
        reasons = {name: why for name, why in (details.reasons | {sender: reason}).items() if why}
        tx.messages.set_details({cursor: replace(details, reasons=reasons, renamed=renamed)})


def _discard(tx: Transaction, cursor: int, file: WaitingFile) -> None:
    tx.offers.delete(cursor)
    if file.folder:
        placing.remove_partial(file.folder, tx.me.id, file.offer)
