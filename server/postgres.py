"""The relay's database in PostgreSQL, shared by any number of nodes."""

import hashlib
import itertools
import logging
import os
import queue
import re
import secrets
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool

from ecmsg.errors import EcmsgError, Refused
from ecmsg.server.database import (
    ROWS_AT_ONCE,
    TABLES,
    Row,
    Scan,
    T,
    Transaction,
    latest_schema,
    marks,
    storage_full,
)

log = logging.getLogger("ecmsg.relay")

_POOL_SIZE = 12
_CONNECT_SECONDS = 5
_DEADLOCK_TRIES = 5
_PLAIN_URL = re.compile(r"\w+://([^@/]*@)?[^@]*")
_INVALID_URL = "the URL is not valid (a password's @, / and % are written %40, %2F and %25)"
_CHANNEL = "ecmsg_mail"
_DEVICES_A_NOTICE = 200  # A payload holds 8,000 characters.
# Keepalives find a server that vanished without a word, as in a failover, within half a minute.
_OPTIONS: dict[str, Any] = {
    "autocommit": True,
    "connect_timeout": _CONNECT_SECONDS,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
    "fallback_application_name": "ecmsg",
}

_Connection = psycopg.Connection[Row]


def _run(connection: _Connection, sql: str, values: Sequence[object]) -> list[Row]:
    cursor = connection.execute(sql.replace("?", "%s").encode(), values, binary=True)
    return cursor.fetchall() if cursor.description else []


class _Transaction:
    def __init__(self, connection: _Connection) -> None:
        self._connection = connection
        self.woken: set[bytes] = set()

    def query(self, sql: str, *values: object) -> list[Row]:
        return _run(self._connection, sql, values)

    def insert(self, into: str, rows: Sequence[Row]) -> None:
        if len(rows) == 1:  # COPY takes a second round trip.
            self.query(f"INSERT INTO {into} VALUES ({marks(rows[0])})", *rows[0])
        elif rows:
            with self._connection.cursor().copy(f"COPY {into} FROM STDIN".encode()) as copy:
                for row in rows:
                    copy.write_row(row)

    def lock(self, *keys: bytes) -> None:
        # In one order everywhere, so that two transactions never wait for each other.
        numbers = {int.from_bytes(hashlib.sha256(key).digest()[:8], signed=True) for key in keys}
        self.query("SELECT pg_advisory_xact_lock(n) FROM unnest(?::bigint[]) n", sorted(numbers))

    def wake(self, devices: Iterable[bytes]) -> None:
        self.woken.update(devices)

    def shut_out_older_nodes(self) -> None:
        # A released node reads the schema's version only as it starts, so the database must refuse.
        self.query("DROP FUNCTION IF EXISTS refuse_older_node CASCADE")
        self.query(
            "CREATE FUNCTION refuse_older_node() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
            "RAISE 'a newer ecmsg has upgraded this database: stop this node and upgrade it'; "
            "END $$"
        )
        known = "COALESCE(NULLIF(current_setting('ecmsg.schema', true), ''), '0')::integer"
        for table in TABLES:
            self.query(
                f"CREATE TRIGGER older_node BEFORE INSERT OR UPDATE OR DELETE ON {table} "
                f"WHEN ({known} < {latest_schema()}) EXECUTE FUNCTION refuse_older_node()"
            )


