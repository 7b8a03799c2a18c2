"""Store with whom this device means to compare its state, and how each last differed from it."""

import secrets
from collections.abc import Iterable

from ecmsg.client.store.database import Tables, stored
from ecmsg.protocol.catching_up import DAY, HOUR, ROUNDS_AN_HOUR, Difference
from ecmsg.protocol.encoding import MAX_COUNT, encode
from ecmsg.protocol.roster import Roster

# A date too far ahead was set by a clock that has been corrected since.
_IS_DUE = f"due <= ?1 OR due > ?1 + {HOUR}"


class CatchUps(Tables):
    def ask(self, names: Iterable[str], *, after_loss: bool) -> None:
        # A count or a time could come again in a store that was put back.
        loss = 1 + secrets.randbelow(MAX_COUNT) if after_loss else 0
        self._db.each(
            "INSERT INTO catch_ups (name, due, loss) VALUES (?1, 0, ?2) "
            "ON CONFLICT DO UPDATE SET due = COALESCE(due, 0), loss = IIF(?2, ?2, loss)",
            ((name, loss) for name in sorted(names)),
        )

    def loss(self, name: str) -> int:
        """Return the number of our latest loss of the name's mail, or 0."""
        return self._db.value("SELECT loss FROM catch_ups WHERE name = ?", name) or 0

    def due(self) -> list[str]:
        """List the names that are to be asked now."""
        return self._db.column(f"SELECT name FROM catch_ups WHERE {_IS_DUE}", self._now)

    def take_due(self) -> list[str]:
        if due := self.due():
            self._db.query(f"UPDATE catch_ups SET due = NULL WHERE {_IS_DUE}", self._now)
        return due

    def count_rounds(self, name: str, rounds: float = 1) -> bool:
        """Return False if the name has had too many. It is then asked when the hour is over."""
        self._db.query(
            "INSERT INTO catch_ups (name, since) VALUES (?1, ?2) ON CONFLICT "
            "DO UPDATE SET rounds = 0, since = ?2 WHERE abs(?2 - since) >= ?3",
            *(name, self._now, HOUR),
        )
        sql = (
            "UPDATE catch_ups SET rounds = rounds + ?1, "
            "due = IIF(rounds + ?1 <= ?2, due, since + ?3) "
            "WHERE name = ?4 RETURNING rounds <= ?2"
        )
        return bool(self._db.value(sql, rounds, ROUNDS_AN_HOUR, HOUR, name))

    def add_difference(self, difference: Difference, *, told: bool = False) -> bool:
        """Return False if the name has differed in just this way before."""
        sql = (
            "INSERT INTO doubts VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO UPDATE SET "
            "(key, time, told, epoch, roster) = (?3, ?4, ?5, ?6, ?7) "
            "WHERE key != ?3 OR (roster IS NULL AND ?7 IS NOT NULL) RETURNING 1"
        )
        row = difference.subject, difference.name, difference.key, self._now, told, difference.epoch
        return bool(self._db.value(sql, *row, difference.roster and encode(difference.roster)))

    def has_untold(self) -> bool:
        return bool(self._db.value("SELECT 1 FROM doubts WHERE NOT told LIMIT 1"))

    def take_untold(self) -> list[Difference]:
        sql = "UPDATE doubts SET told = 1 WHERE NOT told RETURNING topic, name, key, epoch, roster"
        return [
            Difference(subject, name, key, epoch, roster and stored(roster, Roster))
            for subject, name, key, epoch, roster in self._db.query(sql)
        ]

    def forget_differences(self, name: str | None = None) -> None:
        """Count the differences with a name as new again, or else all.

        Those of a name's digests stay, or two ends that cannot agree would ask each other for ever.
        """
        self._db.query(
            "DELETE FROM doubts WHERE told AND (?1 IS NULL OR "
            "(name = ?1 AND topic NOT IN (SELECT device FROM channels)))",
            name,
        )

    def forget(self, before: float) -> None:
        self._db.query("DELETE FROM doubts WHERE told AND abs(? - time) > ?", self._now, DAY)
        self._db.query("DELETE FROM catch_ups WHERE due IS NULL AND since < ?", before)
