"""Store the conversations."""

from ecmsg.client.records import Conversation
from ecmsg.client.store import rows
from ecmsg.client.store.database import Database, Tables


class Conversations(Tables):
    def __init__(self, db: Database, now: float) -> None:
        super().__init__(db, now)
        self._opened: set[str] = set()

    def open(self, name: str) -> None:
        if name not in self._opened:
            self._opened.add(name)
            self._db.query("INSERT OR IGNORE INTO conversations (name) VALUES (?)", name)

    def has(self, name: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM conversations WHERE name = ?", name))

    def close(self, name: str) -> None:
        """Drop a conversation, unless it has messages."""
        self._opened.discard(name)
        self._db.query(
            "DELETE FROM conversations WHERE name = ?1 "
            "AND NOT EXISTS (SELECT 1 FROM messages WHERE conversation = ?1)",
            name,
        )

    def rename(self, old: str, new: str) -> None:
        self._opened.clear()
        self._db.query("UPDATE OR REPLACE conversations SET name = ? WHERE name = ?", new, old)

    def all(self) -> list[Conversation]:
        """List the conversations, the most recently active first.

        Notices of changes do not count as unread.
        """
        unread = {
            name: counts
            for name, *counts in self._db.query(
                "SELECT conversation, COUNT(*), SUM(mentioned) FROM messages "
                "INDEXED BY messages_unread WHERE unread AND about IS NULL GROUP BY 1"
            )
        }
        found = self._db.query(
            "SELECT c.name, (SELECT COALESCE(MAX(cursor), 0) FROM messages "
            f"WHERE conversation = c.name), {rows.TIMER_OF.format('c.name')}, "
            f"{rows.IS_MUTED.format('c.name')} "
            "FROM conversations c ORDER BY 2 DESC, 1",
            self._now,
        )
        return [
            Conversation(name, count, latest, timer or 0, bool(muted), mentions)
            for name, latest, timer, muted in found
            for count, mentions in [unread.get(name, (0, 0))]
        ]
