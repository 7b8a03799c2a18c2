"""Bring an author's changes to the members who were never sent the message.

Any of them may have it by a backfill. Known holders get its new text. The others learn only
that it has changed, which is enough to stop an old text from showing. Deletes are repeated after a
loss in the same lists.
"""

from collections.abc import Iterable

from ecmsg.client.mail.outgoing import queueing
from ecmsg.client.mail.outgoing.queueing import Destination
from ecmsg.client.store import Recipients, Transaction
from ecmsg.protocol.amendments import MAX_REFS
from ecmsg.protocol.backfill import DELETED, Outdated, Page, Versions
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import encode


def send(
    tx: Transaction,
    cursors: Iterable[int],
    to: Destination,
    members: Recipients,
    device: bytes | None = None,
) -> None:
    """Queue corrections of these changed messages of ours, or repeat them for one `device`."""
    if not (members and to.conversation.startswith("+")):
        return
    versions = []
    for message in tx.messages.at(cursors):
        version = tx.messages.version(message.cursor)
        if message.timer or (message.backfilled_by and version != DELETED):
            continue
        versions.append((bytes.fromhex(message.id), version))
        known = tx.backfills.holders(message.cursor) if version != DELETED else set()
        if holders := {name: key for name, key in members.items() if key in known}:
            item = _queue(tx, Kind.BACKFILL, Page(), to, holders, device)
            tx.outbox.list_messages(item, [message.cursor])
    send_versions(tx, versions, to, members, device)


def send_versions(
    tx: Transaction, versions: Versions, to: Destination, members: Recipients, device: bytes | None
) -> None:
    """Queue our word that these messages have changed, with none of their text."""
    for start in range(0, len(versions), MAX_REFS):
        _queue(tx, Kind.OUTDATED, Outdated(versions[start : start + MAX_REFS]), to, members, device)


def _queue(
    tx: Transaction,
    kind: Kind,
    body: object,
    to: Destination,
    members: Recipients,
    device: bytes | None,
) -> int:
    content = queueing.new_content(tx, kind, encode(body), repeat=bool(device), **to.fields)
    return tx.outbox.add(content, members, None, content.group, device)
