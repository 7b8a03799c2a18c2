"""Note as facts what the user has erased or changed, so that no backfill brings its text back."""

from typing import TypeVar

from ecmsg.client.models import Message
from ecmsg.client.store import Transaction
from ecmsg.protocol.amendments import Edit
from ecmsg.protocol.content import Ref
from ecmsg.protocol.facts import (
    ACCOUNT,
    EDITED,
    ERASED,
    FORGOTTEN,
    MAX_ERASED,
    WITHDRAWN,
    Setting,
    message_in,
    next_version,
    subject_of,
)
from ecmsg.protocol.snapshot import PastMessage

T = TypeVar("T")


def note(tx: Transaction, messages: list[Ref]) -> None:
    for ref in messages[-MAX_ERASED:]:
        tx.facts.put(ERASED.fact(tx.time, None, subject_of(ref)))
    _keep_latest(tx, ERASED)


def note_conversation(tx: Transaction, conversation: str, topic: str) -> None:
    """Note the stretch of time that a conversation's messages cover, however many they are."""
    if stretch := tx.backfills.stretch(conversation, tx.time):
        times = (*stretch, *(tx.facts.value(FORGOTTEN, topic) or ()))
        version = next_version(tx.facts.version(FORGOTTEN, topic), tx.time)
        tx.facts.put(FORGOTTEN.fact(version, (min(times), max(times)), topic))
    # A stretch that reached into the future would keep out what has yet to be written.
    note(tx, tx.backfills.dated_after(conversation, tx.time))


def note_edit(tx: Transaction, message: Message, edit: Edit) -> None:
    _note_change(tx, message, EDITED, edit.version, edit.proof)


def note_delete(tx: Transaction, message: Message, topic: str) -> None:
    _note_change(tx, message, WITHDRAWN, tx.time, topic)


def deleted_in(tx: Transaction, topic: str) -> list[bytes]:
    """List the ids of our latest deleted messages there, whether or not this store has them."""
    return [message_in(subject).id for subject in tx.facts.with_value(WITHDRAWN, topic, ACCOUNT)]


def _note_change(
    tx: Transaction, message: Message, setting: Setting[T], version: int, value: T
) -> None:
    if not message.timer:  # No backup has such a message.
        [ref] = tx.messages.refs([message.cursor])
        tx.facts.put(setting.fact(version, value, subject_of(ref)))
        _keep_latest(tx, setting)


def drop_oldest(tx: Transaction) -> None:
    """Bound every list, since our other devices add to them too."""
    _keep_latest(tx, ERASED)
    _keep_latest(tx, WITHDRAWN)
    _keep_latest(tx, EDITED)


def _keep_latest(tx: Transaction, setting: Setting[T]) -> None:
    for subject in tx.facts.latest_first(setting)[MAX_ERASED:]:
        tx.facts.delete(setting, subject)


def leave_out(tx: Transaction, topic: str, given: list[PastMessage]) -> list[PastMessage]:
    """Return the messages that the user has neither erased nor forgotten, on any device."""
    erased = set(tx.facts.subjects(ERASED))
    first, last = tx.facts.value(FORGOTTEN, topic) or (0, -1)
    return [
        message
        for message in given
        if not first <= message.time <= last
        if subject_of(Ref(message.author, message.id)) not in erased
    ]
