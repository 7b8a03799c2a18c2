"""Where a relay keeps its state, from the operator's options to open stores."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ecmsg import locking
from ecmsg.errors import EcmsgError, InvalidInput
from ecmsg.folders import check_lockable
from ecmsg.installation import missing_extras
from ecmsg.readable import exists
from ecmsg.server.chunk_store import ChunkStore, FolderStore
from ecmsg.server.database import Database, get_setting, latest_schema, migrate, stored_schema
from ecmsg.server.sqlite import SqliteDatabase

_BLOBS_URL = re.compile(r"s3://[\w.-]+(/[^?#@]*)?|file://(localhost)?/[^?#]*")


@contextmanager
def _cluster_extra() -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise missing_extras("a relay on PostgreSQL or S3", "cluster") from None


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
        if self.blobs and (folder := self.blob_folder):
            _check_writable(folder, "--blobs")
        with ExitStack() as stack:
            if self.database is None:
                _check_writable(self.data, "--data")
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
        """With `create`, make the tables or migrate them. Otherwise they are left as they are.

        Only a node that starts may migrate a relay, since an older one may be using it.
        """
        with closing(self._connect(create)) as database:
            if create:
                migrate(database)
            elif not database.has_tables():
                raise self._no_relay()
            else:
                version = stored_schema(database)
                if get_setting(database, "address") is None:
                    raise self._no_relay()
                if version < latest_schema():
                    raise _not_migrated()
            yield database

    def holds_a_relay(self) -> bool:
        """Say whether a node of any release has started here, and change nothing."""
        if self.database is None and not exists(self.data / "relay.db"):
            return False
        with closing(self._connect(create=False)) as database:
            return database.has_tables() and get_setting(database, "certificate") is not None

    def as_served(self, database: Database) -> Self:
        """Return this location, with the last node's place for blobs unless one is named."""
        served = (get_setting(database, "blobs") or b"").decode()
        return replace(self, blobs=self.blobs or served or None)

    @property
    def blob_folder(self) -> Path | None:
        """None for a bucket."""
        if self.blobs is None:
            return self.data / "blobs"
        if self.blobs.startswith("file:"):
            return Path(url2pathname(urlsplit(self.blobs).path))
        return None

    def open_chunks(self, pin: bytes) -> ChunkStore:
        self.check()
        # Each relay has its own corner, so that its sweep never takes another's blobs.
        corner = pin.hex()[:16]
        if folder := self.blob_folder:
            return FolderStore(folder / corner)
        with _cluster_extra():
            from ecmsg.server.s3 import BucketStore
        return BucketStore(f"{(self.blobs or '').rstrip('/')}/{corner}")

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


def _not_migrated() -> EcmsgError:
    return EcmsgError(
        "the relay's data is that of an older ecmsg, which may still be running",
        hint="stop that and start this `ecmsg serve`, which upgrades the data. "
        "Until then, use the older ecmsg's commands",
        code="older_format",
    )


def _check_writable(folder: Path, option: str) -> None:
    """Find out at the start what each upload would. A full disk passes, since it can drain."""
    nearest = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    if not os.access(nearest, os.W_OK):
        raise EcmsgError(
            f"cannot write in {nearest}, which {option} needs",
            hint="give it to the relay's user. "
            f"Under systemd, also add to the unit: ReadWritePaths={nearest}",
            code="unwritable",
        )
