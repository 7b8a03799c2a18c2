"""Stop the backfills for somebody who may not be whom their giver meant any more."""

from ecmsg.client.mail import notices
from ecmsg.client.mail.outgoing import delivery
from ecmsg.client.store import Transaction


def stop(tx: Transaction, name: str, why: str) -> None:
    """Send the name no further page or file, nor any again that has no receipt."""
    items, was_unfinished = tx.backfills.items_for(name), tx.backfills.end(name)
    delivery.fail(tx, [(item, name) for item in items], "removed")
    if items or was_unfinished:
        text = f"Your backfill for {name} has stopped, since {why}. Some of it may be missing."
        notices.add(tx, "not_delivered", name, text)
