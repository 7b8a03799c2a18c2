"""Give the messages and the outbox of a released store the shape that version 4 has."""

from contextlib import suppress

from msgspec.structs import replace

from ecmsg.client.store import contents, rows
from ecmsg.client.store.database import Damaged, Database, stored
from ecmsg.client.store.deliveries import Deliveries
from ecmsg.protocol.content import Content, Kind
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.snapshot import Snapshot

_NUMBER_CONVERSATIONS = """
-- Other tables refer to a conversation by `n`. One that the user has forgotten is not `listed`.
ALTER TABLE conversations ADD n INTEGER;
ALTER TABLE conversations ADD listed INTEGER NOT NULL DEFAULT 1;
INSERT OR IGNORE INTO conversations (name) SELECT DISTINCT conversation FROM messages;
INSERT OR IGNORE INTO conversations (name, listed)
    SELECT '+' || alias, 0 FROM groups UNION
    SELECT conversation, 0 FROM marks WHERE conversation NOT NULL UNION
    SELECT conversation, 0 FROM outbox WHERE conversation NOT NULL;
UPDATE conversations SET n = rowid;
CREATE UNIQUE INDEX conversations_by_number ON conversations (n);

ALTER TABLE groups RENAME TO groups_by_alias;
CREATE TABLE groups (
    conversation INTEGER PRIMARY KEY, id BLOB UNIQUE, roster BLOB NOT NULL, inviter BLOB,
    intents BLOB, advised INTEGER NOT NULL DEFAULT 0);
INSERT INTO groups SELECT n, id, roster, inviter, intents, advised
    FROM groups_by_alias JOIN conversations ON name = '+' || alias;
DROP TABLE groups_by_alias;

DROP INDEX messages_by_conversation;
DROP INDEX messages_unread;
DROP INDEX messages_by_key;
DROP INDEX messages_changed;
ALTER TABLE messages DROP recipient
"""
_NUMBER_ONE_TABLE = """
ALTER TABLE {0} RENAME conversation TO named;
ALTER TABLE {0} ADD conversation INTEGER;
UPDATE {0} SET conversation = (SELECT n FROM conversations WHERE name = named);
ALTER TABLE {0} DROP named
"""
_INDEX_MESSAGES = """
CREATE INDEX messages_by_conversation ON messages (conversation);
CREATE INDEX messages_unread ON messages (cursor, conversation, about, mentioned) WHERE unread;
CREATE UNIQUE INDEX messages_by_key ON messages (send_key, conversation) WHERE send_key IS NOT NULL;
CREATE INDEX messages_changed ON messages (conversation) WHERE edited OR deleted
"""
_MAKE_DELIVERIES = """
-- How a content stands for each name. A message's rows outlast its `item`. Rows with no message,
-- which has gone or has yet to come, last `until` then. `heard` dates another device's last word.
-- A recipient keeps to `kept_offer` once the file has been uploaded again for somebody else.
ALTER TABLE deliveries RENAME TO deliveries_by_name;
DROP INDEX deliveries_to_address;
DROP INDEX deliveries_to_one_device;
CREATE TABLE deliveries (
    content_id BLOB NOT NULL, name TEXT NOT NULL, status TEXT NOT NULL, reason TEXT,
    fingerprint BLOB, item INTEGER, only_device BLOB, addressed INTEGER NOT NULL DEFAULT 1,
    kept_offer BLOB, kept_blob BLOB, heard INTEGER NOT NULL DEFAULT 0, until REAL,
    UNIQUE (content_id, name));
INSERT INTO deliveries (content_id, name, status, reason, fingerprint, item, only_device, addressed)
    SELECT id, name, status, reason, fingerprint, item, only_device, addressed
    FROM deliveries_by_name JOIN outbox USING (item);
CREATE UNIQUE INDEX deliveries_by_item ON deliveries (item, name) WHERE item NOT NULL;
CREATE INDEX deliveries_to_address ON deliveries (item) WHERE NOT addressed;
CREATE INDEX deliveries_queued ON deliveries (name, reason) WHERE status = 'queued';
CREATE INDEX deliveries_unsettled ON deliveries (content_id)
    WHERE item IS NULL AND status IN ('queued', 'sent');
CREATE INDEX deliveries_without_message ON deliveries (until) WHERE until NOT NULL;
DROP TABLE deliveries_by_name;
DROP TABLE outcomes;
DROP INDEX messages_unsettled;
ALTER TABLE messages DROP status
"""
_OUTBOX = """
-- The messages of a page of history. An edit that a later one has replaced `amends` 0.
ALTER TABLE outbox ADD history TEXT;
CREATE INDEX outbox_of_history ON outbox (item) WHERE history NOT NULL;
DROP INDEX copies_by_check;
CREATE INDEX copies_by_check ON copies (check_at) WHERE check_at NOT NULL;
CREATE INDEX copies_waiting ON copies (device) WHERE check_at IS NULL;
CREATE INDEX copies_stalled ON copies (device, since) WHERE check_at IS NULL
"""
_BACKFILL = """
-- History is in the order of `place`. That follows the cursors, except that backfilled messages
-- stand just before some other message, by their times.
ALTER TABLE messages ADD backfilled_by TEXT;
ALTER TABLE messages ADD stands_before INTEGER;
ALTER TABLE messages ADD place TEXT AS (IIF(stands_before IS NULL, printf('%014x~', cursor),
    printf('%014x%012x%014x', stands_before, time, cursor)));
CREATE INDEX messages_in_order ON messages (place);
CREATE INDEX conversations_in_order ON messages (conversation, place);
CREATE INDEX messages_backfilled ON messages (backfilled_by) WHERE backfilled_by NOT NULL;
CREATE INDEX messages_mentioning ON messages (place) WHERE mentioned;
-- The backfills that this device has yet to finish. Each has come as far as the place `reached`.
CREATE TABLE backfills (
    name TEXT, conversation INTEGER, fingerprint BLOB NOT NULL, since INTEGER NOT NULL,
    reached TEXT NOT NULL, until TEXT NOT NULL, PRIMARY KEY (name, conversation));
-- About how many bytes an item comes to, if it is a page of one of those.
ALTER TABLE outbox ADD page_size INTEGER;
-- Who was given one of our messages by a backfill.
CREATE TABLE holders (
    cursor INTEGER REFERENCES messages ON DELETE CASCADE, fingerprint BLOB,
    PRIMARY KEY (cursor, fingerprint)) WITHOUT ROWID;
-- The version that its author gave for a message that is not here, and any sealed edit with it.
CREATE TABLE latest_versions (
    author BLOB, id BLOB, version INTEGER NOT NULL, noted REAL NOT NULL, edit BLOB,
    PRIMARY KEY (author, id)) WITHOUT ROWID;
ALTER TABLE messages ADD secret BLOB
"""


