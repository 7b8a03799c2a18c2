"""An offer describes a file that waits on the relay. Its receipt follows the download."""

from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ecmsg.client import problems
from ecmsg.client.files.saved import SavedFile
from ecmsg.client.files.sources import text_name
from ecmsg.client.mail import notices
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.messages import storing
from ecmsg.client.mail.outgoing import delivery, queueing, readers
from ecmsg.client.mail.outgoing.queueing import Destination
from ecmsg.client.models import Message
from ecmsg.client.store import Recipients, SentFrom, Transaction, Transfer, Upload
from ecmsg.errors import Malformed
from ecmsg.protocol.backfill import Page
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Kind, Ref
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.files import Offer
from ecmsg.protocol.requests import Sending
from ecmsg.quantities import duration_text

# Only the sender can mend these, so it is told. Any other trouble is for our own user.
_ANSWERS: dict[str, Answer] = {
    "file_gone": "file_lost",
    "file_damaged": "file_altered",
    "file_barred": "refusal",
}
# For so long after it was saved, by our own clock, a file goes with its sender's delete.
_DELETABLE_SECONDS = 86400


def send(
    tx: Transaction, to: Destination, upload: Upload, skipped: list[str], key: str | None
) -> int:
    """Queue a file, and return its cursor. The offer is written once the upload is complete."""
    shown = {"name": upload.offer.name, "size": upload.offer.size, "skipped": skipped}
    gist = encode([upload.offer.name, upload.stamp or upload.offer.hash])
    cursor, item = storing.add_outgoing(tx, to, Kind.FILE, key, gist, **shown)
    attach(tx, cursor, item, upload)
    return cursor


def attach(tx: Transaction, cursor: int, item: int, upload: Upload) -> None:
    """Give a message its upload, and note where that came from."""
    tx.outbox.attach(item, upload)
    _note_sent(tx, cursor, upload.offer.blob)
    if upload.path:
        hash_ = upload.identity.hash if upload.identity else b""
        sent = SentFrom(upload.path, upload.stamp, upload.exclude, hash_, upload.compress)
        tx.messages.set_sent_from(cursor, sent)


def _note_sent(tx: Transaction, cursor: int, blob: bytes) -> None:
    topic = queueing.topic_of(tx, tx.messages.sent_at(cursor)[0])
    tx.blobs.note_sent(blob, tx.messages.origin(cursor).id, topic)


def add_recipients(tx: Transaction, item: int, recipients: Recipients) -> None:
    """Have a file that is still being uploaded go to these too, even if it had failed for them."""
    if file := tx.outbox.file(item):
        before = tx.outbox.items([item])[item].deliveries
        failed = [name for name, (status, _) in before.items() if status == "failed"]
        readers.admit(tx, file.upload.offer.blob, recipients.keys() & failed)
        delivery.requeue(tx, item, recipients)
        tx.deliveries.add(item, {n: key for n, key in recipients.items() if n not in before}, None)


def address_anew(tx: Transaction, cursor: int, to: Destination) -> None:
    """Give a file whose offer has not left the recipients and the timer of one sent now."""
    [item] = tx.outbox.items_of([cursor])
    if file := tx.outbox.file(item):
        old = file.content
        fields = storing.fields_for(tx, to) | {"reply": old.reply, "forwarded": old.forwarded}
        if old.own_timer:
            fields |= {"timer": old.timer, "own_timer": True}
        content = replace(old, **fields)
        tx.outbox.set_content(item, content)
        tx.messages.set_timer(cursor, content.timer)
        add_recipients(tx, item, queueing.with_own_devices(tx, to.recipients))
        tx.messages.change_details(cursor, own_timer=content.own_timer)
        delivery.settle(tx, [item])


