"""Store the blobs that we have sent or lost, and what the relay has yet to be told of them."""

from collections.abc import Iterable

from msgspec.structs import astuple

from ecmsg.client.store.database import AMONG_IDS, LIMIT, Tables, batch
from ecmsg.protocol import calls


class Blobs(Tables):
    def is_lost(self, cursor: int, blob: bytes) -> bool:
        return bool(self._db.value("SELECT blob FROM lost_blobs WHERE cursor = ?", cursor) == blob)

    def note_lost(self, cursor: int, blob: bytes) -> None:
        self._db.query("INSERT OR REPLACE INTO lost_blobs VALUES (?, ?)", cursor, blob)

    def note_sent(self, blob: bytes, message_id: bytes, topic: str) -> None:
        sql = "INSERT OR REPLACE INTO sent_blobs VALUES (?, ?, ?, ?)"
        self._db.query(sql, blob, message_id, topic, self._now)

    def sent_as(self, message_id: bytes) -> list[bytes]:
        """Return the blobs of one of our messages. Each retry adds one."""
        return self._db.column("SELECT blob FROM sent_blobs WHERE id = ?", message_id)

    def sent_in(self, topic: str) -> list[bytes]:
        return self._db.column("SELECT blob FROM sent_blobs WHERE topic = ?", topic)

    def forget(self, before: float) -> None:
        sql = "DELETE FROM sent_blobs WHERE time < ? AND id NOT IN (SELECT id FROM outbox)"
        self._db.query(sql, before)

    def set_bars(self, bars: Iterable[calls.Bar]) -> None:
        self._db.each("INSERT OR REPLACE INTO bars VALUES (?, ?, ?)", map(astuple, bars))

    def has_news_for_relay(self) -> bool:
        return bool(self._db.query("SELECT 1 FROM bars UNION ALL SELECT 1 FROM releases LIMIT 1"))

    def bars_to_tell(self) -> list[calls.Bar]:
        rows = self._db.query(f"SELECT blob, name, barred FROM bars {LIMIT}", calls.MAX_BATCH)
        return [calls.Bar(blob, name, bool(barred)) for blob, name, barred in rows]

    def bars_told(self, bars: Iterable[calls.Bar]) -> None:
        sql = "DELETE FROM bars WHERE blob = ? AND name = ? AND barred = ?"
        self._db.each(sql, map(astuple, bars))

    def release(self, blobs: Iterable[bytes]) -> None:
        """Queue the end of our claim on each blob, unless we still need it."""
        # Anyone who knows a blob's id can offer it, and must not cost us the true offer's claim.
        self._db.each(
            "INSERT OR IGNORE INTO releases SELECT ?1, 0 WHERE NOT EXISTS ("
            "SELECT 1 FROM transfers WHERE blob = ?1 AND cursor IS NOT NULL UNION ALL "
            "SELECT 1 FROM outbox WHERE blob = ?1 AND claimed)",
            zip(blobs),
        )

    def withdraw(self, blobs: Iterable[bytes]) -> None:
        """Queue the deletion of our own blobs, whoever else claims them."""
        self._db.each("INSERT OR REPLACE INTO releases VALUES (?, 1)", zip(blobs))

    def queued(self, *, withdrawn: bool) -> list[bytes]:
        """Return a batch of the blobs that are to be withdrawn, or of those to be released."""
        sql = f"SELECT blob FROM releases WHERE withdraw = ? {LIMIT}"
        return self._db.column(sql, withdrawn, calls.MAX_BATCH)

    def unqueue(self, blobs: Iterable[bytes], *, withdrawn: bool = False) -> None:
        sql = f"DELETE FROM releases WHERE blob {AMONG_IDS} AND withdraw = ?"
        self._db.query(sql, batch(blobs), withdrawn)