class PostgresDatabase:
    def __init__(self, url: str) -> None:
        self.types = {
            "bytes": "BYTEA",
            "name": 'TEXT COLLATE "C"',
            "time": "DOUBLE PRECISION",
            "serial": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
        }
        self._url = url
        self._closing = threading.Event()
        self._on_wake: Callable[[bytes | None], None] = lambda device: None
        self._node = secrets.token_hex(8)
        self._news: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._options = dict(_OPTIONS)
        try:
            given = "target_session_attrs" in conninfo_to_dict(url)
            if not (given or os.environ.get("PGTARGETSESSIONATTRS")):
                # Of several hosts, the primary.
                self._options["target_session_attrs"] = "read-write"
            with self._connect() as one, self._connect() as other:
                _require_sessions(one, other)
        except psycopg.Error as error:
            # A URL that does not parse as meant is quoted in the error, password and all.
            parsed = isinstance(error, psycopg.OperationalError) and _PLAIN_URL.fullmatch(url)
            cause = " ".join(str(error).split()) if parsed else _INVALID_URL
            raise EcmsgError(
                f"cannot connect to PostgreSQL: {cause}",
                hint="check --database postgresql://USER:PASSWORD@HOST/NAME and that it is running",
                code="no_database",
            ) from None
        self._pool = ConnectionPool[_Connection](
            url,
            kwargs=self._options,
            configure=_configure,
            min_size=1,
            max_size=_POOL_SIZE,
            timeout=_CONNECT_SECONDS,
            # The pool's own backoff doubles without bound; giving up early makes it start anew.
            reconnect_timeout=2,
            open=True,
        )
        self._announcer = threading.Thread(target=self._announce, daemon=True)
        self._announcer.start()

    def query(self, sql: str, *values: object) -> list[Row]:
        with self._borrowed() as connection:
            return _run(connection, sql, values)

    def write(self, work: Callable[[Transaction], T]) -> T:
        with self._borrowed() as connection:
            result, woken = _commit(connection, work)
        for device in woken:
            self._on_wake(device)
            self._news.put(device)
        return result

    @contextmanager
    def snapshot(self) -> Iterator[Scan]:
        with self._borrowed() as connection, connection.transaction():
            connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
            numbers = itertools.count()

            def scan(sql: str) -> Iterator[Row]:
                with connection.cursor(f"scan{next(numbers)}") as cursor:
                    cursor.itersize = ROWS_AT_ONCE
                    yield from cursor.execute(sql.encode())

            yield scan

    def listen(self, on_wake: Callable[[bytes | None], None]) -> None:
        self._on_wake = on_wake
        threading.Thread(target=self._listen, daemon=True).start()

    def has_tables(self) -> bool:
        return self.query("SELECT to_regclass('settings') IS NOT NULL") == [(True,)]

    def free_space(self) -> None:
        return None

    def close(self) -> None:
        self._closing.set()
        self._news.put(None)
        self._announcer.join(_CONNECT_SECONDS)
        self._pool.close()

    def _connect(self) -> _Connection:
        return psycopg.connect(self._url, **self._options)

    @contextmanager
    def _borrowed(self) -> Iterator[_Connection]:
        try:
            with self._pool.connection() as connection:
                try:
                    yield connection
                except psycopg.errors.ReadOnlySqlTransaction:
                    connection.close()  # Its successor looks for the primary.
                    raise
        except psycopg.errors.DiskFull:
            log.error("database error: PostgreSQL's disk is full")
            raise storage_full() from None
        except psycopg.errors.InsufficientPrivilege as error:
            log.error("database error: %s", error.diag.message_primary)
            raise Refused(
                "the relay's PostgreSQL user lacks a privilege",
                hint="make it the database's owner: ALTER DATABASE name OWNER TO user",
                code="unavailable",
            ) from None
        except psycopg.Error as error:
            log.error("database error: %s", error.diag.message_primary or type(error).__name__)
            if isinstance(error, psycopg.OperationalError) and not self._closing.is_set():
                self._pool.check()  # After a restart every pooled connection is dead.
            raise Refused("its database failed", code="unavailable") from None

    def _announce(self) -> None:
        """Tell the other nodes afterwards: commits that hold a NOTIFY take turns at the disk."""
        while True:
            news = [self._news.get()]
            while len(news) < _DEVICES_A_NOTICE and not self._news.empty():
                news.append(self._news.get())
            if devices := {device.hex() for device in news if device}:
                with suppress(Refused):
                    payload = " ".join([self._node, *devices])
                    self.query("SELECT pg_notify(?, ?)", _CHANNEL, payload)
            if None in news:
                return

    def _listen(self) -> None:
        while not self._closing.is_set():
            try:
                with self._connect() as connection:
                    connection.execute(f"LISTEN {_CHANNEL}")
                    self._on_wake(None)
                    while not self._closing.is_set():
                        self._leave_if_read_only(connection)
                        for notice in connection.notifies(timeout=0.5):
                            node, *devices = notice.payload.split()
                            for device in devices if node != self._node else ():
                                self._on_wake(bytes.fromhex(device))
            except (psycopg.Error, ValueError):
                log.warning("lost the database's notifications; trying again")
                self._closing.wait(1)

    def _leave_if_read_only(self, connection: _Connection) -> None:
        """Raise if the primary has stepped down in place, which ends no connection to it."""
        if _run(connection, "SHOW transaction_read_only", ()) == [("on",)]:
            self._pool.drain()
            raise psycopg.errors.ReadOnlySqlTransaction


def _commit(connection: _Connection, work: Callable[[Transaction], T]) -> tuple[T, set[bytes]]:
    tries_left = _DEADLOCK_TRIES
    while True:
        tx = _Transaction(connection)
        try:
            with connection.transaction():
                return work(tx), tx.woken
        except psycopg.errors.DeadlockDetected:
            tries_left -= 1
            if not tries_left:
                raise


def _require_sessions(one: _Connection, other: _Connection) -> None:
    """Refuse a pooler that passes connections around: it loses our settings and notifications."""
    for connection in (one, other):  # Some poolers stop sharing one that has a setting.
        connection.execute("SET ecmsg.probe = 1")
    first, again, others = (_run(c, "SELECT pg_backend_pid()", ()) for c in (one, one, other))
    if first != again or first == others:
        raise EcmsgError(
            "--database leads to a pooler that shares its connections by transaction or statement",
            hint="connect to PostgreSQL itself, or give PgBouncer: pool_mode = session",
            code="no_database",
        )


def _configure(connection: _Connection) -> None:
    connection.execute(f"SET ecmsg.schema = {latest_schema()}")  # For `shut_out_older_nodes`.
    # The locks rely on each statement seeing what was committed while it waited.
    connection.execute("SET default_transaction_isolation = 'read committed'")
    # An answer promises that the envelope is on disk, whatever the server's default.
    if _run(connection, "SHOW synchronous_commit", ()) == [("off",)]:
        connection.execute("SET synchronous_commit = on")
    # A node that freezes mid-transaction must not keep its locks.
    connection.execute("SET idle_in_transaction_session_timeout = '30s'")
    # Every hot query goes by an index, whatever stale statistics say of a queue's size.
    connection.execute("SET enable_seqscan = off; SET jit = off")
