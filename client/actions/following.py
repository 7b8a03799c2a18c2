"""Follow up a message that is not delivered yet."""

import os
import threading
import time
from contextlib import closing
from pathlib import Path

from ecmsg.client.actions import online, preparing, reading, sending
from ecmsg.client.mail import delivery
from ecmsg.client.mail.kinds import file
from ecmsg.client.records import Message
from ecmsg.client.store import Store, Transaction, Upload
from ecmsg.client.sync import loop
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import EcmsgError, InvalidInput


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

    hint = "list them with: ecmsg outbox"
    message = reading.find(tx, typed_id, in_outbox, "undelivered message", hint)[0]
    return message, tx.outbox.items_of([message.cursor])[0]


def retry(uplink: Uplink, typed_id: str) -> Message:
    """Queue a failed message again, for the cards that are trusted now."""
    store = uplink.store
    message, item = _find(store.read(), typed_id)
    intake = sending.take_in_for(uplink, message.conversation, flush=True)
    [message] = sending.outcomes(uplink, [message])  # The mail may have told of a failure.
    if message.deleted:
        raise InvalidInput("that message was deleted", hint="send a new one", code="deleted")
    recipients = sending.destination(store.read(), message.conversation).recipients
    failed = {n: card for n, card in recipients.items() if message.recipients.get(n) == "failed"}
    upload = _upload_again(store, item) if failed and message.kind == "file" else None
    with online.queueing(), store.write() as tx:
        tx.deliveries.requeue(item, failed)
        if upload and tx.outbox.file(item):
            tx.blobs.release(tx.outbox.unclaim([item]))
            file.attach(tx, message.cursor, item, upload)
            tx.messages.set_file(message.cursor, upload.offer.name, upload.offer.size)
        delivery.settle(tx, [item])
    [message] = sending.post(uplink, intake, [message], raising=True)
    return message


def _upload_again(store: Store, item: int) -> Upload:
    before = store.read().outbox.file(item)
    if before is None or before.upload.path is None:
        cause = "that file came from a stream or a backup, and its source was not kept"
        raise EcmsgError(cause, hint="send it again", code="no_source")
    path, name = Path(os.fsdecode(before.upload.path)), before.upload.offer.name
    packing = preparing.Packing(
        before.upload.exclude, before.upload.compress, before.upload.identity
    )
    return preparing.prepare(store, path, name, spooled=False, packing=packing).upload


def cancel(uplink: Uplink, typed_id: str) -> Message:
    """Stop trying. What the relay already holds may still arrive."""
    with online.queueing(), uplink.store.write() as tx:
        message, item = _find(tx, typed_id)
        delivery.fail(tx, tx.deliveries.routes(item=item), "cancelled")
        delivery.drop(tx, [item])
    return reading.current(uplink).messages.get(message.cursor) or message
