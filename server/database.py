"""The seam between the relay's rules and its database, and the schema that both kinds share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

from ecmsg.errors import EcmsgError, Refused

T = TypeVar("T")
Row = tuple[Any, ...]
Scan = Callable[[str], Iterator[Row]]

# For streaming a table. Few, since a row can be an envelope of two megabytes.
ROWS_AT_ONCE = 16


class Reader(Protocol):
    def query(self, sql: str, *values: object) -> list[Row]:
        """Run one statement, with `?` for each value."""


class Transaction(Reader, Protocol):
    def insert(self, into: str, rows: Sequence[Row]) -> None:
        """Add rows to `into`, a table with its list of columns."""

    def lock(self, *keys: bytes) -> None:
        """Until the end, keep out other transactions that lock any of the same keys."""

    def wake(self, devices: Iterable[bytes]) -> None:
        """Once committed, wake whoever waits on these mailboxes, on any node."""

    def shut_out_older_nodes(self) -> None:
        """Once committed, refuse every write by a node that knows only an earlier schema."""


class Database(Reader, Protocol):
    # This database's names for the column types in the schema.
    types: dict[str, str]

    def write(self, work: Callable[[Transaction], T]) -> T:
        """Run `work`, perhaps more than once, and return when it is on disk."""

    def snapshot(self) -> AbstractContextManager[Scan]:
        """Stream rows, all as of one moment."""

    def listen(self, on_wake: Callable[[bytes | None], None]) -> None:
        """Call `on_wake` with each woken mailbox, or with None when some may have been missed."""

    def has_tables(self) -> bool: ...

    def free_space(self) -> int | None: ...

    def close(self) -> None: ...


def marks(values: Sequence[object]) -> str:
    return ",".join("?" * len(values))


def rows_marks(rows: int, columns: int) -> str:
    return ",".join([f"({marks(range(columns))})"] * rows)


def storage_full() -> Refused:
    return Refused("its disk is nearly full", code="storage_full")


_VERSION_1 = """
CREATE TABLE accounts (
    name {name} PRIMARY KEY, fingerprint {bytes} NOT NULL, curve TEXT NOT NULL,
    number BIGINT NOT NULL, profile {bytes} NOT NULL, created {time} NOT NULL);
CREATE TABLE devices (
    id {bytes} PRIMARY KEY, name {name} NOT NULL, token {bytes}, seen {time},
    generation BIGINT NOT NULL DEFAULT 0,
    mismatches BIGINT NOT NULL DEFAULT 0, mismatched {time} NOT NULL DEFAULT 0);
CREATE INDEX devices_by_name ON devices (name);
CREATE TABLE banned (fingerprint {bytes} PRIMARY KEY);
CREATE TABLE invitations (
    id TEXT PRIMARY KEY, hash {bytes} NOT NULL UNIQUE, name TEXT, expires {time} NOT NULL);
CREATE TABLE links (
    slot {bytes} PRIMARY KEY, name {name} NOT NULL UNIQUE, request {bytes},
    expires {time} NOT NULL);
CREATE TABLE prekeys (
    device {bytes}, id {bytes}, last_resort INTEGER NOT NULL, signed {bytes} NOT NULL,
    PRIMARY KEY (device, id));
CREATE TABLE envelopes (
    position {serial}, device {bytes} NOT NULL, sender TEXT NOT NULL, id {bytes} NOT NULL,
    size BIGINT NOT NULL, created {time} NOT NULL, body {bytes} NOT NULL,
    UNIQUE (device, sender, id));
CREATE INDEX envelopes_by_mailbox ON envelopes (device, position);
CREATE TABLE waiting (
    device {bytes}, sender TEXT, envelopes BIGINT NOT NULL, size BIGINT NOT NULL,
    PRIMARY KEY (device, sender));
