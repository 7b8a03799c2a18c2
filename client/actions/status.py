"""Report how an account stands, here and at its relay."""

from collections import Counter
from contextlib import suppress

from ecmsg.client.actions import following
from ecmsg.client.mail.record import writing
from ecmsg.client.models import AccountStatus
from ecmsg.client.sync import loop, paging
from ecmsg.client.sync.fetching import DiskFull
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import TryLater
from ecmsg.protocol import calls


def users(uplink: Uplink) -> dict[str, str]:
    loop.sync(uplink)
    found = paging.read_all(
        lambda after: uplink.call(calls.ListUsers(after or "")).users, lambda user: user[0]
    )
    return dict(sorted(found))


def status(uplink: Uplink) -> AccountStatus:
    """Report on the account. A backlog at the relay is counted, since fetching it is slow."""
    usage, drained = None, False
    with suppress(TryLater):
        with suppress(DiskFull):
            drained = loop.take_in(uplink, batches=1)
        loop.send_out(uplink, drained=drained)
        usage = uplink.call(calls.GetUsage())
    waiting = usage.waiting if usage and not drained else 0
    # A group's message counts under each status that one of its members has.
    counts = Counter(s for m in following.undelivered(uplink) for s in m.statuses)
    tx = uplink.store.read()
    return AccountStatus(
        name=tx.name,
        curve=tx.card.curve,
        fingerprint=tx.card.fingerprint.hex(),
        device=tx.me.id.hex(),
        relay=tx.settings.relay,
        online=usage is not None,
        unread=waiting + sum(conversation.unread for conversation in tx.conversations.all()),
        queued=counts["queued"],
        sent=counts["sent"],
        failed=counts["failed"],
        blob_bytes=usage.blob_bytes if usage else None,
        blob_quota=usage.blob_quota if usage else None,
        proxy=str(uplink.proxy) if uplink.proxy else None,
        waiting=waiting,
        record_behind=writing.is_behind(tx),
    )
