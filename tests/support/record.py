"""What a relay, or a device's thief, can do to an account's record."""

from ecmsg.protocol import calls, record
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.facts import BLOCKED
from ecmsg.protocol.record import Contents, Entry, EntryKind


def blocked(account):
    """The names that it has blocked. `contacts` shows only those whose card it has."""
    tx = account._store.read()
    return set(filter(tx.peers.is_blocked, tx.facts.subjects(BLOCKED)))


def pages(relay, name="alice"):
    sql = "SELECT page FROM record_pages WHERE name = ? ORDER BY position"
    return [page for (page,) in relay.database.query(sql, name)]


def serve(relay, served, name="alice"):
    """Make these pages the account's record."""
    relay.sql("DELETE FROM record_pages WHERE name = ?", name)
    for position, page in enumerate(served):
        row = name, position, calls.page_id(page), page
        relay.sql("INSERT INTO record_pages VALUES (?, ?, ?, ?)", *row)


def fact_entry(fact):
    return Entry(EntryKind.FACT, encode(fact))


def append_as(relay, device, *entries):
    """Add a page that this `LocalDevice` has signed, whether or not it is still listed."""
    before = pages(relay, name := device.profile.card.name)
    previous = calls.page_id(before[-1]) if before else None
    page = record.seal(device, device.profile.devices, previous, Contents(0, list(entries)))
    serve(relay, [*before, page], name)
