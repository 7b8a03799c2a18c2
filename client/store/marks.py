"""Reactions, who has read what, and which conversations are muted."""

from collections.abc import Iterable

from msgspec.structs import astuple

from ecmsg.client.store.database import AMONG, Tables, batch
from ecmsg.protocol.content import Ref
from ecmsg.protocol.snapshot import Mark, Mute

_OF_A_MESSAGE = "SELECT 1 FROM messages m WHERE m.id = marks.id AND m.author = marks.author"


class Marks(Tables):
    def put(self, message: Ref, conversation: str | None, mark: Mark) -> bool:
        """False if a later one stands. A reaction counts only in its `conversation`."""
        sql = (
            "INSERT INTO marks VALUES (?1, ?2, ?3, ?4, ?7, ?5, ?6, "
            "IIF(EXISTS (SELECT 1 FROM messages WHERE id = ?1 AND author = ?2), NULL, ?8)) "
            "ON CONFLICT DO UPDATE SET version = ?5, "
            "emoji = ?6, conversation = ?7 WHERE (?5, ?6) > (version, emoji) RETURNING 1"
        )
        row = message.id, message.author, *astuple(mark), conversation, self._now
        return bool(self._db.value(sql, *row))

    def get(self, message: Ref, kind: str, name: str) -> Mark | None:
        sql = "SELECT kind, name, version, emoji FROM marks"
        sql += " WHERE (id, author, kind, name) = (?, ?, ?, ?)"
        rows = self._db.query(sql, message.id, message.author, kind, name)
        return Mark(*rows[0]) if rows else None

    def delete_of(self, cursors: Iterable[int]) -> None:
        theirs = f"SELECT id, author FROM messages WHERE cursor {AMONG}"
        self._db.query(f"DELETE FROM marks WHERE (id, author) IN ({theirs})", batch(cursors))

    def rename(self, old: str, new: str) -> None:
        self._db.query("UPDATE marks SET conversation = ? WHERE conversation = ?", new, old)

    def forget(self, before: float) -> None:
        """Those whose message never came."""
        self._db.query(
            f"DELETE FROM marks WHERE early < ? AND NOT EXISTS ({_OF_A_MESSAGE})", before
        )
        self._db.query("UPDATE marks SET early = NULL WHERE early < ?", before)


class Mutes(Tables):
    def all(self) -> list[Mute]:
        return [Mute(*row) for row in self._db.query("SELECT * FROM mutes ORDER BY topic")]

    def put(self, mute: Mute) -> None:
        """Unless a later one stands."""
        self._db.query(
            "INSERT INTO mutes VALUES (?1, ?2, ?3) ON CONFLICT "
            "DO UPDATE SET decided = ?2, until = ?3 WHERE (?2, ?3) > (decided, until)",
            *astuple(mute),
        )
