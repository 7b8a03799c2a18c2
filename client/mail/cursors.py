"""Keep a store that has gone back past the cursors that it has forgotten.

Each restore moves them on to the time. A clock may have been set back since the last one, so the
account's record also says how far that one moved them.
"""

from ecmsg.client.store import Transaction
from ecmsg.protocol.facts import CURSORS_MOVED, Fact

# Each second of a restore mark leaves room for this many messages, as bits.
_CURSOR_BITS = 20
# So that a stolen device cannot use up our cursors.
_MAX_SECONDS_AHEAD = 365 * 86400


def last_mark(tx: Transaction) -> int:
    """Return the restore mark in whose range the latest cursor lies."""
    return tx.messages.last_cursor() >> _CURSOR_BITS


def move_to(tx: Transaction, mark: int) -> None:
    tx.messages.skip_to(mark << _CURSOR_BITS)


def note_in_record(tx: Transaction) -> None:
    tx.facts.put(CURSORS_MOVED.fact(last_mark(tx), None, _subject(tx)))


def pass_forgotten(tx: Transaction, recorded: Fact) -> None:
    """Move on, if the record shows that a lost store in this one's place had got as far."""
    is_ours = recorded.subject == _subject(tx) and tx.settings.restore_mark
    if is_ours and last_mark(tx) <= recorded.version <= tx.now + _MAX_SECONDS_AHEAD:
        move_to(tx, recorded.version + 1)
        note_in_record(tx)


def _subject(tx: Transaction) -> str:
    """A restore gives the first device a new id, so that one goes by none."""
    return "" if tx.settings.identity_key else tx.settings.device_id.hex()
