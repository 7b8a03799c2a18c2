"""An account's SQLCipher database, which any number of threads and processes may use at once."""

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlcipher3

from ecmsg.client.schema import MIGRATIONS
from ecmsg.errors import EcmsgError

Row = tuple[Any, ...]

_BUSY_SECONDS = 60


class _Connection(sqlcipher3.Connection):  # type: ignore[misc]
    durable = True

    def __del__(self) -> None:
        self.close()


def marks(values: Sequence[object]) -> str:
    return ",".join("?" * len(values))


class Store:
    def __init__(self, path: Path, key: bytes) -> None:
        self._path = path
        self._key = key
        self._local = threading.local()
        self._connections: weakref.WeakSet[_Connection] = weakref.WeakSet()
        self._closed = False
        if self.value("PRAGMA user_version") != len(MIGRATIONS):
            self._migrate()

    def query(self, sql: str, *values: object) -> list[Row]:
        try:
            rows: list[Row] = self._connection().execute(sql, values).fetchall()
        except (sqlcipher3.DatabaseError, MemoryError) as error:
            raise self._failure(error) from None
        return rows

    def column(self, sql: str, *values: object) -> list[Any]:
        return [row[0] for row in self.query(sql, *values)]

    def value(self, sql: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        rows = self.query(sql, *values)
        return rows[0][0] if rows else None

    def get(self, name: str) -> Any:
        return self.value("SELECT value FROM settings WHERE name = ?", name)

    def set(self, **settings: object) -> None:
        for name, value in settings.items():
            self.query("INSERT OR REPLACE INTO settings VALUES (?, ?)", name, value)

    @contextmanager
    def transaction(self, *, durable: bool = True) -> Iterator[None]:
        """All or nothing. One that is not `durable` may be lost to a power cut, never torn."""
        connection = self._connection()
        if connection.in_transaction:
            yield
            return
        if connection.durable != durable:
            self.query(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            connection.durable = durable
        self.query("BEGIN IMMEDIATE")
        try:
            yield
            self.query("COMMIT")
        finally:
            if connection.in_transaction:
                self.query("ROLLBACK")

    def revision(self) -> int:
        """Changes whenever another thread or process has written."""
        return int(self.value("PRAGMA data_version"))

    def scrub_log(self) -> None:
        """Empty the write-ahead log, where deleted rows and old keys would linger.

        A transaction that erases calls `note_erasure`, so a crash or a reader only delays this.
        """
        erasure = self.get("log_dirty")
        if erasure and self.value("PRAGMA wal_checkpoint(TRUNCATE)") == 0:
            self.query("DELETE FROM settings WHERE name = 'log_dirty' AND value = ?", erasure)

    def note_erasure(self) -> None:
        self.query("INSERT OR REPLACE INTO settings VALUES ('log_dirty', randomblob(8))")

    def close(self) -> None:
        self._closed = True
        for connection in list(self._connections):
            connection.close()

    def _connection(self) -> _Connection:
        if self._closed:
            raise EcmsgError("the account is closed", hint="open it again", code="closed")
        connection: _Connection | None = getattr(self._local, "connection", None)
        if connection is None:
            try:
                connection = self._local.connection = self._connect()
            except (sqlcipher3.DatabaseError, MemoryError) as error:
                raise self._failure(error) from None
            self._connections.add(connection)
        return connection

    def _connect(self) -> _Connection:
        connection = _Connection(
            str(self._path), timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        connection.create_function("casefold", 1, lambda text: text and text.casefold())
        for pragma in (
            "cipher_log_level = NONE",
            f"key = \"x'{self._key.hex()}'\"",
            "synchronous = FULL",
            "foreign_keys = ON",
            "secure_delete = ON",
            "temp_store = MEMORY",
        ):
            connection.execute(f"PRAGMA {pragma}")
        return connection

    def _failure(self, error: Exception) -> EcmsgError:
        return EcmsgError(
            f"cannot use the account's store {self._path}: {error}",
            hint="check the free space and the folder's permissions; "
            "if the file is damaged, restore a backup",
            code="store_failed",
        )

    def _migrate(self) -> None:
        if self.value("PRAGMA user_version") > len(MIGRATIONS):
            raise EcmsgError(
                "this account was last used by a newer ecmsg, and was left untouched",
                hint="upgrade ecmsg",
                code="newer_format",
            )
        self.query("PRAGMA journal_mode = WAL")
        with self.transaction():
            for script in MIGRATIONS[self.value("PRAGMA user_version") :]:
                for statement in script.split(";"):
                    self.query(statement)
            self.query(f"PRAGMA user_version = {len(MIGRATIONS)}")
