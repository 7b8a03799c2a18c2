"""Make and merge facts, and carry out what follows from each.

The settings, and which of two facts holds, are in ecmsg/protocol/facts.py.
"""

from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from ecmsg.client.mail import cursors, notices
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.groups import membership
from ecmsg.client.mail.messages import delete, pins
from ecmsg.client.mail.outgoing import asking, queueing
from ecmsg.client.mail.outgoing.queueing import Destination
from ecmsg.client.mail.people import strangers, trust
from ecmsg.client.store import Peer, Transaction
from ecmsg.errors import InvalidInput, Malformed
from ecmsg.protocol import facts as rules
from ecmsg.protocol.catching_up import LEARNT_LATE, MAIL_LOST
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Decision, Kind
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.facts import ACCOUNT, Fact, Facts, Setting, Trust
from ecmsg.protocol.identity import Profile
from ecmsg.quantities import duration_text

T = TypeVar("T")


class Source(Enum):
    """How a fact has reached this device. That decides what the user is told."""

    # The user has just made it here.
    HERE = auto()
    # It was just made on another device.
    NEWS = auto()
    # It was made some time ago, and this device should have had it then.
    LATE = auto()
    # It is part of the state that this device begins with, from a backup or from linking.
    COPY = auto()


class _Change(NamedTuple):
    fact: Fact
    before: Any
    after: Any
    source: Source
    # The name on whose word we have it.
    by: str


def decide(
    tx: Transaction,
    setting: Setting[T],
    value: T,
    subject: str = "",
    scope: str = ACCOUNT,
    *,
    not_before: int = 0,
) -> None:
    """Make this the user's latest word on a setting, and tell the others in its conversation.

    Our own devices find it in the account's record.
    """
    before = tx.facts.version(setting, subject, scope)
    version = rules.next_version(before, max(tx.time, not_before))
    fact = setting.fact(version, value, subject, scope)
    _store(tx, fact, Source.HERE, tx.name)
    if scope == ACCOUNT:
        tx.record.decision_made = encode(Decision(setting.name, subject, version))
    elif to := _destination(tx, scope):
        content = queueing.new_content(tx, Kind.FACTS, encode([fact]), **to.fields)
        item = queueing.enqueue(tx, content, to.recipients)
        what = "a pin" if setting is rules.PINNED else f"the {setting.name}"
        tx.outbox.describe(item, to.conversation, f"Your change of {what}")


def decide_trust(tx: Transaction, peer: Peer) -> Peer:
    """Pin the card, with its flags, as the user's latest word on its name."""
    before = tx.peers.pinned(peer.name) or peer
    replaces = before.fingerprint != peer.fingerprint or tx.peers.key_since(peer.name) >= 0
    chosen = Trust(peer.profile.encoded, peer.verified, peer.weak_allowed, replaces)
    decide(tx, rules.TRUST, chosen, peer.name)
    return tx.peers.get(peer.fingerprint)


def _destination(tx: Transaction, topic: str) -> Destination | None:
    """Return where a conversation's facts go, or None for a group that we are not in."""
    conversation = queueing.conversation_of(tx, topic)
    to = queueing.to_conversation(tx, conversation) if conversation else None
    if to and (peer := tx.peers.pinned(topic)) and peer.owner:
        return replace(to, recipients={})  # A token reads nothing, so only our own devices hear.
    return to


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    """Merge the changes of a conversation's settings that have come as mail."""
    content = arrival.content
    source = Source.LATE if content.repeat else Source.NEWS
    # They count only in the conversation that they came in, whatever scope they claim.
    topic = queueing.topic_of(tx, arrival.conversation(tx))
    for fact in decode(content.body, Facts):
        merge(tx, replace(fact, scope=topic), source, arrival.peer.name)
    return "receipt"


def merge_own(tx: Transaction, fact: Fact, source: Source) -> bool:
    """Merge a fact of any scope from one of our own devices. Return whether it has won.

    One that breaks the rules is ignored, since that device may have been stolen.
    """
    with suppress(InvalidInput):
        return merge(tx, fact, source, tx.name)
    return False


def merge(tx: Transaction, fact: Fact, source: Source, by: str) -> bool:
    """Merge a fact from a name that may write in its scope. Raise if it breaks the rules."""
    rules.check(fact)
    setting = rules.SETTINGS[fact.setting]
    ours = tx.facts.get(setting, fact.subject, fact.scope)
    if not fact.beats(ours):
        return False
    if fact.version > rules.highest_version(ours, tx.time):
        raise Malformed("the fact's version is too far ahead")
    with tx.savepoint():
        _store(tx, fact, source, by)
    if not tx.facts.get(setting, fact.subject, fact.scope):
        return False  # It was too old to be kept, so it is no news for the others.
    if source is Source.LATE and fact.scope != ACCOUNT and (to := _destination(tx, fact.scope)):
        asking.ask(tx, LEARNT_LATE, *(to.recipients.keys() - {by}))
    return True


