"""Store each group's roster, under the alias that this account knows it by."""

from msgspec import Struct

from ecmsg.client.store.conversations import number_for
from ecmsg.client.store.database import Database, Tables, stored
from ecmsg.client.store.digests import Digests
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.roster import Roster, Seat

# Of one admin's rosters, those that no later one contains. There are several only after a restore.
_MAX_SIGNED = 4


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
    def __init__(self, db: Database, now: float) -> None:
        super().__init__(db, now)
        self._rosters: list[Roster] | None = None

    def rosters(self) -> list[Roster]:
        """List every group's roster. Catching up needs them for one name after another."""
        if self._rosters is None:
            self._rosters = [group.roster for group in self.all()]
        return self._rosters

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
        self._note_change()

    def note_advised(self, group: bytes) -> bool:
        """Record that the user is told to name a second admin. Return False if they were before."""
        sql = "UPDATE groups SET advised = 1 WHERE id = ? AND NOT advised RETURNING 1"
        return bool(self._db.value(sql, group))

    def update(self, group: StoredGroup) -> None:
        sql = "UPDATE groups SET roster = ?, inviter = ?, intents = ? WHERE conversation = ?"
        number = number_for(self._db, group.conversation)
        self._db.query(sql, encode(group.roster), group.inviter, encode(group.intents), number)
        self._note_change()

    def _note_change(self) -> None:
        self._rosters = None
        Digests(self._db, self._now).clear()

    def signed_rosters(self, group: bytes, admin: bytes) -> list[tuple[bytes, bytes]]:
        """Return the admin's latest rosters as they were sent, each with its signature."""
        sql = "SELECT rosters FROM sealed_rosters WHERE group_id = ? AND admin = ?"
        return stored(self._db.value(sql, group, admin) or encode([]), list[tuple[bytes, bytes]])

    def keep_signed_rosters(
        self, group: bytes, admin: bytes, rosters: list[tuple[bytes, bytes]]
    ) -> None:
        sql = "INSERT OR REPLACE INTO sealed_rosters VALUES (?, ?, ?)"
        self._db.query(sql, group, admin, encode(rosters[-_MAX_SIGNED:]))

    def _select(self, clause: str, value: object) -> list[StoredGroup]:
        sql = "SELECT substr(name, 2), roster, inviter, intents FROM groups "
        sql += f"JOIN conversations ON n = conversation {clause}"
        return [
            StoredGroup(alias, stored(roster, Roster), by, stored(own, list[Seat]) if own else [])
            for alias, roster, by, own in self._db.query(sql, value)
        ]
