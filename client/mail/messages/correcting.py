"""Bring an author's changes to the members who were never sent the message.

Any of them may have it by a backfill. Known holders get its edits. The others learn only
that it has changed, which is enough to stop an old text from showing. Deletes and older edits are
repeated after a loss in the same lists.
"""

from collections.abc import Iterable

from ecmsg.client.mail.messages import storing
from ecmsg.client.mail.outgoing import queueing
from ecmsg.client.mail.outgoing.queueing import Destination
from ecmsg.client.store import Recipients, Transaction
from ecmsg.protocol.amendments import MAX_REFS
from ecmsg.protocol.backfill import Outdated, Versions
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import encode


def send(tx: Transaction, cursors: Iterable[int], to: Destination, members: Recipients) -> None:
    """Queue corrections of these changed messages of ours."""
    if not (members and to.conversation.startswith("+")):
        return
    changed = [m for m in tx.messages.at(cursors) if not (m.timer or storing.is_hearsay(tx, m))]
    for cursor in (message.cursor for message in changed if not message.deleted):
        known = tx.backfills.holders(cursor)
        if holders := {name: key for name, key in members.items() if key in known}:
            item = _queue(tx, Kind.EDIT, b"", to, holders, None)
            tx.outbox.set_amends(item, cursor)
    # These go last, or a holder would ask for the edit that is just behind them.
    versions = [(bytes.fromhex(m.id), tx.messages.version(m.cursor)) for m in changed]
    send_versions(tx, versions, to, members, None)


def send_versions(
    tx: Transaction, versions: Versions, to: Destination, members: Recipients, device: bytes | None
) -> None:
    """Queue our word that these messages have changed, with none of their text."""
    for start in range(0, len(versions), MAX_REFS):
        body = encode(Outdated(versions[start : start + MAX_REFS]))
        _queue(tx, Kind.OUTDATED, body, to, members, device)


def _queue(
    tx: Transaction,
    kind: Kind,
    body: bytes,
    to: Destination,
    members: Recipients,
    device: bytes | None,
) -> int:
    # As a repeat it brings no message to a device that lacks it, such as a recovered one.
    content = queueing.new_content(tx, kind, body, repeat=True, **to.fields)
    return tx.outbox.add(content, members, None, content.group, device)