def apply(tx: Transaction, arrival: Arrival) -> Answer | None:
    offer, key = decode(arrival.content.body, Offer), (arrival.peer.fingerprint, arrival.content.id)
    cursor = tx.messages.find(Ref(*key), backfilled=False)
    seen, answer = tx.seen.has(*key), tx.seen.answer(*key)
    if cursor is None:
        if seen:
            return "refusal"  # It disappeared by its timer before it was fetched.
        if (first := storing.sent_before(tx, arrival)) and (first.path or first.waiting):
            return "receipt"
        cursor = storing.add_incoming(tx, arrival, name=offer.name, size=offer.size)
    elif tx.messages.revision(cursor).original.kind != "file":
        raise Malformed("the offer has the id of a text")
    elif any(message.deleted for message in tx.messages.at([cursor])):
        return "receipt"
    if arrival.is_own(tx):
        _note_sent(tx, cursor, offer.blob)
    if tx.blobs.is_lost(cursor, offer.blob):
        return answer or "refusal"
    present = tx.transfers.download_of(cursor)
    if present and present.offer == offer:
        tx.transfers.set_device(present.number, arrival.device)
        return None
    if present and arrival.peer.owner and not _is_same_file(present.offer, offer):
        decline(tx, arrival)  # Or a token's thief could swap a file that it had sent.
        return None
    if present:
        _end_download(tx, present)
    await_download(tx, cursor, offer, arrival.device)
    if (message := tx.messages.get(cursor)) and not message.outgoing:
        show_reason(tx, cursor, "stranger" if message.stranger else None)
        if not message.unread and seen:
            announce(tx, cursor, "offered_again")
    return None


def _is_same_file(earlier: Offer | None, offer: Offer) -> bool:
    """Say whether the offer is that file uploaded again. The relay may have lost the first."""
    if earlier is None:
        return False
    return earlier == replace(offer, blob=earlier.blob, key=earlier.key, chunks=earlier.chunks)


def without_the_held(tx: Transaction, downloads: list[Transfer]) -> list[Transfer]:
    """Leave out the files of strangers, which are downloaded only on request."""
    if not (downloads and tx.strangers().names):
        return downloads
    held = {m.cursor for m in tx.messages.at(each.cursor for each in downloads) if m.stranger}
    return [each for each in downloads if each.cursor not in held]


def await_download(tx: Transaction, cursor: int, offer: Offer, device: bytes | None) -> None:
    """Make the offer's download due. `device` is owed its receipt."""
    tx.transfers.add_download(cursor, offer, device)
    tx.blobs.unqueue([offer.blob])
    tx.messages.set_file(cursor, offer.name, offer.size)


def decline(tx: Transaction, arrival: Arrival) -> None:
    """Let the relay delete the blob of an offer that will never be taken up."""
    if arrival.content.kind == Kind.FILE:
        with suppress(Malformed):
            tx.blobs.release([decode(arrival.content.body, Offer).blob])
    if arrival.content.kind == Kind.BACKFILL:
        with suppress(Malformed):
            offer = decode(arrival.content.body, Page).offer
            tx.blobs.release([offer.blob] if offer else [])
    # A sending has its receipt while its files still wait.
    key = arrival.peer.fingerprint, arrival.content.id
    if arrival.content.kind == Kind.SENDING and tx.seen.answer(*key) != "receipt":
        with suppress(Malformed):
            tx.blobs.release([offer.blob for offer in decode(arrival.content.body, Sending).offers])


def close(tx: Transaction, cursor: int, answer: Answer) -> None:
    """End the wait for a file: answer its sender, and let the relay delete the blob."""
    if download := tx.transfers.download_of(cursor):
        author, content_id, _ = tx.messages.origin(cursor)
        if not tx.messages.find(Ref(author, content_id), backfilled=True):
            tx.seen.add_content(author, content_id, answer)
        tx.channels.owe(download.device, content_id, answer)
        if answer != "receipt":
            tx.blobs.note_lost(cursor, download.blob)
        _end_download(tx, download)


def end_downloads(tx: Transaction, conversation: str) -> None:
    """Give up the files that others have sent to a group from which we were removed."""
    for preoffer in tx.transfers.preoffers_in(conversation):
        _end_download(tx, preoffer)
    for download in tx.transfers.offered_in(conversation):
        not_saved(tx, download.cursor, "file_barred", news=True)


def _end_download(tx: Transaction, download: Transfer) -> None:
    tx.transfers.end_download(download)
    tx.blobs.release([download.blob])


