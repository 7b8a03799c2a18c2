"""A timer is the time after which a conversation's messages disappear."""

from ecmsg.client.mail import notices, queueing
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.queueing import Destination
from ecmsg.client.store import Peer, Transaction
from ecmsg.errors import Malformed
from ecmsg.protocol import catching_up as rules
from ecmsg.protocol.catching_up import Pair, Verdict
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Kind, TimerSetting
from ecmsg.protocol.encoding import decode, encode
from ecmsg.quantities import duration_text


def send(tx: Transaction, to: Destination, seconds: int) -> None:
    ours = tx.conversations.timer(to.conversation)
    # Whether the store was restored since the user last set this timer here.
    stale = tx.conversations.timer_intent(to.conversation).era < tx.settings.era
    version = rules.next_timer_version(ours, first_since_restore=stale)
    _issue(tx, to, TimerSetting(version, seconds), insist=stale)
    _report(tx, tx.name, to.conversation, seconds, repeat=False, unread=False)


def _issue(tx: Transaction, to: Destination, setting: TimerSetting, insist: bool) -> None:
    tx.conversations.set_timer(to.conversation, setting, tx.settings.era, insist)
    content = queueing.new_content(tx, Kind.TIMER, encode(setting), **to.fields)
    item = queueing.enqueue(tx, content, to.recipients)
    tx.outbox.describe(item, to.conversation, "Your change of the timer")


def send_repeat(tx: Transaction, to: Destination, peer: Peer) -> None:
    if (setting := tx.conversations.timer(to.conversation)).version:
        content = queueing.new_content(tx, Kind.TIMER, encode(setting), repeat=True, **to.fields)
        queueing.enqueue_for(tx, content, peer)


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    setting, conversation = decode(arrival.content.body, TimerSetting), arrival.conversation(tx)
    pair, repeat = arrival.pair(tx), arrival.content.repeat
    if setting.version > _limit(tx, pair, conversation, repeat):
        raise Malformed("the timer's version is too far ahead")
    hear(tx, pair, conversation, setting, repeat=repeat)
    return "receipt"


def hear(
    tx: Transaction, pair: Pair, conversation: str, theirs: TimerSetting, *, repeat: bool
) -> None:
    """Adopt the setting if it beats ours. A `repeat` is one that we should have heard before."""
    ours = tx.conversations.timer(conversation)
    if theirs == ours:
        return
    to = queueing.to_conversation(tx, conversation) if repeat else None
    insist = tx.conversations.timer_intent(conversation).insist
    limit = _limit(tx, pair, conversation, repeat)
    verdict = rules.weigh_timer(ours, theirs, limit, insist=insist and to is not None)
    if verdict is Verdict.SET_OURS_AGAIN and to:
        _issue(tx, to, TimerSetting(theirs.version + 1, ours.seconds), insist=False)
    elif verdict is Verdict.ADOPT:
        tx.conversations.set_timer(conversation, theirs)
        if not repeat or theirs.seconds != ours.seconds:
            _report(tx, pair.name, conversation, theirs.seconds, repeat, unread=True)
        if to:
            tx.catch_ups.ask(rules.on_late_timer(tx.card, pair.name, to.recipients))


def _limit(tx: Transaction, pair: Pair, conversation: str, repeat: bool) -> int:
    group = tx.groups.by_alias(conversation[1:]) if conversation.startswith("+") else None
    ours = tx.conversations.timer(conversation)
    return rules.timer_limit(pair, ours, group.roster if group else None, repeat=repeat)


def _report(
    tx: Transaction, sender: str, conversation: str, seconds: int, repeat: bool, unread: bool
) -> None:
    if repeat:
        fate = f"disappear after {duration_text(seconds)}" if seconds else "do not disappear"
        text = f"Messages here {fate}, as {sender} has it."
    elif seconds:
        text = f"{sender} set messages to disappear after {duration_text(seconds)}."
    else:
        text = f"{sender} turned disappearing messages off."
    notices.add(tx, "timer_changed", sender, text, conversation, unread=unread)
