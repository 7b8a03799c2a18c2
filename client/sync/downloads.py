"""Fetching files, from wherever an earlier attempt stopped. A name comes only with the hash."""

import errno
import hashlib
import itertools
import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from ecmsg.client.files import partial, placing, room
from ecmsg.client.mail.kinds import file as offers
from ecmsg.client.records import Message, Progress
from ecmsg.client.store import Busy
from ecmsg.client.sync import flow
from ecmsg.client.sync.line import Line
from ecmsg.client.sync.uplink import Uplink
from ecmsg.durable import sync_file, sync_folder
from ecmsg.errors import Malformed, Refused, RelayAway, Undecryptable
from ecmsg.protocol import calls, files
from ecmsg.protocol.files import CHUNK_SIZE, Offer

# So many share their round trips.
_BATCH_FILES = 64
_REASONS = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "no_room"),
    **dict.fromkeys((errno.ENAMETOOLONG, errno.EILSEQ, errno.EINVAL), "unfit_name"),
}

Replies = Iterator[Callable[[], calls.Chunk]]


class _Job:
    def __init__(self, message: Message, offer: Offer) -> None:
        self.message, self.offer, self.cursor = message, offer, message.cursor
        self.count = files.chunk_count(offer.size)
        # The first chunk that this attempt asks for, and the one after the last that has come.
        self.first = self.reached = 0
        self.ended = False

    def chunks(self, uplink: Uplink, replies: Replies) -> Iterator[bytes]:
        offer = self.offer
        for index, reply in enumerate(replies, self.first):
            yield files.open_chunk(offer.key, index, reply().data, offer.size)
            self.reached, done = index + 1, min(offer.size, (index + 1) * CHUNK_SIZE)
            uplink.tell(Progress(self.message.id, offer.name, False, done, offer.size))


def _replies(line: Line, jobs: list[_Job]) -> Iterator[tuple[_Job, Replies]]:
    requests = (
        (job, calls.GetChunk(job.offer.blob, index), min(CHUNK_SIZE, job.offer.size))
        for job in jobs
        for index in range(job.first, job.count)
        if not job.ended
    )
    for job, group in itertools.groupby(flow.pipelined(line, requests), lambda pair: pair[0]):
        yield job, (reply for _, reply in group)


def _reason(error: Exception) -> str:
    """Why the file cannot be saved, if trying again would not help. Otherwise it raises."""
    if isinstance(error, Undecryptable | Malformed):
        return "file_damaged"
    if isinstance(error, Refused) and error.code == "no_blob":
        return "file_gone"
    if isinstance(error, OSError) and error.errno in _REASONS:
        return _REASONS[error.errno]
    raise error


