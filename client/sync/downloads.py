"""Fetch a file's chunks, from wherever an earlier attempt stopped, and check its hash."""

import errno
import hashlib
import itertools
import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO, Self, TypeVar

from msgspec import Struct

from ecmsg.client.files import placing, room
from ecmsg.client.files.partial import Disturbed, OpenStream, Partial
from ecmsg.client.mail.kinds import file
from ecmsg.client.records import Progress
from ecmsg.client.sync import flow
from ecmsg.client.sync.attempt import Attempt, Ended
from ecmsg.client.sync.line import Line
from ecmsg.defaults import timeout
from ecmsg.errors import Malformed, Refused, RelayAway, TryLater, Undecryptable
from ecmsg.protocol import calls, files
from ecmsg.protocol.files import CHUNK_SIZE, Offer

# How often one attempt starts over, if what it had collected is torn or taken away.
_MAX_RESTARTS = 2
_OFFER_POLL_SECONDS = 0.005
_REASONS = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "no_room"),
    **dict.fromkeys((errno.ENAMETOOLONG, errno.EILSEQ, errno.EINVAL), "unfit_name"),
}

Replies = Iterator[Callable[[], calls.Chunk]]


class Saving(Struct, frozen=True):
    """This says where downloads go."""

    folder: Path
    max_size: int | None = None
    # Whether the notice of a file that is saved late is unread.
    news: bool = False
    # Called when a file is whole and checked. If it raises, the file gets no name.
    before_naming: Callable[[], None] | None = None


class _Download:
    """This reads the chunks of one offer in order, and decides what a trouble with them means."""

    def __init__(self, attempt: Attempt, news: bool) -> None:
        self.attempt, self._store, self._news = attempt, attempt.uplink.store, news
        self.count = files.chunk_count(self.offer.size)
        # The first chunk that this pass asks for, and the one after the last that has come.
        self.first = self.reached = 0
        # Whether this pass still wants chunks, and whether no further pass is needed.
        self.wanting, self.over = True, False

    @property
    def offer(self) -> Offer:
        """Return the offer as it stands. While it is only a hint, it has neither name nor hash."""
        offer = self.attempt.transfer.offer
        if offer is None:
            raise TypeError("an upload has no offer to download")
        return offer

    def requests(self) -> Iterator[tuple[Self, calls.Call[calls.Chunk], int]]:
        blob, size = self.offer.blob, min(CHUNK_SIZE, self.offer.size)
        for index in range(self.first, self.count):
            if not self.wanting:
                return
            if self.attempt.transfer.is_hinted:
                yield self, calls.AwaitChunk(blob, index, min(timeout(), calls.MAX_WAIT)), size
            else:
                yield self, calls.GetChunk(blob, index), size

    def chunks(self, replies: Replies) -> Iterator[bytes]:
        for index, reply in enumerate(replies, self.first):
            box = reply().data
            self.attempt.go_on()
            yield files.open_chunk(self.offer.key, index, box, self.offer.size)
            self.reached = index + 1
            self.attempt.advanced |= self.reached < self.count
            self._tell_progress()

    def _tell_progress(self) -> None:
        transfer, size = self.attempt.transfer, self.offer.size
        if not transfer.is_hinted:
            done = min(size, self.reached * CHUNK_SIZE)
            self.attempt.uplink.tell(
                Progress(transfer.message_id, self.offer.name, False, done, size)
            )

    @contextmanager
    def catching_trouble(self) -> Iterator[None]:
        """End this attempt if the block meets a trouble that is this file's alone."""
        try:
            yield
        except RelayAway:
            raise
        except Ended:
            self.over = True
        except (Undecryptable, Malformed, Refused, TryLater, OSError) as error:
            if reason := _lasting_reason(error):
                self.give_up(reason)
            elif isinstance(error, Refused):
                raise
            else:
                self.attempt.error, self.over = error, True

    def give_up(self, reason: str) -> None:
        self.over = True
        with self._store.write() as tx:
            transfer = tx.transfers.get(self.attempt.transfer.number)
            if transfer and transfer.cursor:
                file.not_saved(tx, transfer.cursor, reason, self._news)


