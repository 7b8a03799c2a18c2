"""Where a relay keeps its state, from the operator's options to open stores."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ecmsg import locking
from ecmsg.errors import EcmsgError, InvalidInput
from ecmsg.folders import check_lockable
from ecmsg.readable import exists
from ecmsg.server.chunk_store import ChunkStore, FolderStore
from ecmsg.server.database import Database, get_setting, migrate
from ecmsg.server.sqlite import SqliteDatabase

_BLOBS_URL = re.compile(r"s3://[\w.-]+(/[^?#@]*)?|file://(localhost)?/[^?#]*")


@contextmanager
def _cluster_extra() -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise EcmsgError(
            "PostgreSQL and S3 need the extra ecmsg[cluster], which is not installed",
            hint="in ecmsg's source folder, run: pip install '.[cluster]'",
            code="missing_extra",
        ) from None


@dataclass(frozen=True, slots=True)
class Location:
    """A folder for everything, unless a database or a place for blobs is named."""

    data: Path
    database: str | None = field(default=None, repr=False)
    blobs: str | None = None

    @property
    def scratch(self) -> Path | None:
        """The folder for passing files, since a service may be able to write in no other.

        A node of a cluster has none, and uses the system's.
        """
        return self.data if self.database is None else None

    def check(self) -> None:
        """Refuse a mistaken --blobs before anything is created."""
        if self.blobs is None:
            if self.database is not None:
                raise InvalidInput(
                    "--database needs --blobs, a place that all nodes share",
                    hint="add --blobs s3://BUCKET or --blobs file:///shared/folder",
                )
        elif not _BLOBS_URL.fullmatch(self.blobs):
            raise InvalidInput(
                "--blobs is not a URL that ecmsg knows",
                hint="write s3://BUCKET[/PREFIX] or file:///absolute/path. "
                "Keys go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
            )

    @contextmanager
    def serving(self) -> Iterator[None]:
        """A folder has one node, since SQLite could not wake another's long-polls."""
        with ExitStack() as stack:
            if self.database is None:
                self.data.mkdir(0o700, parents=True, exist_ok=True)
                check_lockable(self.data)
                try:
                    stack.enter_context(locking.holding(self.data / "serve.lock", seconds=1))
                except locking.Taken:
                    raise EcmsgError(
                        f"a relay is running on {self.data} already",
                        hint="stop it, or give this one another --data folder",
                        code="data_in_use",
                    ) from None
            yield

    @contextmanager
    def open_database(self, *, create: bool) -> Iterator[Database]:
        with closing(self._connect(create)) as database:
            migrate(database)
            if not create and get_setting(database, "address") is None:
                raise self._no_relay()
            yield database

    def open_chunks(self, pin: bytes) -> ChunkStore:
        self.check()
        # Each relay has its own corner, so that its sweep never takes another's blobs.
        corner = pin.hex()[:16]
        if self.blobs is None:
            return FolderStore(self.data / "blobs" / corner)
        if self.blobs.startswith("file:"):
            return FolderStore(Path(url2pathname(urlsplit(self.blobs).path), corner))
        with _cluster_extra():
            from ecmsg.server.s3 import BucketStore
        return BucketStore(f"{self.blobs.rstrip('/')}/{corner}")

    def _connect(self, create: bool) -> Database:
        if self.database is None:
            path = self.data / "relay.db"
            if not create and not exists(path):
                raise self._no_relay()
            self.data.mkdir(0o700, parents=True, exist_ok=True)
            check_lockable(self.data)
            return SqliteDatabase(path)
        if not self.database.startswith(("postgresql://", "postgres://")):
            raise InvalidInput(
                "--database is not a PostgreSQL URL",
                hint="write postgresql://USER:PASSWORD@HOST/NAME, or use --data for SQLite",
            )
        with _cluster_extra():
            from ecmsg.server.postgres import PostgresDatabase
        return PostgresDatabase(self.database)

    def _no_relay(self) -> EcmsgError:
        return EcmsgError(
            f"there is no relay in {'that database' if self.database else self.data}",
            hint="give the same --data or --database as to `ecmsg serve`, or start one first",
            code="no_relay",
        )
