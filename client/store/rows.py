"""Select a message with its quote, its marks and its mute, and build a record of the row."""

import os
from collections import defaultdict, namedtuple
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec

from ecmsg.client.files.saved import SavedFile
from ecmsg.client.models import Message, Quote
from ecmsg.client.store.database import Database, Row, stored
from ecmsg.client.store.peers import TOKEN_OF
from ecmsg.protocol.content import Ref
from ecmsg.protocol.encoding import ID_SIZE, encode
from ecmsg.protocol.facts import MUTED_UNTIL, PINNED, TIMER
from ecmsg.protocol.requests import id_in
from ecmsg.protocol.snapshot import PAGE_LENGTH, Details, Mark, PastMessage, Status

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_QUOTED_CHARACTERS = 200

# Each takes an expression: a conversation's name, or its number.
NUMBER_OF = "(SELECT n FROM conversations WHERE name = {})"
NAME_OF = "(SELECT name FROM conversations WHERE n = {})"
CONVERSATION = NAME_OF.format("m.conversation")
IN_CONVERSATION = f"conversation = {NUMBER_OF.format('?')}"
OWN_NAME = "(SELECT value FROM settings WHERE name = 'name')"
RECIPIENT = (
    f"(SELECT IIF(m.outgoing OR name LIKE '+%', name, {OWN_NAME}) "
    "FROM conversations WHERE n = m.conversation)"
)
# Whether the user sees a delivery. Our own devices count only as sole recipient.
IS_SHOWN = (
    f"(deliveries.name != {OWN_NAME} OR NOT EXISTS (SELECT 1 FROM deliveries other "
    "WHERE other.content_id = deliveries.content_id AND other.name != deliveries.name))"
)
DELIVERIES_OF = (
    "(SELECT json_group_array(json_array(deliveries.name, status, reason, hex(fingerprint))) "
    f"FROM deliveries WHERE content_id = {{}} AND {IS_SHOWN})"
)
DELIVERIES = f"IIF(m.outgoing, {DELIVERIES_OF.format('m.id')}, NULL)"
_TOPIC = (
    "COALESCE((SELECT '+' || lower(hex(id)) FROM groups "
    "WHERE id IS NOT NULL AND conversation = {0}), "
    f"{NAME_OF.format('{0}')})"
)
TIMER_OF = f"(SELECT decoded(value) FROM facts WHERE scope = {_TOPIC} AND setting = '{TIMER.name}')"
# A pin is numbered no lower than its message's time, so it passes to no later one with that id.
IS_PINNED = (
    f"EXISTS (SELECT 1 FROM facts WHERE scope = {_TOPIC.format('m.conversation')} "
    f"AND setting = '{PINNED.name}' AND subject = lower(hex(m.author) || hex(m.id)) "
    "AND version >= m.time AND decoded(value) AND NOT m.deleted AND m.kind != 'notice')"
)
# The cursors of all that may be pinned, found without reading the other messages.
WITH_PINS = (
    "SELECT p.cursor FROM facts CROSS JOIN messages p INDEXED BY messages_by_id "
    f"ON p.id = from_hex(substr(subject, -{2 * ID_SIZE})) WHERE setting = '{PINNED.name}'"
)
# In all of these the first parameter is the time.
IS_MUTED = (
    f"EXISTS (SELECT 1 FROM facts WHERE scope = '' AND setting = '{MUTED_UNTIL.name}' "
    f"AND subject = {_TOPIC} AND decoded(value) > ?1 * 1000)"
)
# A text that is empty and not deleted was backfilled, and its author has changed it since.
CAN_BE_GIVEN = "kind != 'notice' AND NOT timer AND NOT deleted AND text IS NOT ''"
MARKS = (
    "(SELECT json_group_array(json_array(k.kind, k.name, k.version, k.emoji)) FROM marks k "
    "WHERE k.id = m.id AND k.author = m.author AND NOT m.deleted "
    "AND COALESCE(k.conversation = m.conversation, 1))"
)
_QUOTE = (
    "(SELECT sender || ' ' || deleted || ' ' || timer || ' ' || "
    "IFNULL(backfilled_by, '') || ' ' || "
    f"substr(COALESCE(text, name), 1, {_QUOTED_CHARACTERS}) "
    "FROM messages q WHERE COALESCE(q.expires > ?1, 1) AND q.cursor = COALESCE(m.about, "
    "(SELECT cursor FROM messages INDEXED BY messages_by_id WHERE id = substr(m.reply, 33) "
    "AND author = substr(m.reply, 1, 32) AND conversation = m.conversation)))"
)
SELECT = (
    f"SELECT id, cursor, kind, sender, {RECIPIENT}, {CONVERSATION}, outgoing, time, {DELIVERIES}, "
    f"IIF(outgoing, (SELECT verified FROM peers WHERE name = {CONVERSATION} AND state = 'pinned'), "
    "(SELECT verified FROM peers WHERE fingerprint = author)), unread, text, name, "
    "size, path, EXISTS (SELECT 1 FROM transfers WHERE cursor = m.cursor), event, details, "
    "(SELECT id FROM messages WHERE cursor = m.about), reply, "
    f"IIF(COALESCE(about, reply) IS NULL, NULL, {_QUOTE}), edited, deleted, mentioned, {MARKS}, "
    f"{IS_PINNED}, timer, COALESCE(expires, ?1 + timer), "
    f"{IS_MUTED.format('m.conversation')}, ({TOKEN_OF.format('author')}), "
    "backfilled_by, place FROM messages m"
)
# The columns of `SELECT`, in order.
_Row = namedtuple(
    "_Row",
    "id cursor kind sender recipient conversation outgoing time deliveries verified "
    "unread text name size path waiting event details about reply quote "
    "edited deleted mentioned marks pinned timer expires muted token_of backfilled_by place",
)
# These fields of a `PastMessage` are columns of the same names.
PLAIN_FIELDS = (
    *("id", "author", "sender", "outgoing", "kind", "time", "unread", "text", "name", "size"),
    *("path", "event", "cursor", "send_key", "edited", "deleted"),
    *("backfilled_by", "stands_before", "secret"),
)
_PAST_COLUMNS = {
    **{name: name for name in (*PLAIN_FIELDS, "details", "reply")},
    "conversation": CONVERSATION,
    "recipient": RECIPIENT,
    "deliveries": DELIVERIES,
    "marks": MARKS,
    "offer": "(SELECT offer FROM transfers WHERE cursor = m.cursor)",
    "refused": "kind = 'file' AND "
    "(SELECT answer != 'receipt' FROM seen WHERE peer = author AND seen.id = m.id)",
}


