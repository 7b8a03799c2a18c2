"""How an account stands, here and at its relay."""

from contextlib import suppress

from ecmsg.client import exchange, history
from ecmsg.client.local import Local
from ecmsg.client.records import AccountStatus, Message
from ecmsg.client.uplink import Uplink
from ecmsg.errors import TryLater
from ecmsg.protocol import calls


def undelivered(local: Local) -> list[Message]:
    clause = "WHERE cursor IN (SELECT cursor FROM outbox) AND status != 'delivered'"
    return history.select(local, f"{clause} ORDER BY cursor")


def outbox_counts(messages: list[Message]) -> dict[str, int]:
    """A group's message counts under each status that one of its members has."""
    return {
        status: sum(status in message.recipients.values() for message in messages)
        for status in ("queued", "sent", "failed")
    }


def users(uplink: Uplink) -> dict[str, str]:
    exchange.sync(uplink)
    found: dict[str, str] = {}
    after = ""
    while (page := uplink.call(calls.ListUsers(after)).users) and page[-1][0] not in found:
        found.update(page)
        after = page[-1][0]
    return dict(sorted(found.items()))


def status(uplink: Uplink) -> AccountStatus:
    local, usage = uplink.local, None
    with suppress(TryLater):
        exchange.sync(uplink)
        usage = uplink.call(calls.GetUsage())
    me, counts = local.me, outbox_counts(undelivered(local))
    return AccountStatus(
        name=local.name,
        curve=me.profile.card.curve,
        fingerprint=me.profile.card.fingerprint.hex(),
        device=me.id.hex(),
        relay=local.store.get("relay"),
        online=usage is not None,
        unread=local.store.value("SELECT COUNT(*) FROM messages WHERE unread"),
        queued=counts["queued"],
        sent=counts["sent"],
        failed=counts["failed"],
        blob_bytes=usage.blob_bytes if usage else None,
        blob_quota=usage.blob_quota if usage else None,
    )
