"""The relay's database as one SQLite file. Writes that arrive together share one disk sync."""

import logging
import queue
import shutil
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Generic

from ecmsg.errors import EcmsgError, Refused
from ecmsg.server.database import Row, Scan, T, Transaction, marks, storage_full

log = logging.getLogger("ecmsg.relay")

_READERS = 4
_MAX_GROUP = 128
_ROWS_A_STATEMENT = 256


class _Transaction:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.woken: set[bytes] = set()

    def query(self, sql: str, *values: object) -> list[Row]:
        return self._connection.execute(sql, values).fetchall()

    def insert(self, into: str, rows: Sequence[Row]) -> None:
        # Every statement gives up the GIL, which is dear to win back on a busy relay.
        for start in range(0, len(rows), _ROWS_A_STATEMENT):
            part = rows[start : start + _ROWS_A_STATEMENT]
            places = ",".join([f"({marks(part[0])})"] * len(part))
            self.query(f"INSERT INTO {into} VALUES {places}", *(v for row in part for v in row))

    def lock(self, *keys: bytes) -> None:
        """SQLite has one writer at a time, so everything is locked already."""

    def wake(self, devices: Iterable[bytes]) -> None:
        self.woken.update(devices)


class _Job(Generic[T]):
    result: T

    def __init__(self, work: Callable[[Transaction], T]) -> None:
        self.work = work
        self.error: Exception | None = None
        self.pending = threading.Lock()
        self.pending.acquire()


class SqliteDatabase:
    def __init__(self, path: Path) -> None:
        self.types = {
            "bytes": "BLOB",
            "time": "REAL",
            "serial": "INTEGER PRIMARY KEY AUTOINCREMENT",
        }
        self._path = path
        self._on_wake: Callable[[bytes | None], None] = lambda device: None
        self._jobs: queue.SimpleQueue[_Job[Any] | None] = queue.SimpleQueue()
        self._readers: queue.SimpleQueue[sqlite3.Connection] = queue.SimpleQueue()
        self._closed = False
        path.touch(0o600)
        try:
            writer = self._connect()
            writer.execute("PRAGMA journal_mode = WAL")
            writer.execute("PRAGMA synchronous = FULL")
            writer.execute("PRAGMA secure_delete = FAST")
        except sqlite3.Error as error:
            raise EcmsgError(
                f"cannot open {path}: {error}",
                hint="check the disk, or run `ecmsg relay restore` into an empty folder",
                code="damaged_store",
            ) from None
        for _ in range(_READERS):
            self._readers.put(self._connect())
        self._writer = threading.Thread(target=self._write_all, args=(writer,), daemon=True)
        self._writer.start()

    def query(self, sql: str, *values: object) -> list[Row]:
        connection = self._readers.get()
        try:
            return connection.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise _refusal(error) from None
        finally:
            self._readers.put(connection)

    def write(self, work: Callable[[Transaction], T]) -> T:
        if self._closed:
            raise Refused("it is shutting down", code="unavailable")
        job = _Job(work)
        self._jobs.put(job)
        job.pending.acquire()
        if job.error is not None:
            raise job.error
        return job.result

    @contextmanager
    def snapshot(self) -> Iterator[Scan]:
        with closing(self._connect()) as connection:
            connection.execute("BEGIN")
            yield connection.execute

    def listen(self, on_wake: Callable[[bytes | None], None]) -> None:
        self._on_wake = on_wake

    def free_space(self) -> int:
        return shutil.disk_usage(self._path).free

    def close(self) -> None:
        self._closed = True
        for reader in [self._readers.get() for _ in range(_READERS)]:
            reader.close()
            self._readers.put(reader)  # A late caller then gets an error, not a long wait.
        self._jobs.put(None)
        self._writer.join()

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._path, 30, isolation_level=None, check_same_thread=False)

    def _write_all(self, connection: sqlite3.Connection) -> None:
        with closing(connection):
            while True:
                group = [self._jobs.get()]
                while len(group) < _MAX_GROUP and not self._jobs.empty():
                    group.append(self._jobs.get())
                jobs = [job for job in group if job is not None]
                self._commit(connection, jobs)
                for job in jobs:
                    job.pending.release()
                if len(jobs) < len(group):
                    return

    def _commit(self, connection: sqlite3.Connection, jobs: list[_Job[Any]]) -> None:
        """All the jobs at once. If one fails, each again alone, so that it fails alone."""
        tx = _Transaction(connection)
        try:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                for job in jobs:
                    job.result = job.work(tx)
        except Exception as error:
            if len(jobs) == 1:
                jobs[0].error = _refusal(error) if isinstance(error, sqlite3.Error) else error
                return
            for job in jobs:
                self._commit(connection, [job])
        else:
            for device in tx.woken:
                self._on_wake(device)


def _refusal(error: sqlite3.Error) -> Refused:
    log.error("database error: %s", error)
    if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
        return storage_full()
    return Refused(f"its database failed ({error})", code="unavailable")
