"""Each group's roster, under the alias that this account knows it by."""

from msgspec import Struct

from ecmsg.client.store.database import Tables, stored
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.roster import Roster


class StoredGroup(Struct, frozen=True):
    alias: str
    roster: Roster
    inviter: bytes | None

    @property
    def conversation(self) -> str:
        return f"+{self.alias}"


class Groups(Tables):
    def by_id(self, group: bytes | None) -> StoredGroup | None:
        return next(iter(self._select("WHERE id = ?", group)), None)

    def by_alias(self, alias: str) -> StoredGroup | None:
        return next(iter(self._select("WHERE alias = ?", alias)), None)

    def all(self, *, superseded: bool = False) -> list[StoredGroup]:
        return self._select("WHERE ? OR id IS NOT NULL ORDER BY alias", superseded)

    def add(self, group: StoredGroup) -> None:
        """An earlier group with this id is superseded, and keeps only its history."""
        self._db.query("UPDATE groups SET id = NULL WHERE id = ?", group.roster.id)
        row = group.alias, group.roster.id, encode(group.roster), group.inviter
        self._db.query("INSERT INTO groups VALUES (?, ?, ?, ?)", *row)

    def update(self, group: StoredGroup) -> None:
        sql = "UPDATE groups SET roster = ?, inviter = ? WHERE alias = ?"
        self._db.query(sql, encode(group.roster), group.inviter, group.alias)

    def _select(self, clause: str, value: object) -> list[StoredGroup]:
        rows = self._db.query(f"SELECT alias, roster, inviter FROM groups {clause}", value)
        return [StoredGroup(alias, stored(data, Roster), inviter) for alias, data, inviter in rows]
