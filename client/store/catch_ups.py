"""With whom this device means to compare its state, and how each last differed from it."""

from msgspec import Struct

from ecmsg.client.store.database import Tables, stored
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.roster import Roster

# However much cause a name gives, it gets only so many summaries and offers in an hour.
_ROUNDS, _PERIOD = 60, 3600
_DOUBT_SECONDS = 86400


class Doubt(Struct, frozen=True):
    """`topic` is a group's id, or a conversation's name where its timer is in doubt."""

    topic: bytes
    name: str
    epoch: int = 0
    roster: Roster | None = None


class CatchUps(Tables):
    def want(self, name: str, new_device: bytes = b"") -> None:
        self._db.query(
            "INSERT INTO catch_ups (name, device, due) VALUES (?, ?, 0) "
            "ON CONFLICT DO UPDATE SET due = COALESCE(due, 0)",
            *(name, new_device),
        )

    def due(self) -> list[tuple[str, bytes]]:
        # A date too far ahead was set by a clock that has been corrected since.
        sql = "SELECT name, device FROM catch_ups WHERE due <= ? OR due > ?"
        return self._db.query(sql, self._now, self._now + _PERIOD)

    def done(self, name: str, new_device: bytes) -> None:
        sql = "UPDATE catch_ups SET due = NULL WHERE name = ? AND device = ?"
        self._db.query(sql, name, new_device)

    def may_send(self, name: str) -> bool:
        """Count a round. If there were too many, a summary follows when the hour is over."""
        self._db.query(
            "INSERT INTO catch_ups (name, device, since) VALUES (?1, x'', ?2) ON CONFLICT "
            "DO UPDATE SET rounds = 0, since = ?2 WHERE abs(?2 - since) >= ?3",
            *(name, self._now, _PERIOD),
        )
        sql = (
            "UPDATE catch_ups SET rounds = rounds + 1, due = IIF(rounds < ?1, due, since + ?2) "
            "WHERE name = ?3 AND device = x'' RETURNING rounds <= ?1"
        )
        return bool(self._db.value(sql, _ROUNDS, _PERIOD, name))

    def add_doubt(self, doubt: Doubt, key: bytes, *, told: bool = False) -> bool:
        """False if the name differed in just this way before, which `key` stands for."""
        sql = (
            "INSERT INTO doubts VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO UPDATE SET "
            "(key, time, told, epoch, roster) = (?3, ?4, ?5, ?6, ?7) "
            "WHERE key != ?3 OR (roster IS NULL AND ?7 IS NOT NULL) RETURNING 1"
        )
        row = doubt.topic, doubt.name, key, self._now, told, doubt.epoch
        return bool(self._db.value(sql, *row, doubt.roster and encode(doubt.roster)))

    def has_untold(self) -> bool:
        return bool(self._db.value("SELECT 1 FROM doubts WHERE NOT told LIMIT 1"))

    def take_untold(self) -> list[Doubt]:
        sql = "UPDATE doubts SET told = 1 WHERE NOT told RETURNING topic, name, epoch, roster"
        return [
            Doubt(topic, name, epoch, roster and stored(roster, Roster))
            for topic, name, epoch, roster in self._db.query(sql)
        ]

    def clear_doubts(self, name: str | None = None) -> None:
        self._db.query("DELETE FROM doubts WHERE told AND name = COALESCE(?, name)", name)

    def forget(self, before: float) -> None:
        sql = "DELETE FROM doubts WHERE told AND abs(? - time) > ?"
        self._db.query(sql, self._now, _DOUBT_SECONDS)
        self._db.query("DELETE FROM catch_ups WHERE due IS NULL AND since < ?", before)
