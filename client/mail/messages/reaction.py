"""A reaction is one person's emoji on a message."""

from ecmsg.client.mail import notices
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.messages import amending
from ecmsg.client.mail.outgoing import queueing
from ecmsg.client.mail.outgoing.queueing import Destination
from ecmsg.client.models import Message
from ecmsg.client.store import Transaction
from ecmsg.errors import Malformed
from ecmsg.protocol.amendments import Reaction, is_emoji
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Kind, Ref
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.snapshot import Mark


def send(tx: Transaction, message: Message, to: Destination, emoji: str) -> None:
    [ref] = tx.messages.refs([message.cursor])
    before = tx.marks.get(ref, "reaction", tx.name)
    version = amending.next_version(tx, before.version if before else 0)
    mark = Mark("reaction", tx.name, version, emoji)
    tx.marks.put(ref, to.conversation, mark)
    enqueue(tx, ref, mark, to)


def enqueue(tx: Transaction, message: Ref, mark: Mark, to: Destination) -> None:
    body = encode(Reaction(message, mark.version, mark.emoji))
    content = queueing.new_content(tx, Kind.REACTION, body, **to.fields)
    tx.outbox.describe(queueing.enqueue(tx, content, to.recipients), to.conversation, "A reaction")


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    reaction, conversation = decode(arrival.content.body, Reaction), arrival.conversation(tx)
    ref, emoji, name = reaction.message, reaction.emoji, arrival.peer.name
    if emoji and not is_emoji(emoji):
        raise Malformed("the reaction is not an emoji")
    message = tx.messages.named(ref)
    if message and message.backfilled_by and not message.deleted:
        # Its giver may have put it in the wrong conversation, and it starts no hook.
        tx.marks.put(ref, conversation, Mark("reaction", name, reaction.version, emoji))
        return "receipt"
    if message and (message.conversation != conversation or message.kind == "notice"):
        raise Malformed("the reaction does not fit its message")
    gone = message.deleted if message else tx.seen.has(ref.author, ref.id)
    is_new = not gone and tx.marks.put(
        ref, conversation, Mark("reaction", name, reaction.version, emoji)
    )
    if is_new and message and not message.unread and not arrival.is_own(tx):
        tx.messages.delete_notices(message.cursor, "reacted", name)
        text = f"{name} reacted with {emoji}" if emoji else f"{name} took back a reaction."
        notices.about(tx, message, "reacted", name, text, cause=arrival.content.id)
    return "receipt"
