"""Find what the record lacks, and make the page that mends that."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from ecmsg.client.mail import catching_up, notices
from ecmsg.client.store import Transaction
from ecmsg.protocol import calls, record
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.facts import ACCOUNT, BROUGHT_BY, GUEST, PINNED, TRUST, Fact, by_priority
from ecmsg.protocol.identity import MAX_DEVICES
from ecmsg.protocol.record import Contents, Entry, EntryKind, KnownGroup

# The record is compacted at this many pages, which leaves some for a device that cannot do that.
_PAGES_TO_COMPACT = calls.MAX_RECORD_PAGES * 3 // 4
# Or once it has doubled, and grown by at least this much.
_GROWTH_TO_COMPACT = 2**16
_FULL = (
    "The account's record at the relay is full. Your own decisions come first, so it lacks some "
    "pins, groups, timers or contacts that others have brought. A recovery would not know those."
)


class Draft(Struct, frozen=True):
    """A page that is ready for the relay."""

    call: calls.WriteRecord
    entry_ids: list[bytes]
    list_number: int
    readers: list[bytes]
    # The entries that were due, and for which it had no room.
    left_out: list[bytes]


def has_work(tx: Transaction) -> bool:
    """Say cheaply whether the record may need a page."""
    state = tx.record
    if state.replaced_list is not None:
        return False
    changed = state.lists_changed or state.last_change != tx.facts.last_change()
    return changed or state.head is None or _must_compact(tx)


def is_behind(tx: Transaction) -> bool:
    """Say whether this device knows something that a recovery would not."""
    return has_work(tx) and bool(_missing(tx))


def draft(tx: Transaction, head: bytes | None) -> Draft | None:
    """Seal what the record lacks, to follow the relay's `head`. Return None if that is nothing."""
    state, due = tx.record, _missing(tx)
    entries, replace = record.fitting(due), False
    if head == state.head and _may_compact(tx):
        # Padding adds up to an eighth, and a page's header and boxes less than 8 KiB.
        size = len(encode(entries)) * 9 // 8 + 2**13
        is_full = bool(entries) and not calls.record_has_room(state.pages, state.size, size)
        replace = head is None or is_full or _must_compact(tx)
    if replace:
        due = _ranked(tx, changed_since=0, with_lists=True)
        entries = record.fitting(due)
    elif not entries:
        return None
    readers, previous = _readers(tx), None if replace else head
    page = record.seal(tx.me, readers, previous, Contents(tx.time, entries))
    ids = [entry.id for entry in due]
    call, count = calls.WriteRecord(head, page, replace), len(entries)
    return Draft(call, ids[:count], tx.me.profile.number, readers, ids[count:])


def note_written(tx: Transaction, written: Draft) -> None:
    state, call = tx.record, written.call
    # Our head moves only if the page follows it. If not, the next reading brings the page.
    if state.head == call.after:
        if call.replace:
            begin_anew(tx)
        note_page(tx, call.page)
        note_readers(tx, written.list_number, written.readers)
    # What was left out counts as recorded, or it would be due for ever.
    tx.recorded.add([*written.entry_ids, *written.left_out])
    if written.left_out:
        notices.add(tx, "record_full", tx.name, _FULL)
    note_if_complete(tx)


def note_if_complete(tx: Transaction) -> None:
    """Spare later exchanges the search, if the record lacks nothing."""
    if not _missing(tx):
        tx.record.last_change, tx.record.lists_changed = tx.facts.last_change(), False
        tx.record.decision_recorded = tx.record.decision_made


def begin_anew(tx: Transaction, *, recheck: bool = True) -> None:
    """Forget the record's pages. With `recheck`, also forget which entries they had."""
    state = tx.record
    state.head, state.pages, state.size, state.incomplete = None, 0, 0, False
    state.oldest_list, state.readers = tx.me.profile.number, b"".join(tx.me.profile.devices)
    if recheck:
        tx.recorded.clear()
        state.last_change, state.lists_changed = 0, True


def note_page(tx: Transaction, page: bytes) -> None:
    state = tx.record
    state.head = calls.page_id(page)
    state.pages += 1
    state.size += len(page)
    if state.pages == 1:
        state.first_page_size = len(page)


def note_readers(tx: Transaction, list_number: int, readers: Iterable[bytes]) -> None:
    state = tx.record
    state.oldest_list = min(state.oldest_list, list_number)
    state.readers = b"".join(reader for reader in readers if reader in state.readers)


def _readers(tx: Transaction) -> list[bytes]:
    held_back = catching_up.unconfirmed_devices(tx)
    return [device for device in tx.own.devices if device not in held_back]


def _may_compact(tx: Transaction) -> bool:
    """Say whether this device may replace all pages by one, without losing what they hold.

    The first device can open every true page. A linked one may have been left out of some.
    """
    is_first = tx.settings.identity_key is not None
    return is_first or (tx.settings.snapshot_complete and not tx.record.incomplete)


def _must_compact(tx: Transaction) -> bool:
    state = tx.record
    growth = state.size - state.first_page_size
    if state.pages >= _PAGES_TO_COMPACT or growth > max(state.first_page_size, _GROWTH_TO_COMPACT):
        return _may_compact(tx)
    if tx.settings.identity_key is None:
        return False
    # A removed device's pages stop counting, and a new device can open none of the old ones.
    has_new_reader = any(reader not in state.readers for reader in _readers(tx))
    return has_new_reader or state.oldest_list < tx.own.profile.number


def _missing(tx: Transaction) -> list[Entry]:
    entries = _ranked(tx, tx.record.last_change, with_lists=tx.record.lists_changed)
    if tx.record.last_change == 0:  # What no compaction would keep is not missing.
        entries = record.fitting(entries)
    ids = [entry.id for entry in entries]
    recorded = tx.recorded.among(ids)
    return [entry for entry, id_ in zip(entries, ids, strict=True) if id_ not in recorded]


def _ranked(tx: Transaction, changed_since: int, *, with_lists: bool) -> list[Entry]:
    """List the entries, the user's own decisions first: strangers could crowd those out otherwise.

    Pins come last: they are small and many, and a recovered device can write without them.
    """
    facts = tx.facts.changed_since(changed_since)
    pins = by_priority(fact for fact in facts if fact.setting == PINNED.name)
    found = [(_is_decision(f), Entry.of_fact(f)) for f in facts if f.setting != PINNED.name]
    found += _lists(tx) if with_lists else ()
    found.sort(key=lambda pair: (not pair[0], len(pair[1].body)))
    return [*(entry for _, entry in found), *map(Entry.of_fact, pins)]


def _is_decision(fact: Fact) -> bool:
    first_seen = fact.setting == TRUST.name and fact.version == 0
    return fact.scope == ACCOUNT and not (
        first_seen or fact.setting in (GUEST.name, BROUGHT_BY.name)
    )


def _lists(tx: Transaction) -> Iterator[tuple[bool, Entry]]:
    """Yield the removals and the rosters, each with whether it is the user's own."""
    me = tx.card.fingerprint
    for peer in tx.peers.with_removals():
        proofs = list(dict.fromkeys(tx.peers.removals(peer.fingerprint).values()))
        for proof in proofs if peer.fingerprint == me else proofs[-MAX_DEVICES:]:
            yield peer.fingerprint == me, Entry(EntryKind.REMOVAL, encode(proof))
    for group in tx.groups.all():
        known = KnownGroup(group.alias, group.roster, group.inviter)
        yield group.inviter is None, Entry(EntryKind.GROUP, encode(known))