def saved(tx: Transaction, cursor: int, path: Path, identity: SavedFile, news: bool) -> None:
    """Record that the file is whole at `path`. With `news`, a notice is unread."""
    tx.messages.set_path(cursor, path)
    tx.messages.change_details(cursor, saved=encode(identity))
    if message := tx.messages.get(cursor):
        text = f"{message.name} from {message.sender} is saved to {text_name(str(path))}"
        if message.path_until:
            text += f", and disappears from there after {duration_text(message.timer)}"
        _follow_up(tx, message, "file_saved", text, news)
    delivered(tx, cursor)


def delivered(tx: Transaction, cursor: int) -> None:
    """Record that the user has the whole file, on disk or from a stream."""
    show_reason(tx, cursor, None)
    tx.messages.resume_timer(cursor)
    close(tx, cursor, "receipt")


def identity_of(message: Message) -> SavedFile | None:
    return message.saved if isinstance(message.saved, SavedFile) else None


def go_with_timer(tx: Transaction, cursors: list[int]) -> None:
    """Have the saved files of these messages removed, if the messages were to disappear."""
    for message in tx.messages.with_saved_files(cursors):
        if message.timer:
            _orphan(tx, message)


def go_with_delete(tx: Transaction, message: Message) -> None:
    """Have a deleted message's file removed, if that is new. No sender can delete old backups."""
    identity = identity_of(message)
    if message.timer or (identity and 0 <= tx.now - identity.time <= _DELETABLE_SECONDS):
        _orphan(tx, message)


def _orphan(tx: Transaction, message: Message) -> None:
    if message.path and (identity := identity_of(message)) and identity.belongs_to_message:
        tx.orphans.add(message.path, identity)


def not_saved(tx: Transaction, cursor: int, reason: str, news: bool) -> None:
    """Record a trouble that trying again would not mend."""
    message = tx.messages.get(cursor)
    if message and news and message.reasons.get(message.sender) != reason:
        error = problems.explain(reason, message.sender, message.to, message.id, queued=False)
        text = f"{message.name} from {message.sender} was not saved: {error}; {error.hint}"
        _follow_up(tx, message, "file_not_saved", text, news)
    show_reason(tx, cursor, reason)
    tx.messages.resume_timer(cursor)
    if reason in _ANSWERS:
        close(tx, cursor, _ANSWERS[reason])
    elif download := tx.transfers.download_of(cursor):
        tx.transfers.leave_to_user(download.number, reason)


def announce(tx: Transaction, cursor: int, reason: str) -> None:
    """Record that a reader has the message without its file, so that a notice will follow."""
    if tx.transfers.download_of(cursor):
        tx.transfers.owe_notice(cursor)
        show_reason(tx, cursor, reason)


def note_begun(tx: Transaction, download: Transfer) -> None:
    if _owes_notice(tx, download):
        announce(tx, download.cursor, "downloading")
    else:
        show_reason(tx, download.cursor, None)


def _owes_notice(tx: Transaction, download: Transfer) -> bool:
    """Say whether its reader had the message without the file, as one may have a stranger's."""
    was_held = "stranger" in tx.messages.details(download.cursor).reasons.values()
    return download.owes_notice or (
        was_held and not any(message.unread for message in tx.messages.at([download.cursor]))
    )


def _follow_up(tx: Transaction, message: Message, event: str, text: str, news: bool) -> None:
    """Add a notice, unless the message is unread and so will itself tell how its file fared."""
    download = tx.transfers.download_of(message.cursor)
    owed = download is not None and _owes_notice(tx, download)
    if (owed or not message.unread) and not (message.outgoing or message.backfilled_by):
        notices.about(tx, message, event, message.sender, text, unread=news and owed)


def show_reason(tx: Transaction, cursor: int, reason: str | None) -> None:
    """Show on the message why its file is not saved. No decision is made from this."""
    reasons = {tx.messages.origin(cursor).sender: reason} if reason else {}
    if reasons != tx.messages.details(cursor).reasons:
        tx.messages.change_details(cursor, reasons=reasons)


def note_renamed(tx: Transaction, cursor: int, renamed: dict[str, str]) -> None:
    tx.messages.change_details(cursor, renamed=renamed)
