"""Store the conversations."""

from ecmsg.client.models import Conversation
from ecmsg.client.store import rows
from ecmsg.client.store.database import Database, Tables


def number_for(db: Database, name: str) -> int:
    """Return the number by which other tables refer to a conversation. A new name gets one."""
    if number := db.value("SELECT n FROM conversations WHERE name = ?", name):
        return int(number)
    sql = "INSERT INTO conversations (name, listed, n) SELECT ?, 0, IFNULL(MAX(n), 0) + 1"
    return int(db.value(f"{sql} FROM conversations RETURNING n", name))


class Conversations(Tables):
    def __init__(self, db: Database, now: float) -> None:
        super().__init__(db, now)
        self._opened: dict[str, int] = {}

    def open(self, name: str) -> int:
        """List a conversation, and return its number."""
        if name not in self._opened:
            self._opened[name] = number_for(self._db, name)
            sql = "UPDATE conversations SET listed = 1 WHERE name = ? AND NOT listed"
            self._db.query(sql, name)
        return self._opened[name]

    def has(self, name: str) -> bool:
        return bool(self._db.value("SELECT listed FROM conversations WHERE name = ?", name))

    def close(self, name: str) -> None:
        """Stop listing a conversation, unless it has messages."""
        self._opened.pop(name, None)
        self._db.query(
            "UPDATE conversations SET listed = 0 WHERE name = ? "
            "AND NOT EXISTS (SELECT 1 FROM messages WHERE conversation = n)",
            name,
        )

    def rename(self, old: str, new: str) -> None:
        self._opened.clear()
        # A backup has the history of a superseded group, without that group. It steps aside.
        aside = "substr(name, 1, 25) || '-' || lower(hex(randomblob(3)))"
        self._db.query(f"UPDATE conversations SET name = {aside} WHERE name = ?", new)
        self._db.query("UPDATE conversations SET name = ? WHERE name = ?", new, old)

    def all(self) -> list[Conversation]:
        """List the conversations, the most recently active first.

        Notices of changes do not count as unread.
        """
        unread = {
            number: counts
            for number, *counts in self._db.query(
                "SELECT conversation, COUNT(*), SUM(mentioned) FROM messages "
                "INDEXED BY messages_unread WHERE unread AND about IS NULL GROUP BY 1"
            )
        }
        found = self._db.query(
            "SELECT c.name, c.n, (SELECT COALESCE(MAX(cursor), 0) FROM messages "
            f"WHERE conversation = c.n), {rows.TIMER_OF.format('c.n')}, "
            f"{rows.IS_MUTED.format('c.n')} "
            "FROM conversations c WHERE listed ORDER BY 3 DESC, 1",
            self._now,
        )
        return [
            Conversation(name, count, latest, timer or 0, bool(muted), mentions)
            for name, number, latest, timer, muted in found
            for count, mentions in [unread.get(number, (0, 0))]
        ]
