"""How a text or a file, sent or received, becomes a stored message."""

from typing import Any

from ecmsg.client.mail import queueing
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.queueing import Destination
from ecmsg.client.store import Transaction
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.snapshot import Details, PastMessage


def send(
    tx: Transaction, to: Destination, kind: Kind, body: bytes, key: str | None, **shown: Any
) -> tuple[int, int]:
    """The message's cursor, and its item in the outbox."""
    timer = tx.messages.timer(to.conversation).seconds
    content = queueing.new_content(tx, kind, body, timer=timer, **to.fields)
    statuses = Details(dict.fromkeys(to.recipients or [tx.name], "queued"))
    statuses.skipped = shown.pop("skipped", [])
    shown |= {"kind": kind.value, "time": content.time, "details": encode(statuses)}
    heading = content.id, tx.card.fingerprint, to.conversation, tx.name, to.conversation, True
    message = PastMessage(*heading, status="queued", unread=False, **shown)
    cursor = tx.messages.add(message, timer, key)
    return cursor, queueing.enqueue(tx, content, to.recipients, cursor=cursor)


def receive(tx: Transaction, arrival: Arrival, **shown: Any) -> int:
    """The message's cursor."""
    peer, content, conversation = arrival.peer, arrival.content, arrival.conversation(tx)
    # What another of our devices sent to ourselves is mail for us.
    outgoing = arrival.is_own(tx) and conversation != tx.name
    shown |= {"kind": content.kind, "time": content.time, "status": "received"}
    if outgoing:
        members = arrival.group(tx).roster.members if content.group else [conversation]
        statuses = Details({name: "sent" for name in members if name != tx.name})
        shown |= {"status": "sent", "details": encode(statuses)}
    to = conversation if outgoing or content.group else tx.name
    heading = content.id, peer.fingerprint, conversation, peer.name, to, outgoing
    return tx.messages.add(PastMessage(*heading, unread=not outgoing, **shown), content.timer)