def _lasting_reason(error: Exception) -> str | None:
    """Name the trouble, if trying again would not mend it."""
    if isinstance(error, Undecryptable | Malformed):
        return "file_damaged"
    if isinstance(error, Refused) and error.code == "no_blob":
        return "file_gone"
    return _REASONS.get(error.errno or 0) if isinstance(error, OSError) else None


D = TypeVar("D", bound=_Download)


def _replies(line: Line, downloads: list[D]) -> Iterator[tuple[D, Replies]]:
    requests = itertools.chain.from_iterable(download.requests() for download in downloads)
    for download, group in itertools.groupby(flow.pipelined(line, requests), lambda each: each.job):
        yield download, (each.reply for each in group)


class _ToFolder(_Download):
    """This download collects in a hidden file, and takes its name once its hash is right."""

    def __init__(self, attempt: Attempt, saving: Saving) -> None:
        super().__init__(attempt, saving.news)
        self._saving, self._restarts = saving, 0
        self.partial = Partial(saving.folder, attempt.uplink.device, self.offer)

    def prepare(self, promised: int) -> None:
        """Check that the file is wanted and has room, beside `promised` bytes of other files."""
        transfer, offer, folder = self.attempt.transfer, self.offer, self._saving.folder
        if transfer.folder:
            earlier = Partial(transfer.folder, self.attempt.uplink.device, offer)
            if transfer.target and placing.was_placed(earlier, offer, transfer.target):
                self._record_saved(transfer.target)
                return
            # After a move that was cut short, the stream may be a second name of the user's file.
            if transfer.target or transfer.folder != folder:
                earlier.remove()
        if self._saving.max_size is not None and offer.size > self._saving.max_size:
            self.give_up("over_max_size")
            return
        folder.mkdir(parents=True, exist_ok=True)
        needed = offer.size * (1 + offer.folder) - self.partial.whole_chunks() * CHUNK_SIZE
        if not room.for_files(folder, promised + needed):
            self.give_up("no_room")

    def save(self, replies: Replies) -> None:
        with self.catching_trouble():
            try:
                self._place(self._collect(replies))
            except (Disturbed, FileNotFoundError):
                self.partial.remove()
                self._restarts += 1
                if self._restarts > _MAX_RESTARTS:
                    raise
        self.wanting = False

    def _collect(self, replies: Replies) -> dict[str, str]:
        """Complete the partial download. For a folder, return the names that had to change."""
        hasher = hashlib.sha512()
        with closing(OpenStream(self.partial.stream, self.first)) as stream:
            with (
                flow.alongside(stream.append, self.count - self.first) as write,
                flow.alongside(hasher.update, self.count) as digest,
            ):
                for chunk in stream.kept_chunks():
                    self.attempt.go_on()
                    digest(chunk)
                for chunk in self.chunks(replies):
                    self._check_room()
                    digest(chunk)
                    write(chunk)
            self._await_offer()
            if hasher.digest() != self.offer.sha512:
                # What an earlier attempt left may have been torn by a power cut.
                raise Disturbed if self.first else Malformed("the file does not have its hash")
            stream.finish(self.offer.size)
            if not self.offer.folder:
                return {}
            return placing.unpack(stream.file, self.offer.size, self.partial.tree)

    def _check_room(self) -> None:
        """Raise if the rest no longer fits. Other downloads have counted on the same room."""
        rest = self.offer.size - max(self.first, self.reached) * CHUNK_SIZE
        if not room.for_files(self._saving.folder, rest):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _await_offer(self) -> None:
        deadline = time.monotonic() + timeout()
        while self.attempt.transfer.is_hinted:
            if time.monotonic() > deadline:
                raise TryLater("no offer followed the hint")
            time.sleep(_OFFER_POLL_SECONDS)
            self.attempt.go_on()

    def _place(self, renamed: dict[str, str]) -> None:
        offer, folder, wanted = self.offer, self._saving.folder, self.offer.name
        if self._saving.before_naming:
            self._saving.before_naming()
        ready = self.partial.tree if offer.folder else self.partial.stream
        if offer.executable:
            placing.make_executable(self.partial.stream)
        while True:
            target = placing.free_path(folder, wanted)
            name = placing.name_of(target)
            # Recorded first, so that a crash after the move does not save a second copy.
            with self._store.write() as tx:
                self.attempt.go_on(tx)
                tx.transfers.set_place(self.attempt.transfer.number, folder, target)
                top = {} if name == offer.name else {offer.name: name}
                file.note_renamed(tx, self.attempt.transfer.cursor, top | renamed)
            try:
                return self._record_saved(target, ready)
            except FileExistsError:
                continue
            except OSError as error:
                wanted = placing.plainer(wanted, error)

    def _record_saved(self, target: Path, ready: Path | None = None) -> None:
        """Move `ready` within the transaction, so that no withdrawn file gets a name."""
        with self._store.write() as tx:
            self.attempt.go_on(tx)
            if ready:
                placing.move_new(ready, target)
            file.saved(tx, self.attempt.transfer.cursor, target, self._news)
        self.over = True


