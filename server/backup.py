"""A relay as one ZIP file: its chunks, and a SQLite copy of its tables as of one moment.

The form is the same for every kind of storage, so a backup also moves a relay between kinds.
"""

import itertools
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from ecmsg.durable import replacing
from ecmsg.errors import EcmsgError, InvalidInput
from ecmsg.protocol.files import SEALED_CHUNK_SIZE
from ecmsg.server.chunk_store import ChunkStore
from ecmsg.server.database import TABLES, Database, Scan, Transaction, get_setting, set_setting
from ecmsg.server.storage import Location
from ecmsg.transport.certificate import pin_of

# Few, since a row can be an envelope of two megabytes.
_ROWS_AT_ONCE = 16


def write(location: Location, path: Path) -> None:
    if path.exists():
        raise InvalidInput(f"{path} exists already", hint="choose another name, or remove it")
    with (
        location.open_database(create=False) as database,
        replacing(path) as file,
        zipfile.ZipFile(file, "w") as archive,
        _scratch(path.parent) as scratch,
    ):
        blobs = location.blobs or (get_setting(database, "blobs") or b"").decode() or None
        chunks = _chunks(Location(location.data, location.database, blobs), database)
        with scratch.open_database(create=True) as copy:
            with database.snapshot() as scan:
                copy.write(partial(_copy_tables, scan))
            for blob, size, complete in copy.query("SELECT id, size, complete FROM blobs"):
                if _copy_blob(chunks, blob, archive) < size and complete:
                    # Its last reader released it after the snapshot.
                    copy.write(partial(_forget_blob, blob))
        archive.write(scratch.data / "relay.db", "relay.db")


def restore(location: Location, path: Path) -> None:
    with location.open_database(create=True) as database:
        _require_empty(database)
        try:
            with zipfile.ZipFile(path) as archive, _scratch(None) as scratch:
                with (
                    archive.open("relay.db") as packed,
                    (scratch.data / "relay.db").open("wb") as f,
                ):
                    shutil.copyfileobj(packed, f)
                with scratch.open_database(create=False) as copy:
                    _restore_chunks(archive, _chunks(location, copy))
                    database.write(partial(_restore_tables, copy, location))
        except (zipfile.BadZipFile, KeyError, ValueError, EOFError, NotImplementedError):
            raise InvalidInput(
                f"{path} is cut short, damaged or not a relay's backup; nothing was restored",
                hint="use a file that `ecmsg relay backup` wrote",
                code="bad_backup",
            ) from None


@contextmanager
def _scratch(within: Path | None) -> Iterator[Location]:
    with tempfile.TemporaryDirectory(dir=within, prefix=".ecmsg-") as folder:
        yield Location(Path(folder))


def _chunks(location: Location, database: Database) -> ChunkStore:
    return location.open_chunks(pin_of(get_setting(database, "certificate") or b""))


def _copy_tables(scan: Scan, tx: Transaction) -> None:
    tx.query("DELETE FROM settings")
    for table, columns in TABLES.items():
        order = " ORDER BY position" if table == "envelopes" else ""
        rows = scan(f"SELECT {columns} FROM {table}{order}")
        while batch := list(itertools.islice(rows, _ROWS_AT_ONCE)):
            tx.insert(f"{table} ({columns})", batch)


def _copy_blob(chunks: ChunkStore, blob: bytes, archive: zipfile.ZipFile) -> int:
    copied = 0
    for index in chunks.stored(blob):
        if (data := chunks.get(blob, index)) is not None:
            archive.writestr(f"blobs/{blob.hex()}/{index}", data)
            copied += len(data)
    return copied


def _forget_blob(blob: bytes, tx: Transaction) -> None:
    tx.query("DELETE FROM blobs WHERE id = ?", blob)
    tx.query("DELETE FROM claims WHERE blob = ?", blob)


def _restore_chunks(archive: zipfile.ZipFile, chunks: ChunkStore) -> None:
    for entry in archive.infolist():
        if entry.filename.startswith("blobs/"):
            _, blob, index = entry.filename.split("/")
            if entry.file_size > SEALED_CHUNK_SIZE:
                raise ValueError("oversized chunk")
            chunks.put(bytes.fromhex(blob), int(index), archive.read(entry))


def _restore_tables(copy: Database, location: Location, tx: Transaction) -> None:
    tx.lock(b"certificate")
    _require_empty(tx)
    with copy.snapshot() as scan:
        _copy_tables(scan, tx)
    set_setting(tx, "blobs", (location.blobs or "").encode())
    # Devices have rotated their tokens since, and would each look like a restored folder.
    tx.query("UPDATE devices SET token = NULL")


def _require_empty(reader: Database | Transaction) -> None:
    if get_setting(reader, "certificate") is not None:
        raise EcmsgError(
            "there is a relay here already, and a restore would destroy it",
            hint="restore into a new --data folder or an empty --database, then serve from there",
            code="not_empty",
        )
