"""Note what the user has erased as facts, so that no backfill brings it to a recovered device."""

from ecmsg.client.store import Transaction
from ecmsg.protocol.content import Ref
from ecmsg.protocol.facts import ACCOUNT, ERASED, FORGOTTEN, MAX_ERASED, next_version, subject_of
from ecmsg.protocol.snapshot import PastMessage


def note(tx: Transaction, messages: list[Ref]) -> None:
    for ref in messages[-MAX_ERASED:]:
        tx.facts.put(ERASED.fact(tx.time, None, subject_of(ref)))
    drop_oldest(tx)


def note_conversation(tx: Transaction, conversation: str, topic: str) -> None:
    """Note the stretch of time that a conversation's messages cover, however many they are."""
    if stretch := tx.backfills.stretch(conversation, tx.time):
        times = (*stretch, *(tx.facts.value(FORGOTTEN, topic) or ()))
        version = next_version(tx.facts.version(FORGOTTEN, topic), tx.time)
        tx.facts.put(FORGOTTEN.fact(version, (min(times), max(times)), topic))
    # A stretch that reached into the future would keep out what has yet to be written.
    note(tx, tx.backfills.dated_after(conversation, tx.time))


def drop_oldest(tx: Transaction) -> None:
    for subject in tx.facts.with_value(ERASED, None, ACCOUNT)[MAX_ERASED:]:
        tx.facts.delete(ERASED, subject)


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