def reshape(db: Database) -> None:
    _run(db, _NUMBER_CONVERSATIONS)
    for table in ("messages", "marks", "outbox", "transfers"):
        _run(db, _NUMBER_ONE_TABLE.format(table))
    _run(db, _INDEX_MESSAGES)
    _run(db, _MAKE_DELIVERIES)
    _move_recipients(db)
    _run(db, _OUTBOX)
    _run(db, _BACKFILL)
    _take_texts_out_of_outbox(db)


def _move_recipients(db: Database) -> None:
    """Move each sent message's recipients out of its details."""
    deliveries = Deliveries(db, now=0)
    for cursor, id_, encoded in db.query("SELECT cursor, id, details FROM messages WHERE outgoing"):
        with suppress(Damaged):  # One damaged record must not lock the whole account.
            rest = deliveries.take_from(id_, rows.details(encoded))
            db.query("UPDATE messages SET details = ? WHERE cursor = ?", encode(rest), cursor)


def _take_texts_out_of_outbox(db: Database) -> None:
    for item in db.column("SELECT item FROM outbox WHERE content != x''"):
        with suppress(Damaged):
            data = db.value("SELECT content FROM outbox WHERE item = ?", item)
            content, listed = stored(data, Content), None
            if content.kind in (Kind.TEXT, Kind.EDIT):
                content = replace(content, body=b"")
            elif content.kind == Kind.SNAPSHOT and stored(content.body, Snapshot).messages:
                content, listed = contents.without_messages(db, content)
            sql = "UPDATE outbox SET content = ?, history = ? WHERE item = ?"
            db.query(sql, encode(content), listed, item)


def _run(db: Database, script: str) -> None:
    for statement in script.split(";"):
        db.query(statement)
