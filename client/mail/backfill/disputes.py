"""Have its author settle a message on which two givers differ."""

from collections import defaultdict

from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.outgoing import queueing
from ecmsg.client.models import Message
from ecmsg.client.store import Transaction
from ecmsg.protocol.amendments import Original
from ecmsg.protocol.backfill import Disputed, Page, gist
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Kind, Ref
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.snapshot import PastMessage


def agree(tx: Transaction, held: Message, given: PastMessage) -> bool:
    """Say whether two copies of a message are the same."""
    return (held.conversation, _gist_of_held(tx, held)) == (given.conversation, _gist_of(given))


def _gist_of(given: PastMessage) -> bytes:
    original = Original(given.id, "text" if given.text else "file", given.time, given.reply)
    return gist(original, given.text, given.name, given.size, given.secret)


def _gist_of_held(tx: Transaction, held: Message) -> bytes:
    original, secret = tx.messages.revision(held.cursor).original, tx.messages.secret(held.cursor)
    return gist(original, held.text, held.name, held.size, secret)


def send(tx: Transaction, conversation: str, not_taken: list[PastMessage]) -> None:
    """Tell the authors who are still members. Between two people there is no third giver."""
    if not (not_taken and conversation.startswith("+")):
        return
    by_author = defaultdict(list)
    for message in not_taken:
        by_author[message.sender, message.author].append((message.id, _gist_of(message)))
    to = queueing.to_conversation(tx, conversation)
    for (name, author), messages in by_author.items():
        if to and to.recipients.get(name) == author:
            body = encode(Disputed(messages))
            content = queueing.new_content(tx, Kind.DISPUTED, body, **to.fields)
            tx.outbox.add(content, {name: author}, None, content.group, None)


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    """Send our own word for each message of which the holder has been offered a true copy."""
    group, holder = arrival.shared_group(tx), arrival.peer
    holders = tx.backfills.holders
    proved = [
        ours.cursor
        for id_, offered in decode(arrival.content.body, Disputed).messages
        if (ours := tx.messages.named(Ref(tx.card.fingerprint, id_)))
        and (ours.conversation, ours.backfilled_by) == (group.conversation, None)
        and _gist_of_held(tx, ours) == offered
        # A message from ecmsg 1 has no secret, so its gist could be a guess.
        and (tx.messages.secret(ours.cursor) or holder.fingerprint in holders(ours.cursor))
    ]
    to = queueing.to_group(tx, group)
    for cursor in set(proved):
        content = queueing.new_content(tx, Kind.BACKFILL, encode(Page()), repeat=True, **to.fields)
        tx.outbox.list_messages(queueing.enqueue_for(tx, content, holder), [cursor])
    return "receipt"
