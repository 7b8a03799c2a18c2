"""Store the messages."""

import os
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import cache, cached_property
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ecmsg.client.files.excluding import Rules
from ecmsg.client.models import Message
from ecmsg.client.store import rows
from ecmsg.client.store.conversations import Conversations
from ecmsg.client.store.database import AMONG, LIMIT, Database, Tables, batch, stored
from ecmsg.client.store.deliveries import Deliveries
from ecmsg.client.store.strangers import Strangers
from ecmsg.protocol.amendments import Original
from ecmsg.protocol.backfill import DELETED
from ecmsg.protocol.content import Ref
from ecmsg.protocol.encoding import ID_SIZE, MAX_COUNT, Record, encode
from ecmsg.protocol.facts import EDITED
from ecmsg.protocol.snapshot import Details, PastMessage

# The third parameter names a conversation, or is NULL for all of them.
_IN_ANY_OR_ONE = f"(?3 IS NULL OR conversation = {rows.NUMBER_OF.format('?3')})"
_FIRST_HAND = "backfilled_by IS NULL"
_CHANGED_BY = "FROM messages INDEXED BY messages_changed WHERE (edited OR deleted) AND author = ?"
_INCOMING = f"NOT (outgoing OR deleted) AND {_FIRST_HAND}"
# A file's time starts once it is saved, or so long after a download that nobody goes on with.
_HOLD_SECONDS = 86400
_DOWNLOADING = (
    "EXISTS (SELECT 1 FROM transfers WHERE cursor = messages.cursor AND state != 'needs_user' "
    "AND (folder IS NOT NULL OR owes_notice))"
)


_plain_fields = attrgetter(*rows.PLAIN_FIELDS)


@cache
def _insertion(*more: str) -> str:
    columns = (*rows.PLAIN_FIELDS, *more)
    return f"INSERT INTO messages ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"


class SentFrom(Record, frozen=True):
    """Where a file or a folder lay when it was sent, and how it stood."""

    path: bytes
    stamp: bytes
    exclude: Rules
    # That of a file that was itself received.
    hash: bytes = b""
    compress: bool = True


class Origin(NamedTuple):
    # The fingerprint of the sender's card.
    author: bytes
    id: bytes
    sender: str


class Revision(NamedTuple):
    """What a change to a message must know of it."""

    original: Original
    timer: int
    # That of its latest edit, or 0.
    version: int


