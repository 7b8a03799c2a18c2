"""Select a message with its quote, its marks and its mute, and build a `Message` of the row."""

import os
from collections import defaultdict, namedtuple
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec

from ecmsg.client.files.saved import SavedFile
from ecmsg.client.records import Message, Quote
from ecmsg.client.store.database import Row, stored
from ecmsg.client.store.peers import TOKEN_OF
from ecmsg.protocol.content import Ref
from ecmsg.protocol.encoding import ID_SIZE
from ecmsg.protocol.facts import MUTED_UNTIL, TIMER
from ecmsg.protocol.snapshot import Details, Mark

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_QUOTED_CHARACTERS = 200

_TOPIC = (
    "COALESCE((SELECT '+' || lower(hex(id)) FROM groups "
    "WHERE id IS NOT NULL AND alias = substr({0}, 2) AND substr({0}, 1, 1) = '+'), {0})"
)
TIMER_OF = f"(SELECT decoded(value) FROM facts WHERE scope = {_TOPIC} AND setting = '{TIMER.name}')"
# In all of these the first parameter is the time.
IS_MUTED = (
    f"EXISTS (SELECT 1 FROM facts WHERE scope = '' AND setting = '{MUTED_UNTIL.name}' "
    f"AND subject = {_TOPIC} AND decoded(value) > ?1 * 1000)"
)
MARKS = (
    "(SELECT json_group_array(json_array(k.kind, k.name, k.version, k.emoji)) FROM marks k "
    "WHERE k.id = m.id AND k.author = m.author AND NOT m.deleted "
    "AND COALESCE(k.conversation = m.conversation, 1))"
)
_QUOTE = (
    "(SELECT sender || ' ' || deleted || ' ' || timer || ' ' || "
    f"substr(COALESCE(text, name), 1, {_QUOTED_CHARACTERS}) "
    "FROM messages q WHERE COALESCE(q.expires > ?1, 1) AND q.cursor = COALESCE(m.about, "
    "(SELECT cursor FROM messages INDEXED BY messages_by_id WHERE id = substr(m.reply, 33) "
    "AND author = substr(m.reply, 1, 32) AND conversation = m.conversation)))"
)
SELECT = (
    "SELECT id, cursor, kind, sender, recipient, conversation, outgoing, time, status, "
    "(SELECT verified FROM peers WHERE fingerprint = author), "
    "(SELECT verified FROM peers WHERE name = recipient AND state = 'pinned'), unread, text, name, "
    "size, path, EXISTS (SELECT 1 FROM transfers WHERE cursor = m.cursor), event, details, "
    "(SELECT id FROM messages WHERE cursor = m.about), reply, "
    f"IIF(COALESCE(about, reply) IS NULL, NULL, {_QUOTE}), edited, deleted, mentioned, {MARKS}, "
    f"timer, COALESCE(expires, ?1 + timer), "
    f"{IS_MUTED.format('conversation')}, ({TOKEN_OF.format('author')}) FROM messages m"
)
# The columns of `SELECT`, in order.
_Row = namedtuple(
    "_Row",
    "id cursor kind sender recipient conversation outgoing time status author_verified "
    "recipient_verified unread text name size path waiting event details about reply quote "
    "edited deleted mentioned marks timer expires muted token_of",
)


def packed(ref: Ref | None) -> bytes | None:
    return ref.author + ref.id if ref else None


def unpacked(ref: bytes | None) -> Ref | None:
    return Ref(ref[:-ID_SIZE], ref[-ID_SIZE:]) if ref else None


def details(encoded: bytes | None) -> Details:
    return stored(encoded, Details) if encoded else Details()


def marks(encoded: str) -> list[Mark]:
    return msgspec.json.decode(encoded, type=list[Mark]) if encoded != "[]" else []


def _by_emoji(reactions: list[Mark]) -> dict[str, list[str]]:
    """List who chose each emoji. It is the same one with and without a variation selector."""
    alike = defaultdict(list)
    for mark in reactions:
        alike[mark.emoji.replace("\ufe0f", "")].append(mark)
    return {
        max((mark.emoji for mark in same), key=len): [mark.name for mark in same]
        for same in alike.values()
    }


def message(values: Row) -> Message:
    row = _Row._make(values)
    more, reactions, read_by = details(row.details), [], []
    for mark in marks(row.marks):
        if mark.emoji:
            reactions.append(mark)
        elif mark.kind == "read" and mark.name in more.recipients:
            read_by.append(mark.name)
    saved = stored(more.saved, SavedFile) if more.saved and row.path else None
    goes = saved and saved.belongs_to_message and row.timer
    return Message(
        id=row.id.hex(),
        cursor=row.cursor,
        kind=row.kind,
        sender=row.sender,
        to=row.recipient,
        conversation=row.conversation,
        outgoing=bool(row.outgoing),
        time=EPOCH + timedelta(milliseconds=row.time),
        status=row.status,
        verified=bool(row.recipient_verified if row.outgoing else row.author_verified),
        unread=bool(row.unread),
        text=row.text,
        name=row.name,
        size=row.size,
        path=Path(os.fsdecode(row.path)) if row.path else None,
        waiting=bool(row.waiting),
        event=row.event,
        recipients=more.recipients,
        reasons=more.reasons,
        skipped=more.skipped,
        renamed=more.renamed,
        about=row.about and row.about.hex(),
        reply_to=row.reply and row.reply[-ID_SIZE:].hex(),
        quote=_quote(row.quote) if row.quote else None,
        edited=bool(row.edited),
        deleted=bool(row.deleted),
        reactions=_by_emoji(reactions),
        read_by=read_by,
        mentioned=bool(row.mentioned),
        muted=bool(row.muted),
        forwarded=more.forwarded,
        timer=row.timer,
        own_timer=more.own_timer,
        token_of=row.token_of,
        path_until=EPOCH + timedelta(seconds=row.expires) if goes else None,
        saved=saved,
    )


def _quote(joined: str) -> Quote:
    sender, deleted, timer, start = joined.split(" ", 3)
    return Quote(sender, start, deleted == "1", disappearing=timer != "0")
