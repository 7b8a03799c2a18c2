"""Turn a path or a stream into an upload that can be queued."""

import os
import secrets
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from msgspec.structs import replace

from ecmsg.client.actions import reading
from ecmsg.client.files import scanning, sources, spool
from ecmsg.client.store import Store, Upload
from ecmsg.errors import InvalidInput
from ecmsg.folders import StrPath, checked
from ecmsg.protocol.encoding import ID_SIZE, encode
from ecmsg.protocol.files import CHUNK_SIZE, MAX_NAME_SIZE, Offer
from ecmsg.protocol.symmetric import KEY_SIZE
from ecmsg.readable import unreadable

# With the relay away, a file up to this size is copied, so that the sender may delete it.
_SPOOL_LIMIT = 256 * 2**20


class Packing(NamedTuple):
    """How a source becomes a stream."""

    # The patterns of a folder's entries that are left out.
    exclude: tuple[str, ...] = ()
    compress: bool = True
    # What the source must be, if it is passed on from another message.
    identity: sources.Identity | None = None


class Prepared(NamedTuple):
    upload: Upload
    # The entries of a folder that are left out.
    skipped: list[str]


def prepare(
    store: Store,
    source: StrPath | BinaryIO,
    name: str | None,
    spooled: bool,
    packing: Packing,
) -> Prepared:
    """Scan a path, or with `spooled` also copy it. A stream is always copied."""
    return prepare_in(store.folder, store.read().settings.file_size, source, name, spooled, packing)


def prepare_in(
    folder: Path,
    limit: int | None,
    source: StrPath | BinaryIO,
    name: str | None,
    spooled: bool,
    packing: Packing,
) -> Prepared:
    """Prepare a source of up to `limit` bytes, with `folder` for its copy."""
    if not isinstance(source, str | os.PathLike):
        return _from_stream(folder, limit, source, name, packing.compress)
    given = checked(source)
    path = Path(os.path.normpath(given.absolute())) if given.name in ("", "..") else given
    name = name or path.name or "folder"
    if packing.identity:
        scanned = scanning.scan_original(given.absolute(), packing.identity, packing.exclude)
    elif upload := _from_special_file(folder, limit, given, name, packing.compress):
        return Prepared(upload, [])
    else:
        scanned = scanning.scan(given.absolute(), packing.exclude)
    offer = _new_offer(name, scanned.size, scanned.folder, scanned.executable)
    offer = replace(offer, private=scanned.private)
    spool.check_size(offer.name, offer.size, limit)
    if spooled and scanned.size <= _SPOOL_LIMIT:
        offer = spool.write(folder, offer, scanned.pieces(), limit, packing.compress)
    listing = b"" if offer.hash else encode(scanned)
    upload = Upload(offer, os.fsencode(given.absolute()), scanned.stamp, listing, *packing)
    return Prepared(upload, scanned.skipped)


def _from_special_file(
    folder: Path, limit: int | None, path: Path, name: str, compress: bool
) -> Upload | None:
    """Copy a pipe, which cannot be read twice, or a file that may have contents but no size."""
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode) or (stat.S_ISREG(status.st_mode) and status.st_size):
            return None
        with path.open("rb") as stream:
            upload, _ = _from_stream(folder, limit, stream, name, compress)
    except OSError as error:
        raise unreadable(error) from None
    if not stat.S_ISREG(status.st_mode):
        return upload
    executable, private = scanning.is_executable(status), scanning.is_private(status)
    offer = replace(upload.offer, executable=executable, private=private)
    # Unlike a pipe, it can be read again for a retry.
    whole = os.fsencode(path.absolute())
    return replace(upload, offer=offer, path=whole, stamp=sources.stamp_of(status))


def _from_stream(
    folder: Path, limit: int | None, stream: BinaryIO, name: str | None, compress: bool
) -> Prepared:
    reading.check_binary(stream)
    if not name:
        raise InvalidInput("a stream has no name of its own", hint="give one with --name")
    pieces = iter(lambda: stream.read(CHUNK_SIZE), b"")
    offer = spool.write(folder, _new_offer(name), pieces, limit, compress)
    return Prepared(Upload(offer, None, b"", compress=compress), [])


def _new_offer(name: str, size: int = 0, folder: bool = False, executable: bool = False) -> Offer:
    blob, key = secrets.token_bytes(ID_SIZE), secrets.token_bytes(KEY_SIZE)
    name = sources.text_name(name)[:MAX_NAME_SIZE]
    return Offer(blob, key, name, size, b"", folder, executable, framed=True)


def discard_unqueued(store: Store, prepared: Iterable[Prepared]) -> None:
    """Remove the copies that did not become an upload."""
    queued = {upload.blob for upload in store.read().transfers.uploads()}
    for blob in {each.upload.offer.blob for each in prepared} - queued:
        spool.path(store.folder, blob).unlink(missing_ok=True)
