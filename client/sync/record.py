"""Read and write the account's record at the relay. While it is unchanged, that takes no call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ecmsg.client.mail.record import reading, writing
from ecmsg.client.mail.record.reading import Reading
from ecmsg.client.mail.record.writing import Draft
from ecmsg.client.models import Warned
from ecmsg.client.store import Busy
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import Refused, RelayAway, TryLater
from ecmsg.protocol import calls

# Each swap that we lose is one that another of our devices has won.
_MAX_WRITES = 4
_BEHIND = (
    "The relay has not stored your latest changes in the account's record, so your other devices "
    "and a recovery lack them. The next command tries again."
)


def read(uplink: Uplink, earlier: Reading | None = None) -> Reading | None:
    """Get the pages that are new, and merge what cannot wait for the mail. `merge` does the rest.

    An `earlier` reading that has not been merged yet is used again, if it still holds.
    """
    head, before = uplink.record_head, uplink.store.read()
    if head == before.record.head and before.record.replaced_list is None:
        return None
    if earlier and (earlier.after, earlier.head) == (before.record.head, head):
        return earlier
    return _read(uplink, is_empty=head is None)


def _read(uplink: Uplink, *, is_empty: bool = False) -> Reading:
    before = uplink.store.read()
    call = calls.ReadRecord(before.record.head)
    reply = calls.RecordPages([], from_start=True) if is_empty else uplink.call(call)
    found = reading.open_pages(before, reply)
    uplink.record_head = found.head
    with uplink.store.write() as tx:
        reading.take_before_mail(tx, found)
    return found


def is_unmerged(uplink: Uplink) -> bool:
    """Say whether the relay has pages that still wait for the mailbox to be emptied."""
    return uplink.record_head != uplink.store.read().record.head


def catch_up(uplink: Uplink) -> None:
    """Read and merge all new pages, for a command that sends without taking in mail."""
    merge(uplink, _read(uplink))


def merge(uplink: Uplink, found: Reading | None) -> None:
    """Finish a reading. Call this when the mailbox is empty, or cannot be emptied."""
    if found or uplink.store.read().record.decision_missed:
        with uplink.store.write() as tx:
            if found:
                reading.take(tx, found)
            reading.tell_if_withheld(tx)


@contextmanager
def writing_meanwhile(uplink: Uplink, *, drained: bool) -> Iterator[None]:
    """Write what the record lacks. That shares a round trip with the block's first call."""
    draft = _draft(uplink)
    started = _start(uplink, draft) if draft else None
    yield
    for _ in range(_MAX_WRITES):
        if not draft and not (draft := _draft(uplink)):
            return
        try:
            uplink.record_head = _finish(uplink, draft, started).head
        except (Refused, TryLater) as refusal:
            if refusal.code not in ("too_large", "storage_full", "rate_limited"):
                raise
            break
        if uplink.record_head == calls.page_id(draft.call.page):
            with uplink.store.write(durable=False) as tx:  # If this is lost, the page is read.
                writing.note_written(tx, draft)
        elif (found := read(uplink)) and drained:
            merge(uplink, found)
        draft = started = None
    if _draft(uplink):
        uplink.tell(Warned("record_behind", _BEHIND))


def _draft(uplink: Uplink) -> Draft | None:
    if not writing.has_work(before := uplink.store.read()):
        return None
    if not (draft := writing.draft(before, uplink.record_head)):
        with suppress(Busy), uplink.store.write(durable=False, seconds=0) as tx:
            writing.note_if_complete(tx)
    return draft


def _start(uplink: Uplink, draft: Draft) -> Callable[[], calls.RecordHead] | None:
    with suppress(RelayAway):
        return uplink.connection().start(draft.call)
    return None


def _finish(
    uplink: Uplink, draft: Draft, started: Callable[[], calls.RecordHead] | None
) -> calls.RecordHead:
    if started:
        with suppress(RelayAway):  # Its connection may only have gone stale.
            return started()
    return uplink.call(draft.call)
