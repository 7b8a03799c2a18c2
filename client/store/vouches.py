"""Store whom each group's admins have vouched for, and what we last said ourselves."""

from typing import NamedTuple

from ecmsg.client.store.database import Tables


class Vouch(NamedTuple):
    group: bytes
    admin: bytes
    name: str
    fingerprint: bytes


class Vouches(Tables):
    def all(self) -> list[Vouch]:
        sql = "SELECT group_id, admin, name, fingerprint FROM vouches ORDER BY rowid"
        return [Vouch(*row) for row in self._db.query(sql)]

    def put(self, vouch: Vouch, *, card_wanted: bool) -> None:
        self._db.query("INSERT OR REPLACE INTO vouches VALUES (?, ?, ?, ?, ?)", *vouch, card_wanted)

    def cards_wanted(self) -> list[str]:
        """List the names that were vouched for, and whose cards we have yet to ask for."""
        return self._db.column("SELECT DISTINCT name FROM vouches WHERE card_wanted")

    def note_asked(self, names: list[str]) -> None:
        self._db.each("UPDATE vouches SET card_wanted = 0 WHERE name = ?", ((n,) for n in names))

    def note_sent(self, group: bytes, digest: bytes) -> bool:
        """Record what we vouch for in the group, and to whom. Return whether that is new."""
        sql = "INSERT INTO vouches_sent VALUES (?1, ?2) "
        sql += "ON CONFLICT DO UPDATE SET digest = ?2 WHERE digest != ?2 RETURNING 1"
        return bool(self._db.value(sql, group, digest))
