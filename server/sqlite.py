"""The relay's database as one SQLite file. Writes that arrive together share one disk sync."""

import logging
import queue
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

# The system's SQLite may be one that can corrupt its write-ahead log. No key is ever given here.
import sqlcipher3

from ecmsg.errors import EcmsgError, Refused
from ecmsg.server.database import Row, Scan, T, Transaction, rows_marks, storage_full
from ecmsg.server.group_commit import GroupCommit

log = logging.getLogger("ecmsg.relay")

_READERS = 4
_MAX_GROUP = 128
_ROWS_A_STATEMENT = 256
_BUSY_SECONDS = 30

_Work = Callable[[Transaction], Any]


class _Transaction:
    def __init__(self, connection: sqlcipher3.Connection) -> None:
        self._connection = connection
        self.woken: set[bytes] = set()

    def query(self, sql: str, *values: object) -> list[Row]:
        return list(self._connection.execute(sql, values).fetchall())

    def insert(self, into: str, rows: Sequence[Row]) -> None:
        # Few statements, since each gives up the GIL; of few shapes, since a cached statement
        # keeps a copy of its last values.
        while rows:
            count = min(_ROWS_A_STATEMENT, 1 << len(rows).bit_length() - 1)
            values = [value for row in rows[:count] for value in row]
            self.query(f"INSERT INTO {into} VALUES {rows_marks(count, len(rows[0]))}", *values)
            rows = rows[count:]

    def lock(self, *keys: bytes) -> None:
        """SQLite has one writer at a time, so everything is locked already."""

    def wake(self, devices: Iterable[bytes]) -> None:
        self.woken.update(devices)

    def shut_out_older_nodes(self) -> None:
        """There is none: a folder has one node, by a lock that every release takes."""


class SqliteDatabase:
    def __init__(self, path: Path) -> None:
        self.types = {
            "bytes": "BLOB",
            "name": "TEXT",
            "time": "REAL",
            "serial": "INTEGER PRIMARY KEY AUTOINCREMENT",
        }
        self._path = path
        self._on_wake: Callable[[bytes | None], None] = lambda device: None
        self._group_commit: GroupCommit[_Work, Any] = GroupCommit(self._write_all, _MAX_GROUP)
        self._readers: queue.SimpleQueue[sqlcipher3.Connection] = queue.SimpleQueue()
        self._writing = threading.Lock()
        if not path.exists():
            path.touch(0o600)
        try:
            self._writer = self._connect()
            _configure(self._writer)
            for _ in range(_READERS):
                self._readers.put(self._connect())
        except sqlcipher3.Error as error:
            raise EcmsgError(
                f"cannot open {path}: {error}",
                hint="check its permissions and the disk's free space. If it is damaged, "
                "run `ecmsg relay restore` into an empty folder",
                code="damaged_store",
            ) from None

    def query(self, sql: str, *values: object) -> list[Row]:
        connection = self._readers.get()
        try:
            return list(connection.execute(sql, values).fetchall())
        except sqlcipher3.Error as error:
            raise _refusal(error) from None
        finally:
            self._readers.put(connection)

    def write(self, work: Callable[[Transaction], T]) -> T:
        result: T = self._group_commit.submit(work)
        return result

    @contextmanager
    def snapshot(self) -> Iterator[Scan]:
        with closing(self._connect()) as connection:
            connection.execute("BEGIN")
            yield connection.execute

    def listen(self, on_wake: Callable[[bytes | None], None]) -> None:
        self._on_wake = on_wake

    def has_tables(self) -> bool:
        return bool(self.query("SELECT 1 FROM sqlite_schema WHERE name = 'settings'"))

    def free_space(self) -> int:
        return shutil.disk_usage(self._path).free

    def close(self) -> None:
        for reader in [self._readers.get() for _ in range(_READERS)]:
            reader.close()
            self._readers.put(reader)  # A late caller then gets an error, not a long wait.
        with self._writing:
            self._writer.close()

    def _connect(self) -> sqlcipher3.Connection:
        return sqlcipher3.connect(
            self._path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )

    def _write_all(self, group: list[_Work]) -> list[Any]:
        """All at once. If that fails, each again alone, so that it fails alone."""
        tx = _Transaction(self._writer)
        try:
            with self._writing, self._writer:
                self._writer.execute("BEGIN IMMEDIATE")
                outcomes = [self._attempt(work, tx) for work in group]
        except Exception as error:
            if len(group) > 1:
                return [self._write_all([work])[0] for work in group]
            return [_refusal(error) if isinstance(error, sqlcipher3.Error) else error]
        for device in tx.woken:
            self._on_wake(device)
        return outcomes

    def _attempt(self, work: _Work, tx: Transaction) -> Any:
        changes = self._writer.total_changes
        try:
            return work(tx)
        except Refused as refusal:
            if self._writer.total_changes != changes:
                raise
            return refusal  # With nothing to undo, the others keep their shared sync.


def _configure(connection: sqlcipher3.Connection) -> None:
    if connection.execute("PRAGMA page_count").fetchone() == (0,):
        # Fetched mail gives its room back, or a disk that was once full would stay so.
        connection.execute("PRAGMA auto_vacuum = FULL")
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlcipher3.OperationalError as error:
            # SQLite does not wait here by itself when two processes make the file at once.
            if error.sqlite_errorcode != sqlcipher3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA fullfsync = ON")  # Without it, macOS stops at the drive's cache.
    connection.execute("PRAGMA secure_delete = FAST")
    connection.execute("PRAGMA temp_store = MEMORY")  # No other folder need be writable.
    connection.execute("PRAGMA cache_size = -8192")
    connection.execute("PRAGMA wal_autocheckpoint = 3000")
    connection.execute(f"PRAGMA journal_size_limit = {16 * 2**20}")


def _refusal(error: sqlcipher3.Error) -> Refused:
    log.error("database error: %s", error)
    if getattr(error, "sqlite_errorcode", None) == sqlcipher3.SQLITE_FULL:
        return storage_full()
    return Refused(f"its database failed ({error})", code="unavailable")
