"""The stored messages and their conversations."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from msgspec.structs import astuple, replace

from ecmsg.client.records import Conversation, Message
from ecmsg.client.store.database import (
    AMONG,
    AMONG_IDS,
    LIMIT,
    Database,
    Row,
    Tables,
    batch,
    stored,
)
from ecmsg.protocol.content import TimerSetting
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.snapshot import Details, PastMessage

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_COLUMNS = ", ".join(PastMessage.__struct_fields__[:16])
_VALUES = ", ".join("?" * 21)
_RECENT_MESSAGES = 2000
_RECENT_BYTES = 16 * 2**20
_SELECT = (
    "SELECT id, cursor, kind, sender, recipient, conversation, outgoing, time, status, "
    "(SELECT verified FROM peers WHERE fingerprint = author), "
    "(SELECT verified FROM peers WHERE name = recipient AND state = 'pinned'), unread, text, name, "
    "size, path, cursor IN (SELECT cursor FROM offers), event, details, "
    "(SELECT id FROM messages AS other WHERE cursor = messages.about) FROM messages"
)


def _details(encoded: bytes | None) -> Details:
    return stored(encoded, Details) if encoded else Details()


def _message(row: Row) -> Message:
    id_, cursor, kind, sender, to, conversation, outgoing, time, status, *verified = row[:11]
    unread, text, name, size, path, waiting, event, details, about = row[11:]
    when, saved = _EPOCH + timedelta(milliseconds=time), Path(os.fsdecode(path)) if path else None
    heading = id_.hex(), cursor, kind, sender, to, conversation, bool(outgoing), when, status
    body = bool(verified[outgoing]), bool(unread), text, name, size, saved, bool(waiting), event
    rest: tuple[Any, ...] = *astuple(_details(details)), about and about.hex()
    return Message(*heading, *body, *rest)


class Messages(Tables):
    def __init__(self, db: Database, now: float) -> None:
        super().__init__(db, now)
        self._opened: set[str] = set()
        self._timers: dict[str, TimerSetting] = {}

    # Reading. What has expired is never handed out, even before it has been erased.

    def get(self, cursor: int) -> Message | None:
        return next(iter(self.at([cursor])), None)

    def at(self, cursors: Iterable[int]) -> list[Message]:
        return self._select(f"cursor {AMONG} ORDER BY cursor", batch(cursors))

    def unread(self, conversation: str | None, after: int, limit: int) -> list[Message]:
        test = "unread AND cursor > ?2 AND (?3 IS NULL OR conversation = ?3)"
        index = "INDEXED BY messages_unread"
        clause = f"{test} ORDER BY cursor {LIMIT}"
        return self._select(clause, after, conversation, limit, index=index)

    def incoming(self, conversation: str | None, after: int, limit: int) -> list[Message]:
        test = "NOT outgoing AND cursor > ?2 AND (?3 IS NULL OR conversation = ?3)"
        return self._select(f"{test} ORDER BY cursor {LIMIT}", after, conversation, limit)

    def kinds_behind(self, conversation: str | None, cursor: int, unread: bool) -> set[str]:
        """Of later incoming messages that wait for no download."""
        sql = (
            "SELECT DISTINCT kind FROM messages WHERE cursor > ?1 AND NOT outgoing "
            "AND unread >= ?2 AND (?3 IS NULL OR conversation = ?3) "
            "AND cursor NOT IN (SELECT cursor FROM offers)"
        )
        return set(self._db.column(sql, cursor, unread, conversation))

    def waiting_files(self) -> list[Message]:
        return self._select("cursor IN (SELECT cursor FROM offers) ORDER BY cursor")

    def in_outbox(self) -> list[Message]:
        return self._select("cursor IN (SELECT cursor FROM outbox) ORDER BY cursor")

    def unconfirmed(self, before: int) -> list[int]:
        """Those from before then whose fate only another device, or an earlier one, could learn."""
        sql = "SELECT cursor FROM messages WHERE status = 'sent' AND time < ? AND cursor NOT IN"
        return self._db.column(
            f"{sql} (SELECT cursor FROM outbox WHERE cursor IS NOT NULL)", before
        )

    def unsettled(self) -> list[Message]:
        return self._select("status IN ('queued', 'sent')")

    def with_id_prefix(self, prefix: str) -> list[Message]:
        ends = (bytes.fromhex(prefix.ljust(32, digit)) for digit in "0f")
        return self._select("id BETWEEN ? AND ? ORDER BY +cursor", *ends)

    def page(
        self,
        conversation: str | None,
        search: str | None,
        after: int | None,
        before: int | None,
        limit: int | None,
    ) -> list[Message]:
        """Oldest first. A `limit` keeps the newest, unless it counts on from `after`."""
        tests = {
            "conversation = ?": conversation,
            "instr(casefold(COALESCE(text, name)), ?)": search.casefold() if search else None,
            "cursor > ?": after,
            "cursor < ?": before,
        }
        given = {test: value for test, value in tests.items() if value is not None}
        order = "DESC" if after is None else "ASC"
        clause = f"{' AND '.join(given) or 1} ORDER BY cursor {order} {LIMIT}"
        found = self._select(clause, *given.values(), -1 if limit is None else limit)
        return found[::-1] if after is None else found

    def with_key(self, key: str) -> int | None:
        return self._db.value("SELECT cursor FROM messages WHERE send_key = ?", key) or None

    def file_from(self, author: bytes, id_: bytes) -> int | None:
        sql = "SELECT cursor FROM messages WHERE author = ? AND id = ? AND kind = 'file'"
        return self._db.value(sql, author, id_) or None

    def sent_with_ids(self, ids: Iterable[bytes]) -> list[int]:
        sql = f"SELECT cursor FROM messages WHERE id {AMONG_IDS} AND outgoing"
        return self._db.column(sql, batch(ids))

    def origin(self, cursor: int) -> tuple[bytes, bytes, str]:
        """The author's fingerprint, the content's id and the sender's name."""
        return self._db.query("SELECT author, id, sender FROM messages WHERE cursor = ?", cursor)[0]

    def has_unread_notice(self, event: str, text: str, conversation: str) -> bool:
        sql = "SELECT 1 FROM messages INDEXED BY notices_unread WHERE unread AND event = ?"
        sql += " AND text = ? AND conversation = ?"
        return bool(self._db.value(sql, event, text, conversation))

    def details(self, cursors: Iterable[int]) -> dict[int, Details]:
        sql = f"SELECT cursor, details FROM messages WHERE cursor {AMONG}"
        return {cursor: _details(data) for cursor, data in self._db.query(sql, batch(cursors))}

    def expired(self) -> list[int]:
        return self._db.column("SELECT cursor FROM messages WHERE expires <= ?", self._now)

    def start_of_recent(self) -> int:
        """The cursor after which lies as much history as a new device gets."""
        sql = (
            "SELECT MIN(cursor) - 1 FROM (SELECT cursor, TOTAL(size) OVER (ORDER BY cursor DESC) "
            "AS total FROM (SELECT cursor, length(CAST(text AS BLOB)) AS size FROM messages "
            "ORDER BY cursor DESC LIMIT ?)) WHERE total <= ?"
        )
        return self._db.value(sql, _RECENT_MESSAGES, _RECENT_BYTES) or 0

    def lasting(self, after: int) -> Iterator[PastMessage]:
        """All but disappearing messages, since a copy would outlive their timer."""
        sql = (
            f"SELECT {_COLUMNS}, offer, kind = 'file' AND (SELECT answer != 'receipt' FROM seen "
            "WHERE peer = author AND seen.id = messages.id), cursor, send_key FROM messages "
            "LEFT JOIN offers USING (cursor) WHERE cursor > ? AND NOT timer AND about IS NULL "
            "ORDER BY cursor LIMIT 20"
        )
        while rows := self._db.query(sql, after):
            after = rows[-1][-2]
            for values in rows:
                fields = dict(zip(PastMessage.__struct_fields__, values, strict=True))
                flags = {flag: bool(fields[flag]) for flag in ("outgoing", "unread", "refused")}
                yield replace(PastMessage(**fields), **flags)

    def _select(self, clause: str, *values: object, index: str = "") -> list[Message]:
        sql = f"{_SELECT} {index} WHERE COALESCE(expires > ?, 1) AND {clause}"
        return [_message(row) for row in self._db.query(sql, self._now, *values)]

    # Writing

    def add(self, message: PastMessage, timer: int = 0, about: int | None = None) -> int:
        """The new message's cursor."""
        self.open_conversation(message.conversation)
        expires = self._now + timer if timer and message.status in ("sent", "delivered") else None
        sql = f"INSERT INTO messages ({_COLUMNS}, cursor, send_key, timer, expires, about)"
        values = *astuple(message)[:16], message.cursor, message.send_key, timer, expires, about
        return self._db.insert(f"{sql} VALUES ({_VALUES})", *values)

    def last_cursor(self) -> int:
        return self._db.value("SELECT seq FROM sqlite_sequence WHERE name = 'messages'") or 0

    def skip_to(self, cursor: int) -> None:
        self._db.query("DELETE FROM sqlite_sequence WHERE name = 'messages'")
        self._db.query("INSERT INTO sqlite_sequence VALUES ('messages', ?)", cursor)

    def set_details(self, changed: Mapping[int, Details]) -> None:
        alike = defaultdict(list)
        for cursor, details in changed.items():
            left = bool({*details.recipients.values()} - {"queued"})
            status = details.status if details.recipients else None
            alike[encode(details), status, left].append(cursor)
        # A sent message's timer starts when it first leaves, so that one sent offline is not lost.
        self._db.each(
            "UPDATE messages SET details = ?1, status = COALESCE(?2, status), "
            f"expires = COALESCE(expires, IIF(timer AND ?3, ?4 + timer, NULL)) "
            f"WHERE cursor {AMONG}",
            ((*key, self._now, batch(cursors)) for key, cursors in alike.items()),
        )

    def set_file(self, cursor: int, name: str, size: int) -> None:
        sql = "UPDATE messages SET name = ?, size = ? WHERE cursor = ?"
        self._db.query(sql, name, size, cursor)

    def set_path(self, cursor: int, path: Path) -> None:
        self._db.query("UPDATE messages SET path = ? WHERE cursor = ?", os.fsencode(path), cursor)

    def mark_read(self, cursors: Iterable[int]) -> None:
        """A received message's timer starts now, so that it never vanishes unseen."""
        self._db.query(
            "UPDATE messages SET unread = 0, expires = CASE WHEN timer THEN ? + timer END "
            f"WHERE cursor {AMONG} AND unread",
            *(self._now, batch(cursors)),
        )

    def delete(self, cursors: Iterable[int]) -> None:
        self._db.query(f"DELETE FROM messages WHERE cursor {AMONG}", batch(cursors))

    # Conversations

    def open_conversation(self, name: str) -> None:
        if name not in self._opened:
            self._opened.add(name)
            self._db.query("INSERT OR IGNORE INTO conversations (name) VALUES (?)", name)

    def conversations(self) -> list[Conversation]:
        """The most recently active first."""
        sql = "SELECT conversation, COUNT(*) FROM messages INDEXED BY messages_unread WHERE unread"
        unread: dict[str, int] = dict(self._db.query(f"{sql} GROUP BY 1"))
        rows = self._db.query(
            "SELECT c.name, (SELECT COALESCE(MAX(cursor), 0) FROM messages "
            "WHERE conversation = c.name), timer FROM conversations c ORDER BY 2 DESC, 1"
        )
        return [Conversation(name, unread.get(name, 0), *rest) for name, *rest in rows]

    def timer(self, conversation: str) -> TimerSetting:
        if conversation not in self._timers:
            sql = "SELECT version, timer FROM conversations WHERE name = ?"
            row = next(iter(self._db.query(sql, conversation)), (0, 0))
            self._timers[conversation] = TimerSetting(*row)
        return self._timers[conversation]

    def timer_intent(self, conversation: str) -> tuple[int, bool]:
        """The era of the user's last change, and whether that is to be made again if it loses."""
        sql = "SELECT era, insist FROM conversations WHERE name = ?"
        return next(iter(self._db.query(sql, conversation)), (0, False))

    def timers(self) -> list[tuple[str, TimerSetting]]:
        rows = self._db.query("SELECT name, version, timer FROM conversations WHERE version")
        return [(name, TimerSetting(*setting)) for name, *setting in rows]

    def set_timer(
        self, conversation: str, setting: TimerSetting, era: int | None = None, insist: bool = False
    ) -> None:
        self.open_conversation(conversation)
        self._timers[conversation] = setting
        self._db.query(
            "UPDATE conversations SET timer = ?, version = ?, era = COALESCE(?, era), insist = ? "
            "WHERE name = ?",
            *(setting.seconds, setting.version, era, insist, conversation),
        )

    def sent_at(self, cursor: int) -> tuple[str, datetime]:
        """The conversation and time of a message, even one that has expired."""
        sql = "SELECT conversation, time FROM messages WHERE cursor = ?"
        [(conversation, time)] = self._db.query(sql, cursor)
        return conversation, _EPOCH + timedelta(milliseconds=time)
