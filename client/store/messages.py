"""Store the messages."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import MAXYEAR, MINYEAR, UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from ecmsg import words
from ecmsg.client.files.excluding import Rules
from ecmsg.client.records import Message
from ecmsg.client.store import rows
from ecmsg.client.store.conversations import Conversations
from ecmsg.client.store.database import AMONG, AMONG_IDS, LIMIT, Database, Tables, batch, stored
from ecmsg.protocol.amendments import Original
from ecmsg.protocol.content import Ref
from ecmsg.protocol.encoding import MAX_COUNT, Record, encode
from ecmsg.protocol.snapshot import PAGE_LENGTH, Details, PastMessage

# The fields up to `details` are columns of the same names.
_PLAIN_FIELDS = PastMessage.__struct_fields__[: PastMessage.__struct_fields__.index("details") + 1]
_COLUMNS = ", ".join(_PLAIN_FIELDS)
_FLAGS = "outgoing", "unread", "refused", "deleted"
_RECENT_MESSAGES = 2000
_RECENT_BYTES = 16 * 2**20
_MAX_SEARCH_WORDS = 50
# A file's time starts once it is saved, or so long after a download that nobody goes on with.
_HOLD_SECONDS = 86400
_DOWNLOADING = (
    "EXISTS (SELECT 1 FROM transfers WHERE cursor = messages.cursor AND state != 'needs_user' "
    "AND (folder IS NOT NULL OR owes_notice))"
)
# SQLite folds plain ASCII by itself, far faster.
_SAID = "COALESCE(text, name)"
_BYTES = f"CAST({_SAID} AS BLOB)"
_IS_ASCII = f"length({_SAID}) = length({_BYTES})"
_HAS_WORD = f"instr(IIF({_IS_ASCII} IS NOT 0, lower({_SAID}), folded({_BYTES})), ?)"


class Search(Struct, frozen=True):
    conversation: str | None = None
    words: str | None = None
    sender: str | None = None
    since: datetime | None = None
    # Whether to include the notices of changes to other messages.
    changes: bool = True
    until: datetime | None = None
    # Whether to include nothing but files.
    files: bool = False


class SentFrom(Record, frozen=True):
    """This says where a file or a folder lay when it was sent, and how it stood."""

    path: bytes
    stamp: bytes
    exclude: Rules
    # That of a file that was itself received.
    hash: bytes = b""


class Origin(NamedTuple):
    # The fingerprint of the sender's card.
    author: bytes
    id: bytes
    sender: str


class Revision(NamedTuple):
    """This is what a change to a message must know of it."""

    original: Original
    timer: int
    # That of its latest edit, or 0.
    version: int


def _milliseconds(moment: datetime) -> float:
    """Convert a moment. The system cannot do that for local times near the calendar's ends."""
    if not MINYEAR < moment.year < MAXYEAR:
        moment = moment.replace(tzinfo=UTC)
    return moment.timestamp() * 1000


