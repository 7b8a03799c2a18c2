"""Change what has been said, by edits, deletes, reactions, pins, mutes and erasures."""

from collections.abc import Callable
from contextlib import suppress

from ecmsg.client.actions import contacts, groups, online, reading, sending
from ecmsg.client.mail import facts
from ecmsg.client.mail.messages import amending, erasure, pins, reaction
from ecmsg.client.mail.messages import delete as deleting
from ecmsg.client.mail.messages import edit as editing
from ecmsg.client.mail.outgoing import queueing
from ecmsg.client.models import Message, Warned
from ecmsg.client.problems import OneWay
from ecmsg.client.store import Transaction
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import InvalidInput, KeyChanged, WeakCurve
from ecmsg.protocol.amendments import is_emoji
from ecmsg.protocol.content import MAX_TIME, check_text
from ecmsg.protocol.facts import MUTED_UNTIL, PINNED, subject_of
from ecmsg.protocol.identity import clean_conversation

_HINT = "list the ids with: ecmsg history --ids"


def _change(
    uplink: Uplink, typed_id: str, flush: bool, change: Callable[[Transaction, Message], None]
) -> Message:
    """Make the change. Return the message as it then stands, or as it stood if it is gone."""
    with online.exchanging(uplink, flush=flush), uplink.store.write() as tx:
        found = reading.find(tx, typed_id, lambda m: m.kind != "notice", "message", _HINT)
        # Somebody else may have given a message the id of ours.
        change(tx, message := max(found, key=lambda m: (not m.backfilled_by, m.sender == tx.name)))
    return reading.current(uplink).messages.get(message.cursor) or message


def _check_author(tx: Transaction, message: Message, verb: str) -> None:
    if tx.messages.origin(message.cursor).author != tx.card.fingerprint:
        author = "your earlier identity" if message.sender == tx.name else message.sender
        raise InvalidInput(
            f"{author} wrote that message, and only its author can {verb} it",
            hint=f"to erase it on your own devices, run: ecmsg delete {message.id[:8]} --local",
            code="not_author",
        )


def _refuse_deleted(message: Message) -> None:
    if message.deleted:
        raise InvalidInput("that message was deleted", hint="send a new one", code="deleted")


def edit(uplink: Uplink, typed_id: str, text: str, flush: bool) -> Message:
    def change(tx: Transaction, message: Message) -> None:
        _check_author(tx, message, "edit")
        _refuse_deleted(message)
        if message.kind != "text":
            raise InvalidInput("a file cannot be edited", hint="delete it, and send another")
        editing.send(tx, message, sending.destination(tx, message.conversation), text)

    check_text(text)
    return _warn_of_the_unreached(uplink, _change(uplink, typed_id, flush, change))


def delete(uplink: Uplink, typed_id: str, local: bool, flush: bool) -> Message:
    def change(tx: Transaction, message: Message) -> None:
        if local:
            erasure.send(tx, message.cursor)
        else:
            _check_author(tx, message, "withdraw")
            deleting.send(tx, message, sending.destination(tx, message.conversation))

    message = _change(uplink, typed_id, flush, change)
    return message if local else _warn_of_the_unreached(uplink, message)


def _warn_of_the_unreached(uplink: Uplink, message: Message) -> Message:
    """Warn of those whom a change will not reach."""
    tx, change = uplink.store.read(), amending.described(message)
    to = queueing.to_conversation(tx, message.conversation)
    if to is None or tx.messages.get(message.cursor) is None:
        return message
    left_out = amending.left_out(tx, message, to)
    warnings = [f"{change} does not go to {name}, {why}." for name, why in left_out.items()]
    if not (message.recipients or message.backfilled_by):
        warnings.append(f"{change} goes to each member once this device hears that they have it.")
    for text in warnings:
        uplink.tell(Warned("not_amended", text))
    return message


def react(uplink: Uplink, typed_id: str, emoji: str | None, flush: bool) -> Message:
    def change(tx: Transaction, message: Message) -> None:
        _refuse_deleted(message)
        reaction.send(tx, message, sending.destination(tx, message.conversation), chosen)

    chosen = (emoji or "").strip()
    if emoji is not None and not is_emoji(chosen):
        hint = "give one such as 👍; to say more, reply"
        raise InvalidInput(f"{chosen[:20]!r} is not an emoji", hint=hint, code="not_an_emoji")
    return _change(uplink, typed_id, flush, change)


def pin(uplink: Uplink, typed_id: str, pinned: bool, flush: bool) -> Message:
    def change(tx: Transaction, message: Message) -> None:
        if pinned:
            _refuse_deleted(message)
        to = sending.destination(tx, message.conversation)
        if pinned == message.pinned:
            return
        if pinned and (unused := pins.to_make_room(tx, to)):
            facts.decide(tx, PINNED, False, unused, to.topic)
        [ref] = tx.messages.refs([message.cursor])
        written = tx.messages.revision(message.cursor).original.time
        facts.decide(tx, PINNED, pinned, subject_of(ref), to.topic, not_before=written)

    return _change(uplink, typed_id, flush, change)


def _known(tx: Transaction, typed: str) -> str:
    name = clean_conversation(typed)
    if name.startswith("+"):
        return groups.named(tx, name).conversation
    if tx.peers.pinned(name) or tx.conversations.has(name):
        return name
    hint = f"for your group, write +{name}" if tx.groups.by_alias(name) else "see: ecmsg contacts"
    raise InvalidInput(f"there is no conversation with {name}", hint=hint, code="unknown_recipient")


def mute(uplink: Uplink, typed: str, seconds: float | None, flush: bool) -> None:
    """Mute a conversation, for good if `seconds` is None. With 0 the mute ends."""
    if seconds is not None and not seconds >= 0:
        raise InvalidInput("a mute cannot last less than no time", hint="try 1h, or 7d")
    with online.exchanging(uplink, flush=flush) as reached:
        if reached and not typed.strip().startswith("+"):
            with suppress(KeyChanged, OneWay, WeakCurve):  # They may be muted before they write.
                contacts.addressee(uplink, clean_conversation(typed), reached)
        with uplink.store.write() as tx:
            topic = queueing.topic_of(tx, _known(tx, typed))
            until = MAX_TIME if seconds is None else min(tx.time + seconds * 1000, MAX_TIME)
            facts.decide(tx, MUTED_UNTIL, 0 if seconds == 0 else int(until), topic)


def forget(uplink: Uplink, typed: str, flush: bool) -> int:
    """Erase a conversation. Mail that is still at the relay is new, so it is not taken in first."""
    with uplink.store.write() as tx:
        count = erasure.forget(tx, _known(tx, typed))
    with online.exchanging(uplink, flush=flush):
        reading.current(uplink)
    return count
