"""Send messages and their changes again after somebody's loss, or our own restore."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from ecmsg.client.mail.messages import amending, correcting, erased, erasure, reaction, storing
from ecmsg.client.mail.outgoing import delivery, queueing
from ecmsg.client.mail.outgoing.queueing import Destination
from ecmsg.client.models import Message
from ecmsg.client.store import Peer, Recipients, Transaction
from ecmsg.protocol import catching_up as rules
from ecmsg.protocol.backfill import DELETED
from ecmsg.protocol.content import Content, Kind, Ref
from ecmsg.protocol.encoding import encode

# For a device that has lost mail


def repeat_changes(tx: Transaction, peer: Peer, device: bytes) -> int:
    """Queue our deletes, edits and latest reactions for the device. Return how many."""
    if peer.profile.card == tx.card:
        erasure.send_repeat(tx, device)
    shared = {to.conversation: to for to in _conversations_with(tx, peer)}
    count = sum(_repeat_deletes(tx, to, peer, device) for to in shared.values())
    count += _repeat_edits(tx, shared, peer, device)
    for conversation, own in tx.marks.reactions_by(tx.name, shared, rules.MAX_REPEATED_CHANGES):
        fields = shared[conversation].fields
        content = queueing.new_content(tx, Kind.REACTION, encode(own), repeat=True, **fields)
        queueing.enqueue_for(tx, content, peer, device)
        count += 1
    return count


def _repeat_deletes(tx: Transaction, to: Destination, peer: Peer, device: bytes) -> int:
    """Send them as lists of ids, which are small enough to need no limit."""
    held = tx.messages.deleted(tx.card.fingerprint, to.conversation)
    if to.conversation == peer.name != tx.name and tx.peers.key_since(peer.name) >= 0:
        theirs = (m for m in tx.messages.at(held) if amending.was_sent_or_given(tx, m, to, peer))
        ids = [held[message.cursor] for message in theirs]
    else:
        ids = list(dict.fromkeys([*held.values(), *erased.deleted_in(tx, to.topic)]))
    versions = [(id_, DELETED) for id_ in ids]
    correcting.send_versions(tx, versions, to, {peer.name: peer.fingerprint}, device)
    return len(versions)


def _repeat_edits(
    tx: Transaction, shared: dict[str, Destination], peer: Peer, device: bytes
) -> int:
    """Send the latest, and list the others, so that the device asks for those that it lacks."""
    count, size, listed = 0, 0, defaultdict(list)
    for cursor in tx.messages.edited(tx.card.fingerprint, shared):
        for message in tx.messages.at([cursor]):
            if storing.is_hearsay(tx, message):
                continue
            to = shared[message.conversation]
            has_room = count < rules.MAX_REPEATED_CHANGES and size < rules.MAX_REPEATED_BYTES
            is_theirs = amending.was_sent_or_given(tx, message, to, peer)
            if is_theirs and has_room:
                amending.repeat_edit(tx, message, to, peer, device)
                count, size = count + 1, size + len((message.text or "").encode())
            elif is_theirs or (to.conversation.startswith("+") and not message.timer):
                version = tx.messages.version(cursor)
                listed[to.conversation].append((bytes.fromhex(message.id), version))
    for name, versions in listed.items():
        correcting.send_versions(tx, versions, shared[name], {peer.name: peer.fingerprint}, device)
    return count


def _conversations_with(tx: Transaction, peer: Peer) -> Iterator[Destination]:
    is_own = peer.profile.card == tx.card
    names = [other.name for other in tx.peers.all_but(tx.name)] if is_own else []
    for conversation in (peer.name, *names, *(group.conversation for group in tx.groups.all())):
        to = queueing.to_conversation(tx, conversation)
        if to and (is_own or to.recipients.get(peer.name) == peer.fingerprint):
            yield to


# After our own restore


def resume(tx: Transaction, changed: Iterable[Ref]) -> None:
    """Go on with the messages that were on their way at the backup, and with these changed ones.

    A message that had not left is put in the outbox as failed, since the user may have cancelled
    it after the backup. One that had left is sent again by `send_unconfirmed`.
    """
    for message in tx.messages.unsettled():
        if "queued" in message.recipients.values():
            _put_in_outbox(tx, message)
            # This leaves those for whom it cannot be tried again, such as a former member.
            tx.deliveries.give_up(bytes.fromhex(message.id), ["queued"], "interrupted")
    for ref in changed:
        _send_changes_again(tx, ref)
    has_other_devices = len(tx.own.devices) > 1
    tx.settings.resend_at = tx.now + (rules.AWAIT_OWN_DEVICE_SECONDS if has_other_devices else 0)


def _send_changes_again(tx: Transaction, ref: Ref) -> None:
    message = tx.messages.named(ref)
    if message and (to := queueing.to_conversation(tx, message.conversation)):
        if ref.author == tx.card.fingerprint and (message.edited or message.deleted):
            amending.send(tx, message.cursor, to, repeat=True)
        if mark := tx.marks.get(ref, "reaction", tx.name):
            reaction.enqueue(tx, ref, mark, to)


def is_time_to_resend(tx: Transaction) -> bool:
    due = tx.settings.resend_at
    # A date too far ahead was set by a clock that has been corrected since.
    return due is not None and not tx.now < due <= tx.now + rules.AWAIT_OWN_DEVICE_SECONDS


def send_unconfirmed(tx: Transaction) -> None:
    """Send again the backup's texts that have no receipt. A reader who has one only receipts it."""
    tx.settings.resend_at = None
    for message in tx.messages.unsettled():
        from_backup = message.time.timestamp() <= tx.settings.restored_at
        in_outbox = tx.outbox.items_of([message.cursor])
        # A recovered device may have disappearing messages, whose timer would begin anew.
        can_go = not message.timer and (message.kind == "text" or message.deleted)
        if from_backup and not in_outbox and can_go:
            _put_in_outbox(tx, message)


def _put_in_outbox(tx: Transaction, message: Message) -> None:
    """Give a message an item again, for the recipients whose fate is still open."""
    to = queueing.to_conversation(tx, message.conversation)
    waiting: Recipients = {
        name: key
        for name, key in (amending.recipients(tx, message, to) if to else {}).items()
        if message.recipients[name] in ("queued", "sent")
    }
    had_not_left = "queued" in message.recipients.values()
    if to is None or not waiting:
        return
    content = _content_of(tx, message, to)
    # A file has no offer for our other devices. A text that had left may be from one of them,
    # which would not know it again.
    if content.kind == Kind.FILE or (content.kind == Kind.TEXT and not had_not_left):
        item = tx.outbox.add(content, waiting, message.cursor, content.group, None)
    else:
        item = queueing.enqueue(tx, content, waiting, message.cursor)
    if had_not_left and not message.deleted:
        for name in waiting:
            reason = "interrupted" if message.recipients[name] == "queued" else "unconfirmed"
            delivery.fail(tx, [(item, name)], reason)
    elif message.edited:
        amending.send(tx, message.cursor, replace(to, recipients=waiting), repeat=True)


def _content_of(tx: Transaction, message: Message, to: Destination) -> Content:
    """Make the message's content anew, under its id. A backup does not hold a file's offer."""
    original = tx.messages.revision(message.cursor).original
    if message.deleted:
        content = amending.change_of(tx, message, to, repeat=False)
    else:
        secret = tx.messages.secret(message.cursor)
        fields = {"forwarded": message.forwarded, "secret": secret, **to.fields}
        content = queueing.new_content(tx, Kind(original.kind), b"", **fields)
    return replace(content, id=original.id, time=original.time, reply=original.reply)