def _store(tx: Transaction, fact: Fact, source: Source, by: str) -> None:
    setting = rules.SETTINGS[fact.setting]
    before = tx.facts.value(setting, fact.subject, fact.scope)
    tx.facts.put(fact)
    if follow := _EFFECTS.get(fact.setting):
        follow(tx, _Change(fact, before, setting.value(fact), source, by))


# What follows from a change, for the settings that are more than looked up.


def _follow_trust(tx: Transaction, change: _Change) -> None:
    name, chosen = change.fact.subject, change.after
    before = tx.peers.pinned(name)
    is_known = before and before.profile.encoded == chosen.profile
    profile = before.profile if before and is_known else Profile.verify(chosen.profile)
    if profile.card.name != name or name == tx.name:
        raise Malformed("the card is not that of a contact with this name")
    if change.fact.version == 0:
        trust.learn(tx, profile)
    else:
        trust.pin(tx, profile, chosen.verified, chosen.weak_allowed)
        if before and before.profile.card != profile.card and change.source is not Source.HERE:
            text = f"Another of your devices accepted a new identity key for {name}."
            notices.add(tx, "key_accepted", name, text)
    if change.source is Source.LATE and not before:
        asking.ask(tx, MAIL_LOST, name)


def _follow_block(tx: Transaction, change: _Change) -> None:
    name, blocked = change.fact.subject, change.after
    if name == tx.name:
        raise Malformed("an account cannot block itself")
    if blocked != change.before:
        trust.follow_block(tx, name, blocked)
        if change.source is Source.LATE:
            text = f"{name} is {'' if blocked else 'not '}blocked, as another device has it."
            notices.add(tx, "caught_up", tx.name, text)


def _follow_delete(tx: Transaction, change: _Change) -> None:
    """Carry out a delete that came after our backup."""
    ref = rules.message_in(change.fact.subject)
    if ref.author == tx.card.fingerprint and (message := tx.messages.named(ref)):
        delete.take(tx, message)


def _follow_cursors(tx: Transaction, change: _Change) -> None:
    cursors.pass_forgotten(tx, change.fact)


def _follow_guest(tx: Transaction, change: _Change) -> None:
    strangers.accept_if_dealt_with(tx, change.fact.subject)


def _follow_group_name(tx: Transaction, change: _Change) -> None:
    if change.source is not Source.HERE:
        membership.follow_chosen_names(tx)


def _follow_request(tx: Transaction, change: _Change) -> None:
    tx.held.wake(peer=change.after.fingerprint)


def _follow_token(tx: Transaction, change: _Change) -> None:
    if change.source is not Source.COPY and (to := _destination(tx, change.fact.scope)):
        text = f"The token {change.after} was made to write here, so the relay knows the members."
        unread = change.source is not Source.HERE
        notices.add(tx, "group_changed", change.by, text, to.conversation, unread=unread)


def _follow_timer(tx: Transaction, change: _Change) -> None:
    to, seconds, by = _destination(tx, change.fact.scope), change.after, change.by
    if to is None:
        return
    tx.conversations.open(to.conversation)
    if change.source is Source.COPY or (change.source is Source.LATE and seconds == change.before):
        return
    if change.source is Source.LATE:
        fate = f"disappear after {duration_text(seconds)}" if seconds else "do not disappear"
        text = f"Messages here {fate}, {notices.on_the_word_of(tx, by)}."
    elif seconds:
        text = f"{by} set messages to disappear after {duration_text(seconds)}."
    else:
        text = f"{by} turned disappearing messages off."
    unread = change.source is not Source.HERE
    notices.add(tx, "timer_changed", by, text, to.conversation, unread=unread)


def _follow_pin(tx: Transaction, change: _Change) -> None:
    fact, is_copy = change.fact, change.source is Source.COPY
    dropped = pins.drop_oldest(tx, fact.scope, change.after)
    if is_copy or not (to := _destination(tx, fact.scope)):
        return
    if change.after != change.before and not (change.after and fact.subject in dropped):
        pins.tell(tx, to, fact, change.by, is_late=change.source is Source.LATE)
    if change.after:
        pins.tell_of_dropped(tx, to, set(dropped) - {fact.subject}, change.by)


_EFFECTS: dict[str, Callable[[Transaction, _Change], None]] = {
    rules.TRUST.name: _follow_trust,
    rules.BLOCKED.name: _follow_block,
    rules.WITHDRAWN.name: _follow_delete,
    rules.CURSORS_MOVED.name: _follow_cursors,
    rules.GUEST.name: _follow_guest,
    rules.GROUP_NAME.name: _follow_group_name,
    rules.REQUEST.name: _follow_request,
    rules.TOKEN.name: _follow_token,
    rules.TIMER.name: _follow_timer,
    rules.PINNED.name: _follow_pin,
}