def packed(ref: Ref | None) -> bytes | None:
    return ref.author + ref.id if ref else None


def unpacked(ref: bytes | None) -> Ref | None:
    return Ref(ref[:-ID_SIZE], ref[-ID_SIZE:]) if ref else None


def details(encoded: bytes | None, deliveries: str | None = None) -> Details:
    """Decode a message's details. With its `DELIVERIES`, they also list its recipients."""
    found = stored(encoded, Details) if encoded else Details()
    for name, status, reason, key in msgspec.json.decode(deliveries) if deliveries else ():
        found.recipients[name] = status
        if reason:
            found.reasons[name] = reason
        if key:
            found.fingerprints[name] = bytes.fromhex(key)
    return found


def status(outgoing: bool, more: Details) -> Status:
    return more.status if outgoing else "received"


def marks(encoded: str) -> list[Mark]:
    return msgspec.json.decode(encoded, type=list[Mark]) if encoded != "[]" else []


def with_given(own: list[Mark], more: Details) -> list[Mark]:
    """Add the reactions that were backfilled, for the names that have not told us themselves."""
    if not more.reactions:
        return own
    told = {mark.name for mark in own if mark.kind == "reaction"}
    return [*(mark for mark in more.reactions if mark.name not in told), *own]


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
    more, reactions, read_by = details(row.details, row.deliveries), [], []
    for mark in with_given(marks(row.marks), more):
        if mark.emoji:
            reactions.append(mark)
        elif mark.kind == "read" and mark.name in more.recipients:
            read_by.append(mark.name)
    saved = stored(more.saved, SavedFile) if more.saved and row.path else None
    token_of = more.token_of if row.backfilled_by else row.token_of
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
        status=status(row.outgoing, more),
        verified=bool(row.verified) and not row.backfilled_by,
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
        reactions=_by_emoji(reactions) if reactions else {},
        pinned=bool(row.pinned),
        read_by=read_by,
        mentioned=bool(row.mentioned),
        muted=bool(row.muted),
        forwarded=more.forwarded,
        timer=row.timer,
        own_timer=more.own_timer,
        token_of=None if id_in(row.sender) else token_of,
        path_until=EPOCH + timedelta(seconds=row.expires) if goes else None,
        saved=saved,
        backfilled_by=row.backfilled_by,
        place=row.place,
    )


def past_messages(db: Database, test: str, value: object) -> list[PastMessage]:
    """Select messages in the form that a backup or a new device gets."""
    sql = f"SELECT {', '.join(_PAST_COLUMNS.values())} FROM messages m WHERE {test}"
    return [_past_message(row) for row in db.query(sql, value)]


def _past_message(values: Row) -> PastMessage:
    fields = dict(zip(_PAST_COLUMNS, values, strict=True))
    fields |= {flag: bool(fields[flag]) for flag in ("outgoing", "unread", "refused", "deleted")}
    more = details(fields["details"], fields.pop("deliveries"))
    # A folder's lists of names have no bound that fits an envelope.
    more.skipped, more.renamed = [], {}
    fields["details"] = encode(more) if more != Details() else None
    # Others decide how many marks there are. Reactions are kept first.
    fields["marks"] = sorted(marks(fields["marks"]), key=lambda mark: not mark.emoji)[:PAGE_LENGTH]
    fields["reply"] = unpacked(fields["reply"])
    return PastMessage(status=status(fields["outgoing"], more), **fields)


def _quote(joined: str) -> Quote:
    sender, deleted, timer, giver, start = joined.split(" ", 4)
    return Quote(
        sender, start, deleted == "1", disappearing=timer != "0", backfilled_by=giver or None
    )
