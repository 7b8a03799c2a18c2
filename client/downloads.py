"""Fetching a file, from wherever an earlier attempt stopped. Its name comes only with its hash."""

import errno
import hashlib
import os
import shutil
from pathlib import Path

from ecmsg.client import offers, pipeline, placing
from ecmsg.client.records import Message, Progress
from ecmsg.client.uplink import Uplink
from ecmsg.durable import sync_folder
from ecmsg.errors import Malformed, Refused, Undecryptable
from ecmsg.protocol import calls, files
from ecmsg.protocol.encoding import decode
from ecmsg.protocol.files import CHUNK_SIZE, Offer

DEFAULT_MAX_SIZE = 2 * 2**30
# Left free, so that a download never takes the room that the store needs.
_SPARE_ROOM = 32 * 2**20
# The disk writes behind us, instead of all at the end.
_WRITE_BEHIND = 16


def fetch(uplink: Uplink, message: Message, folder: Path, max_size: int | None) -> None:
    """Save the file, or record why not. Only an absent relay and an unusable folder raise."""
    local, store, cursor = uplink.local, uplink.local.store, message.cursor
    with local.lock(f"download-{cursor}", seconds=-1):
        sql = "SELECT offer, folder, target FROM offers WHERE cursor = ?"
        for encoded, earlier, target in store.query(sql, cursor):
            offer = decode(encoded, Offer)
            if target and _was_placed(uplink, Path(os.fsdecode(target)), offer):
                _finish(uplink, cursor, Path(os.fsdecode(target)))
                return
            if earlier and earlier != os.fsencode(folder):
                offers.remove_partial(local, Path(os.fsdecode(earlier)), offer)
            too_large = max_size is not None and offer.size > max_size
            reason = "over_max_size" if too_large else _attempt(uplink, message, offer, folder)
            if reason:
                with store.transaction():
                    offers.explain(local, cursor, reason, {})
                    if reason in ("file_gone", "file_damaged"):
                        offers.close(local, cursor, saved=False)


def _attempt(uplink: Uplink, message: Message, offer: Offer, folder: Path) -> str | None:
    """None, or the reason why the file was not saved."""
    local, store = uplink.local, uplink.local.store
    folder.mkdir(parents=True, exist_ok=True)
    stream, tree = offers.partial_paths(local, folder, offer)
    have = stream.stat().st_size if stream.exists() else 0
    if shutil.disk_usage(folder).free < offer.size * (1 + offer.folder) - have + _SPARE_ROOM:
        return "no_room"
    with store.transaction():
        sql = "UPDATE offers SET folder = ?, target = NULL WHERE cursor = ?"
        store.query(sql, os.fsencode(folder), message.cursor)
    try:
        # What an earlier attempt left may have been torn by a power cut.
        if not _download(uplink, message, offer, stream) and not (
            have and _download(uplink, message, offer, stream)
        ):
            return "file_damaged"
        renamed = _unpack(stream, offer, tree) if offer.folder else {}
        if offer.executable:
            placing.make_executable(stream)
        _place(uplink, message.cursor, offer, tree if offer.folder else stream, renamed)
    except (Undecryptable, Malformed):
        return "file_damaged"
    except Refused as refusal:
        if refusal.code != "no_blob":
            raise
        return "file_gone"
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return "no_room"
        if error.errno in (errno.ENAMETOOLONG, errno.EILSEQ, errno.EINVAL):
            return "unfit_name"
        raise
    return None


def _download(uplink: Uplink, message: Message, offer: Offer, path: Path) -> bool:
    """Whether the hash matched. If not, the partial file is gone."""
    hasher, count = hashlib.sha512(), files.chunk_count(offer.size)

    def get(index: int) -> bytes:
        box = uplink.call(calls.GetChunk(offer.blob, index)).data
        return files.open_chunk(offer.key, index, box, offer.size)

    with path.open("a+b") as file:
        first = min(file.tell() // CHUNK_SIZE, count - 1)
        file.truncate(first * CHUNK_SIZE)
        file.seek(0)
        for _ in range(first):
            hasher.update(file.read(CHUNK_SIZE))
        chunks = pipeline.in_order(uplink.local, get, range(first, count), count - first)
        for done, chunk in enumerate(chunks, first + 1):
            hasher.update(chunk)
            file.write(chunk)
            if done % _WRITE_BEHIND == 0 and hasattr(os, "posix_fadvise"):
                span = _WRITE_BEHIND * CHUNK_SIZE
                os.posix_fadvise(file.fileno(), file.tell() - span, span, os.POSIX_FADV_DONTNEED)
            saved = min(offer.size, done * CHUNK_SIZE)
            uplink.local.tell(Progress(message.id, offer.name, False, saved, offer.size))
        file.flush()
        os.fsync(file.fileno())
    if hasher.digest() != offer.sha512:
        path.unlink()
        return False
    return True


def _unpack(stream: Path, offer: Offer, tree: Path) -> dict[str, str]:
    shutil.rmtree(tree, ignore_errors=True)
    with stream.open("rb") as file:
        renamed = placing.unpack(file, offer.size, tree)
    if hasattr(os, "sync"):
        os.sync()  # The receipt lets the relay delete the only other copy.
    return renamed


def _place(uplink: Uplink, cursor: int, offer: Offer, ready: Path, renamed: dict[str, str]) -> None:
    local, store = uplink.local, uplink.local.store
    while True:
        target = placing.free_path(ready.parent, offer.name)
        name = os.fsencode(target.name).decode()
        with store.transaction():
            # Recorded first, so that a crash after the move does not save a second copy.
            store.query(
                "UPDATE offers SET target = ? WHERE cursor = ?", os.fsencode(target), cursor
            )
            top = {} if name == offer.name else {offer.name: name}
            offers.explain(local, cursor, None, top | renamed)
        if placing.move_new(ready, target):
            sync_folder(target.parent)
            _finish(uplink, cursor, target)
            return


def _was_placed(uplink: Uplink, target: Path, offer: Offer) -> bool:
    stream, tree = offers.partial_paths(uplink.local, target.parent, offer)
    ready = tree if offer.folder else stream
    return target.exists() and (not ready.exists() or ready.samefile(target))


def _finish(uplink: Uplink, cursor: int, target: Path) -> None:
    store = uplink.local.store
    with store.transaction():
        store.query("UPDATE messages SET path = ? WHERE cursor = ?", os.fsencode(target), cursor)
        offers.close(uplink.local, cursor, saved=True)
