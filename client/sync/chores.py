"""Erase things, and tell the user things, in good time. None of it waits for another process."""

from contextlib import suppress

from ecmsg.client.mail import repeating, requests
from ecmsg.client.mail.groups import behind
from ecmsg.client.mail.messages import expiry
from ecmsg.client.mail.outgoing import asking, delivery
from ecmsg.client.store import Busy, Store
from ecmsg.client.sync import clearing
from ecmsg.protocol.catching_up import AWAY

_TIDY_SECONDS = 3600
_FEW_COPIES = 2000


def erase_expired(store: Store) -> None:
    if store.read().messages.expired():
        with suppress(Busy), store.write(seconds=0) as tx:
            expiry.erase_expired(tx)
    clearing.clear_away(store)
    _remove_orphans(store)
    store.scrub()


def _remove_orphans(store: Store) -> None:
    for path, saved in store.read().orphans.all():
        # One that cannot be removed now is tried again.
        with suppress(Busy, OSError):
            saved.remove(path)
            with store.write(durable=False, seconds=0) as tx:
                tx.orphans.delete(path, saved)
                tx.note_erasure()


def finish_catching_up(store: Store) -> None:
    """Do what had to wait for all that others had to say. Call this when the mailbox is empty."""
    before = store.read()
    if before.catch_ups.has_untold() or repeating.is_time_to_resend(before):
        with suppress(Busy), store.write(seconds=0) as tx:
            behind.tell_unsettled(tx)
            if repeating.is_time_to_resend(tx):
                repeating.send_unconfirmed(tx)


def trim_outbox(store: Store) -> None:
    tx = store.read()
    if tx.copies.is_worth_trimming(tx.chores.untrimmed_changes):
        with suppress(Busy), store.write(seconds=0) as tx:
            delivery.drop_spare_copies(tx)
            # The more there is to read, the longer until it is read again.
            tx.chores.untrimmed_changes = -max(0, tx.copies.count() - _FEW_COPIES) // 10


def tidy(store: Store) -> None:
    """Erase old keys and leftovers, once an hour, and notice if that was very long ago.

    Call this when the mailbox was just seen empty.
    """
    if abs(store.clock() - store.read().chores.tidied) < _TIDY_SECONDS:
        return
    with suppress(Busy), store.write(seconds=0) as tx:
        if tx.chores.tidied and tx.now - tx.chores.tidied > tx.settings.retention:
            asking.ask(tx, AWAY)
        tx.chores.tidied = tx.now
        expiry.forget_old_keys(tx)
        requests.forget(tx, tx.now - 2 * tx.settings.retention)
    store.empty_log()
    clearing.remove_leftovers(store)