CREATE TABLE blobs (
    id {bytes} PRIMARY KEY, owner TEXT NOT NULL, writer {bytes} NOT NULL, size BIGINT NOT NULL,
    complete INTEGER NOT NULL, touched {time} NOT NULL);
CREATE INDEX blobs_by_owner ON blobs (owner);
CREATE TABLE claims (blob {bytes}, device {bytes}, PRIMARY KEY (blob, device));
CREATE INDEX claims_by_device ON claims (device)
"""
_VERSION_2 = """
ALTER TABLE accounts ADD role TEXT NOT NULL DEFAULT 'member';
ALTER TABLE accounts ADD admitted_by TEXT;
ALTER TABLE invitations ADD role TEXT NOT NULL DEFAULT 'member';
ALTER TABLE invitations ADD inviter TEXT;
ALTER TABLE invitations ADD revoked INTEGER NOT NULL DEFAULT 0;
ALTER TABLE invitations ADD used_by {bytes};
ALTER TABLE invitations ADD reused INTEGER NOT NULL DEFAULT 0;
CREATE INDEX invitations_by_inviter ON invitations (inviter);
CREATE TABLE tokens (
    name {name} PRIMARY KEY, owner TEXT NOT NULL, fingerprint {bytes} NOT NULL,
    device {bytes} NOT NULL, profile {bytes} NOT NULL, recipients {bytes} NOT NULL,
    created {time} NOT NULL, expires {time}, used {time}, revoked INTEGER NOT NULL DEFAULT 0);
CREATE INDEX tokens_by_owner ON tokens (owner);
CREATE TABLE shares (
    id {bytes} PRIMARY KEY, owner TEXT NOT NULL, blob {bytes}, chunks BIGINT NOT NULL,
    descriptor {bytes}, label {bytes} NOT NULL, latch {bytes}, created {time} NOT NULL,
    expires {time} NOT NULL, downloads BIGINT NOT NULL, fetched BIGINT NOT NULL DEFAULT 0,
    opened BIGINT NOT NULL DEFAULT 0, served BIGINT NOT NULL DEFAULT 0,
    revoked INTEGER NOT NULL DEFAULT 0);
CREATE INDEX shares_by_owner ON shares (owner);
CREATE TABLE share_downloads (
    share {bytes}, id {bytes}, counted {time} NOT NULL, PRIMARY KEY (share, id))
"""
_VERSION_3 = """
-- A size says how far the blob is whole, and no longer how large it will be.
UPDATE blobs SET size = 0 WHERE complete = 0;
ALTER TABLE devices RENAME token TO marker;
ALTER TABLE blobs ADD incarnation BIGINT NOT NULL DEFAULT 0;
-- How many contents it counts as, in `waiting.envelopes` too.
ALTER TABLE envelopes ADD weight BIGINT NOT NULL DEFAULT 1;
-- Its id is the token's device and then the group's id.
CREATE TABLE audiences (
    id {bytes} PRIMARY KEY, token {bytes} NOT NULL, members {bytes} NOT NULL,
    links {bytes} NOT NULL);
CREATE INDEX audiences_by_token ON audiences (token);
CREATE TABLE audience_seats (
    audience {bytes}, name {name}, fingerprint {bytes}, seated INTEGER NOT NULL,
    admin INTEGER NOT NULL, PRIMARY KEY (audience, name, fingerprint));
CREATE INDEX audience_seats_by_name ON audience_seats (name);
-- A token's mail that one device of this name has fetched, by the time of its deposit.
CREATE TABLE token_fetches (name {name} NOT NULL, token TEXT NOT NULL, created {time} NOT NULL);
CREATE INDEX token_fetches_by_name ON token_fetches (name, token);
CREATE TABLE readers (
    blob {bytes}, name {name}, owner TEXT NOT NULL, fetched INTEGER NOT NULL DEFAULT 0,
    barred INTEGER NOT NULL DEFAULT 0, PRIMARY KEY (blob, name));
