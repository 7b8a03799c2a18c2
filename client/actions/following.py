"""Follow up a message that is not delivered yet."""

import dataclasses
import os
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

from ecmsg.client.actions import online, preparing, reading, sending
from ecmsg.client.actions.online import MailTaken
from ecmsg.client.actions.preparing import Prepared
from ecmsg.client.files.sources import NotTheSame, Source
from ecmsg.client.mail.messages import delete, file
from ecmsg.client.mail.outgoing import delivery, queueing, readers
from ecmsg.client.mail.outgoing.queueing import Destination
from ecmsg.client.models import Message, Warned
from ecmsg.client.store import Recipients, Store, Transaction, Upload, stored
from ecmsg.client.sync import loop, posting
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import EcmsgError, InvalidInput, TryLater
from ecmsg.protocol import stream
from ecmsg.protocol.calls import Bar
from ecmsg.protocol.files import Offer

_LIST_THEM = "list them with: ecmsg outbox"


def undelivered(uplink: Uplink) -> list[Message]:
    return [m for m in reading.current(uplink).messages.in_outbox() if m.status != "delivered"]


def wait_delivered(
    uplink: Uplink, message: Message, seconds: float, stop: threading.Event | None
) -> Message:
    with closing(loop.rounds(uplink, time.monotonic() + seconds, stop)) as rounds:
        while True:
            [message] = sending.outcomes(uplink, [message])
            if message.status not in ("queued", "sent") or not next(rounds, None):
                return message


def _find(tx: Transaction, typed_id: str) -> tuple[Message, int]:
    def in_outbox(message: Message) -> bool:
        return bool(tx.outbox.items_of([message.cursor]))

    message = reading.find(tx, typed_id, in_outbox, "undelivered message", _LIST_THEM)[0]
    return message, tx.outbox.items_of([message.cursor])[0]


def retry(uplink: Uplink, typed_id: str) -> Message:
    """Queue a failed message again, for the cards that are trusted now."""
    store = uplink.store
    message, item = _find(store.read(), typed_id)
    taken = sending.take_in_for(uplink, message.conversation, flush=True)
    [message] = sending.outcomes(uplink, [message])  # The mail may have told of a failure.
    if message.deleted:
        raise InvalidInput("that message was deleted", hint="send a new one", code="deleted")
    recipients = sending.destination(store.read(), message.conversation).recipients
    failed = {n: card for n, card in recipients.items() if message.recipients.get(n) == "failed"}
    needs_upload = failed and message.kind == "file" and not store.read().outbox.is_uploading(item)
    prepared = [_prepare_again(store, item)] if needs_upload else []
    try:
        with online.queueing(), store.write() as tx:
            if not tx.outbox.items([item]):
                raise InvalidInput("that message left the outbox just now", hint=_LIST_THEM)
            cursor = _queue_again(tx, message, item, failed, prepared[0] if prepared else None)
            queued = tx.messages.get(cursor) or message
    finally:
        preparing.discard_unqueued(store, prepared)
    if queued.id != message.id:
        text = f"{message.name} has changed, so it goes as a new message, {queued.id[:8]}."
        uplink.tell(Warned("sent_anew", text))
    [message] = sending.post(uplink, taken, [queued], raising=True)
    return message


def _queue_again(
    tx: Transaction, message: Message, item: int, failed: Recipients, prepared: Prepared | None
) -> int:
    """Return the cursor of the message that is now queued."""
    before = tx.outbox.file(item)
    # An upload that failed did so for our other devices too.
    recipients = queueing.with_own_devices(tx, failed) if failed else {}
    if tx.outbox.is_uploading(item):
        file.add_recipients(tx, item, recipients)
    elif not (before and prepared):
        delivery.requeue(tx, item, recipients)
    elif before.offered or before.upload.stamp == prepared.upload.stamp:
        delivery.requeue(tx, item, recipients)
        tx.blobs.release(tx.outbox.unclaim([item]))
        file.attach(tx, message.cursor, item, prepared.upload)
    else:  # Nobody has heard of the old contents, and the user asks for the file as it is.
        delivery.drop(tx, [item])
        old, to = before.content, sending.destination(tx, message.conversation)
        kept = ["epoch", "members", "reply", "forwarded", *["timer", "own_timer"] * old.own_timer]
        fields = to.fields | {name: getattr(old, name) for name in kept}
        to, key = Destination(to.conversation, failed, fields), tx.messages.take_key(message.cursor)
        return file.send(tx, to, prepared.upload, prepared.skipped, key)
    delivery.settle(tx, [item])
    return message.cursor


def _prepare_again(store: Store, item: int) -> Prepared:
    """Prepare a message's source once more. Raise if it is not the file that was offered."""
    before = store.read().outbox.file(item)
    if before is None or before.upload.path is None:
        cause = "that file came from a stream or a backup, and its source was not kept"
        raise EcmsgError(cause, hint="send it again", code="no_source")
    path, name = Path(os.fsdecode(before.upload.path)), before.upload.offer.name
    packing = preparing.Packing(
        before.upload.exclude, before.upload.compress, before.upload.identity
    )
    prepared = preparing.prepare(store, path, name, spooled=False, packing=packing)
    upload, offered = prepared.upload, before.offered
    if offered and upload.stamp != before.upload.stamp and not _has_contents(upload, offered):
        preparing.discard_unqueued(store, [prepared])
        raise NotTheSame(path)
    return prepared


def _has_contents(upload: Upload, offer: Offer) -> bool:
    if upload.is_spooled or upload.offer.size != offer.size:
        return upload.offer.hash == offer.hash
    return stream.hash_of(stored(upload.source, Source).pieces()) == offer.hash


def cancel(uplink: Uplink, typed_id: str) -> Message:
    """Stop trying, and take the message back from those who have not fetched it."""
    store, taken, is_away = uplink.store, MailTaken.OFFLINE, False
    message, item = _find(store.read(), typed_id)
    if has_left := "sent" in message.statuses:
        taken = online.take_in(uplink, flush=True)  # The mail may hold a receipt.
        is_away = taken == MailTaken.OFFLINE
    with online.queueing(), store.write() as tx:
        if message.kind == "text" and not message.deleted:
            delete.withdraw(tx, tx.messages.get(message.cursor) or message)
        bars = readers.cancel(tx, item)
    fetchers = set[str]()
    if (bars or has_left) and not is_away:
        try:
            fetchers = _take_back(uplink, bars, drained=taken == MailTaken.ALL)
        except TryLater:
            is_away = True
    if is_away:
        what = message.name or "that text"
        text = f"The relay is out of reach. Whatever it holds of {what} can be fetched"
        uplink.tell(Warned("relay_not_told", f"{text} until your next command (or: ecmsg sync)."))
    message = reading.current(uplink).messages.get(message.cursor) or message
    fetchers |= {name for name, status in message.recipients.items() if status == "delivered"}
    return dataclasses.replace(message, fetched_by=sorted(fetchers)) if bars else message


def _take_back(uplink: Uplink, bars: list[Bar], *, drained: bool) -> set[str]:
    """Send a text's queued delete, or a file's bars. Return who had begun to fetch the file."""
    if not bars:
        loop.send_out(uplink, drained=drained)
        return set()
    fetchers = posting.bar_readers(uplink, bars)
    with suppress(TryLater):  # Nobody can fetch it any more, so this may wait.
        posting.release_blobs(uplink)
    return fetchers
