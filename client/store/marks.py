"""Store reactions, and who has read what."""

from collections.abc import Iterable

from msgspec.structs import astuple

from ecmsg.client.store.conversations import number_for
from ecmsg.client.store.database import AMONG, LIMIT, Tables, batch
from ecmsg.protocol.amendments import Reaction
from ecmsg.protocol.content import Ref
from ecmsg.protocol.snapshot import Mark

_OF_A_MESSAGE = "SELECT 1 FROM messages m WHERE m.id = marks.id AND m.author = marks.author"


class Marks(Tables):
    def put(self, message: Ref, conversation: str | None, mark: Mark) -> bool:
        """Return False if a later mark stands. A reaction counts only in its `conversation`."""
        sql = (
            "INSERT INTO marks (id, author, kind, name, version, emoji, conversation, early) "
            "VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, "
            "IIF(EXISTS (SELECT 1 FROM messages WHERE id = ?1 AND author = ?2), NULL, ?8)) "
            "ON CONFLICT DO UPDATE SET version = ?5, "
            "emoji = ?6, conversation = ?7 WHERE (?5, ?6) > (version, emoji) RETURNING 1"
        )
        number = conversation and number_for(self._db, conversation)
        row = message.id, message.author, *astuple(mark), number, self._now
        return bool(self._db.value(sql, *row))

    def get(self, message: Ref, kind: str, name: str) -> Mark | None:
        sql = "SELECT kind, name, version, emoji FROM marks"
        sql += " WHERE (id, author, kind, name) = (?, ?, ?, ?)"
        rows = self._db.query(sql, message.id, message.author, kind, name)
        return Mark(*rows[0]) if rows else None

    def reactions_by(
        self, name: str, conversations: Iterable[str], limit: int
    ) -> list[tuple[str, Reaction]]:
        """List the name's latest reactions in these conversations, each with its conversation."""
        rows = self._db.query(
            "SELECT c.name, author, id, k.version, emoji FROM marks k "
            "JOIN conversations c ON n = conversation WHERE kind = 'reaction' "
            f"AND k.name = ? AND c.name {AMONG} ORDER BY k.version DESC {LIMIT}",
            *(name, batch(conversations), limit),
        )
        return [
            (conversation, Reaction(Ref(author, id_), version, emoji))
            for conversation, author, id_, version, emoji in rows
        ]

    def delete_of(self, cursors: Iterable[int]) -> None:
        theirs = f"SELECT id, author FROM messages WHERE cursor {AMONG}"
        self._db.query(f"DELETE FROM marks WHERE (id, author) IN ({theirs})", batch(cursors))

    def forget(self, before: float) -> None:
        """Delete the marks from before then whose message never came."""
        self._db.query(
            f"DELETE FROM marks WHERE early < ? AND NOT EXISTS ({_OF_A_MESSAGE})", before
        )
        self._db.query("UPDATE marks SET early = NULL WHERE early < ?", before)
