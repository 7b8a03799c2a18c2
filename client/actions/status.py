"""How an account stands, here and at its relay."""

from collections import Counter
from contextlib import suppress

from ecmsg.client.actions import following
from ecmsg.client.records import AccountStatus
from ecmsg.client.sync import loop
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import TryLater
from ecmsg.protocol import calls


def users(uplink: Uplink) -> dict[str, str]:
    loop.sync(uplink)
    found: dict[str, str] = {}
    after = ""
    while (page := uplink.call(calls.ListUsers(after)).users) and page[-1][0] not in found:
        found.update(page)
        after = page[-1][0]
    return dict(sorted(found.items()))


def status(uplink: Uplink) -> AccountStatus:
    usage = None
    with suppress(TryLater):
        loop.sync(uplink)
        usage = uplink.call(calls.GetUsage())
    # A group's message counts under each status that one of its members has.
    counts = Counter(s for m in following.undelivered(uplink) for s in {*m.recipients.values()})
    tx = uplink.store.read()
    return AccountStatus(
        name=tx.name,
        curve=tx.card.curve,
        fingerprint=tx.card.fingerprint.hex(),
        device=tx.me.id.hex(),
        relay=tx.settings.relay,
        online=usage is not None,
        unread=sum(conversation.unread for conversation in tx.messages.conversations()),
        queued=counts["queued"],
        sent=counts["sent"],
        failed=counts["failed"],
        blob_bytes=usage.blob_bytes if usage else None,
        blob_quota=usage.blob_quota if usage else None,
        proxy=str(uplink.proxy) if uplink.proxy else None,
    )
