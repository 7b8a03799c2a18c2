"""Open an account's SQLCipher database for any number of threads and processes at once."""

import itertools
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import msgspec
import sqlcipher3

from ecmsg import words
from ecmsg.client.store.locks import TRY_SECONDS, Locks
from ecmsg.errors import EcmsgError, InvalidInput, Malformed
from ecmsg.protocol.encoding import decode

T = TypeVar("T")
Row = tuple[Any, ...]

# Each takes one parameter, from `batch`, so a batch of any size is one prepared statement.
AMONG = "IN (SELECT value FROM json_each(?))"
AMONG_IDS = "IN (SELECT unhex(value) FROM json_each(?))"
# With a bare parameter there, SQLite would prepare the statement anew for every run.
LIMIT = "LIMIT 0 + ?"
# After so many of its steps, a few milliseconds, a rewrite looks for a writer that waits.
_STEPS = 10_000
_REKEY_PATIENCE_MILLISECONDS = 5000
# Room for all that an account uses. With the driver's own number, many are prepared at each use.
_CACHED_STATEMENTS = 512


def batch(values: Iterable[int | str | bytes]) -> str:
    return msgspec.json.encode([v.hex() if isinstance(v, bytes) else v for v in values]).decode()


class Damaged(EcmsgError):
    """Our own store is damaged. This is no `InvalidInput`, so no sender is blamed for it."""

    code = "store_failed"

    def __init__(self, what: str) -> None:
        hint = "put back a copy of the account's folder, or move it and run: ecmsg restore FILE"
        super().__init__(f"{what} is missing or damaged", hint=hint)


class PassphraseChanged(EcmsgError):
    code = "passphrase_changed"

    def __init__(self) -> None:
        super().__init__(
            "another program has changed this account's passphrase; no mail is lost",
            hint="start this again, with the new passphrase",
        )


def stored(data: bytes, kind: type[T]) -> T:
    try:
        return decode(data, kind)
    except Malformed:
        raise Damaged(f"a record ({kind.__name__}) in this account's store") from None


def _folded(text: bytes) -> str:
    """Fold a text for searching. It comes as bytes, since the driver cuts a string at a NUL."""
    return words.folded(text.decode().replace("\0", " "))


def _raw(key: bytes) -> str:
    return f"\"x'{key.hex()}'\""


class _Connection(sqlcipher3.Connection):  # type: ignore[misc]
    open = False

    def __init__(self, path: Path, key: bytes) -> None:
        super().__init__(
            str(path),
            TRY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=_CACHED_STATEMENTS,
        )
        self.path, self.number, self.durable, self.open = path, next(_numbers), True, True
        self.key, self.in_use = key, threading.RLock()
        self.memo: dict[object, Any] = {}
        self.memo_state: object = None
        _connections.add(self)

    def close(self) -> None:
        was_open, self.open = self.open, False
        if was_open and self not in _inherited:
            super().close()

    __del__ = close


# A child inherits SQLite's belief in its file locks, but not the locks, and would lose writes.
# So connections close before a fork. One that was in use bars its store to the child.
_numbers = itertools.count()
_connections: weakref.WeakSet[_Connection] = weakref.WeakSet()
_inherited: list[_Connection] = []


def _close_idle() -> None:
    for connection in list(_connections):
        if connection.open and connection.in_use.acquire(timeout=TRY_SECONDS):
            if connection.open and not connection.in_transaction:
                connection.close()
            connection.in_use.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_close_idle,
        after_in_child=lambda: _inherited.extend(c for c in _connections if c.open),
    )


