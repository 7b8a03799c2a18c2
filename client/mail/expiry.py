"""Erasing what should no longer exist: expired messages, and keys that nothing can still need."""

from ecmsg.client.mail import delivery
from ecmsg.client.mail.kinds import file
from ecmsg.client.store import Transaction


def erase_expired(tx: Transaction) -> None:
    cursors = tx.messages.expired()
    for cursor in set(cursors).intersection(tx.offers.cursors()):
        file.close(tx, cursor, saved=False)
    delivery.drop(tx, tx.outbox.items_of(cursors))
    tx.messages.delete(cursors)
    tx.note_erasure()


def forget_old_keys(tx: Transaction) -> None:
    """Call when the mailbox was just seen empty, so that no waiting mail needs them."""
    before = tx.now - 2 * tx.settings.retention
    for tables in (tx.prekeys, tx.channels, tx.seen, tx.held):
        tables.forget(before)
    tx.note_erasure()
