"""The offer of a file that waits on the relay. Its receipt follows the download."""

import dataclasses
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ecmsg.client import problems
from ecmsg.client.files import placing
from ecmsg.client.files.sources import text_name
from ecmsg.client.mail import history, notices
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.queueing import Destination
from ecmsg.client.records import Message
from ecmsg.client.store import Transaction, Upload, WaitingFile
from ecmsg.errors import Malformed
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Kind, Ref
from ecmsg.protocol.encoding import decode
from ecmsg.protocol.files import Offer

_ANSWERS: dict[str, Answer] = {"file_gone": "file_lost", "file_damaged": "file_altered"}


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
    cursor = tx.messages.find(Ref(*key))
    if cursor is None:
        if tx.seen.content(*key)[0]:
            return "refusal"  # It disappeared by its timer before it was fetched.
        cursor = history.receive(tx, arrival, name=offer.name, size=offer.size)
    elif tx.messages.original(cursor)[0].kind != "file":
        raise Malformed("the offer has the id of a text")
    elif any(message.deleted for message in tx.messages.at([cursor])):
        return "receipt"
    if tx.offers.is_lost(cursor, offer.blob):
        return tx.seen.content(*key)[1] or "refusal"
    present = tx.offers.get(cursor)
    if present is None or present.offer != offer:
        if present:
            _discard(tx, cursor, present)
        tx.messages.set_file(cursor, offer.name, offer.size)
        if (message := tx.messages.get(cursor)) and not message.outgoing:
            explain(tx, cursor, None if message.unread else "offered_again")
    tx.offers.put(cursor, offer, arrival.device)
    return None


def decline(tx: Transaction, arrival: Arrival) -> None:
    """Let the relay delete the blob of an offer that will never be taken up."""
    if arrival.content.kind == Kind.FILE:
        with suppress(Malformed):
            tx.offers.release([decode(arrival.content.body, Offer).blob])


def close(tx: Transaction, cursor: int, answer: Answer) -> None:
    """End the wait: answer the sender, and let the relay delete the blob."""
    if file := tx.offers.get(cursor):
        author, content_id, _ = tx.messages.origin(cursor)
        tx.seen.add_content(author, content_id, answer)
        tx.channels.owe(file.device, content_id, answer)
        if answer != "receipt":
            tx.offers.note_lost(cursor, file.offer.blob)
        _discard(tx, cursor, file)


def saved(tx: Transaction, cursor: int, path: Path | None, news: bool) -> None:
    if message := tx.messages.get(cursor):
        if path:
            tx.messages.set_path(cursor, path)
            text = f"{message.name} from {message.sender} is saved to {text_name(str(path))}"
            _follow_up(tx, dataclasses.replace(message, path=path), "file_saved", text, news)
        explain(tx, cursor, None)
    close(tx, cursor, "receipt")


def not_saved(tx: Transaction, cursor: int, reason: str, news: bool) -> None:
    message = tx.messages.get(cursor)
    if message and news and message.reasons.get(message.sender) != reason:
        error = problems.explain(reason, message.sender, message.to, message.id, queued=False)
        text = f"{message.name} from {message.sender} was not saved: {error}; {error.hint}"
        _follow_up(tx, message, "file_not_saved", text, news)
    explain(tx, cursor, reason)
    if reason in _ANSWERS:
        close(tx, cursor, _ANSWERS[reason])


def put_off(tx: Transaction, cursor: int, reason: str) -> None:
    """For a reason that may pass. A reader that has not been handed the file yet may never know."""
    if (message := tx.messages.get(cursor)) and _was_handed_over(message):
        explain(tx, cursor, reason)
        if reason == "stalled":
            tx.offers.back_off(cursor)


def _was_handed_over(message: Message) -> bool:
    return not message.unread or message.sender in message.reasons


def _follow_up(tx: Transaction, message: Message, event: str, text: str, unread: bool) -> None:
    if _was_handed_over(message) and not message.outgoing:
        unread = unread and message.sender in message.reasons  # Or it was read on another device.
        notices.about(tx, message, event, message.sender, text, unread=unread)


def explain(tx: Transaction, cursor: int, reason: str | None) -> None:
    """Record why the file is not saved."""
    for details in tx.messages.details([cursor]).values():
        sender = tx.messages.origin(cursor)[2]
        reasons = {name: why for name, why in (details.reasons | {sender: reason}).items() if why}
        if reasons != details.reasons:
            tx.messages.set_details({cursor: replace(details, reasons=reasons)})


def note_renamed(tx: Transaction, cursor: int, renamed: dict[str, str]) -> None:
    for details in tx.messages.details([cursor]).values():
        tx.messages.set_details({cursor: replace(details, renamed=renamed)})


def _discard(tx: Transaction, cursor: int, file: WaitingFile) -> None:
    tx.offers.delete(cursor)
    if file.folder:
        placing.remove_partial(file.folder, tx.me.id, file.offer)
