"""A relay as one ZIP file: its chunks, and a SQLite copy of its tables as of one moment.

The form is the same for every kind of storage, so a backup also moves a relay between kinds.
"""

import itertools
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from ecmsg.durable import replacing
from ecmsg.errors import EcmsgError, InvalidInput
from ecmsg.protocol.files import SEALED_CHUNK_SIZE
from ecmsg.server import blobs
from ecmsg.server.blobs import Blob
from ecmsg.server.chunk_store import ChunkStore, chunk_count
from ecmsg.server.database import (
    ROWS_AT_ONCE,
    TABLES,
    Database,
    Scan,
    Transaction,
    get_setting,
    set_setting,
)
from ecmsg.server.restoring import Ended, end_what_may_be_spent
from ecmsg.server.storage import Location
from ecmsg.transport.certificate import pin_of

_CHUNK_ENTRY = re.compile("blobs/[0-9a-f]{32}/[0-9]{1,9}")
_DAMAGE = (zipfile.BadZipFile, KeyError, ValueError, EOFError, RuntimeError)


class _Forward:
    """A file that `zipfile` cannot seek in.

    It would go back to fill in each header, and after a shell's `>>` every write lands at the end.
    """

    def __init__(self, file: BinaryIO) -> None:
        self.write, self.flush, self.close = file.write, file.flush, file.close


def write(location: Location, path: Path) -> None:
    if path.exists():
        raise InvalidInput(f"{path} exists already", hint="choose another name, or remove it")
    with replacing(path) as file:
        write_to(location, file, path.parent)


def write_to(location: Location, file: BinaryIO, scratch_in: Path | None) -> None:
    """Write the backup to an open file, which may be a pipe."""
    with (
        location.open_database(create=False) as database,
        _scratch(scratch_in) as scratch,
        zipfile.ZipFile(_Forward(file), "w") as archive,
    ):
        chunks = _chunks(location.as_served(database), database)
        with scratch.open_database(create=True) as copy:
            with database.snapshot() as scan:
                copy.write(partial(_copy_tables, scan))
            # Their last readers have released these since the snapshot.
            lost = [b.id for b in blobs.select(copy) if _copy_blob(chunks, b, archive) < b.size]
            copy.write(lambda tx: blobs.delete_rows(tx, lost))
        archive.write(scratch.data / "relay.db", "relay.db")


def restore(location: Location, path: Path, *, moving: bool = False) -> Ended:
    with path.open("rb") as file:
        return restore_from(location, file, moving=moving)


def restore_from(location: Location, file: BinaryIO, *, moving: bool = False) -> Ended:
    """Rebuild the relay from an open file, which may be a pipe.

    `moving` says that the relay had stopped before the backup was made.
    """
    location.check()
    if location.holds_a_relay():
        raise _not_empty()
    with (
        _scratch(None) as scratch,
        _seekable(file, scratch.data) as whole,
        _unpacked(whole, file.name, scratch) as archive,
        scratch.open_database(create=True) as copy,
        location.open_database(create=True) as database,
    ):
        ended = Ended() if moving else copy.write(end_what_may_be_spent)
        chunks = _chunks(location, copy)
        for blob in blobs.select(copy):
            chunks.put(blob.place, 0, _archived(archive, blob))
        database.write(partial(_restore_tables, copy, location))
    return ended


@contextmanager
def _seekable(file: BinaryIO, folder: Path) -> Iterator[BinaryIO]:
    """Copy a pipe to the folder, since a ZIP file is read from its end."""
    if file.seekable():
        yield file
        return
    with (folder / "piped.zip").open("w+b") as copy:
        shutil.copyfileobj(file, copy)
        yield copy


def _unpacked(file: BinaryIO, name: str, scratch: Location) -> zipfile.ZipFile:
    """The archive, read through once and found whole, with its database put in `scratch`."""
    with suppress(*_DAMAGE):
        archive = zipfile.ZipFile(file)
        chunks = [entry for entry in archive.infolist() if entry.filename != "relay.db"]
        if (
            all(_CHUNK_ENTRY.fullmatch(e.filename) for e in chunks)
            and all(e.file_size <= SEALED_CHUNK_SIZE for e in chunks)
            and all(e.compress_type == zipfile.ZIP_STORED for e in archive.infolist())
            and all(e.header_offset >= 0 for e in archive.infolist())
            and archive.testzip() is None
        ):
            archive.extract("relay.db", scratch.data)
            if scratch.holds_a_relay():
                return archive
    raise InvalidInput(
        f"{name} is cut short, damaged or not a relay's backup; nothing was restored",
        hint="use a file that `ecmsg relay backup` wrote",
        code="bad_backup",
    )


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
        while batch := list(itertools.islice(rows, ROWS_AT_ONCE)):
            tx.insert(f"{table} ({columns})", batch)


def _entry(blob: Blob, index: int) -> str:
    return f"blobs/{blob.id.hex()}/{index}"


def _copy_blob(chunks: ChunkStore, blob: Blob, archive: zipfile.ZipFile) -> int:
    copied = 0
    for index, chunk in enumerate(chunks.get(blob.place, blob.size, range(chunk_count(blob.size)))):
        archive.writestr(_entry(blob, index), bytes(chunk))
        copied += len(chunk)
    return copied


def _archived(archive: zipfile.ZipFile, blob: Blob) -> Iterator[bytes]:
    with suppress(KeyError):  # Its readers are told that it is lost.
        for index in range(chunk_count(blob.size)):
            yield archive.read(_entry(blob, index))


def _restore_tables(copy: Database, location: Location, tx: Transaction) -> None:
    tx.lock(b"certificate")
    if get_setting(tx, "certificate") is not None:
        raise _not_empty()
    with copy.snapshot() as scan:
        _copy_tables(scan, tx)
    set_setting(tx, "blobs", (location.blobs or "").encode())
    # Devices have rotated their markers since, and would each look like a restored folder.
    tx.query("UPDATE devices SET marker = NULL")


def _not_empty() -> EcmsgError:
    return EcmsgError(
        "there is a relay here already, and a restore would destroy it",
        hint="restore into a new --data folder or an empty --database, then serve from there",
        code="not_empty",
    )
