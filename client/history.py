"""The stored messages: adding, finding, and marking them read."""

import os
import re
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec

from ecmsg.client.local import Local
from ecmsg.client.records import Conversation, Message
from ecmsg.client.store import Row, marks
from ecmsg.errors import InvalidInput
from ecmsg.protocol.content import TimerSetting
from ecmsg.protocol.encoding import ID_SIZE, decode, encode
from ecmsg.protocol.snapshot import Status

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_CHANGES = {"group_changed", "timer_changed", "new_device"}
_SELECT = (
    "SELECT cursor, id, kind, sender, recipient, conversation, outgoing, time, status, unread, "
    "text, name, size, path, event, details, cursor IN (SELECT cursor FROM offers), "
    "(SELECT verified FROM peers WHERE fingerprint = author), "
    "(SELECT verified FROM peers WHERE name = recipient AND state = 'pinned') FROM messages"
)


class Details(msgspec.Struct, omit_defaults=True):
    recipients: dict[str, Status] = {}
    reasons: dict[str, str] = {}
    skipped: list[str] = []
    renamed: dict[str, str] = {}

    @property
    def status(self) -> Status:
        """That of the recipient for whom it is least far along."""
        order: tuple[Status, ...] = ("queued", "sent", "failed")
        return next((s for s in order if s in self.recipients.values()), "delivered")


def milliseconds(local: Local) -> int:
    return max(0, int(local.clock() * 1000))


def add(local: Local, **columns: object) -> int:
    """The new message's cursor."""
    sql = f"INSERT INTO messages ({','.join(columns)}) VALUES ({marks(list(columns))})"
    local.store.query(
        "INSERT OR IGNORE INTO conversations (name) VALUES (?)", columns["conversation"]
    )
    return int(local.store.value(f"{sql} RETURNING cursor", *columns.values()))


def notice(
    local: Local,
    event: str,
    sender: str,
    text: str,
    *,
    conversation: str | None = None,
    unread: bool = True,
) -> None:
    """Tell the user, unless it is of a fault and the same notice is still unread."""
    conversation = conversation or sender
    sql = (
        "SELECT 1 FROM messages INDEXED BY notices_unread "
        "WHERE unread AND event = ? AND text = ? AND conversation = ?"
    )
    if event in _CHANGES or not local.store.value(sql, event, text, conversation):
        add(
            local,
            id=secrets.token_bytes(ID_SIZE),
            author=bytes(32),
            conversation=conversation,
            sender=sender,
            recipient=conversation if conversation.startswith("+") else local.name,
            outgoing=False,
            kind="notice",
            time=milliseconds(local),
            status="received",
            unread=unread,
            text=text,
            event=event,
        )


def _details(encoded: bytes | None) -> Details:
    return decode(encoded, Details) if encoded else Details()


def details_of(local: Local, cursor: int) -> Details:
    return _details(local.store.value("SELECT details FROM messages WHERE cursor = ?", cursor))


def set_details(local: Local, cursor: int, details: Details) -> None:
    local.store.query("UPDATE messages SET details = ? WHERE cursor = ?", encode(details), cursor)
    if details.recipients:
        # A sent message's timer starts when it leaves, so that one sent offline is not lost.
        local.store.query(
            "UPDATE messages SET status = ?1, expires = CASE WHEN timer AND ?1 != 'queued' "
            "THEN COALESCE(expires, ?2 + timer) END WHERE cursor = ?3",
            *(details.status, local.clock(), cursor),
        )


def _message(row: Row) -> Message:
    cursor, id_, kind, sender, to, conversation, outgoing, time, status, unread = row[:10]
    text, name, size, path, event, encoded, waiting, author_verified, to_verified = row[10:]
    details = _details(encoded)
    return Message(
        id=id_.hex(),
        cursor=cursor,
        kind=kind,
        sender=sender,
        to=to,
        conversation=conversation,
        outgoing=bool(outgoing),
        time=_EPOCH + timedelta(milliseconds=time),
        status=status,
        verified=bool(to_verified if outgoing else author_verified),
        unread=bool(unread),
        text=text,
        name=name,
        size=size,
        path=Path(os.fsdecode(path)) if path else None,
        waiting=bool(waiting),
        event=event,
        recipients=details.recipients,
        reasons=details.reasons,
        skipped=details.skipped,
        renamed=details.renamed,
    )


def select(local: Local, clause: str, *values: object) -> list[Message]:
    return [_message(row) for row in local.store.query(f"{_SELECT} {clause}", *values)]


def get(local: Local, cursor: int) -> Message | None:
    return next(iter(select(local, "WHERE cursor = ?", cursor)), None)


def find(local: Local, typed_id: str, among: str, what: str, hint: str) -> list[Message]:
    """The messages, of those with a row in the table `among`, whose id begins as typed."""
    prefix = typed_id.strip().upper()
    clause = f"WHERE cursor IN (SELECT cursor FROM {among}) AND hex(id) LIKE ? ORDER BY cursor"
    found = select(local, clause, f"{prefix}%") if re.fullmatch("[0-9A-F]{4,32}", prefix) else []
    if not found:
        raise InvalidInput(f"no {what} has the id {typed_id!r}", hint=hint, code="unknown_id")
    if len({message.id for message in found}) > 1:
        raise InvalidInput(f"several ids begin with {typed_id}", hint="give more of the id")
    return found


def page(
    local: Local,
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
    clause = f"WHERE {' AND '.join(given) or 1} ORDER BY cursor {order} LIMIT ?"
    found = select(local, clause, *given.values(), -1 if limit is None else limit)
    return found[::-1] if after is None else found


def mark_read(local: Local, cursors: Sequence[int]) -> None:
    """A received message's timer starts now, so that it never vanishes unseen."""
    if cursors:
        with local.store.transaction(durable=False):
            for cursor in cursors:
                local.store.query(
                    "UPDATE messages SET unread = 0, expires = CASE WHEN timer THEN ? + timer END "
                    "WHERE cursor = ? AND unread",
                    *(local.clock(), cursor),
                )


def conversations(local: Local) -> list[Conversation]:
    """The most recently active first."""
    sql = "SELECT conversation, COUNT(*) FROM messages INDEXED BY messages_unread WHERE unread"
    unread: dict[str, int] = dict(local.store.query(f"{sql} GROUP BY 1"))
    rows = local.store.query(
        "SELECT c.name, (SELECT COALESCE(MAX(cursor), 0) FROM messages "
        "WHERE conversation = c.name), timer FROM conversations c ORDER BY 2 DESC, 1"
    )
    return [Conversation(name, unread.get(name, 0), latest, timer) for name, latest, timer in rows]


def timer_of(local: Local, conversation: str) -> TimerSetting:
    rows = local.store.query(
        "SELECT version, timer FROM conversations WHERE name = ?", conversation
    )
    return TimerSetting(*rows[0]) if rows else TimerSetting(0, 0)


def raise_timer(local: Local, conversation: str, setting: TimerSetting) -> bool:
    """Adopt `setting` if it beats the present one."""
    present = timer_of(local, conversation)
    if (setting.version, setting.seconds) <= (present.version, present.seconds):
        return False
    local.store.query(
        "INSERT OR REPLACE INTO conversations VALUES (?, ?, ?)",
        *(conversation, setting.seconds, setting.version),
    )
    return True
