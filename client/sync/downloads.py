"""Fetching a file, from wherever an earlier attempt stopped. Its name comes only with its hash."""

import errno
import hashlib
import math
import os
import shutil
from pathlib import Path

from ecmsg.client.files import placing, room
from ecmsg.client.mail.kinds import file as offers
from ecmsg.client.records import Message, Progress
from ecmsg.client.sync import pipeline
from ecmsg.client.sync.uplink import Uplink
from ecmsg.durable import sync_file, sync_folder, write_behind
from ecmsg.errors import Malformed, Refused, Undecryptable
from ecmsg.protocol import calls, files
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.files import CHUNK_SIZE, Offer

_WRITE_BEHIND = 16 * CHUNK_SIZE
_ANSWERS: dict[str, Answer] = {"file_gone": "file_lost", "file_damaged": "file_altered"}


def fetch(uplink: Uplink, message: Message, folder: Path, max_size: int | None) -> None:
    """Save the file, or record why not. Only an absent relay and an unusable folder raise."""
    store, cursor = uplink.store, message.cursor
    with store.locks.holding(f"download-{cursor}", "downloading this file", math.inf):
        file = store.read().offers.get(cursor)
        if file is None:
            return
        if file.target and _was_placed(uplink, file.target, file.offer):
            _finish(uplink, cursor, file.target)
            return
        if file.folder and file.folder != folder:
            placing.remove_partial(file.folder, uplink.device, file.offer)
        too_large = max_size is not None and file.offer.size > max_size
        reason = "over_max_size" if too_large else _attempt(uplink, message, file.offer, folder)
        if reason:
            with store.write() as tx:
                offers.explain(tx, cursor, reason, {})
                if reason in _ANSWERS:
                    offers.close(tx, cursor, _ANSWERS[reason])


def _attempt(uplink: Uplink, message: Message, offer: Offer, folder: Path) -> str | None:
    """None, or the reason why the file was not saved."""
    folder.mkdir(parents=True, exist_ok=True)
    stream, tree = placing.partial_paths(folder, uplink.device, offer)
    have = stream.stat().st_size if stream.exists() else 0
    if not room.for_files(folder, offer.size * (1 + offer.folder) - have):
        return "no_room"
    with uplink.store.write() as tx:
        tx.offers.place(message.cursor, folder, None)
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
        chunks = pipeline.in_order(uplink.closing, get, range(first, count), count - first)
        for done, chunk in enumerate(chunks, first + 1):
            hasher.update(chunk)
            file.write(chunk)
            if done * CHUNK_SIZE % _WRITE_BEHIND == 0:
                write_behind(file, file.tell() - _WRITE_BEHIND, _WRITE_BEHIND)
            saved = min(offer.size, done * CHUNK_SIZE)
            uplink.tell(Progress(message.id, offer.name, False, saved, offer.size))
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
    # The receipt lets the relay delete the only other copy.
    for parent, _, names in os.walk(tree):
        for name in names:
            sync_file(Path(parent, name))
        sync_folder(Path(parent))
    return renamed


def _place(uplink: Uplink, cursor: int, offer: Offer, ready: Path, renamed: dict[str, str]) -> None:
    while True:
        target = placing.free_path(ready.parent, offer.name)
        name = os.fsencode(target.name).decode()
        with uplink.store.write() as tx:
            # Recorded first, so that a crash after the move does not save a second copy.
            tx.offers.place(cursor, ready.parent, target)
            top = {} if name == offer.name else {offer.name: name}
            offers.explain(tx, cursor, None, top | renamed)
        if placing.move_new(ready, target):
            sync_folder(target.parent)
            _finish(uplink, cursor, target)
            return


def _was_placed(uplink: Uplink, target: Path, offer: Offer) -> bool:
    stream, tree = placing.partial_paths(target.parent, uplink.device, offer)
    ready = tree if offer.folder else stream
    return target.exists() and (not ready.exists() or ready.samefile(target))


def _finish(uplink: Uplink, cursor: int, target: Path) -> None:
    with uplink.store.write() as tx:
        tx.messages.set_path(cursor, target)
        offers.close(tx, cursor, "receipt")
