"""Turn a text or a file, sent or received, into a stored message."""

import hmac
import itertools
import secrets
from typing import Any

from msgspec.structs import replace

from ecmsg import words
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.messages import early, pins
from ecmsg.client.mail.outgoing import asking, queueing
from ecmsg.client.mail.outgoing.queueing import Destination
from ecmsg.client.mail.people import strangers
from ecmsg.client.models import Message
from ecmsg.client.store import Transaction
from ecmsg.protocol.amendments import id_for
from ecmsg.protocol.catching_up import MAIL_LOST
from ecmsg.protocol.content import Content, Keyed, Kind, Ref
from ecmsg.protocol.encoding import ID_SIZE, encode, labelled
from ecmsg.protocol.facts import TIMER
from ecmsg.protocol.snapshot import Details, PastMessage


def add_outgoing(
    tx: Transaction, to: Destination, kind: Kind, key: str | None, gist: bytes = b"", **shown: Any
) -> tuple[int, int]:
    """Store and queue a message. Return its cursor, and its item in the outbox.

    Its content gets its body later: a text from the message, and an offer from the upload.
    `gist` tells it from other messages that might be sent with its key.
    """
    strangers.note_written(tx, to.topic)
    fields = fields_for(tx, to)
    secret = secrets.token_bytes(ID_SIZE)
    if key is not None:
        parts = key.encode(), fields.get("group") or to.conversation.encode(), gist
        if fields["timer"]:  # Its key is free again once it has gone, so its id must be new.
            fields["keyed"] = Keyed(_derived(tx, "send tag", *parts), tx.settings.restore_mark)
        else:
            secret = _secret_from_key(tx, *parts)
    content = queueing.new_content(tx, kind, b"", id=id_for(secret), secret=secret, **fields)
    details = Details(skipped=shown.pop("skipped", []))
    shown |= {"kind": kind.value, "time": content.time, "reply": content.reply, "secret": secret}
    shown["details"] = encode(_with_labels(details, content))
    heading = content.id, tx.card.fingerprint, to.conversation, tx.name, to.conversation, True
    message = PastMessage(*heading, status="queued", unread=False, send_key=key, **shown)
    drop_backfilled(tx, Ref(tx.card.fingerprint, content.id))
    cursor = tx.messages.add(message, content.timer)
    return cursor, queueing.enqueue(tx, content, to.recipients, cursor)


def fields_for(tx: Transaction, to: Destination) -> dict[str, Any]:
    """Return the fields of a message that is sent there now."""
    timer = tx.facts.get(TIMER, scope=to.topic)
    version = timer.version if timer else 0
    return {"timer": TIMER.value(timer), "timer_version": version, **to.fields}


def _with_labels(details: Details, content: Content) -> Details:
    return replace(details, forwarded=content.forwarded, own_timer=content.own_timer)


def _secret_from_key(tx: Transaction, key: bytes, topic: bytes, gist: bytes) -> bytes:
    """Derive a keyed message's secret, and so its id. A store that forgets it derives the same.

    The recipient then takes it for a repeat. So another message needs a new id, and so does one
    whose key an erasure has freed.
    """
    author = tx.card.fingerprint
    for earlier_uses in itertools.count():
        secret = _derived(tx, "message secret", key, topic, gist, earlier_uses.to_bytes(8))
        id_ = id_for(secret)
        if not (tx.seen.has(author, id_) or tx.messages.find(Ref(author, id_), backfilled=False)):
            break
    return secret


def _derived(tx: Transaction, label: str, *parts: bytes) -> bytes:
    own_key = tx.settings.identity_key or tx.settings.device_key
    return hmac.digest(own_key, labelled(label, *parts), "sha256")[:ID_SIZE]


def add_incoming(
    tx: Transaction, arrival: Arrival, *, is_stand_in: bool = False, **shown: Any
) -> int:
    """Store a message and return its cursor. A stand-in is made from a change that came first."""
    peer, content, conversation = arrival.peer, arrival.content, arrival.conversation(tx)
    # What another of our devices sent to ourselves is mail for us.
    outgoing = arrival.is_own(tx) and conversation != tx.name
    shown |= {
        "kind": content.kind,
        "time": content.time,
        "status": "sent" if outgoing else "received",
        "reply": content.reply,
        "secret": content.secret,
    }
    details = _recipients_of_own(tx, arrival, is_stand_in) if outgoing else Details()
    details = replace(_with_labels(details, content), keyed=content.keyed)
    if details != Details():
        shown |= {"details": encode(details)}
    to = conversation if outgoing or content.group else tx.name
    heading = content.id, peer.fingerprint, conversation, peer.name, to, outgoing
    ref, linked = Ref(peer.fingerprint, content.id), len(tx.own.devices) > 1
    unread = not outgoing and not (linked and tx.marks.get(ref, "read", tx.name))
    edited = drop_backfilled(tx, ref)
    if content.kind == Kind.TEXT:
        shown |= edited
    message, latest = early.applied(tx, PastMessage(*heading, unread=unread, **shown))
    if latest > message.edited and not is_stand_in:
        asking.ask(tx, MAIL_LOST, peer.name)  # A change came first, and was not taken.
    mentioned = mentions_us(tx, message, message.text, content.forwarded)
    cursor = tx.messages.add(message, _timer_of(tx, arrival), mentioned=mentioned)
    pins.tell_of_arrival(tx, queueing.topic_for(conversation, content.group), ref)
    return cursor


