"""Files that wait on the relay for us, and the blobs that we no longer need there."""

import os
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from ecmsg.client.store.database import AMONG_IDS, LIMIT, RESTED, Tables, batch, stored
from ecmsg.protocol import calls
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.files import Offer


class WaitingFile(Struct, frozen=True):
    offer: Offer
    # Who is owed its receipt.
    device: bytes | None
    # Where the partial download is, and the name that it is about to take.
    folder: Path | None
    target: Path | None


class Offers(Tables):
    def get(self, cursor: int) -> WaitingFile | None:
        sql = "SELECT offer, device, folder, target FROM offers WHERE cursor = ?"
        for offer, device, *places in self._db.query(sql, cursor):
            paths = (Path(os.fsdecode(place)) if place else None for place in places)
            return WaitingFile(stored(offer, Offer), device, *paths)
        return None

    def cursors(self) -> list[int]:
        return self._db.column("SELECT cursor FROM offers")

    def put(self, cursor: int, offer: Offer, device: bytes | None) -> None:
        sql = "INSERT INTO offers (cursor, offer, blob, device) VALUES (?1, ?2, ?3, ?4)"
        row = cursor, encode(offer), offer.blob, device
        self._db.query(f"{sql} ON CONFLICT DO UPDATE SET device = ?4", *row)
        self.released([offer.blob])

    def rested(self) -> list[int]:
        return self._db.column(f"SELECT cursor FROM offers WHERE {RESTED}", self._now)

    def back_off(self, cursor: int) -> None:
        sql = "UPDATE offers SET tries = tries + 1, tried = ? WHERE cursor = ?"
        self._db.query(sql, self._now, cursor)

    def place(self, cursor: int, folder: Path, target: Path | None) -> None:
        sql = "UPDATE offers SET folder = ?, target = ? WHERE cursor = ?"
        self._db.query(sql, os.fsencode(folder), target and os.fsencode(target), cursor)

    def delete(self, cursor: int) -> None:
        self.release(self._db.column("DELETE FROM offers WHERE cursor = ? RETURNING blob", cursor))

    def is_lost(self, cursor: int, blob: bytes) -> bool:
        return bool(self._db.value("SELECT blob FROM lost_blobs WHERE cursor = ?", cursor) == blob)

    def note_lost(self, cursor: int, blob: bytes) -> None:
        self._db.query("INSERT OR REPLACE INTO lost_blobs VALUES (?, ?)", cursor, blob)

    def release(self, blobs: Iterable[bytes]) -> None:
        # Anyone who knows a blob's id can offer it, and must not cost us the true offer's claim.
        self._db.each(
            "INSERT OR IGNORE INTO releases SELECT ?1, 0 WHERE NOT EXISTS (SELECT 1 FROM offers "
            "WHERE blob = ?1 UNION ALL SELECT 1 FROM outbox WHERE blob = ?1 AND claimed)",
            zip(blobs),
        )

    def withdraw(self, blobs: Iterable[bytes]) -> None:
        self._db.each("INSERT OR REPLACE INTO releases VALUES (?, 1)", zip(blobs))

    def to_release(self) -> dict[bytes, bool]:
        """Each with whether it is withdrawn."""
        return dict(self._db.query(f"SELECT blob, withdraw FROM releases {LIMIT}", calls.MAX_BATCH))

    def released(self, blobs: Iterable[bytes]) -> None:
        self._db.query(f"DELETE FROM releases WHERE blob {AMONG_IDS}", batch(blobs))
