"""Put a content into the outbox."""

import secrets
from typing import Any

from msgspec import Struct

from ecmsg.client.store import Peer, Recipients, StoredGroup, Transaction
from ecmsg.protocol.amendments import Topic
from ecmsg.protocol.content import Content, Kind
from ecmsg.protocol.encoding import ID_SIZE, encode
from ecmsg.protocol.roster import Role


class Destination(Struct, frozen=True):
    conversation: str
    recipients: Recipients
    # The fields that tell the other end which conversation a content belongs in.
    fields: dict[str, Any]

    @property
    def topic(self) -> Topic:
        return topic_for(self.conversation, self.fields.get("group"))


def topic_for(conversation: str, group: bytes | None) -> Topic:
    return f"+{group.hex()}" if group else conversation


def to_person(tx: Transaction, name: str) -> Destination:
    peer = tx.peers.pinned(name)
    return Destination(name, {name: peer.fingerprint if peer else None}, {"to": name})


def to_group(tx: Transaction, group: StoredGroup) -> Destination:
    roster = group.roster
    members = {name: seat.fingerprint for name, seat in roster.members.items() if name != tx.name}
    fields = {"group": roster.id, "epoch": roster.epoch, "members": roster.digest}
    return Destination(group.conversation, members, fields)


def to_conversation(tx: Transaction, conversation: str) -> Destination | None:
    """Return where a conversation's mail goes, or None for a group that we are not in."""
    if not conversation.startswith("+"):
        return to_person(tx, conversation)
    group = tx.groups.by_alias(conversation[1:])
    return to_group(tx, group) if group and group.roster.role_of(tx.card) != Role.GONE else None


def topic_of(tx: Transaction, conversation: str) -> Topic:
    group = tx.groups.by_alias(conversation[1:]) if conversation.startswith("+") else None
    return topic_for(conversation, group.roster.id if group else None)


def conversation_of(tx: Transaction, topic: Topic) -> str | None:
    if not topic.startswith("+"):
        return topic
    return next((g.conversation for g in tx.groups.all() if g.roster.id.hex() == topic[1:]), None)


def new_content(tx: Transaction, kind: Kind, body: bytes, **fields: Any) -> Content:
    silent = kind not in (Kind.TEXT, Kind.FILE)
    fields = {"id": secrets.token_bytes(ID_SIZE), "time": tx.time, **fields}
    return Content(kind=kind, body=body, silent=silent, **fields)


def enqueue(
    tx: Transaction, content: Content, recipients: Recipients, cursor: int | None = None
) -> int:
    """Queue `content` for the recipients and for this account's other devices."""
    return tx.outbox.add(content, with_own_devices(tx, recipients), cursor, _group(content), None)


def with_own_devices(tx: Transaction, recipients: Recipients) -> Recipients:
    if len(tx.own.devices) > 1 or not recipients:
        return {**recipients, tx.name: tx.card.fingerprint}
    return recipients


def enqueue_for(tx: Transaction, content: Content, peer: Peer, device: bytes | None = None) -> int:
    """Queue `content` for one account alone, or just one of its devices. Return its item."""
    return tx.outbox.add(content, {peer.name: peer.fingerprint}, None, _group(content), device)


def tell_own_devices(tx: Transaction, kind: Kind, body: object) -> None:
    if len(tx.own.devices) > 1:
        enqueue(tx, new_content(tx, kind, encode(body)), {})


def _group(content: Content) -> bytes | None:
    """Return the group that a recipient must still be in. A roster also goes to the removed."""
    return None if content.kind in (Kind.ROSTER, Kind.LEAVE) else content.group
