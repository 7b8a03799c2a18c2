"""Erasing what should no longer exist: expired messages, and keys that nothing can still need."""

from ecmsg.client.mail import delivery, history
from ecmsg.client.mail.kinds import file
from ecmsg.client.store import Transaction


def erase_expired(tx: Transaction) -> None:
    erase(tx, tx.messages.expired(), by_timer=True)


def erase(tx: Transaction, cursors: list[int], *, by_timer: bool) -> None:
    for cursor in set(cursors).intersection(tx.offers.cursors()):
        file.close(tx, cursor, "refusal")
    for ref in tx.messages.refs(cursors):
        if ref.author == tx.card.fingerprint:  # Or an edit from another device would bring it back.
            tx.seen.add_content(ref.author, ref.id, "receipt")
    delivery.disappear(tx, cursors, by_timer=by_timer)
    if not by_timer:  # A new device gets no disappearing messages.
        history.withhold(tx, cursors)
    tx.marks.delete_of(cursors)
    tx.messages.delete(cursors)
    tx.note_erasure()


def forget_old_keys(tx: Transaction) -> None:
    """Call when the mailbox was just seen empty, so that no waiting mail needs them."""
    before = tx.now - 2 * tx.settings.retention
    for tables in (tx.prekeys, tx.channels, tx.seen, tx.held, tx.catch_ups, tx.marks):
        tables.forget(before)
    history.give_up(tx, tx.messages.unconfirmed(int(before * 1000)), "sent", "unconfirmed")
    tx.note_erasure()