class Messages(Tables):
    def __init__(self, db: Database, now: float) -> None:
        super().__init__(db, now)
        self.conversations = Conversations(db, now)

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
        test = "NOT (outgoing OR deleted) AND cursor > ?2 AND (?3 IS NULL OR conversation = ?3)"
        return self._select(f"{test} ORDER BY cursor {LIMIT}", after, conversation, limit)

    def nth_incoming(
        self, conversation: str | None, after: int, number: int, unread: bool
    ) -> int | None:
        """Return the cursor of the last message that a reader of so many would be handed."""
        test = "unread" if unread else "NOT (outgoing OR deleted)"
        sql = (
            f"SELECT cursor FROM messages WHERE {test} AND cursor > ?1 "
            "AND (?2 IS NULL OR conversation = ?2) ORDER BY cursor LIMIT 1 OFFSET 0 + ?3"
        )
        return self._db.value(sql, after, conversation, min(number, MAX_COUNT) - 1) or None

    def kinds_behind(self, conversation: str | None, cursor: int, unread: bool) -> set[str]:
        """Return the kinds of the later incoming messages that wait for no download."""
        sql = (
            "SELECT DISTINCT kind FROM messages WHERE cursor > ?1 AND NOT outgoing "
            "AND unread >= ?2 AND (?3 IS NULL OR conversation = ?3) "
            "AND NOT EXISTS (SELECT 1 FROM transfers WHERE cursor = messages.cursor)"
        )
        return set(self._db.column(sql, cursor, unread, conversation))

    def with_saved_files(self, cursors: Iterable[int]) -> list[Message]:
        """Return those of these messages that have a file on disk, even if they have expired."""
        sql = f"{rows.SELECT} WHERE cursor IN (SELECT value FROM json_each(?2)) AND path NOT NULL"
        return list(map(rows.message, self._db.query(sql, self._now, batch(cursors))))

    def waiting_files(self) -> list[Message]:
        return self._select("cursor IN (SELECT cursor FROM transfers) ORDER BY cursor")

    def in_outbox(self) -> list[Message]:
        return self._select("cursor IN (SELECT cursor FROM outbox) ORDER BY cursor")

    def unconfirmed(self, before: int) -> list[int]:
        """List the messages from before then whose fate only another device could learn."""
        return self._db.column(
            "SELECT cursor FROM messages WHERE status IN ('queued', 'sent') AND time < ? "
            "AND cursor NOT IN (SELECT cursor FROM outbox WHERE cursor IS NOT NULL)",
            before,
        )

    def unsettled(self) -> list[Message]:
        return self._select("status IN ('queued', 'sent')")

    def with_id_prefix(self, prefix: str) -> list[Message]:
        ends = (bytes.fromhex(prefix.ljust(32, digit)) for digit in "0f")
        return self._select("id BETWEEN ? AND ? ORDER BY +cursor", *ends)

    def page(
        self, search: Search, after: int | None, before: int | None, limit: int | None
    ) -> list[Message]:
        """Return the matching messages, oldest first.

        A `limit` keeps the newest, unless it counts on from `after`.
        """
        wanted = sorted(set(words.folded(search.words or "").split()), key=len, reverse=True)
        tests = [
            ("conversation = ?", search.conversation),
            ("sender = ? AND kind != 'notice'", search.sender),
            ("time >= ?", search.since and _milliseconds(search.since)),
            ("time < ?", search.until and _milliseconds(search.until)),
            ("kind = 'file' AND NOT deleted AND ?", search.files or None),
            ("about IS NULL AND ?", True if wanted or not search.changes else None),
            ("cursor > ?", after),
            ("cursor < ?", before),
            *((_HAS_WORD, word) for word in wanted[:_MAX_SEARCH_WORDS]),
        ]
        given = [(test, value) for test, value in tests if value is not None]
        where, order = " AND ".join(t for t, _ in given) or 1, "DESC" if after is None else "ASC"
        values = *(value for _, value in given), -1 if limit is None else limit
        found = self._select(f"{where} ORDER BY cursor {order} {LIMIT}", *values)
        return found[::-1] if after is None else found

    def find(self, message: Ref) -> int | None:
        sql = "SELECT cursor FROM messages WHERE id = ? AND author = ?"
        return self._db.value(sql, message.id, message.author) or None

    def refs(self, cursors: Iterable[int]) -> list[Ref]:
        sql = f"SELECT author, id FROM messages WHERE cursor {AMONG} AND kind != 'notice'"
        return [Ref(*row) for row in self._db.query(sql, batch(cursors))]

    def revision(self, cursor: int) -> Revision:
        sql = "SELECT id, kind, time, reply, timer, edited FROM messages WHERE cursor = ?"
        [(id_, kind, time, reply, timer, edited)] = self._db.query(sql, cursor)
        return Revision(Original(id_, kind, time, rows.unpacked(reply)), timer, edited)

    def changed(
        self, author: bytes, conversations: Iterable[str], limit: int, *, deleted: bool
    ) -> list[int]:
        """List the author's deleted, or else edited, messages there, the newest first."""
        sql = (
            "SELECT cursor FROM messages INDEXED BY messages_changed WHERE (edited OR deleted) "
            f"AND deleted = ? AND author = ? AND conversation {AMONG} ORDER BY cursor DESC {LIMIT}"
        )
        return self._db.column(sql, deleted, author, batch(conversations), limit)

    def in_conversation(self, name: str, read_until: int | None = None) -> list[int]:
        sql = "SELECT cursor FROM messages WHERE conversation = ?1"
        test = "(?2 IS NULL OR (time <= ?2 AND NOT unread))"
        return self._db.column(f"{sql} AND {test} ORDER BY cursor", name, read_until)

    def with_key(self, key: str, conversation: str) -> int | None:
        sql = "SELECT cursor FROM messages WHERE send_key = ? AND conversation = ?"
        return self._db.value(sql, key, conversation) or None

    def sent_with_ids(self, ids: Iterable[bytes]) -> list[int]:
        sql = f"SELECT cursor FROM messages WHERE id {AMONG_IDS} AND outgoing"
        return self._db.column(sql, batch(ids))

    def origin(self, cursor: int) -> Origin:
        [row] = self._db.query("SELECT author, id, sender FROM messages WHERE cursor = ?", cursor)
        return Origin(*row)

    def has_unread_notice(self, event: str, text: str, conversation: str) -> bool:
        sql = "SELECT 1 FROM messages INDEXED BY notices_unread WHERE unread AND event = ?"
        sql += " AND text = ? AND conversation = ?"
        return bool(self._db.value(sql, event, text, conversation))

    def details(self, cursors: Iterable[int]) -> dict[int, Details]:
        sql = f"SELECT cursor, details FROM messages WHERE cursor {AMONG}"
        return {cursor: rows.details(data) for cursor, data in self._db.query(sql, batch(cursors))}

    def sent_from(self, cursor: int) -> SentFrom | None:
        encoded = self._db.value("SELECT sent_from FROM messages WHERE cursor = ?", cursor)
        return stored(encoded, SentFrom) if encoded else None

    def sent_at(self, cursor: int) -> tuple[str, datetime]:
        """Return the conversation and time of a message, even one that has expired."""
        sql = "SELECT conversation, time FROM messages WHERE cursor = ?"
        [(conversation, time)] = self._db.query(sql, cursor)
        return conversation, rows.EPOCH + timedelta(milliseconds=time)

    def expired(self) -> list[int]:
        return self._db.column("SELECT cursor FROM messages WHERE expires <= ?", self._now)

    def start_of_recent(self) -> int:
        """Return the cursor after which lies as much history as a new device gets."""
        sql = (
            "SELECT MIN(cursor) - 1 FROM (SELECT cursor, TOTAL(size) OVER (ORDER BY cursor DESC) "
            "AS total FROM (SELECT cursor, length(CAST(text AS BLOB)) AS size FROM messages "
            "ORDER BY cursor DESC LIMIT ?)) WHERE total <= ?"
        )
        return self._db.value(sql, _RECENT_MESSAGES, _RECENT_BYTES) or 0

    def lasting(self, after: int) -> Iterator[PastMessage]:
        """Yield all but the disappearing messages, since a copy would outlive their timer."""
        sql = (
            f"SELECT {_COLUMNS}, (SELECT offer FROM transfers WHERE cursor = m.cursor), "
            "kind = 'file' AND (SELECT answer != 'receipt' FROM seen "
            "WHERE peer = author AND seen.id = m.id), cursor, send_key, reply, edited, deleted, "
            f"{rows.MARKS} FROM messages m "
            "WHERE cursor > ? AND NOT timer AND about IS NULL ORDER BY cursor LIMIT 20"
        )
        while page := self._db.query(sql, after):
            for values in page:
                fields = dict(zip(PastMessage.__struct_fields__, values, strict=True))
                fields |= {flag: bool(fields[flag]) for flag in _FLAGS}
                # Others decide how many marks there are. Reactions are kept first.
                marks = sorted(rows.marks(fields["marks"]), key=lambda mark: not mark.emoji)
                fields |= {"reply": rows.unpacked(fields["reply"]), "marks": marks[:PAGE_LENGTH]}
                after = fields["cursor"]
                yield PastMessage(**fields)

    def _select(self, clause: str, *values: object, index: str = "") -> list[Message]:
        sql = f"{rows.SELECT} {index} WHERE COALESCE(expires > ?1, 1) AND {clause}"
        return list(map(rows.message, self._db.query(sql, self._now, *values)))

    # Writing

    def add(
        self,
        message: PastMessage,
        timer: int = 0,
        about: int | None = None,
        mentioned: bool = False,
    ) -> int:
        """Store a message, and return its cursor."""
        self.conversations.open(message.conversation)
        running = timer and not message.unread and message.status != "queued"
        more = {
            "cursor": message.cursor,
            "send_key": message.send_key,
            "reply": rows.packed(message.reply),
            "edited": message.edited,
            "deleted": message.deleted,
            "timer": timer,
            "expires": self._now + timer if running else None,
            "about": about,
            "mentioned": mentioned,
        }
        values = *(getattr(message, name) for name in _PLAIN_FIELDS), *more.values()
        sql = f"INSERT INTO messages ({_COLUMNS}, {', '.join(more)})"
        return self._db.insert(f"{sql} VALUES ({', '.join('?' * len(values))})", *values)

    def edit(self, cursor: int, version: int, text: str, mentioned: bool) -> None:
        sql = "UPDATE messages SET edited = ?, text = ?, mentioned = ? WHERE cursor = ?"
        self._db.query(sql, version, text, mentioned, cursor)
        self._db.query("DELETE FROM messages WHERE about = ? AND event = 'edited'", cursor)

    def blank(self, cursor: int) -> None:
        """Remove all that can be read of a message. It keeps its place, and how it fared."""
        self.mark_read([cursor])
        self._db.query(
            "UPDATE messages SET deleted = 1, edited = 0, mentioned = 0, reply = NULL, "
            "path = NULL, sent_from = NULL, text = IIF(kind = 'text', '', NULL), "
            "name = IIF(kind = 'file', '', NULL), "
            "size = IIF(kind = 'file', 0, NULL) WHERE cursor = ?",
            cursor,
        )
        self._db.query("DELETE FROM messages WHERE about = ?", cursor)

    def delete_notices(self, about: int, event: str, sender: str) -> None:
        sql = "DELETE FROM messages WHERE about = ? AND event = ? AND sender = ?"
        self._db.query(sql, about, event, sender)

    def date_notices(self, after: int, time: int) -> None:
        sql = "UPDATE messages SET time = ? WHERE cursor > ? AND kind = 'notice'"
        self._db.query(sql, time, after)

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

    def rename_conversation(self, old: str, new: str) -> None:
        self.conversations.rename(old, new)
        sql = "UPDATE messages SET conversation = ?1, recipient = ?1 WHERE conversation = ?2"
        self._db.query(sql, new, old)