class Database:
    writable = True

    def __init__(
        self,
        path: Path,
        key: bytes,
        locks: Locks,
        next_key: bytes | None = None,
        is_key_file_replaced: Callable[[], bool] = lambda: False,
    ) -> None:
        """Open it with `key`, and go on with `next_key` as soon as the file has that."""
        self._path, self._locks = path.resolve(), locks
        self.key, self._next_key = key, next_key or key
        self._is_key_file_replaced = is_key_file_replaced
        self._thread = threading.local()
        self._connections: weakref.WeakSet[_Connection] = weakref.WeakSet()
        self._closed = False

    def query(self, sql: str, *values: object, seconds: float | None = None) -> list[Row]:
        connection, rows = self._connection(), []

        def attempt() -> bool:
            try:
                with connection.in_use:
                    cursor = connection.execute(sql, values)
                    rows.extend(cursor)
                    connection.last_row = cursor.lastrowid
            except (sqlcipher3.DatabaseError, MemoryError) as error:
                if not connection.open:
                    rows.extend(self.query(sql, *values, seconds=seconds))
                elif "database is locked" in str(error):
                    return False
                elif self._drop_if_rekeyed(connection):
                    rows.extend(self.query(sql, *values, seconds=seconds))
                else:
                    raise self._failure(error) from None
            except (OverflowError, UnicodeEncodeError):
                raise InvalidInput(
                    "a number is too large, or a text is not valid Unicode",
                    hint="give numbers below 2**63, and text that can be written as UTF-8",
                ) from None
            return True

        if not attempt():
            self._locks.knock()
            self._locks.wait(attempt, "writing to this account", seconds)
        return rows

    def memo(self) -> dict[object, Any]:
        """Return a place for what has been read, which is emptied whenever anybody writes."""
        if self._connection().in_transaction:  # What it shows may yet be rolled back.
            return {}
        version = self.query("PRAGMA data_version")
        connection = self._connection()  # It is another one if the key has just changed.
        state = version, connection.total_changes
        if state != connection.memo_state:
            connection.memo_state, connection.memo = state, {}
        return connection.memo

    def column(self, sql: str, *values: object) -> list[Any]:
        return [first for first, *_ in self.query(sql, *values)]

    def value(self, sql: str, *values: object) -> Any:
        """Return the first column of the first row, or None."""
        return next(iter(self.column(sql, *values)), None)

    def insert(self, sql: str, *values: object) -> int:
        """Insert a row and return its number, at half the cost of RETURNING."""
        self.query(sql, *values)
        return int(self._connection().last_row)

    def each(self, sql: str, rows: Iterable[Row]) -> None:
        for row in rows:
            self.query(sql, *row)

    @contextmanager
    def transaction(self, durable: bool = True, seconds: float | None = None) -> Iterator[None]:
        """Commit all of the block or nothing.

        One that is not `durable` may be lost to a power cut, but is never torn.
        """
        with self._connection().in_use:
            connection = self._connection()
            if connection.durable != durable:
                self.query(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                connection.durable = durable
            self.query("BEGIN IMMEDIATE", seconds=seconds)
            connection = self._connection()  # It is another one if the key has just changed.
            try:
                with connection.in_use:
                    yield
                    self.query("COMMIT")
            finally:
                if connection.open and connection.in_transaction:
                    connection.rollback()

    def vacuum(self) -> None:
        """Rewrite every page. Fail, with nothing changed, if another writer needs the store."""
        connection, knocked = self._connection(), self._locks.last_knock()
        with connection.in_use:
            connection.set_progress_handler(lambda: self._locks.last_knock() != knocked, _STEPS)
            try:
                self.query("VACUUM", seconds=0)
            finally:
                if connection.open:
                    connection.set_progress_handler(None, 0)

    def rekey(self, key: bytes) -> None:
        """Encrypt every page with `key`, in one transaction.

        A connection with the old key can then neither read nor write, in any process.
        """
        self._next_key = key
        if not self._opens_with(key):
            # It is closed afterwards: if this fails, it would go on to write with the wrong key.
            with closing(self._connection()) as connection, connection.in_use:
                self.query(f"PRAGMA busy_timeout = {_REKEY_PATIENCE_MILLISECONDS}")
                self.query("PRAGMA synchronous = FULL")
                self._locks.knock()
                with suppress(sqlcipher3.DatabaseError):  # It never gives the cause.
                    connection.execute(f"PRAGMA rekey = {_raw(key)}").fetchall()
            if not self._opens_with(key):
                raise self._failure("it could not be encrypted anew")
        self.key = key

    def _opens_with(self, key: bytes) -> bool:
        with (
            suppress(sqlcipher3.DatabaseError, MemoryError),
            closing(_Connection(self._path, key)) as connection,
            connection.in_use,
        ):
            connection.executescript(
                f"PRAGMA cipher_log_level = NONE; PRAGMA key = {_raw(key)}; "
                f"PRAGMA busy_timeout = {_REKEY_PATIENCE_MILLISECONDS}; PRAGMA user_version"
            )
            return True
        return False

    def _drop_if_rekeyed(self, connection: _Connection) -> bool:
        """Close a connection that has failed, if that is because the file has a newer key."""
        newer = (key for key in (self.key, self._next_key) if key != connection.key)
        if not (key := next(filter(self._opens_with, newer), None)):
            return False
        self.key = key
        with connection.in_use:
            connection.close()
        return True

    def revision(self) -> int:
        """Return a number that changes whenever another thread or process has written."""
        return int(self.value("PRAGMA data_version")) + (self._connection().number << 32)

    def close(self) -> None:
        self._closed = True
        for connection in list(self._connections):
            if connection not in _inherited:
                with connection.in_use:
                    connection.close()

    def _connection(self) -> _Connection:
        connection: _Connection | None = getattr(self._thread, "connection", None)
        if _inherited and any(other.path == self._path for other in _inherited):
            raise EcmsgError(
                "this process was forked while the account was in use, and cannot use it safely",
                hint="fork before other threads use the account, or start processes by spawning",
                code="forked",
            )
        if self._closed:
            raise EcmsgError("the account is closed", hint="open it again", code="closed")
        return connection if connection and connection.open else self._connect()

    def _connect(self) -> _Connection:
        key = self.key
        try:
            connection = self._thread.connection = _Connection(self._path, key)
        except sqlcipher3.DatabaseError as error:
            raise self._failure(error) from None
        connection.create_function("folded", 1, _folded)
        connection.create_function("decoded", 1, msgspec.msgpack.decode)
        connection.create_function("from_hex", 1, bytes.fromhex)
        self._connections.add(connection)
        with connection.in_use:
            try:
                self.query("PRAGMA cipher_log_level = NONE")
                self.query(f"PRAGMA key = {_raw(key)}")
                for pragma in ("synchronous = FULL", "foreign_keys = ON", "secure_delete = ON"):
                    self.query(f"PRAGMA {pragma}")
                self.query("PRAGMA temp_store = MEMORY")
                self.query("PRAGMA fullfsync = ON")  # Without it, macOS stops at the drive's cache.
            except BaseException:
                connection.close()
                raise
        return connection if connection.open else self._connection()

    def _failure(self, error: Exception | str) -> EcmsgError:
        if self._is_key_file_replaced() and not self._opens_with(self.key):
            return PassphraseChanged()
        return EcmsgError(
            f"cannot use the account's store {self._path}: {error}",
            hint="check the free space and the folder's permissions; "
            "if the file is damaged, or its key file is an older one, restore a backup",
            code="store_failed",
        )


def refuse_write(*attempted: object) -> NoReturn:
    raise TypeError("store.read() cannot write; use store.write()")


class ReadOnly(Database):
    """Passes a SELECT on to the database, and refuses every other statement."""

    writable = False

    def __init__(self, db: Database) -> None:
        self._db = db

    def query(self, sql: str, *values: object, seconds: float | None = None) -> list[Row]:
        if not sql.startswith("SELECT"):
            refuse_write()
        return self._db.query(sql, *values, seconds=seconds)

    def memo(self) -> dict[object, Any]:
        return self._db.memo()


class Tables:
    """A subclass reads and writes some of the store's tables, as one transaction sees them."""

    def __init__(self, db: Database, now: float) -> None:
        self._db, self._now = db, now
