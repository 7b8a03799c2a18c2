"""The time after which a conversation's messages disappear."""

from msgspec.structs import astuple

from ecmsg.client.mail import notices, queueing
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.queueing import Destination
from ecmsg.client.store import Peer, Transaction
from ecmsg.errors import Malformed
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Kind, TimerSetting
from ecmsg.protocol.encoding import decode, encode
from ecmsg.quantities import duration_text

# A leap to the greatest version would leave a timer that nobody could change.
_MAX_VERSION_LEAP = 2**20
# The first change after a restore passes this many that the store may have forgotten.
_STALE_LEAP = 1024


def send(tx: Transaction, to: Destination, seconds: int) -> None:
    stale = tx.messages.timer_intent(to.conversation)[0] < tx.settings.era
    version = tx.messages.timer(to.conversation).version + (_STALE_LEAP if stale else 1)
    _issue(tx, to, TimerSetting(version, seconds), insist=stale)
    _report(tx, tx.name, to.conversation, seconds, repeat=False, unread=False)


def _issue(tx: Transaction, to: Destination, setting: TimerSetting, insist: bool) -> None:
    tx.messages.set_timer(to.conversation, setting, tx.settings.era, insist)
    content = queueing.new_content(tx, Kind.TIMER, encode(setting), **to.fields)
    item = queueing.enqueue(tx, content, to.recipients)
    tx.outbox.describe(item, to.conversation, "Your change of the timer")


def offer(tx: Transaction, to: Destination, peer: Peer, device: bytes | None = None) -> None:
    if (setting := tx.messages.timer(to.conversation)).version:
        content = queueing.new_content(tx, Kind.TIMER, encode(setting), repeat=True, **to.fields)
        queueing.enqueue_for(tx, content, peer, device)


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    setting, conversation = decode(arrival.content.body, TimerSetting), arrival.conversation(tx)
    if setting.version > tx.messages.timer(conversation).version + _MAX_VERSION_LEAP:
        raise Malformed("the timer's version is too far ahead")
    hear(tx, arrival.peer.name, conversation, setting, arrival.content.repeat)
    return "receipt"


def hear(tx: Transaction, sender: str, conversation: str, new: TimerSetting, repeat: bool) -> None:
    """Adopt the setting if it beats ours. A `repeat` is one that we should have heard before."""
    old = tx.messages.timer(conversation)
    if astuple(new) <= astuple(old) or new.version > old.version + _MAX_VERSION_LEAP:
        return
    to = queueing.to_conversation(tx, conversation) if repeat else None
    if to and tx.messages.timer_intent(conversation)[1] and new.seconds != old.seconds:
        _issue(tx, to, TimerSetting(new.version + 1, old.seconds), insist=False)
        return
    tx.messages.set_timer(conversation, new)
    if not repeat or new.seconds != old.seconds:
        crossed = new.version == old.version
        _report(
            tx, sender, conversation, new.seconds, repeat, repeat or crossed or sender != tx.name
        )
    for name in (*to.recipients, tx.name) if to else ():
        if name != sender or name == tx.name:
            tx.catch_ups.want(name)  # What did not reach us may not have reached them.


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
