"""Store each group's roster, under the alias that this account knows it by."""

from msgspec import Struct

from ecmsg.client.store.conversations import number_for
from ecmsg.client.store.database import Tables, stored
from ecmsg.protocol.catching_up import Decision
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.roster import Roster, Seat

# Of one admin's rosters, those that no later one contains. There are several only after a restore.
_MAX_SEALED = 4


class StoredGroup(Struct, frozen=True):
    alias: str
    roster: Roster
    inviter: bytes | None
    # The user's changes that no other admin is known to have.
    intents: list[Seat] = []

    @property
    def conversation(self) -> str:
        return f"+{self.alias}"


class Groups(Tables):
    def by_id(self, group: bytes | None) -> StoredGroup | None:
        return next(iter(self._select("WHERE id = ?", group)), None)

    def by_alias(self, alias: str) -> StoredGroup | None:
        return next(iter(self._select("WHERE name = ?", f"+{alias}")), None)

    def all(self, *, superseded: bool = False) -> list[StoredGroup]:
        return self._select("WHERE ? OR id IS NOT NULL ORDER BY name", superseded)

    def add(self, group: StoredGroup) -> None:
        """Store the group. An earlier one with its id is superseded, and keeps only its history."""
        self._db.query("UPDATE groups SET id = NULL WHERE id = ?", group.roster.id)
        number = number_for(self._db, group.conversation)
        sql = "INSERT INTO groups (conversation, id, roster, inviter) VALUES (?, ?, ?, ?)"
        self._db.query(sql, number, group.roster.id, encode(group.roster), group.inviter)

    def note_advised(self, group: bytes) -> bool:
        """Record that the user is told to name a second admin. Return False if they were before."""
        sql = "UPDATE groups SET advised = 1 WHERE id = ? AND NOT advised RETURNING 1"
        return bool(self._db.value(sql, group))

    def update(self, group: StoredGroup) -> None:
        sql = "UPDATE groups SET roster = ?, inviter = ?, intents = ? WHERE conversation = ?"
        number = number_for(self._db, group.conversation)
        self._db.query(sql, encode(group.roster), group.inviter, encode(group.intents), number)

    def chosen_name(self, group: bytes) -> Decision:
        """Return the name that the user last gave the group, on any device. It may be empty."""
        rows = self._db.query("SELECT decided, alias FROM group_names WHERE id = ?", group)
        return Decision(*rows[0]) if rows else Decision(0, "")

    def choose_name(self, group: bytes, name: Decision) -> None:
        sql = "INSERT OR REPLACE INTO group_names VALUES (?, ?, ?)"
        self._db.query(sql, group, name.version, name.value)

    def sealed(self, group: bytes, admin: bytes) -> list[tuple[bytes, bytes]]:
        """Return the admin's latest rosters as they were sent, each with its seal."""
        sql = "SELECT rosters FROM sealed_rosters WHERE group_id = ? AND admin = ?"
        return stored(self._db.value(sql, group, admin) or encode([]), list[tuple[bytes, bytes]])

    def keep_sealed(self, group: bytes, admin: bytes, rosters: list[tuple[bytes, bytes]]) -> None:
        sql = "INSERT OR REPLACE INTO sealed_rosters VALUES (?, ?, ?)"
        self._db.query(sql, group, admin, encode(rosters[-_MAX_SEALED:]))

    def _select(self, clause: str, value: object) -> list[StoredGroup]:
        sql = "SELECT substr(name, 2), roster, inviter, intents FROM groups "
        sql += f"JOIN conversations ON n = conversation {clause}"
        return [
            StoredGroup(alias, stored(roster, Roster), by, stored(own, list[Seat]) if own else [])
            for alias, roster, by, own in self._db.query(sql, value)
        ]
