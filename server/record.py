"""Each account's record: a short log of sealed pages, written by compare-and-swap."""

from ecmsg.errors import Refused
from ecmsg.protocol import calls
from ecmsg.server.database import Reader, Transaction, storage_full
from ecmsg.server.relay import Caller, Relay

# A page counts once more against `record-rate` for each of these.
_BYTES_A_WRITE = 64 * 1024


def head_of(reader: Reader, name: str) -> bytes | None:
    sql = "SELECT id FROM record_pages WHERE name = ? ORDER BY position DESC LIMIT 1"
    rows = reader.query(sql, name)
    return rows[0][0] if rows else None


def read(relay: Relay, caller: Caller, call: calls.ReadRecord) -> calls.RecordPages:
    # One statement, so that no write comes between finding `after` and reading what follows it.
    rows = relay.database.query(
        "SELECT id, CASE WHEN position > COALESCE("
        "(SELECT MAX(position) FROM record_pages WHERE name = ? AND id = ?), -1) THEN page END "
        "FROM record_pages WHERE name = ? ORDER BY position",
        *(caller.name, call.after or b"", caller.name),
    )
    pages = [page for _, page in rows if page is not None]
    return calls.RecordPages(pages, from_start=len(pages) == len(rows))


def write(relay: Relay, caller: Caller, call: calls.WriteRecord) -> calls.RecordHead:
    name, page_id = caller.name, calls.page_id(call.page)
    free = relay.database.free_space()
    if free is not None and free < relay.limits.mail_reserve:
        raise storage_full()
    # By device, so that a stolen one cannot keep the others from recording its removal.
    cost = min(1 + len(call.page) // _BYTES_A_WRITE, relay.limits.record_rate)
    if not relay.record_rate.allows(caller.device, cost):
        raise Refused("this device has written its record too often", code="rate_limited")

    def work(tx: Transaction) -> bytes | None:
        tx.lock(name.encode())
        # Asked under the lock, or a page could outlive its account, or follow its writer's removal.
        devices = [device for (device,) in tx.query("SELECT id FROM devices WHERE name = ?", name)]
        if caller.device not in devices:
            raise Refused("this login has ended", code="logged_out")
        if (head := head_of(tx, name)) != call.after:
            return head
        if call.replace:
            delete(tx, name)
        sql = "SELECT length(page) FROM record_pages WHERE name = ?"
        sizes = [size for (size,) in tx.query(sql, name)]
        if not calls.record_has_room(len(sizes), sum(sizes), len(call.page)):
            raise Refused("the account's record is full", code="too_large")
        tx.insert(
            "record_pages (name, position, id, page)", [(name, len(sizes), page_id, call.page)]
        )
        tx.wake(device for device in devices if device != caller.device)
        return page_id

    return calls.RecordHead(relay.database.write(work))


def delete(tx: Transaction, name: str) -> None:
    tx.query("DELETE FROM record_pages WHERE name = ?", name)
