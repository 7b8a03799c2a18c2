"""Following up a message that is not delivered yet."""

import os
import threading
import time
from contextlib import closing
from pathlib import Path

from ecmsg.client.actions import reading, sending
from ecmsg.client.mail import delivery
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
            message = uplink.store.read().messages.get(message.cursor) or message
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

    def queue(conversation: str, answered: bool) -> list[int]:
        recipients = sending.destination(store.read(), conversation).recipients
        if message.deleted:
            raise InvalidInput("that message was deleted", hint="send a new one", code="deleted")
        failed = {
            n: card for n, card in recipients.items() if message.recipients.get(n) == "failed"
        }
        upload = _upload_again(store, item) if failed and message.kind == "file" else None
        with store.write() as tx:
            tx.deliveries.requeue(item, failed)
            if upload:
                tx.offers.release(tx.outbox.unclaim([item]))
                tx.outbox.attach(item, upload)
                tx.messages.set_file(message.cursor, upload.offer.name, upload.offer.size)
            delivery.settle(tx, [item])
        return [message.cursor]

    return sending.send(uplink, message.conversation, True, queue)[0]


def _upload_again(store: Store, item: int) -> Upload:
    before = store.read().outbox.upload(item, unfinished=False)
    if before is None or before[0].path is None:
        cause = "that file came from a stream, which was not kept"
        raise EcmsgError(cause, hint="send it again", code="no_source")
    return sending.prepare(store, Path(os.fsdecode(before[0].path)), before[0].offer.name, False)[0]


def cancel(uplink: Uplink, typed_id: str) -> Message:
    """Stop trying. What the relay already holds may still arrive."""
    with uplink.store.write() as tx:
        message, item = _find(tx, typed_id)
        delivery.fail(tx, tx.deliveries.routes(item=item), "cancelled")
        delivery.drop(tx, [item])
        return tx.messages.get(message.cursor) or message
