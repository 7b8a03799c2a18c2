"""A change of the time after which a conversation's messages disappear."""

from msgspec.structs import astuple

from ecmsg.client.mail import notices, queueing
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.queueing import Destination
from ecmsg.client.store import Transaction
from ecmsg.errors import Malformed
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Kind, TimerSetting
from ecmsg.protocol.encoding import decode, encode
from ecmsg.quantities import duration_text

# A leap to the greatest version would leave a timer that nobody could change.
_MAX_VERSION_LEAP = 2**20


def send(tx: Transaction, to: Destination, seconds: int) -> None:
    setting = TimerSetting(tx.messages.timer(to.conversation).version + 1, seconds)
    _change(tx, tx.name, to.conversation, setting)
    content = queueing.new_content(tx, Kind.TIMER, encode(setting), **to.fields)
    queueing.enqueue(tx, content, to.recipients)


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    setting, conversation = decode(arrival.content.body, TimerSetting), arrival.conversation(tx)
    if setting.version > tx.messages.timer(conversation).version + _MAX_VERSION_LEAP:
        raise Malformed("the timer's version is too far ahead")
    _change(tx, arrival.peer.name, conversation, setting)
    return "receipt"


def adopt(tx: Transaction, conversation: str, setting: TimerSetting) -> bool:
    """If it beats the present one."""
    if greater := astuple(setting) > astuple(tx.messages.timer(conversation)):
        tx.messages.set_timer(conversation, setting)
    return greater


def _change(tx: Transaction, sender: str, conversation: str, setting: TimerSetting) -> None:
    if adopt(tx, conversation, setting):
        text = f"{sender} turned disappearing messages off."
        if setting.seconds:
            text = f"{sender} set messages to disappear after {duration_text(setting.seconds)}."
        notices.add(tx, "timer_changed", sender, text, conversation, unread=sender != tx.name)
