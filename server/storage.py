"""Where a relay keeps its state, from the operator's options to open stores."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ecmsg.errors import EcmsgError, InvalidInput
from ecmsg.server.chunk_store import ChunkStore, FolderStore
from ecmsg.server.database import Database, get_setting, migrate
from ecmsg.server.sqlite import SqliteDatabase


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

    @contextmanager
    def open_database(self, *, create: bool) -> Iterator[Database]:
        with closing(self._connect(create)) as database:
            migrate(database)
            if not create and get_setting(database, "certificate") is None:
                raise self._no_relay()
            yield database

    def open_chunks(self, pin: bytes) -> ChunkStore:
        # Each relay has its own corner, so that its sweep never takes another's blobs.
        corner = pin.hex()[:16]
        if self.blobs is None:
            if self.database is not None:
                raise InvalidInput(
                    "--database needs --blobs, a place that all nodes share",
                    hint="add --blobs s3://BUCKET or --blobs file:///shared/folder",
                )
            return FolderStore(self.data / "blobs" / corner)
        url = urlsplit(self.blobs)
        if url.scheme == "file" and url.netloc in ("", "localhost") and url.path:
            return FolderStore(Path(url2pathname(url.path), corner))
        if url.scheme != "s3":
            raise InvalidInput(
                "--blobs is not a URL that ecmsg knows",
                hint="write s3://BUCKET[/PREFIX] or file:///absolute/path",
            )
        with _cluster_extra():
            from ecmsg.server.s3 import BucketStore
        return BucketStore(f"{self.blobs.rstrip('/')}/{corner}")

    def _connect(self, create: bool) -> Database:
        if self.database is None:
            path = self.data / "relay.db"
            if not create and not path.exists():
                raise self._no_relay()
            self.data.mkdir(0o700, parents=True, exist_ok=True)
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