class Messages(Tables):
    def __init__(self, db: Database, now: float) -> None:
        super().__init__(db, now)
        self.conversations, self._deliveries = Conversations(db, now), Deliveries(db, now)

    # Reading. What has expired is never handed out, even before it has been erased.

    def get(self, cursor: int) -> Message | None:
        return next(iter(self.at([cursor])), None)

    def named(self, message: Ref) -> Message | None:
        return self.get(cursor) if (cursor := self.find(message)) else None

    def at(self, cursors: Iterable[int]) -> list[Message]:
        return self.select(f"cursor {AMONG} ORDER BY cursor", batch(cursors))

    def unread(self, conversation: str | None, after: int, limit: int) -> list[Message]:
        test = f"unread AND cursor > ?2 AND {_IN_ANY_OR_ONE}"
        index = "INDEXED BY messages_unread"
        clause = f"{test} ORDER BY cursor {LIMIT}"
        return self.select(clause, after, conversation, limit, index=index)

    def incoming(self, conversation: str | None, after: int, limit: int) -> list[Message]:
        test = f"{_INCOMING} AND cursor > ?2 AND {_IN_ANY_OR_ONE}"
        return self.select(f"{test} ORDER BY cursor {LIMIT}", after, conversation, limit)

    def nth_incoming(
        self, conversation: str | None, after: int, number: int, unread: bool
    ) -> int | None:
        """Return the cursor of the last message that a reader of so many would be handed."""
        test = "unread" if unread else _INCOMING
        sql = (
            f"SELECT cursor FROM messages WHERE {test} AND cursor > ?1 "
            f"AND {_IN_ANY_OR_ONE} ORDER BY cursor LIMIT 1 OFFSET 0 + ?2"
        )
        return self._db.value(sql, after, min(number, MAX_COUNT) - 1, conversation) or None

    def kinds_behind(self, conversation: str | None, cursor: int, unread: bool) -> set[str]:
        """Return the kinds of the later incoming messages that wait for no download."""
        sql = (
            "SELECT DISTINCT kind FROM messages WHERE cursor > ?1 AND NOT outgoing "
            f"AND {_FIRST_HAND} AND unread >= ?2 AND {_IN_ANY_OR_ONE} "
            "AND NOT EXISTS (SELECT 1 FROM transfers WHERE cursor = messages.cursor)"
        )
        return set(self._db.column(sql, cursor, unread, conversation))

    def with_saved_files(self, cursors: Iterable[int]) -> list[Message]:
        """Return those of these messages that have a file on disk, even if they have expired."""
        sql = f"{rows.SELECT} WHERE cursor IN (SELECT value FROM json_each(?2)) AND path NOT NULL"
        return list(map(rows.message, self._db.query(sql, self._now, batch(cursors))))

    def waiting_files(self) -> list[Message]:
        return self.select("cursor IN (SELECT cursor FROM transfers) ORDER BY cursor")

    def in_outbox(self) -> list[Message]:
        return self.select("cursor IN (SELECT cursor FROM outbox) ORDER BY cursor")

    def unsettled(self) -> list[Message]:
        """List the messages that are on their way to somebody, but not through the outbox."""
        return self.select(
            "outgoing AND id IN (SELECT content_id FROM deliveries "
            "WHERE item IS NULL AND status IN ('queued', 'sent')) ORDER BY +cursor"
        )

    def with_id_prefix(self, prefix: str) -> list[Message]:
        ends = (bytes.fromhex(prefix.ljust(32, digit)) for digit in "0f")
        return self.select("id BETWEEN ? AND ? ORDER BY +cursor", *ends)

    def find(self, message: Ref, *, backfilled: bool | None = None) -> int | None:
        """Return its cursor. With `backfilled`, it must be so, or must not."""
        if backfilled and not self._any_backfilled:
            return None
        sql = "SELECT cursor FROM messages WHERE id = ? AND author = ?"
        sql += " AND COALESCE((backfilled_by NOT NULL) = ?, 1)"
        return self._db.value(sql, message.id, message.author, backfilled) or None

    @cached_property
    def _any_backfilled(self) -> bool:
        """Most stores have none, which spares each new message a search."""
        return bool(self._db.query("SELECT 1 FROM messages WHERE backfilled_by NOT NULL LIMIT 1"))

    def refs(self, cursors: Iterable[int]) -> list[Ref]:
        sql = f"SELECT author, id FROM messages WHERE cursor {AMONG} AND kind != 'notice'"
        return [Ref(*row) for row in self._db.query(sql, batch(cursors))]

    def revision(self, cursor: int) -> Revision:
        sql = "SELECT id, kind, time, reply, timer, edited FROM messages WHERE cursor = ?"
        [(id_, kind, time, reply, timer, edited)] = self._db.query(sql, cursor)
        return Revision(Original(id_, kind, time, rows.unpacked(reply)), timer, edited)

    def version(self, cursor: int) -> int:
        """Return the version of a message's delete, or else of its latest edit, or 0."""
        sql = "SELECT IIF(deleted, ?, edited) FROM messages WHERE cursor = ?"
        return int(self._db.value(sql, DELETED, cursor))

    def secret(self, cursor: int) -> bytes | None:
        return self._db.value("SELECT secret FROM messages WHERE cursor = ?", cursor) or None

    def edited(self, author: bytes, conversations: Iterable[str]) -> list[int]:
        """List the author's edited messages there, the latest edit first, and copies last."""
        sql = (
            f"SELECT cursor {_CHANGED_BY} AND NOT deleted "
            f"AND conversation IN (SELECT n FROM conversations WHERE name {AMONG}) "
            f"ORDER BY {_FIRST_HAND} DESC, edited DESC, cursor DESC"
        )
        return self._db.column(sql, author, batch(conversations))

    def behind_their_edits(self) -> list[int]:
        """List the messages of ours that lack an edit of which the account's facts tell."""
        return self._db.column(
            "SELECT cursor FROM facts CROSS JOIN messages INDEXED BY messages_by_id "
            f"ON id = from_hex(substr(subject, -{2 * ID_SIZE})) "
            "WHERE scope = '' AND setting = ? AND subject = lower(hex(author) || hex(id)) "
            "AND version > edited AND kind = 'text' AND NOT deleted",
            EDITED.name,
        )

    def deleted(self, author: bytes, conversation: str) -> dict[int, bytes]:
        """Return the author's deleted messages there, as ids by cursor."""
        sql = f"SELECT cursor, id {_CHANGED_BY} AND deleted AND {rows.IN_CONVERSATION}"
        return dict(self._db.query(sql, author, conversation))

    def in_conversation(self, name: str, read_until: int | None = None) -> list[int]:
        sql = f"SELECT cursor FROM messages WHERE {rows.IN_CONVERSATION}"
        test = "(?2 IS NULL OR (time <= ?2 AND NOT unread))"
        return self._db.column(f"{sql} AND {test} ORDER BY cursor", name, read_until)

    def with_key(self, key: str, conversation: str) -> int | None:
        sql = f"SELECT cursor FROM messages WHERE send_key = ? AND {rows.IN_CONVERSATION}"
        sql += " AND COALESCE(expires > ?, 1)"
        return self._db.value(sql, key, conversation, self._now) or None

    def tagged(self, author: bytes, conversation: str, tag: bytes, time: int) -> list[Message]:
        """List the messages with this tag whose timers, counted from their sending, run then."""
        test = f"{rows.IN_CONVERSATION} AND author = ? AND time + 1000 * timer > ?"
        return self.select(f"{test} AND instr(details, ?)", conversation, author, time, tag)

    def sent_with_id(self, id_: bytes) -> int | None:
        sql = f"SELECT cursor FROM messages WHERE id = ? AND outgoing AND {_FIRST_HAND}"
        return self._db.value(sql, id_) or None

    def origin(self, cursor: int) -> Origin:
        [row] = self._db.query("SELECT author, id, sender FROM messages WHERE cursor = ?", cursor)
        return Origin(*row)

    def has_written_in(self, conversation: str) -> bool:
        sql = f"SELECT 1 FROM messages WHERE {rows.IN_CONVERSATION} AND outgoing AND {_FIRST_HAND}"
        return bool(self._db.value(f"{sql} LIMIT 1", conversation))

    def has_unread_notice(self, event: str, text: str, conversation: str) -> bool:
        sql = "SELECT 1 FROM messages INDEXED BY notices_unread WHERE unread AND event = ?"
        sql += f" AND text = ? AND {rows.IN_CONVERSATION}"
        return bool(self._db.value(sql, event, text, conversation))

    def details(self, cursor: int) -> Details:
        """Return a message's details, without its recipients."""
        return rows.details(self._db.value("SELECT details FROM messages WHERE cursor = ?", cursor))

    def sent_from(self, cursor: int) -> SentFrom | None:
        encoded = self._db.value("SELECT sent_from FROM messages WHERE cursor = ?", cursor)
        return stored(encoded, SentFrom) if encoded else None

    def sent_at(self, cursor: int) -> tuple[str, datetime]:
        """Return the conversation and time of a message, even one that has expired."""
        sql = f"SELECT {rows.CONVERSATION}, time FROM messages m WHERE cursor = ?"
        [(conversation, time)] = self._db.query(sql, cursor)
        return conversation, rows.EPOCH + timedelta(milliseconds=time)

    def expired(self) -> list[int]:
        return self._db.column("SELECT cursor FROM messages WHERE expires <= ?", self._now)

    def select(self, clause: str, *values: object, index: str = "") -> list[Message]:
        sql = f"{rows.SELECT} {index} WHERE COALESCE(expires > ?1, 1) AND {clause}"
        found = map(rows.message, self._db.query(sql, self._now, *values))
        return list(map(Strangers(self._db, self._now).marked, found))

    # Writing

    def add(
        self,
        message: PastMessage,
        timer: int = 0,
        about: int | None = None,
        mentioned: bool = False,
    ) -> int:
        """Store a message, and return its cursor."""
        if message.send_key:  # One that has expired may not have been erased yet.
            sql = "UPDATE messages SET send_key = NULL WHERE send_key = ? AND expires <= ?"
            self._db.query(sql, message.send_key, self._now)
        if message.backfilled_by:
            self._any_backfilled = True
            if message.stands_before is None:
                message = replace(message, stands_before=self.last_cursor() + 1)
        details = message.details
        if details and message.outgoing:
            details = encode(self._deliveries.take_from(message.id, rows.details(details)))
        running = timer and not message.unread and message.status != "queued"
        more = {
            "conversation": self.conversations.open(message.conversation),
            "details": details,
            "reply": rows.packed(message.reply),
            "timer": timer,
            "expires": self._now + timer if running else None,
            "about": about,
            "mentioned": mentioned,
        }
        return self._db.insert(_insertion(*more), *_plain_fields(message), *more.values())

    def edit(self, cursor: int, version: int, text: str | None, mentioned: bool) -> None:
        sql = "UPDATE messages SET edited = ?, text = ?, mentioned = ? WHERE cursor = ?"
        self._db.query(sql, version, text, mentioned, cursor)
        self._db.query("DELETE FROM messages WHERE about = ? AND event = 'edited'", cursor)

    def rename(self, cursor: int, id_: bytes, secret: bytes | None) -> None:
        sql = "UPDATE messages SET id = ?, secret = ? WHERE cursor = ?"
        self._db.query(sql, id_, secret, cursor)

    def give_anew(self, cursor: int, message: PastMessage, mentioned: bool) -> None:
        """Put another's word, or a later one, in the place of a backfilled message."""
        self.edit(cursor, message.edited, message.text, mentioned)
        sql = "UPDATE messages SET backfilled_by = ?, reply = ?, secret = IFNULL(secret, ?)"
        given = message.backfilled_by, rows.packed(message.reply), message.secret
        self._db.query(f"{sql} WHERE cursor = ?", *given, cursor)

    def blank(self, cursor: int) -> None:
        """Remove all that can be read of a message. It keeps its place, and how it fared."""
        self.mark_read([cursor])
        self._db.query(
            "UPDATE messages SET deleted = 1, edited = 0, mentioned = 0, reply = NULL, "
            "secret = NULL, path = NULL, sent_from = NULL, text = IIF(kind = 'text', '', NULL), "
            "name = IIF(kind = 'file', '', NULL), "
            "size = IIF(kind = 'file', 0, NULL) WHERE cursor = ?",
            cursor,
        )
        self._db.query("DELETE FROM messages WHERE about = ?", cursor)

    def delete_notices(self, about: int, event: str, sender: str | None = None) -> None:
        sql = "DELETE FROM messages WHERE about = ? AND event = ? AND IFNULL(sender = ?, 1)"
        self._db.query(sql, about, event, sender)

    def date_notices(self, after: int, time: int) -> None:
        sql = "UPDATE messages SET time = ? WHERE cursor > ? AND kind = 'notice'"
        self._db.query(sql, time, after)

    def last_cursor(self) -> int:
        return self._db.value("SELECT seq FROM sqlite_sequence WHERE name = 'messages'") or 0

    def skip_to(self, cursor: int) -> None:
        self._db.query("DELETE FROM sqlite_sequence WHERE name = 'messages'")
        self._db.query("INSERT INTO sqlite_sequence VALUES ('messages', ?)", cursor)

    def change_details(self, cursor: int, **changes: object) -> None:
        encoded = encode(replace(self.details(cursor), **changes))
        self._db.query("UPDATE messages SET details = ? WHERE cursor = ?", encoded, cursor)

    def start_timers(self, cursors: Iterable[int]) -> None:
        """Start the timers of sent messages that have left, so that none is lost while offline."""
        sql = f"UPDATE messages SET expires = ? + timer WHERE cursor {AMONG} AND timer"
        self._db.query(f"{sql} AND expires IS NULL", self._now, batch(cursors))

    def set_timer(self, cursor: int, seconds: int) -> None:
        """Change the timer of a message that has not left."""
        sql = "UPDATE messages SET timer = ?, expires = NULL WHERE cursor = ?"
        self._db.query(sql, seconds, cursor)

    def take_key(self, cursor: int) -> str | None:
        """Return the key that the message was sent with, and free it for another."""
        key: str | None = self._db.value("SELECT send_key FROM messages WHERE cursor = ?", cursor)
        self._db.query("UPDATE messages SET send_key = NULL WHERE cursor = ?", cursor)
        return key

    def set_file(self, cursor: int, name: str, size: int) -> None:
        sql = "UPDATE messages SET name = ?, size = ? WHERE cursor = ?"
        self._db.query(sql, name, size, cursor)

    def set_path(self, cursor: int, path: Path) -> None:
        """Record where a file is saved. The path was free, so any earlier file there has gone."""
        sql = "UPDATE messages SET path = IIF(cursor = ?2, ?1, NULL) WHERE cursor = ?2 OR path = ?1"
        self._db.query(sql, os.fsencode(path), cursor)

    def set_sent_from(self, cursor: int, source: SentFrom) -> None:
        self._db.query("UPDATE messages SET sent_from = ? WHERE cursor = ?", encode(source), cursor)

    def mark_read(self, cursors: Iterable[int]) -> list[tuple[Ref, str | None]]:
        """Mark messages read. That starts their timers, so that none vanishes unseen.

        Return those that our other devices have too, each with its sender if it has one.
        """
        marked = self._db.query(
            "UPDATE messages SET unread = 0, "
            f"expires = CASE WHEN timer THEN ? + timer + {_HOLD_SECONDS} * {_DOWNLOADING} END "
            f"WHERE cursor {AMONG} AND unread RETURNING author, id, kind, about, sender",
            *(self._now, batch(cursors)),
        )
        return [
            (Ref(author, id_), None if about else sender)
            for author, id_, kind, about, sender in marked
            if kind != "notice" or about
        ]

    def hold_timer(self, cursor: int) -> None:
        """Keep a running timer from ending a download that has begun."""
        sql = "UPDATE messages SET expires = ? + timer WHERE cursor = ? AND expires IS NOT NULL"
        self._db.query(sql, self._now + _HOLD_SECONDS, cursor)

    def resume_timer(self, cursor: int) -> None:
        """Give a message that was held its whole time, from now."""
        sql = "UPDATE messages SET expires = MIN(expires, ? + timer) WHERE cursor = ?"
        self._db.query(sql, self._now, cursor)

    def delete(self, cursors: Iterable[int]) -> None:
        self._db.query(f"DELETE FROM messages WHERE cursor {AMONG}", batch(cursors))