class Downloader:
    """Saves files into one folder, or records why not."""

    def __init__(self, uplink: Uplink, folder: Path, max_size: int | None, *, news: bool) -> None:
        """With `news`, the notice of a file that is saved late is unread."""
        self._uplink, self._store = uplink, uplink.store
        self._folder, self._max_size, self._news = folder, max_size, news
        # For each cursor that was tried: None, or the trouble that may pass.
        self.outcomes: dict[int, Exception | None] = {}

    def fetch(self, cursors: list[int], patience: float | None = math.inf) -> None:
        """`patience` is the wait for one that another process is at."""
        taken = []
        for start in range(0, len(cursors), _BATCH_FILES):
            taken += self._fetch_batch(cursors[start : start + _BATCH_FILES], 0)
        for cursor in taken:
            self._fetch_batch([cursor], patience)

    def _fetch_batch(self, cursors: list[int], wait: float | None) -> list[int]:
        """The result is those that another process is at."""
        taken, jobs = [], list[_Job]()
        with ExitStack() as locks:
            for cursor in cursors:
                name, check = f"download-{cursor}", self._uplink.check_running
                try:
                    lock = self._store.locks.holding(name, "downloading this file", wait, check)
                    locks.enter_context(lock)
                    jobs += self._prepare(cursor, sum(job.offer.size for job in jobs))
                except Busy as error:
                    if wait != 0:
                        self.outcomes[cursor] = error
                    taken.append(cursor)
                except OSError as error:
                    self._put_off(cursor, error)
            if jobs:
                with self._store.write() as tx:
                    for job in jobs:
                        tx.offers.place(job.cursor, self._folder, None)
            while jobs := [job for job in jobs if not job.ended]:
                self._transfer(jobs)
        return taken

    def _prepare(self, cursor: int, promised: int) -> list[_Job]:
        tx = self._store.read()
        file, message = tx.offers.get(cursor), tx.messages.get(cursor)
        if file is None or message is None:
            self.outcomes[cursor] = None
            return []
        offer = file.offer
        if file.target and self._was_placed(file.target, offer):
            self._finish(cursor, file.target)
            return []
        if file.folder and file.folder != self._folder:
            placing.remove_partial(file.folder, self._uplink.device, offer)
        if self._max_size is not None and offer.size > self._max_size:
            self._give_up(cursor, "over_max_size")
            return []
        self._folder.mkdir(parents=True, exist_ok=True)
        needed = offer.size * (1 + offer.folder) - partial.size(self._paths(offer)[0])
        if not room.for_files(self._folder, promised + needed):
            self._give_up(cursor, "no_room")
            return []
        return [_Job(message, offer)]

    def _paths(self, offer: Offer) -> tuple[Path, Path]:
        return placing.partial_paths(self._folder, self._uplink.device, offer)

    def _transfer(self, jobs: list[_Job]) -> None:
        """Ends at least one of them, unless it starts a torn one over."""
        connected = False

        def attempt(line: Line) -> None:
            nonlocal connected
            connected, unfinished = True, [job for job in jobs if not job.ended]
            for job in unfinished:
                job.first = partial.whole_chunks(self._paths(job.offer)[0], job.offer)
            for job, replies in _replies(line, unfinished):
                self._save(job, replies)

        try:
            flow.persist(self._uplink, attempt, lambda: sum(job.reached for job in jobs))
        except RelayAway as error:
            self._uplink.check_running()
            unfinished = [job for job in jobs if not job.ended]
            # The first is where it stalled, and must not hold back the others.
            for job in unfinished[:1] if connected else unfinished:
                job.ended = True
                self._put_off(job.cursor, error)

    def _save(self, job: _Job, replies: Replies) -> None:
        offer, hasher, (stream, tree) = job.offer, hashlib.sha512(), self._paths(job.offer)
        try:
            with (
                partial.appending(stream, job.first) as append,
                flow.alongside(append, job.count - job.first) as write,
                flow.alongside(hasher.update, job.count) as digest,
            ):
                # What an earlier attempt left may have been torn by a power cut.
                for chunk in partial.kept_chunks(stream, job.first):
                    self._uplink.check_running()
                    digest(chunk)
                for chunk in job.chunks(self._uplink, replies):
                    digest(chunk)
                    write(chunk)
            if hasher.digest() != offer.sha512:
                stream.unlink()
                if job.first:
                    return
                raise Malformed("the file does not have its hash")
            renamed = _unpack(stream, offer, tree) if offer.folder else {}
            if offer.executable:
                placing.make_executable(stream)
            self._place(job.cursor, offer, tree if offer.folder else stream, renamed)
        except (Undecryptable, Malformed, Refused, OSError) as error:
            try:
                self._give_up(job.cursor, _reason(error))
            except OSError:
                self._put_off(job.cursor, error)
        job.ended = True

    def _place(self, cursor: int, offer: Offer, ready: Path, renamed: dict[str, str]) -> None:
        wanted = offer.name
        while True:
            target = placing.free_path(ready.parent, wanted)
            name = os.fsencode(target.name).decode()
            with self._store.write() as tx:
                # Recorded first, so that a crash after the move does not save a second copy.
                tx.offers.place(cursor, ready.parent, target)
                top = {} if name == offer.name else {offer.name: name}
                offers.note_renamed(tx, cursor, top | renamed)
            try:
                if placing.move_new(ready, target):
                    break
            except OSError as error:
                wanted = placing.plainer(wanted, error)
        sync_folder(target.parent)
        self._finish(cursor, target)

    def _was_placed(self, target: Path, offer: Offer) -> bool:
        stream, tree = placing.partial_paths(target.parent, self._uplink.device, offer)
        ready = tree if offer.folder else stream
        return os.path.lexists(target) and (not ready.exists() or ready.samefile(target))

    def _finish(self, cursor: int, target: Path) -> None:
        with self._store.write() as tx:
            offers.saved(tx, cursor, target, self._news)
        self.outcomes[cursor] = None

    def _give_up(self, cursor: int, reason: str) -> None:
        with self._store.write() as tx:
            offers.not_saved(tx, cursor, reason, self._news)
        self.outcomes[cursor] = None

    def _put_off(self, cursor: int, error: Exception) -> None:
        with self._store.write() as tx:
            offers.put_off(tx, cursor, passing_reason(error))
        self.outcomes[cursor] = error


def passing_reason(error: Exception) -> str:
    return "unwritable" if isinstance(error, OSError) else "stalled"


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


def pour(uplink: Uplink, message: Message, offer: Offer, sink: BinaryIO) -> None:
    """Write the file to `sink`, each chunk once it has authenticated, or record why not."""
    job, hasher, reason = _Job(message, offer), hashlib.sha512(), None

    def attempt(line: Line) -> None:
        job.first = job.reached
        for _, replies in _replies(line, [job]):
            for chunk in job.chunks(uplink, replies):
                hasher.update(chunk)
                sink.write(chunk)

    with uplink.store.locks.holding(f"download-{job.cursor}", "downloading this file", math.inf):
        try:
            flow.persist(uplink, attempt, lambda: job.reached)
            reason = None if hasher.digest() == offer.sha512 else "file_damaged"
        except (Undecryptable, Malformed, Refused) as error:
            reason = _reason(error)
        sink.flush()
        with uplink.store.write() as tx:
            if reason:
                offers.not_saved(tx, job.cursor, reason, news=False)
            else:
                offers.saved(tx, job.cursor, None, news=False)