def sent_before(tx: Transaction, arrival: Arrival) -> Message | None:
    """Return the disappearing message that this one repeats, because a restore forgot its key."""
    content, author = arrival.content, arrival.peer.fingerprint
    if not (content.keyed and content.keyed.restore_mark):
        return None
    tag, conversation = content.keyed.tag, arrival.conversation(tx)
    for message in tx.messages.tagged(author, conversation, tag, content.time):
        # Under the same restore mark its sender knew of it, and an erasure has freed the key.
        is_forgotten = tx.messages.details(message.cursor).keyed != content.keyed
        if is_forgotten and message.kind == content.kind:
            return message
    return None


def take_repeat(tx: Transaction, first: Message, arrival: Arrival) -> None:
    """Give a message the only id that its author still knows, so that changes reach it."""
    repeat, ref = arrival.content, Ref(arrival.peer.fingerprint, arrival.content.id)
    tx.deliveries.erase_of([first.cursor])
    tx.messages.rename(Ref(ref.author, bytes.fromhex(first.id)), ref, repeat.secret)
    tx.messages.change_details(first.cursor, keyed=repeat.keyed)
    if early.waits(tx, ref):
        asking.ask(tx, MAIL_LOST, arrival.peer.name)


def predates_restore(tx: Transaction, time: int) -> bool:
    """Say whether this store, or the one that linked it, has been restored since then."""
    return time < tx.settings.restore_mark * 1000


def is_hearsay(tx: Transaction, message: Message) -> bool:
    """Say whether the message's text is only a giver's word."""
    if message.deleted or not message.backfilled_by:
        return False
    return not tx.messages.details(message.cursor).from_author


def hide_outdated(tx: Transaction, cursor: int, version: int) -> None:
    """Erase a backfilled text that its author has changed to one that we lack."""
    tx.messages.edit(cursor, version, "", mentioned=False)
    tx.outbox.discard_envelopes([cursor])
    tx.note_erasure()


def drop_backfilled(tx: Transaction, ref: Ref) -> dict[str, Any]:
    """Erase the backfilled copy of a message. If its author had edited it, return those fields."""
    cursor = tx.messages.find(ref, backfilled=True)
    if cursor is None:
        return {}
    held, version = tx.messages.get(cursor), tx.messages.revision(cursor).version
    is_authors = tx.messages.details(cursor).from_author
    if download := tx.transfers.download_of(cursor):
        tx.transfers.end_download(download)
        tx.blobs.release([download.blob])
    tx.outbox.discard_envelopes([cursor])
    tx.messages.delete([cursor])
    tx.note_erasure()
    is_edited = is_authors and version
    return {"text": held.text, "edited": version} if held and held.text and is_edited else {}


def mentions_us(
    tx: Transaction, message: Message | PastMessage, text: str | None, forwarded: bool
) -> bool:
    """Say whether the message mentions us, with this text. A forwarded @all meant other people."""
    if message.outgoing or message.kind != "text":
        return False
    to_all = message.conversation.startswith("+") and not forwarded
    return words.mentions(text or "", tx.name, or_everybody=to_all)


def _timer_of(tx: Transaction, arrival: Arrival) -> int:
    """Return a message's timer. A token cannot know its group's, so each reader applies that."""
    own = arrival.content.timer
    if not (arrival.peer.owner and arrival.content.group):
        return own
    shared = tx.facts.value(TIMER, scope=arrival.group(tx).roster.topic)
    return min(filter(None, (own, shared)), default=0)


def _recipients_of_own(tx: Transaction, arrival: Arrival, is_stand_in: bool) -> Details:
    """Work out to whom another of our devices sent a message.

    If it had another roster than ours, we list nobody, and learn of each from an `outcome`.
    """
    if arrival.content.group is None:
        return Details({arrival.conversation(tx): "sent"})
    roster = arrival.group(tx).roster
    if is_stand_in or arrival.content.members != roster.digest:
        return Details()
    keys = {name: seat.fingerprint for name, seat in roster.members.items() if name != tx.name}
    return Details(dict.fromkeys(keys, "sent") or {tx.name: "delivered"}, fingerprints=keys)
