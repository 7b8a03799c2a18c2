"""Store the backfills that are under way, and what lets an author's changes follow them."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from ecmsg.client.store import rows
from ecmsg.client.store.conversations import number_for
from ecmsg.client.store.database import LIMIT, Tables
from ecmsg.protocol.content import Ref
from ecmsg.protocol.facts import EDITED, ERASED, TRUST, WITHDRAWN

# A message of ours that was called off, or has reached nobody, was never said.
_DELIVERY = f"SELECT 1 FROM deliveries WHERE content_id = m.id AND {rows.IS_SHOWN}"
_WAS_SAID = (
    f"(NOT outgoing OR NOT EXISTS ({_DELIVERY}) OR "
    f"EXISTS ({_DELIVERY} AND status IN ('sent', 'delivered')) AND "
    f"NOT EXISTS ({_DELIVERY} AND reason IN ('cancelled', 'interrupted')))"
)
# A backfilled message may be for a key that this device never knew, and so never saw replaced.
_KEY_SINCE = (
    "IIF(backfilled_by IS NULL, ?4, (SELECT IFNULL(MAX(version), 0) FROM facts "
    f"WHERE (scope, setting, subject) = ('', '{TRUST.name}', ?1)))"
)
_WAS_WITH_KEY = (
    "IIF(outgoing, COALESCE((SELECT fingerprint = ?3 FROM deliveries WHERE content_id = m.id "
    f"AND name = ?1), time > {_KEY_SINCE}), author = ?3)"
)
# A store that has come from a backup may hold a text that was changed or erased after that.
_IS_CURRENT = (
    f"NOT EXISTS (SELECT 1 FROM facts WHERE scope = '' AND setting IN ('{EDITED.name}', "
    f"'{WITHDRAWN.name}', '{ERASED.name}') AND subject = lower(hex(m.author) || hex(m.id)) "
    f"AND (setting != '{EDITED.name}' OR version > m.edited))"
)
# About how many bytes its words and its reactions come to.
_SIZE = (
    "length(CAST(COALESCE(text, name) AS BLOB)) + IFNULL(length(details), 0) + "
    "64 * (SELECT COUNT(*) FROM marks k WHERE k.id = m.id AND k.author = m.author AND emoji != '')"
)
# Its parameters are the fields of a `Scope`.
_IN_SCOPE = (
    f"messages m INDEXED BY conversations_in_order "
    f"WHERE conversation = {rows.NUMBER_OF.format('?1')} "
    f"AND time >= ?2 AND {rows.CAN_BE_GIVEN} AND {_IS_CURRENT} AND {_WAS_SAID} "
    f"AND (?3 IS NULL OR {_WAS_WITH_KEY})"
)
_SAID_IN = f"messages WHERE {rows.IN_CONVERSATION} AND kind != 'notice'"


class Scope(NamedTuple):
    """Which messages of a conversation are given."""

    conversation: str
    since: int
    # Between two people: the other's key, and the time up to which they may have had another.
    fingerprint: bytes | None = None
    key_since: int = -1


class Unfinished(NamedTuple):
    """How far a backfill of one conversation for one holder has come."""

    name: str
    conversation: str
    fingerprint: bytes
    since: int
    reached: str
    until: str


class Listed(NamedTuple):
    cursor: int
    place: str
    author: bytes
    id: bytes
    version: int
    size: int


class UnderWay(NamedTuple):
    """The pages for one name that have no receipt yet."""

    pages: int
    size: int
    undeposited: int


class Backfills(Tables):
    # What can be given

    def count(self, scope: Scope) -> int:
        return int(self._db.value(f"SELECT COUNT(*) FROM {_IN_SCOPE}", *scope))

    def has_any(self, conversation: str) -> bool:
        return bool(self._db.value(f"SELECT 1 FROM {_IN_SCOPE} LIMIT 1", *Scope(conversation, 0)))

    def listed(self, scope: Scope, after: str, until: str, limit: int) -> list[Listed]:
        sql = (
            f"SELECT cursor, place, author, id, edited, {_SIZE} "
            f"FROM {_IN_SCOPE} AND place > ?5 AND place <= ?6 ORDER BY place {LIMIT}"
        )
        return [Listed(*row) for row in self._db.query(sql, *scope, after, until, limit)]

    def files(self, scope: Scope) -> list[int]:
        sql = f"SELECT cursor FROM {_IN_SCOPE} AND kind = 'file' ORDER BY place"
        return self._db.column(sql, *scope)

    def noticed_joining(self, conversation: str, name: str) -> int:
        """Return the time of the last notice that the name was added, or 0."""
        sql = (
            f"SELECT MAX(time) FROM messages WHERE conversation = {rows.NUMBER_OF.format('?1')} "
            "AND event = 'group_changed' AND (instr(text, ' added ' || ?2 || '.') "
            "OR instr(text, ' added ' || ?2 || ' again') "
            "OR instr(' ' || text, ' ' || ?2 || ' was added'))"
        )
        return self._db.value(sql, conversation, name) or 0

    # Those under way

    def begin(self, name: str, fingerprint: bytes, scope: Scope) -> None:
        """Begin one that ends with the latest message. It takes in any that is unfinished."""
        self._db.query(
            "INSERT INTO backfills SELECT ?1, ?2, ?3, ?4, '', MAX(place) FROM messages "
            "WHERE conversation = ?2 ON CONFLICT DO UPDATE SET reached = '', "
            "until = excluded.until, since = IIF(fingerprint = ?3, MIN(since, ?4), ?4), "
            "fingerprint = ?3",
            *(name, number_for(self._db, scope.conversation), fingerprint, scope.since),
        )

    def unfinished(self) -> list[Unfinished]:
        sql = f"SELECT name, {rows.CONVERSATION}, fingerprint, since, reached, until"
        return [
            Unfinished(*row) for row in self._db.query(f"{sql} FROM backfills m ORDER BY rowid")
        ]

    def advance(self, backfill: Unfinished, reached: str | None) -> None:
        """Record how far it has come. With None it ends."""
        which = f"WHERE name = ?1 AND conversation = {rows.NUMBER_OF.format('?2')}"
        if reached is None:
            self._db.query(f"DELETE FROM backfills {which}", *backfill[:2])
        else:
            self._db.query(f"UPDATE backfills SET reached = ?3 {which}", *backfill[:2], reached)

    def end(self, name: str) -> bool:
        """End the name's unfinished backfills. Return whether there were any."""
        return bool(self._db.query("DELETE FROM backfills WHERE name = ? RETURNING 1", name))

    def items_for(self, name: str) -> list[int]:
        """Return the outbox's pages and files of the name's backfills that have no receipt."""
        sql = (
            "SELECT item FROM outbox CROSS JOIN deliveries USING (item) WHERE history NOT NULL "
            "AND COALESCE(page_size, about) NOT NULL AND name = ? AND status IN ('queued', 'sent')"
        )
        return self._db.column(sql, name)

    def under_way(self, name: str) -> UnderWay:
        [(pages, size, undeposited)] = self._db.query(
            "SELECT COUNT(*), TOTAL(page_size), TOTAL(status = 'queued') FROM outbox "
            "INDEXED BY outbox_of_history CROSS JOIN deliveries USING (item) "
            "WHERE history NOT NULL AND page_size NOT NULL "
            "AND name = ? AND status IN ('queued', 'sent')",
            name,
        )
        return UnderWay(pages, int(size), int(undeposited))

    def unsent(self, name: str) -> set[str]:
        """Return the conversations of which some backfill for the name is not at the relay."""
        sql = (
            f"SELECT {rows.CONVERSATION} FROM backfills m WHERE name = ?1 UNION "
            f"SELECT {rows.CONVERSATION} FROM outbox m CROSS JOIN deliveries USING (item) "
            "WHERE history NOT NULL AND name = ?1 AND status = 'queued'"
        )
        return set(self._db.column(sql, name))

    def files_under_way(self, name: str) -> set[int]:
        """Return the cursors of the messages whose files are being uploaded for the name."""
        sql = (
            "SELECT CAST(page.key AS INTEGER) FROM outbox CROSS JOIN deliveries USING (item), "
            "json_each(history) page WHERE history NOT NULL AND uploading AND name = ?"
        )
        return set(self._db.column(sql, name))

    # For an author

    def add_holder(self, cursors: Iterable[int], fingerprint: bytes) -> None:
        sql = "INSERT OR IGNORE INTO holders VALUES (?, ?)"
        self._db.each(sql, ((cursor, fingerprint) for cursor in cursors))

    def holders(self, cursor: int) -> set[bytes]:
        return set(self._db.column("SELECT fingerprint FROM holders WHERE cursor = ?", cursor))

    # For a holder

    def stretch(self, conversation: str, now: int) -> tuple[int, int] | None:
        """Return the times of the conversation's first and last message up to now."""
        sql = f"SELECT MIN(time), MAX(time) FROM {_SAID_IN} AND time <= ?"
        [(first, last)] = self._db.query(sql, conversation, now)
        return None if first is None else (first, last)

    def dated_after(self, conversation: str, now: int) -> list[Ref]:
        sql = f"SELECT author, id FROM {_SAID_IN} AND time > ?"
        return [Ref(*row) for row in self._db.query(sql, conversation, now)]

    def note_version(self, message: Ref, version: int, edit: bytes | None = None) -> None:
        self._db.query(
            "INSERT INTO latest_versions VALUES (?1, ?2, ?3, ?4, ?5) "
            "ON CONFLICT DO UPDATE SET version = MAX(version, ?3), noted = ?4, "
            "edit = CASE WHEN ?3 > version THEN ?5 WHEN ?3 = version THEN IFNULL(edit, ?5) "
            "ELSE edit END",
            *(message.author, message.id, version, self._now, edit),
        )
        self._any_noted = True

    @cached_property
    def _any_noted(self) -> bool:
        """Most stores have none, which spares each new message a search."""
        return bool(self._db.query("SELECT 1 FROM latest_versions LIMIT 1"))

    def noted(self, message: Ref) -> tuple[int, bytes | None]:
        """Return the version that was noted, or 0, and the edit that was kept with it."""
        if not self._any_noted:
            return 0, None
        sql = "SELECT version, edit FROM latest_versions WHERE author = ? AND id = ?"
        [(version, edit)] = self._db.query(sql, message.author, message.id) or [(0, None)]
        return version, edit

    def size_of_edits(self, author: bytes) -> int:
        sql = "SELECT TOTAL(length(edit)) FROM latest_versions WHERE author = ?"
        return int(self._db.value(sql, author))

    def drop_edit(self, message: Ref) -> None:
        sql = "UPDATE latest_versions SET edit = NULL WHERE author = ? AND id = ?"
        self._db.query(sql, message.author, message.id)

    def forget(self, before: float) -> None:
        """Delete the versions noted before then. An author corrects a later backfill anew."""
        self._db.query("DELETE FROM latest_versions WHERE noted < ?", before)
