"""Store whom the relay does not know, and which of them are gone for good."""

from collections.abc import Iterable

from ecmsg.client.store.database import AMONG, Tables, batch


class Absences(Tables):
    def gone(self) -> set[str]:
        return set(self._db.column("SELECT name FROM absences WHERE gone"))

    def note(self, name: str) -> float:
        """Record that the relay lacks the name. Return for how many seconds it has."""
        sql = "INSERT INTO absences VALUES (?1, ?2, 0) "
        sql += "ON CONFLICT DO UPDATE SET since = MIN(since, ?2) RETURNING ?2 - since"
        return float(self._db.value(sql, name, self._now))

    def set_gone(self, name: str) -> None:
        self._db.query("UPDATE absences SET gone = 1 WHERE name = ?", name)

    def end(self, names: Iterable[str]) -> None:
        self._db.query(f"DELETE FROM absences WHERE name {AMONG}", batch(names))
