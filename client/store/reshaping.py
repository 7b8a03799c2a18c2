"""Give the messages and the outbox of a released store the shape that version 4 has."""

from ecmsg.client.store.database import Database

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


def reshape(db: Database) -> None:
    _run(db, _NUMBER_CONVERSATIONS)
    for table in ("messages", "marks", "outbox", "transfers"):
        _run(db, _NUMBER_ONE_TABLE.format(table))
    _run(db, _INDEX_MESSAGES)


def _run(db: Database, script: str) -> None:
    for statement in script.split(";"):
        db.query(statement)
