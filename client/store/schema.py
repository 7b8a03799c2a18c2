"""Define the tables of an account's store. Each script takes it one version further."""

from collections.abc import Callable
from contextlib import suppress

from ecmsg.client.store import released_facts, reshaping
from ecmsg.client.store.database import Database
from ecmsg.client.store.facts import Facts
from ecmsg.errors import EcmsgError, Malformed
from ecmsg.protocol import released
from ecmsg.protocol.encoding import encode

_VERSION_1 = """
CREATE TABLE settings (name TEXT PRIMARY KEY, value) WITHOUT ROWID;

-- Every card that we have seen, our own among them. `state` is pinned, candidate or former.
CREATE TABLE peers (
    fingerprint BLOB PRIMARY KEY, name TEXT NOT NULL, state TEXT NOT NULL, profile BLOB NOT NULL,
    verified INTEGER NOT NULL DEFAULT 0, weak_allowed INTEGER NOT NULL DEFAULT 0,
    replaced INTEGER NOT NULL DEFAULT 0);
CREATE INDEX peers_by_name ON peers (name);
CREATE UNIQUE INDEX one_pin_a_name ON peers (name) WHERE state = 'pinned';
CREATE TABLE blocked (name TEXT PRIMARY KEY);
CREATE TABLE groups (alias TEXT PRIMARY KEY, id BLOB UNIQUE, roster BLOB NOT NULL, inviter BLOB);
CREATE TABLE conversations (
    name TEXT PRIMARY KEY, timer INTEGER NOT NULL DEFAULT 0, version INTEGER NOT NULL DEFAULT 0);

CREATE TABLE prekeys (
    id BLOB PRIMARY KEY, last_resort INTEGER NOT NULL, created REAL NOT NULL, withdrawn REAL,
    secret BLOB NOT NULL);
CREATE TABLE handshakes (
    session BLOB PRIMARY KEY, prekey BLOB NOT NULL REFERENCES prekeys ON DELETE CASCADE);
-- One row for each device that we may hear from. `due` is when it is owed a packet.
CREATE TABLE streams (
    device BLOB PRIMARY KEY, peer BLOB NOT NULL REFERENCES peers ON DELETE CASCADE,
    key BLOB NOT NULL, removed REAL, due REAL, state BLOB);
CREATE INDEX streams_by_peer ON streams (peer);
CREATE INDEX streams_due ON streams (due) WHERE due IS NOT NULL;
CREATE INDEX streams_removed ON streams (removed) WHERE removed IS NOT NULL;
CREATE TABLE sessions (
    device BLOB REFERENCES streams ON DELETE CASCADE, id BLOB, used REAL NOT NULL,
    retired INTEGER NOT NULL DEFAULT 0, state BLOB NOT NULL, PRIMARY KEY (device, id));

CREATE TABLE messages (
    cursor INTEGER PRIMARY KEY AUTOINCREMENT, id BLOB NOT NULL, author BLOB NOT NULL,
    conversation TEXT NOT NULL, sender TEXT NOT NULL, recipient TEXT NOT NULL,
    outgoing INTEGER NOT NULL, kind TEXT NOT NULL, time INTEGER NOT NULL, status TEXT NOT NULL,
    unread INTEGER NOT NULL, text TEXT, name TEXT, size INTEGER, path BLOB, event TEXT,
    details BLOB, timer INTEGER NOT NULL DEFAULT 0, expires REAL, send_key TEXT);
CREATE INDEX messages_by_id ON messages (id);
CREATE INDEX messages_by_conversation ON messages (conversation);
CREATE INDEX messages_unread ON messages (cursor, conversation) WHERE unread;
CREATE INDEX notices_unread ON messages (event) WHERE unread AND event IS NOT NULL;
CREATE INDEX messages_expiring ON messages (expires) WHERE expires IS NOT NULL;
CREATE UNIQUE INDEX messages_by_key ON messages (send_key) WHERE send_key IS NOT NULL;
-- Files that wait on the relay. `folder` holds the partial download, `target` its final name.
CREATE TABLE offers (
    cursor INTEGER PRIMARY KEY REFERENCES messages ON DELETE CASCADE, offer BLOB NOT NULL,
    blob BLOB NOT NULL, device BLOB, folder BLOB, target BLOB);
CREATE INDEX offers_by_blob ON offers (blob);
CREATE TABLE lost_blobs (
    cursor INTEGER PRIMARY KEY REFERENCES messages ON DELETE CASCADE, blob BLOB NOT NULL);

CREATE TABLE seen_envelopes (id BLOB PRIMARY KEY, content BLOB, time REAL NOT NULL) WITHOUT ROWID;
CREATE INDEX seen_envelopes_by_age ON seen_envelopes (time);
-- `answer` is receipt or refusal, or NULL while a file waits.
CREATE TABLE seen (peer BLOB, id BLOB, answer TEXT, PRIMARY KEY (peer, id)) WITHOUT ROWID;
CREATE TABLE answers_due (
    device BLOB REFERENCES streams ON DELETE CASCADE, id BLOB, answer TEXT NOT NULL,
    PRIMARY KEY (device, id)) WITHOUT ROWID;
-- Mail that waits for trust in its sender or, with `group_id`, for a roster.
CREATE TABLE held (
    n INTEGER PRIMARY KEY, peer BLOB NOT NULL REFERENCES peers ON DELETE CASCADE,
    id BLOB NOT NULL, device BLOB NOT NULL, group_id BLOB, time REAL NOT NULL,
    content BLOB NOT NULL, UNIQUE (peer, id));

-- An item is one content, a delivery is that item for one name, a copy for one device.
CREATE TABLE outbox (
    item INTEGER PRIMARY KEY AUTOINCREMENT, id BLOB NOT NULL UNIQUE, cursor INTEGER UNIQUE,
    group_id BLOB, uploading INTEGER NOT NULL DEFAULT 0, blob BLOB,
    claimed INTEGER NOT NULL DEFAULT 0, upload BLOB, content BLOB NOT NULL);
CREATE INDEX outbox_uploading ON outbox (item) WHERE uploading;
CREATE TABLE deliveries (
    item INTEGER REFERENCES outbox ON DELETE CASCADE, name TEXT, fingerprint BLOB,
    only_device BLOB, status TEXT NOT NULL DEFAULT 'queued', reason TEXT,
    addressed INTEGER NOT NULL DEFAULT 0, PRIMARY KEY (item, name)) WITHOUT ROWID;
CREATE INDEX deliveries_to_address ON deliveries (item) WHERE NOT addressed;
-- Without an item it is a bare packet. `check_at` is set once the relay has it.
CREATE TABLE copies (
    n INTEGER PRIMARY KEY AUTOINCREMENT, item INTEGER REFERENCES outbox ON DELETE CASCADE,
    name TEXT, device BLOB NOT NULL, sequence INTEGER, session BLOB, envelope_id BLOB,
    attempts INTEGER NOT NULL DEFAULT 0, check_at REAL, wire BLOB, UNIQUE (item, device));
CREATE INDEX copies_by_device ON copies (device, sequence);
CREATE INDEX copies_by_check ON copies (check_at);
CREATE TABLE releases (blob BLOB PRIMARY KEY)
"""
_VERSION_2 = """
ALTER TABLE streams RENAME TO channels;

-- Decisions carry their time, and an unblock is kept, so that a stale one never wins.
ALTER TABLE peers ADD decided INTEGER NOT NULL DEFAULT 0;
ALTER TABLE blocked ADD blocked INTEGER NOT NULL DEFAULT 1;
ALTER TABLE blocked ADD decided INTEGER NOT NULL DEFAULT 0;
CREATE TABLE removals (
    peer BLOB REFERENCES peers ON DELETE CASCADE, device BLOB, proof BLOB NOT NULL,
    PRIMARY KEY (peer, device));

-- `era` is that of the user's last change. `insist` is set if that was made from stale state.
ALTER TABLE conversations ADD era INTEGER NOT NULL DEFAULT 0;
ALTER TABLE conversations ADD insist INTEGER NOT NULL DEFAULT 0;
-- The user's changes that no other admin is known to have.
ALTER TABLE groups ADD intents BLOB;
CREATE TABLE sealed_rosters (
    group_id BLOB, admin BLOB, rosters BLOB NOT NULL, PRIMARY KEY (group_id, admin));
-- How somebody last differed from us on a conversation.
CREATE TABLE doubts (
    topic BLOB, name TEXT, key BLOB NOT NULL, time REAL NOT NULL, told INTEGER NOT NULL,
    epoch INTEGER NOT NULL, roster BLOB, PRIMARY KEY (topic, name));
CREATE INDEX doubts_untold ON doubts (topic) WHERE NOT told;
-- With a device, it is new in its list and is offered the present state.
CREATE TABLE catch_ups (
    name TEXT, device BLOB, due REAL, rounds INTEGER NOT NULL DEFAULT 0,
    since REAL NOT NULL DEFAULT 0, PRIMARY KEY (name, device));
CREATE INDEX catch_ups_due ON catch_ups (due) WHERE due IS NOT NULL;

-- An item with no message to show its failure names itself in `about`, for a notice.
ALTER TABLE outbox ADD conversation TEXT;
ALTER TABLE outbox ADD about TEXT;
ALTER TABLE outbox ADD grace INTEGER NOT NULL DEFAULT 120;
-- When it was deposited, or first delayed.
ALTER TABLE outbox ADD since REAL;
ALTER TABLE copies ADD since REAL;
CREATE INDEX messages_sent ON messages (time) WHERE status = 'sent';

-- What keeps failing is tried ever more seldom.
ALTER TABLE outbox ADD tries INTEGER NOT NULL DEFAULT 0;
ALTER TABLE outbox ADD tried REAL NOT NULL DEFAULT 0;
ALTER TABLE offers ADD tries INTEGER NOT NULL DEFAULT 0;
ALTER TABLE offers ADD tried REAL NOT NULL DEFAULT 0;
CREATE TABLE stalls (
    device BLOB PRIMARY KEY REFERENCES channels ON DELETE CASCADE, since REAL NOT NULL,
    tried REAL NOT NULL);
-- A blob that is withdrawn goes at once, whoever else claims it.
ALTER TABLE releases ADD withdraw INTEGER NOT NULL DEFAULT 0;

-- The message that a notice tells of.
ALTER TABLE messages ADD about INTEGER REFERENCES messages ON DELETE CASCADE;
CREATE INDEX notices_about ON messages (about) WHERE about IS NOT NULL;

-- A `reply` is the other message's author and id. `edited` is the version of the latest edit.
ALTER TABLE messages ADD reply BLOB;
ALTER TABLE messages ADD edited INTEGER NOT NULL DEFAULT 0;
ALTER TABLE messages ADD deleted INTEGER NOT NULL DEFAULT 0;
ALTER TABLE messages ADD mentioned INTEGER NOT NULL DEFAULT 0;
DROP INDEX messages_unread;
CREATE INDEX messages_unread ON messages (cursor, conversation, about, mentioned) WHERE unread;
-- Reactions, and who has read what. They may come before their message, and so do not refer to it.
CREATE TABLE marks (
    id BLOB, author BLOB, kind TEXT, name TEXT, conversation TEXT, version INTEGER NOT NULL,
    emoji TEXT NOT NULL, early REAL, PRIMARY KEY (id, author, kind, name)) WITHOUT ROWID;
CREATE INDEX marks_early ON marks (early) WHERE early IS NOT NULL;
CREATE TABLE mutes (topic TEXT PRIMARY KEY, decided INTEGER NOT NULL, until INTEGER NOT NULL);
-- The cursor of the message that an item edits or deletes.
ALTER TABLE outbox ADD amends INTEGER;
CREATE INDEX outbox_amending ON outbox (amends) WHERE amends IS NOT NULL
"""
_VERSION_3 = """
-- An upload has an `item`, and a download an `offer`. A download has no `cursor` yet if it was only
-- `hinted` at, and neither has any once it has ended.
CREATE TABLE transfers (
    n INTEGER PRIMARY KEY AUTOINCREMENT, blob BLOB NOT NULL, size INTEGER NOT NULL,
    state TEXT NOT NULL DEFAULT 'due', reason TEXT, tries INTEGER NOT NULL DEFAULT 0,
    until REAL NOT NULL DEFAULT 0, item INTEGER UNIQUE, offer BLOB,
    cursor INTEGER UNIQUE REFERENCES messages ON DELETE CASCADE, device BLOB, hinted REAL,
    hinted_in TEXT, folder BLOB, target BLOB, announced INTEGER NOT NULL DEFAULT 0);
CREATE INDEX transfers_by_state ON transfers (state);
CREATE INDEX transfers_by_blob ON transfers (blob);
CREATE INDEX transfers_hinted ON transfers (hinted) WHERE hinted IS NOT NULL;
CREATE INDEX outbox_by_blob ON outbox (blob) WHERE blob IS NOT NULL;
INSERT INTO transfers (item, blob, size)
    SELECT item, blob, IFNULL(size, 0) FROM outbox LEFT JOIN messages USING (cursor)
    WHERE uploading ORDER BY item;
-- Version 2 kept a download's state as a reason in its message's details, under the sender's name.
INSERT INTO transfers (cursor, offer, blob, size, device, folder, target, announced, state)
    SELECT cursor, offer, blob, IFNULL(size, 0), device, folder, target,
        IFNULL(instr(details, CAST(sender AS BLOB)) > 0, 0),
        IIF(instr(details, CAST('over_max_size' AS BLOB)) OR instr(details, CAST('no_room' AS BLOB))
            OR instr(details, CAST('unfit_name' AS BLOB)), 'needs_user', 'due')
    FROM offers JOIN messages USING (cursor) ORDER BY cursor;
DROP TABLE offers;
DROP INDEX outbox_uploading;
ALTER TABLE outbox DROP tries;
ALTER TABLE outbox DROP tried;

-- How a message fared that has just disappeared. `item` may still be waiting for receipts.
CREATE TABLE outcomes (cursor INTEGER PRIMARY KEY, item INTEGER UNIQUE, details BLOB, time REAL);

-- Where a file that this device sent lay then, and how it stood.
ALTER TABLE messages ADD sent_from BLOB;
CREATE INDEX files_by_path ON messages (path) WHERE path IS NOT NULL;

-- A linked device's history may have a message that was still queued on the first one.
DROP INDEX messages_sent;
CREATE INDEX messages_unsettled ON messages (time) WHERE status IN ('queued', 'sent');

-- A send key counts within one conversation.
DROP INDEX messages_by_key;
CREATE UNIQUE INDEX messages_by_key ON messages (send_key, conversation) WHERE send_key IS NOT NULL;

-- The latest era of the device for which it was repeated our edits, deletes and reactions.
ALTER TABLE channels ADD era INTEGER NOT NULL DEFAULT 0;
CREATE INDEX messages_changed ON messages (conversation) WHERE edited OR deleted;
CREATE INDEX deliveries_to_one_device ON deliveries (name) WHERE only_device IS NOT NULL;
-- The name that the user last gave a group, which this device may not know yet.
CREATE TABLE group_names (id BLOB PRIMARY KEY, decided INTEGER NOT NULL, alias TEXT NOT NULL);
CREATE TABLE erasures (n INTEGER PRIMARY KEY, author BLOB, id BLOB, UNIQUE (author, id));
-- Which message a held content is a version of, and which version.
ALTER TABLE held ADD message BLOB;
ALTER TABLE held ADD version INTEGER NOT NULL DEFAULT 0;
UPDATE held SET message = id;
CREATE INDEX held_by_message ON held (peer, message);

CREATE TABLE invitations (id BLOB PRIMARY KEY, expires INTEGER NOT NULL, record BLOB NOT NULL);
CREATE TABLE joins (
    peer BLOB REFERENCES peers ON DELETE CASCADE, id BLOB, proof BLOB NOT NULL,
    PRIMARY KEY (peer, id));
CREATE TABLE vouches (
    group_id BLOB, admin BLOB, name TEXT, fingerprint BLOB NOT NULL, card_wanted INTEGER NOT NULL,
    PRIMARY KEY (group_id, admin, name));
CREATE INDEX vouches_wanting_cards ON vouches (name) WHERE card_wanted;
CREATE TABLE vouches_sent (group_id BLOB PRIMARY KEY, digest BLOB NOT NULL);
-- Whether the user has been told that the group needs a second admin.
ALTER TABLE groups ADD advised INTEGER NOT NULL DEFAULT 0;

-- The card that has signed this one as its token. It is set once that signature has been checked.
ALTER TABLE peers ADD owner_name TEXT;
ALTER TABLE peers ADD owner BLOB;
CREATE TABLE share_uploads (
    blob BLOB PRIMARY KEY, source BLOB, offer BLOB NOT NULL, time REAL NOT NULL)
"""
_FACTS = """
-- The latest word on each shared setting. A row gets a new `change` whenever it is written.
CREATE TABLE facts (
    change INTEGER PRIMARY KEY AUTOINCREMENT, scope TEXT NOT NULL, setting TEXT NOT NULL,
    subject TEXT NOT NULL, version INTEGER NOT NULL, value BLOB NOT NULL,
    UNIQUE (scope, setting, subject));
DROP TABLE blocked;
DROP TABLE mutes;
DROP TABLE group_names;
DROP TABLE invitations;
ALTER TABLE peers DROP decided;
ALTER TABLE conversations DROP timer;
ALTER TABLE conversations DROP version;
ALTER TABLE conversations DROP era;
ALTER TABLE conversations DROP insist;
-- `ends` is our fingerprint and the other's. Any row can be worked out again.
CREATE TABLE digests (ends BLOB PRIMARY KEY, digest BLOB NOT NULL) WITHOUT ROWID;
-- The device's latest loss for which it was repeated our edits, deletes and reactions.
ALTER TABLE channels RENAME era TO loss;
"""
_VERSION_4 = """
-- A preoffer is a state, which lasts `until` then. Those that wait are of uploads that start again.
UPDATE transfers SET state = 'ended' WHERE hinted IS NOT NULL;
DROP INDEX transfers_hinted;
ALTER TABLE transfers DROP hinted;
ALTER TABLE transfers RENAME hinted_in TO conversation;
ALTER TABLE transfers RENAME announced TO owes_notice;
-- The hash of what is about to take the name `target`.
ALTER TABLE transfers ADD target_hash BLOB;
-- Saved files whose messages have gone, until they are removed from the disk.
CREATE TABLE orphans (path BLOB NOT NULL, saved BLOB NOT NULL);

-- When the relay confirmed that it no longer has this last-resort prekey.
ALTER TABLE prekeys ADD unstocked REAL;
CREATE INDEX prekeys_unstocked ON prekeys (unstocked) WHERE unstocked IS NOT NULL;
CREATE INDEX handshakes_by_prekey ON handshakes (prekey);

-- The first copy in an envelope has its `wire`, and says how many copies that holds.
ALTER TABLE copies ADD weight INTEGER NOT NULL DEFAULT 1;
-- The blobs of this account's files, while the relay may hold them. `id` is their message's.
CREATE TABLE sent_blobs (
    blob BLOB PRIMARY KEY, id BLOB NOT NULL, topic TEXT NOT NULL, time REAL NOT NULL);
CREATE INDEX sent_blobs_by_id ON sent_blobs (id);
INSERT OR IGNORE INTO sent_blobs
    SELECT blob, o.id, IIF(group_id IS NULL, m.conversation, '+' || lower(hex(group_id))),
        m.time / 1000.0
    FROM outbox o JOIN messages m USING (cursor) WHERE blob IS NOT NULL;
-- Bars that the relay has yet to set or lift.
CREATE TABLE bars (blob BLOB, name TEXT, barred INTEGER NOT NULL, PRIMARY KEY (blob, name));

-- People whom the relay has lacked `since` then. Mail for them waits, until they are `gone`.
CREATE TABLE absences (name TEXT PRIMARY KEY, since REAL NOT NULL, gone INTEGER NOT NULL);
DELETE FROM settings WHERE name = 'relay_forgot_at';
-- The relay's bans, to hand back if a restore makes it forget them.
CREATE TABLE bans (fingerprint BLOB PRIMARY KEY, proof BLOB NOT NULL) WITHOUT ROWID;

-- The entries that the account's record at the relay is known to have.
CREATE TABLE recorded (id BLOB PRIMARY KEY) WITHOUT ROWID;

ALTER TABLE catch_ups RENAME TO catch_ups_by_device;
CREATE TABLE catch_ups (
    name TEXT PRIMARY KEY, due REAL, rounds INTEGER NOT NULL DEFAULT 0,
    since REAL NOT NULL DEFAULT 0, loss INTEGER NOT NULL DEFAULT 0);
-- An era used to stand for every loss.
INSERT INTO catch_ups
    SELECT name, due, rounds, since, IFNULL((SELECT value FROM settings WHERE name = 'era'), 0)
    FROM catch_ups_by_device WHERE device = x'';
DROP TABLE catch_ups_by_device;
CREATE INDEX catch_ups_due ON catch_ups (due) WHERE due IS NOT NULL;

UPDATE settings SET name = 'marker' WHERE name = 'token';
UPDATE settings SET name = 'next_marker' WHERE name = 'next_token';
UPDATE settings SET name = 'restore_mark' WHERE name = 'era';
UPDATE settings SET name = 'unconfirmed_devices' WHERE name = 'unvouched';
UPDATE settings SET name = 'confirmers' WHERE name = 'vouchers';

-- 1.0.0 could not catch up. A channel lists no features if either of its ends last ran that.
INSERT INTO catch_ups (name, due)
    SELECT name, 0 FROM channels JOIN peers ON peer = fingerprint
    WHERE removed IS NULL AND instr(channels.state, CAST('features' AS BLOB)) = 0
    ON CONFLICT DO UPDATE SET due = 0
"""
_MIGRATIONS = (_VERSION_1, _VERSION_2, _VERSION_3, _FACTS + _VERSION_4)


