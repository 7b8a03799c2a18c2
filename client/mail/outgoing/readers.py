"""End a reader's right to the files that we have sent, during their upload or after it.

The relay's part is queued with the decision, so it outlasts a crash or a relay that is away.
"""

from collections.abc import Iterable

from ecmsg.client.mail.outgoing import delivery, queueing
from ecmsg.client.store import Transaction
from ecmsg.protocol.calls import Bar


def bar_from(tx: Transaction, conversation: str, name: str) -> None:
    """Keep somebody from every file that this account has sent in the conversation."""
    blobs = tx.blobs.sent_in(queueing.topic_of(tx, conversation))
    tx.blobs.set_bars(Bar(blob, name) for blob in blobs)


def admit(tx: Transaction, blob: bytes, names: Iterable[str]) -> None:
    tx.blobs.set_bars(Bar(blob, name, barred=False) for name in names)


def cancel(tx: Transaction, item: int) -> list[Bar]:
    """Give an item up. If it is a file, bar those who do not have it yet, and return the bars."""
    bars = [
        Bar(blob, name)
        for state in tx.outbox.items([item]).values()
        for blob in tx.blobs.sent_as(state.id)
        for name, (status, _) in state.shown(tx.name).items()
        if status != "delivered"
    ]
    tx.blobs.set_bars(bars)
    delivery.fail(tx, tx.deliveries.routes(item=item), "cancelled")
    delivery.drop(tx, [item])
    return bars


def block(tx: Transaction, name: str) -> None:
    """End the files that are on their way between us and somebody, outside groups."""
    delivery.fail(tx, tx.deliveries.of_files(name), "blocked")
    bar_from(tx, name, name)
    for preoffer in tx.transfers.preoffers_in(name):
        tx.transfers.end_download(preoffer)


def end_uploads(tx: Transaction, group: bytes) -> None:
    """End our uploads to a group that we are out of, whose members would refuse their offers."""
    for upload in tx.transfers.uploads():
        if (file := tx.outbox.file(upload.item)) and file.content.group == group:
            delivery.fail(tx, tx.deliveries.queued(upload.item), "not_a_member")
