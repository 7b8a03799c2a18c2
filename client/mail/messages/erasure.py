"""An erasure removes messages, or a whole conversation, on one's own devices alone."""

from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.messages import erased, file
from ecmsg.client.mail.outgoing import delivery, queueing
from ecmsg.client.store import Transaction
from ecmsg.protocol.amendments import MAX_REFS, Erasure
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Kind, Ref
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.facts import TIMER
from ecmsg.protocol.roster import Role


def send(tx: Transaction, cursor: int) -> None:
    refs = tx.messages.refs([cursor])
    queueing.tell_own_devices(tx, Kind.ERASURE, Erasure(refs))
    erased.note(tx, refs)
    _erase(tx, [cursor])


def forget(tx: Transaction, conversation: str) -> int:
    """Erase a conversation here and on our other devices. Return how many messages that was."""
    cursors, topic = tx.messages.in_conversation(conversation), queueing.topic_of(tx, conversation)
    count = len(refs := tx.messages.refs(cursors))
    unread = [message.cursor for message in tx.messages.unread(conversation, 0, -1)]
    # The latest are named, as they may still be on their way to the other devices.
    named = [*{*refs[-MAX_REFS:], *tx.messages.refs(unread)}]
    for start in range(0, len(named) or 1, MAX_REFS):
        erasure = Erasure(named[start : start + MAX_REFS], topic, tx.time)
        queueing.tell_own_devices(tx, Kind.ERASURE, erasure)
    erased.note_conversation(tx, conversation, topic)
    _erase(tx, cursors, conversation)
    return count


def send_repeat(tx: Transaction, device: bytes) -> None:
    """Tell one of our devices again which messages were erased."""
    refs = tx.seen.erased()
    for start in range(0, len(refs), MAX_REFS):
        body = encode(Erasure(refs[start : start + MAX_REFS]))
        content = queueing.new_content(tx, Kind.ERASURE, body, repeat=True)
        queueing.enqueue_for(tx, content, tx.own, device)


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    erasure = decode(arrival.own_body(tx), Erasure)
    conversation = queueing.conversation_of(tx, erasure.topic) if erasure.topic else None
    erase_named(tx, erasure.messages)
    cursors = tx.messages.in_conversation(conversation, erasure.until) if conversation else []
    _erase(tx, cursors, conversation)
    return "receipt"


def erase_named(tx: Transaction, messages: list[Ref]) -> None:
    """Erase these messages. One that has not come yet is ignored when it does."""
    _erase(tx, [cursor for ref in messages if (cursor := tx.messages.find(ref))])
    tx.seen.add_erased(messages)


def erase(tx: Transaction, cursors: list[int], *, by_timer: bool) -> None:
    for download in tx.transfers.downloads_of(cursors):
        file.close(tx, download.cursor, "refusal")
    file.go_with_timer(tx, cursors)
    tx.deliveries.erase_of(cursors)
    for ref in tx.messages.refs(cursors):
        if ref.author == tx.card.fingerprint:  # Or an edit from another device would bring it back.
            tx.seen.add_content(ref.author, ref.id, "receipt")
        elif by_timer and (author := tx.peers.find(ref.author)) and author.owner:
            # A token's run cannot know that its id was used before, and so cannot choose another.
            tx.seen.remove_content(ref)
    delivery.disappear(tx, cursors, by_timer=by_timer)
    tx.outbox.discard_envelopes(cursors)
    if not by_timer:
        tx.seen.add_erased(tx.messages.refs(cursors))
    tx.marks.delete_of(cursors)
    tx.messages.delete(cursors)
    tx.note_erasure()


def _erase(tx: Transaction, cursors: list[int], conversation: str | None = None) -> None:
    erase(tx, cursors, by_timer=False)
    if conversation and conversation.startswith("+"):
        forget_if_left(tx, conversation)
    elif conversation and not tx.facts.get(TIMER, scope=conversation):  # Or it must stay in sight.
        tx.conversations.close(conversation)


def forget_if_left(tx: Transaction, conversation: str) -> None:
    """Stop listing a group that we have left, if it has no messages.

    Its roster stays, or an old copy of it could seat us again.
    """
    group = tx.groups.by_alias(conversation.removeprefix("+"))
    if group and group.roster.role_of(tx.card) == Role.GONE:
        tx.conversations.close(conversation)
