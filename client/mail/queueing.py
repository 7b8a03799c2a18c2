"""Putting a content into the outbox."""

import secrets
from typing import Any

from msgspec import Struct

from ecmsg.client.store import Recipients, Transaction
from ecmsg.protocol.content import Content, Kind
from ecmsg.protocol.encoding import ID_SIZE, encode


class Destination(Struct, frozen=True):
    conversation: str
    recipients: Recipients
    # The fields that tell the other end which conversation a content belongs in.
    fields: dict[str, Any]


def new_content(tx: Transaction, kind: Kind, body: bytes, **fields: Any) -> Content:
    silent = kind not in (Kind.TEXT, Kind.FILE)
    return Content(secrets.token_bytes(ID_SIZE), kind, tx.time, body, silent=silent, **fields)


def enqueue(
    tx: Transaction,
    content: Content,
    recipients: Recipients,
    *,
    cursor: int | None = None,
    only_device: bytes | None = None,
) -> int:
    """Queue `content` for the recipients and for this account's other devices."""
    # A roster is also for those whom it removes; nothing else of a group is.
    group = None if content.kind in (Kind.ROSTER, Kind.LEAVE) else content.group
    if len(tx.me.profile.devices) > 1 or not recipients:
        recipients = {**recipients, tx.name: tx.card.fingerprint}
    return tx.outbox.add(content, recipients, cursor, group, only_device)


def tell_own_devices(tx: Transaction, kind: Kind, body: object) -> None:
    if len(tx.me.profile.devices) > 1:
        enqueue(tx, new_content(tx, kind, encode(body)), {})