def save(attempts: list[Attempt], saving: Saving) -> None:
    """Save these files into a folder, sharing their round trips."""
    uplink, promised = attempts[0].uplink, 0
    downloads = [_ToFolder(attempt, saving) for attempt in attempts]
    for download in downloads:
        with download.catching_trouble():
            download.prepare(promised)
        promised += 0 if download.over else download.offer.size
    if not all(download.over for download in downloads):
        with uplink.store.write() as tx:
            for transfer in (d.attempt.transfer for d in downloads if not d.over):
                tx.transfers.set_place(transfer.number, saving.folder, None)
                if tx.transfers.get(transfer.number) and transfer.cursor:
                    shown = "downloading" if transfer.announced else None
                    file.show_reason(tx, transfer.cursor, shown)
    while unfinished := [download for download in downloads if not download.over]:
        uplink.line()  # If the relay is away, that is the trouble of them all.
        try:
            _fetch(unfinished)
        except RelayAway as error:
            uplink.check_running()
            # The first is where it stalled, and must not hold back the others.
            if stalled := next((download for download in unfinished if not download.over), None):
                stalled.attempt.error, stalled.over = error, True


def _fetch(downloads: list[_ToFolder]) -> None:
    uplink = downloads[0].attempt.uplink

    def one_pass(line: Line) -> None:
        unfinished = [download for download in downloads if not download.over]
        hinted = any(download.attempt.transfer.is_hinted for download in unfinished)
        for download in unfinished:
            download.first, download.wanting = download.partial.whole_chunks(), True
        for download, replies in _replies(line, unfinished):
            download.save(replies)
            if hinted and download.reached < download.count:
                uplink.hang_up()  # The calls behind would each wait for their chunk.
                return

    flow.persist(uplink, one_pass, lambda: sum(download.reached for download in downloads))


def write_into(attempt: Attempt, sink: BinaryIO) -> bool:
    """Write the file to `sink`, chunk by authentic chunk. Return whether it is whole."""
    download, hasher, uplink = _Download(attempt, news=False), hashlib.sha512(), attempt.uplink

    def one_pass(line: Line) -> None:
        download.first = download.reached
        for _, replies in _replies(line, [download]):
            for chunk in download.chunks(replies):
                hasher.update(chunk)
                sink.write(chunk)

    with download.catching_trouble():
        flow.persist(uplink, one_pass, lambda: download.reached)
        sink.flush()
        if hasher.digest() != download.offer.sha512:
            raise Malformed("the file does not have its hash")
        with uplink.store.write() as tx:
            attempt.go_on(tx)
            file.saved(tx, attempt.transfer.cursor, None, news=False)
        return True
    return False
