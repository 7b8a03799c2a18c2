"""Erasing what should no longer exist: expired messages, and keys that nothing can still need."""

from ecmsg.client.mail import delivery, history
from ecmsg.client.mail.kinds import file
from ecmsg.client.store import Transaction


def erase_expired(tx: Transaction) -> None:
    cursors = tx.messages.expired()
    for cursor in set(cursors).intersection(tx.offers.cursors()):
        file.close(tx, cursor, "refusal")
    delivery.disappear(tx, cursors)
    tx.messages.delete(cursors)
    tx.note_erasure()


def forget_old_keys(tx: Transaction) -> None:
    """Call when the mailbox was just seen empty, so that no waiting mail needs them."""
    before = tx.now - 2 * tx.settings.retention
    for tables in (tx.prekeys, tx.channels, tx.seen, tx.held, tx.catch_ups):
        tables.forget(before)
    history.give_up(tx, tx.messages.unconfirmed(int(before * 1000)), "sent", "unconfirmed")
    tx.note_erasure()