def migrate(db: Database) -> None:
    version = db.value("PRAGMA user_version")
    if version > len(_MIGRATIONS):
        raise EcmsgError(
            "this account was last used by a newer ecmsg, and was left untouched",
            hint="upgrade ecmsg",
            code="newer_format",
        )
    if version < len(_MIGRATIONS):
        db.query("PRAGMA journal_mode = WAL")
        with db.transaction():
            version = db.value("PRAGMA user_version")  # Another process may have come first.
            settings = []
            for number, script in enumerate(_MIGRATIONS[version:], version + 1):
                if number == 4:
                    settings = released_facts.read(db)
                for statement in script.split(";"):
                    db.query(statement)
            if version < 4:
                for fact in settings:
                    Facts(db, now=0).put(fact)
                _convert(db, "channels", "state", released.decode_channel)
                _convert(db, "outbox", "content", released.decode_content)
                _convert(db, "held", "content", released.decode_content)
                reshaping.reshape(db)
            db.query(f"PRAGMA user_version = {len(_MIGRATIONS)}")


def _convert(db: Database, table: str, column: str, decoder: Callable[[bytes], object]) -> None:
    """Rewrite a column's records in today's form."""
    for row in db.column(f"SELECT rowid FROM {table} WHERE {column} != x''"):
        before = db.value(f"SELECT {column} FROM {table} WHERE rowid = ?", row)
        with suppress(Malformed):  # One damaged record must not lock the whole account.
            if (after := encode(decoder(before))) != before:
                db.query(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", after, row)
