"""Note as facts what the user has erased or changed, so that no backfill brings its text back."""

from typing import TypeVar

from ecmsg.client.models import Message
from ecmsg.client.store import Transaction
from ecmsg.protocol.content import Ref
from ecmsg.protocol.encoding import ID_SIZE
from ecmsg.protocol.facts import (
    ACCOUNT,
    CHANGED,
    DELETED_IN,
    ERASED,
    FORGOTTEN,
    MAX_ERASED,
    Setting,
    next_version,
    subject_of,
)
from ecmsg.protocol.snapshot import PastMessage

T = TypeVar("T")


def note(tx: Transaction, messages: list[Ref]) -> None:
    for ref in messages[-MAX_ERASED:]:
        tx.facts.put(ERASED.fact(tx.time, None, subject_of(ref)))
    _keep_latest(tx, ERASED, None)


def note_conversation(tx: Transaction, conversation: str, topic: str) -> None:
    """Note the stretch of time that a conversation's messages cover, however many they are."""
    if stretch := tx.backfills.stretch(conversation, tx.time):
        times = (*stretch, *(tx.facts.value(FORGOTTEN, topic) or ()))
        version = next_version(tx.facts.version(FORGOTTEN, topic), tx.time)
        tx.facts.put(FORGOTTEN.fact(version, (min(times), max(times)), topic))
    # A stretch that reached into the future would keep out what has yet to be written.
    note(tx, tx.backfills.dated_after(conversation, tx.time))


def note_change(tx: Transaction, message: Message, *, deleted: bool) -> None:
    """Note an edit or a delete of ours that has just been stored."""
    if not message.timer:  # No backup has such a message.
        edited = tx.messages.revision(message.cursor).version
        version = next_version(edited, tx.time) if deleted else edited
        [ref] = tx.messages.refs([message.cursor])
        tx.facts.put(CHANGED.fact(version, deleted, subject_of(ref)))
        _keep_latest(tx, CHANGED, deleted)


def note_delete(tx: Transaction, message: Message, topic: str) -> None:
    """Note where a delete of ours belongs, so that it can be repeated without its message."""
    tx.facts.put(DELETED_IN.fact(tx.time, topic, message.id))
    _keep_latest_deletes(tx)


def deleted_in(tx: Transaction, topic: str) -> list[bytes]:
    """List the ids of our latest deleted messages there, whether or not this store has them."""
    subjects = tx.facts.with_value(DELETED_IN, topic, ACCOUNT)
    return [id_ for id_ in map(bytes.fromhex, subjects) if len(id_) == ID_SIZE]


def _keep_latest_deletes(tx: Transaction) -> None:
    for subject in tx.facts.subjects(DELETED_IN)[:-MAX_ERASED]:
        tx.facts.delete(DELETED_IN, subject)


def drop_oldest(tx: Transaction) -> None:
    """Bound every list, since our other devices add to them too."""
    _keep_latest(tx, ERASED, None)
    _keep_latest(tx, CHANGED, True)
    _keep_latest(tx, CHANGED, False)
    _keep_latest_deletes(tx)


def _keep_latest(tx: Transaction, setting: Setting[T], value: T) -> None:
    for subject in tx.facts.with_value(setting, value, ACCOUNT)[MAX_ERASED:]:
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
