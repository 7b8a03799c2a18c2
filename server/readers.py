"""Who has begun to fetch a blob, and whom its owner has barred from it.

A bar is kept, so that a parcel which was still on its way gives no new claim. Rows outlive their
blob until the next sweep, since an owner who has just given it up may yet ask who had fetched it.
"""

from contextlib import suppress

from ecmsg.errors import Refused
from ecmsg.protocol.calls import Bar
from ecmsg.server.database import Database, Reader, Transaction


def is_barred(reader: Reader, blob: bytes, device: bytes) -> bool:
    sql = "SELECT 1 FROM readers JOIN devices USING (name) WHERE blob = ? AND id = ? AND barred = 1"
    return bool(reader.query(sql, blob, device))


def set_bar(tx: Transaction, owner: str, bar: Bar) -> bool:
    """Set or lift a bar, if the blob is this owner's. Return whether its reader had fetched any."""
    is_owners = tx.query(
        "INSERT INTO readers (blob, name, owner, barred) SELECT id, name, owner, ? "
        "FROM blobs, accounts WHERE id = ? AND owner = ? AND name = ? "
        "ON CONFLICT (blob, name) DO UPDATE SET barred = excluded.barred RETURNING 1",
        *(int(bar.barred), bar.blob, owner, bar.name),
    )
    if is_owners and bar.barred:
        # Its writer's claim keeps the blob for the other readers.
        tx.query(
            "DELETE FROM claims WHERE blob = ? "
            "AND device IN (SELECT id FROM devices WHERE name = ?) "
            "AND device != (SELECT writer FROM blobs WHERE id = ?)",
            *(bar.blob, bar.name, bar.blob),
        )
    sql = "SELECT 1 FROM readers WHERE blob = ? AND name = ? AND owner = ? AND fetched = 1"
    return bool(tx.query(sql, bar.blob, bar.name, owner))


def note_fetch(database: Database, blob: bytes, name: str) -> None:
    def work(tx: Transaction) -> None:
        tx.lock(blob)
        tx.query(
            "INSERT INTO readers (blob, name, owner, fetched) SELECT id, ?, owner, 1 FROM blobs "
            "WHERE id = ? ON CONFLICT (blob, name) DO UPDATE SET fetched = 1",
            *(name, blob),
        )

    sql = "SELECT 1 FROM readers WHERE blob = ? AND name = ? AND fetched = 1"
    if not database.query(sql, blob, name):
        with suppress(Refused):  # A full disk must not stop the downloads that would empty it.
            database.write(work)


def forget_of_deleted(tx: Transaction) -> None:
    tx.query("DELETE FROM readers WHERE NOT EXISTS (SELECT 1 FROM blobs WHERE id = blob)")
