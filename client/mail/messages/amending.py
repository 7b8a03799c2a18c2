"""Work out, for an edit or a delete, who gets it and which message it changes."""

from msgspec.structs import asdict, replace

from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.messages import correcting, storing
from ecmsg.client.mail.outgoing import queueing
from ecmsg.client.mail.outgoing.queueing import Destination
from ecmsg.client.models import Message
from ecmsg.client.store import Peer, Recipients, Transaction
from ecmsg.errors import InvalidInput, Malformed
from ecmsg.protocol import facts
from ecmsg.protocol.amendments import Original
from ecmsg.protocol.content import Content, Kind, Ref
from ecmsg.protocol.encoding import MAX_COUNT, encode

# Why a message failed for somebody to whom an edit must not bring it after all.
_CALLED_OFF = ("cancelled", "removed", "interrupted")
# Why a message failed when the name had no key, or another than the one that it was meant for.
_NO_SUCH_KEY = ("unknown_recipient", "gone", "key_changed", "old_key")


def send(tx: Transaction, cursor: int, to: Destination, *, repeat: bool = False) -> None:
    """Queue the edit or the delete that stands on one of our messages."""
    for message in tx.messages.at([cursor]):
        if storing.is_hearsay(tx, message):
            continue
        content, readers = change_of(tx, message, to, repeat=repeat), recipients(tx, message, to)
        item = queueing.enqueue(tx, content, readers)
        tx.outbox.describe(item, to.conversation, described(message))
        tx.outbox.set_amends(item, cursor)
        others = {name: key for name, key in to.recipients.items() if name not in readers}
        correcting.send(tx, [cursor], to, others)


def repeat_edit(
    tx: Transaction, message: Message, to: Destination, peer: Peer, device: bytes
) -> None:
    """Queue the edit that stands on one of our messages, for one device."""
    item = queueing.enqueue_for(tx, change_of(tx, message, to, repeat=True), peer, device)
    tx.outbox.set_amends(item, message.cursor)


def change_of(tx: Transaction, message: Message, to: Destination, *, repeat: bool) -> Content:
    """Make the content that brings a reader's copy of the message up to ours.

    An edit gets its body when it is sealed, so its item must say which message it `amends`.
    """
    original, timer, _ = tx.messages.revision(message.cursor)
    kind, body = (Kind.DELETE, encode(original)) if message.deleted else (Kind.EDIT, b"")
    # For a reader to whom it brings the message itself.
    fields = {"timer": timer, "own_timer": message.own_timer, "forwarded": message.forwarded}
    repeat = repeat or bool(message.backfilled_by)  # It must bring nothing to those who lack it.
    return queueing.new_content(tx, kind, body, repeat=repeat, **fields | to.fields)


def recipients(tx: Transaction, message: Message, to: Destination) -> Recipients:
    """Return those who are to have the message as it now stands, each with the key it was for."""
    if message.backfilled_by:
        return to.recipients if message.deleted else _there_at_the_time(tx, message, to)
    sent_to = tx.deliveries.of_message(bytes.fromhex(message.id)).fingerprints
    names = message.recipients.keys() - left_out(tx, message, to).keys()
    return {name: sent_to.get(name, key) for name, key in to.recipients.items() if name in names}


def was_sent_or_given(tx: Transaction, message: Message, to: Destination, peer: Peer) -> bool:
    if peer.profile.card == tx.card or peer.fingerprint in tx.backfills.holders(message.cursor):
        return True
    return recipients(tx, message, to).get(peer.name) == peer.fingerprint


def _there_at_the_time(tx: Transaction, message: Message, to: Destination) -> Recipients:
    """Work out who was sent a message of ours that was given back to us, which does not say."""
    if storing.is_hearsay(tx, message):
        return {}
    written = tx.messages.revision(message.cursor).original.time
    if group := tx.groups.by_id(to.fields.get("group")):
        seats = group.roster.members
        return {name: key for name, key in to.recipients.items() if seats[name].since < written}
    return {} if tx.peers.replaced_since(to.conversation, written) else to.recipients


def left_out(tx: Transaction, message: Message, to: Destination) -> dict[str, str]:
    """Return the message's recipients who get no change to it, each with the words for why."""
    sent_to = tx.deliveries.of_message(bytes.fromhex(message.id)).fingerprints
    found = {}
    for name in message.recipients.keys() - {tx.name}:
        if name not in to.recipients:
            found[name] = f"who is no longer in {message.conversation}"
        elif not message.deleted and message.reasons.get(name) in _CALLED_OFF:
            found[name] = "for whom the message was called off"
        elif _has_another_key(tx, message, name, sent_to.get(name), to.recipients[name]):
            found[name] = "whose present key was not sent the message"
    return found


def _has_another_key(
    tx: Transaction, message: Message, name: str, then: bytes | None, now: bytes | None
) -> bool:
    if then:
        return now not in (then, None)
    # An earlier release stored the message, or another device sent it, or it never found a key.
    sent_at = round(message.time.timestamp() * 1000)
    return message.reasons.get(name) in _NO_SUCH_KEY or tx.peers.replaced_since(name, sent_at)


def next_version(tx: Transaction, before: int) -> int:
    if before >= MAX_COUNT:
        raise InvalidInput(
            "another of your devices has made it so that this cannot be changed again",
            hint="delete the message, and look over your devices with: ecmsg device list",
        )
    return facts.next_version(before, tx.time)


def described(message: Message) -> str:
    return f"Your {'deletion' if message.deleted else 'edit'} of message {message.id[:8]}"


def target(
    tx: Transaction, arrival: Arrival, original: Original, version: int
) -> tuple[Message | None, bool]:
    """Return the sender's message that a change is for, and whether its reader must be told.

    A message that has not come yet is given its place now, and is ignored when it comes.
    """
    author, conversation = arrival.peer.fingerprint, arrival.conversation(tx)
    ref = Ref(author, original.id)
    given = tx.messages.find(ref, backfilled=True)
    if given and (held := tx.messages.get(given)):
        if (held.conversation, held.kind) == (conversation, original.kind):
            return held, False
        storing.drop_backfilled(tx, ref)  # Its giver lied.
    cursor = known = tx.messages.find(ref)
    if cursor is None and not tx.seen.has(author, original.id):
        if _may_bring(tx, arrival, original):
            stand_in = replace(arrival, content=replace(arrival.content, **asdict(original)))
            cursor = storing.add_incoming(tx, stand_in, is_stand_in=True)
            tx.seen.add_content(author, original.id, "receipt")
        else:
            tx.backfills.note_version(ref, version)
    message = tx.messages.get(cursor) if cursor else None
    if message and (message.conversation, message.kind) != (conversation, original.kind):
        raise Malformed("the change does not fit its message")
    return message, bool(known and message and not message.unread and not message.outgoing)


def _may_bring(tx: Transaction, arrival: Arrival, original: Original) -> bool:
    """Say whether a change stands in for its message. Not if a lost store may have had that."""
    is_old_text = arrival.content.kind == Kind.EDIT and storing.predates_restore(tx, original.time)
    return not (arrival.content.repeat or is_old_text)


def pass_on_if_forgotten(tx: Transaction, arrival: Arrival, message: Message) -> None:
    """Send again a change that another of our devices has repeated to us."""
    if arrival.content.repeat and arrival.is_own(tx):
        pass_on(tx, message)


def pass_on(tx: Transaction, message: Message) -> None:
    """Send again a change that we had lost, since we may have sent somebody the old text."""
    if to := queueing.to_conversation(tx, message.conversation):
        send(tx, message.cursor, to, repeat=True)
