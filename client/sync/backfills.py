"""Send the backfills that are under way, a step at a time."""

from ecmsg.client.mail.backfill import giving
from ecmsg.client.sync import posting
from ecmsg.client.sync.uplink import Uplink


def _mailbox(uplink: Uplink) -> giving.Mailbox:
    welcome = uplink.connection().welcome
    return giving.Mailbox(welcome.mailbox_envelopes, welcome.mailbox_size)


def can_step(uplink: Uplink) -> bool:
    tx = uplink.store.read()
    return bool(tx.backfills.unfinished() and giving.next_due(tx, _mailbox(uplink)))


def step(uplink: Uplink) -> None:
    """Send a few pages. Call this when the mailbox is empty, since mail may delete a message."""
    if can_step(uplink):
        mailbox = _mailbox(uplink)
        with uplink.store.write() as tx:
            giving.advance(tx, mailbox)
        posting.flush(uplink)
