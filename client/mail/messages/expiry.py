"""Erase what should no longer exist: expired messages, and keys that nothing can still need."""

from ecmsg.client.mail import endings
from ecmsg.client.mail.messages import erased, erasure
from ecmsg.client.store import Transaction


def erase_expired(tx: Transaction) -> None:
    erasure.erase(tx, tx.messages.expired(), by_timer=True)


def forget_old_keys(tx: Transaction) -> None:
    """Erase old keys and records. Call this when the mailbox is empty, so no mail needs them."""
    before = tx.now - 2 * tx.settings.retention
    for tables in (tx.prekeys, tx.channels, tx.seen, tx.held, tx.catch_ups, tx.marks):
        tables.forget(before)
    tx.invitations.forget(before)
    tx.blobs.forget(before)
    tx.backfills.forget(before)
    endings.forget(tx, before)
    erased.drop_oldest(tx)
    tx.deliveries.forget_old()
    for message in tx.messages.unsettled():
        if message.time.timestamp() < before:  # Only another device could have learnt its fate.
            tx.deliveries.give_up(bytes.fromhex(message.id), ["queued", "sent"], "unconfirmed")