CREATE TABLE requests (
    name {name} PRIMARY KEY, owner TEXT NOT NULL, proof_hash {bytes} NOT NULL UNIQUE,
    profile {bytes} NOT NULL, terms {bytes} NOT NULL, max_size BIGINT NOT NULL,
    created {time} NOT NULL, expires {time} NOT NULL, ending TEXT, filled_by {bytes});
CREATE INDEX requests_by_owner ON requests (owner);
CREATE TABLE record_pages (
    name {name}, position BIGINT, id {bytes} NOT NULL, page {bytes} NOT NULL,
    PRIMARY KEY (name, position))
"""
_MIGRATIONS = (_VERSION_1, _VERSION_2, _VERSION_3)

# The columns that a backup carries, of each table but the short-lived `links`.
# Envelopes are renumbered, in order.
TABLES = {
    "settings": "name, value",
    "accounts": "name, fingerprint, curve, number, profile, created, role, admitted_by",
    "devices": "id, name, marker, seen, generation, mismatches, mismatched",
    "banned": "fingerprint",
    "invitations": "id, hash, name, expires, role, inviter, revoked, used_by, reused",
    "prekeys": "device, id, last_resort, signed",
    "envelopes": "device, sender, id, size, created, body, weight",
    "waiting": "device, sender, envelopes, size",
    "token_fetches": "name, token, created",
    "blobs": "id, owner, writer, size, complete, touched, incarnation",
    "claims": "blob, device",
    "readers": "blob, name, owner, fetched, barred",
    "tokens": "name, owner, fingerprint, device, profile, recipients, created, expires, used, "
    "revoked",
    "audiences": "id, token, members, links",
    "audience_seats": "audience, name, fingerprint, seated, admin",
    "shares": "id, owner, blob, chunks, descriptor, label, latch, created, expires, downloads, "
    "fetched, opened, served, revoked",
    "share_downloads": "share, id, counted",
    "requests": "name, owner, proof_hash, profile, terms, max_size, created, expires, ending, "
    "filled_by",
    "record_pages": "name, position, id, page",
}


def get_setting(reader: Reader, name: str) -> bytes | None:
    rows = reader.query("SELECT value FROM settings WHERE name = ?", name)
    return rows[0][0] if rows else None


def set_setting(tx: Transaction, name: str, value: bytes) -> None:
    """Writes nothing if nothing changes, so that a relay starts on a full disk too."""
    tx.query(
        "INSERT INTO settings VALUES (?, ?) ON CONFLICT (name) "
        "DO UPDATE SET value = excluded.value WHERE settings.value <> excluded.value",
        *(name, value),
    )


def latest_schema() -> int:
    return len(_MIGRATIONS)


def stored_schema(reader: Reader) -> int:
    """Return the version of the tables, and raise if it is newer than this ecmsg knows."""
    version = int(get_setting(reader, "schema") or 0)
    if version > latest_schema():
        raise EcmsgError(
            "the relay's data was written by a newer ecmsg, and was left untouched",
            hint="upgrade ecmsg",
            code="newer_format",
        )
    return version


def migrate(database: Database) -> None:
    def work(tx: Transaction) -> None:
        tx.lock(b"schema")
        tx.query(
            "CREATE TABLE IF NOT EXISTS settings "
            "(name TEXT PRIMARY KEY, value {bytes} NOT NULL)".format(**database.types)
        )
        version = stored_schema(tx)
        for number, script in enumerate(_MIGRATIONS[version:], version + 1):
            for statement in script.format(**database.types).split(";"):
                tx.query(statement)
            set_setting(tx, "schema", b"%d" % number)
        if 0 < version < latest_schema():
            # An older node may still run. Its readers' logins end here, and it can make no more.
            tx.query(
                "UPDATE devices SET generation = generation + 1 "
                "WHERE name IN (SELECT name FROM accounts)"
            )
            tx.shut_out_older_nodes()

    database.write(work)
