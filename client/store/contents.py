"""Complete the outbox's contents from their messages, as those stand when they are sealed.

The outbox keeps no text: only the heading of a text or an edit, and a list of the messages in a
page of history or of a backfill. So an edit, a delete or an erasure has one row to change.
"""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from ecmsg.client.store import rows
from ecmsg.client.store.database import AMONG, Database, batch, stored
from ecmsg.client.store.peers import TOKEN_OF
from ecmsg.protocol.amendments import Edit, Original
from ecmsg.protocol.backfill import Page
from ecmsg.protocol.content import Content, Kind
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.snapshot import PAGE_BYTES, PAGE_LENGTH, Details, PastMessage, Snapshot

# About how many bytes an item of the outbox will come to.
SIZE = (
    f"length(content) + IIF(history IS NULL, 0, {PAGE_BYTES}) + IFNULL((SELECT "
    "length(CAST(text AS BLOB)) FROM messages WHERE cursor = COALESCE(outbox.cursor, amends)), 0)"
)


def current(db: Database, items: Iterable[int]) -> dict[int, bytes]:
    """Return each item's encoded content. It is empty if its message was erased."""
    found = {}
    for item, data, history, has_message, *message in db.query(
        "SELECT item, content, history, COALESCE(o.cursor, amends) NOT NULL, "
        "m.id, kind, time, reply, text, edited, deleted, secret, details FROM outbox o "
        f"LEFT JOIN messages m ON m.cursor = COALESCE(o.cursor, amends) WHERE item {AMONG}",
        batch(items),
    ):
        if data and has_message:
            data = encode(_from_message(stored(data, Content), *message))
        elif history:
            content = stored(data, Content)
            fill = _backfill_page if content.kind == Kind.BACKFILL else _snapshot
            data = encode(replace(content, body=encode(fill(db, content.body, history))))
        found[item] = data
    return found


def _from_message(content: Content, id_: bytes | None, *message: Any) -> Content:
    if content.kind == Kind.DELETE:
        return content  # It holds no text, and must arrive even if its message has been erased.
    kind, time, reply, text, edited, deleted, secret, details = message
    if id_ is None or (deleted and content.kind == Kind.RETURNED):
        return Content(content.id, Kind.VOID, content.time, b"", silent=True)
    if content.kind == Kind.TEXT and not deleted:
        return replace(content, body=text.encode())
    original = Original(id_, kind, time, rows.unpacked(reply))
    if deleted:
        bare = replace(content, reply=None, secret=None, keyed=None)
        return replace(bare, kind=Kind.DELETE, body=encode(original), silent=True)
    if content.kind in (Kind.EDIT, Kind.RETURNED):
        edit = Edit(original, edited, text, rows.details(details).salt)
        return replace(content, body=encode(edit.sealed(secret)))
    return content


def without_messages(db: Database, content: Content) -> tuple[Content, str]:
    """Split a page of history into the rest of it, and a list of its messages.

    Each is listed with its conversation, whose name must stay the one that earlier pages gave.
    """
    page = stored(content.body, Snapshot)
    sql = "SELECT cursor FROM messages WHERE id = ? AND author = ?"
    listed = {db.value(sql, m.id, m.author) or 0: m.conversation for m in page.messages}
    rest = replace(content, body=encode(replace(page, messages=[])))
    return rest, msgspec.json.encode(listed).decode()


def _snapshot(db: Database, rest: bytes, listed: str) -> Snapshot:
    names = msgspec.json.decode(listed, type=dict[int, str])
    messages = [
        replace(message.as_history(), conversation=names[message.cursor or 0])
        for message in rows.past_messages(db, f"cursor {AMONG} ORDER BY place", batch(names))
    ]
    return replace(stored(rest, Snapshot), messages=messages)


def _backfill_page(db: Database, rest: bytes, listed: str) -> Page:
    cursors = batch(msgspec.json.decode(listed, type=dict[int, str]))
    test = f"cursor {AMONG} AND {rows.CAN_BE_GIVEN} ORDER BY place"
    found = rows.past_messages(db, test, cursors)
    owners = {key: db.value(TOKEN_OF.format("?"), key) for key in {m.author for m in found}}
    messages = [_quoted(message, owners[message.author]) for message in found]
    page = stored(rest, Page) if rest else Page()
    return replace(page, messages=messages, offer=page.offer if messages else None)


def _quoted(message: PastMessage, token_of: str | None) -> PastMessage:
    """Leave of a message only what every member of its conversation saw."""
    more = rows.details(message.details)
    reactions = [mark for mark in rows.with_given(message.marks, more) if mark.emoji]
    labels = Details(forwarded=more.forwarded, token_of=token_of or more.token_of)
    return PastMessage(
        *(message.id, message.author, "", message.sender, "", False, message.kind, message.time),
        *("received", False, message.text, message.name, message.size),
        details=None if labels == Details() else encode(labels),
        reply=message.reply,
        edited=message.edited,
        marks=reactions[:PAGE_LENGTH],
        backfilled_by=message.backfilled_by,
        secret=message.secret,
    )
