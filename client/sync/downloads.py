"""Download the files of messages, and record how each has fared."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from ecmsg import defaults
from ecmsg.client.files import placing
from ecmsg.client.files.partial import Partial
from ecmsg.client.files.saved import SavedFile, has_hash
from ecmsg.client.files.sinks import IntoFolder, IntoStream, Sink
from ecmsg.client.mail.messages import file
from ecmsg.client.store import Transfer
from ecmsg.client.sync.attempt import Attempt
from ecmsg.client.sync.chunk_downloads import ChunkDownload, get_chunks, lasting_reason
from ecmsg.client.sync.flow import Ended
from ecmsg.errors import RelayAway, TryLater
from ecmsg.folders import Downloads
from ecmsg.protocol.facts import REQUEST
from ecmsg.protocol.files import Offer

_OFFER_POLL_SECONDS = 0.005


class Saving(Struct, frozen=True):
    """Where downloads go."""

    downloads: Downloads
    # None for the default, which a request of ours can raise for its own files.
    max_size: int | None = None
    # Whether the notice of a file that is saved late is unread.
    news: bool = False


def _offer(transfer: Transfer) -> Offer:
    if transfer.offer is None:
        raise TypeError("an upload has no offer to download")
    return transfer.offer


class _Download(ChunkDownload):
    def __init__(self, attempt: Attempt, sink: Sink, news: bool) -> None:
        super().__init__(_offer(attempt.transfer), sink, attempt.transfer.message_id)
        self.attempt, self._store, self._news = attempt, attempt.uplink.store, news

    def go_on(self) -> None:
        self.attempt.go_on()
        self.offer = _offer(self.attempt.transfer)
        self.message_id = self.attempt.transfer.message_id

    def await_offer(self) -> None:
        deadline = time.monotonic() + defaults.timeout()
        while self.offer.is_preoffer:
            if time.monotonic() > deadline:
                raise TryLater("no offer followed the preoffer")
            time.sleep(_OFFER_POLL_SECONDS)
            self.go_on()

    def record_trouble(self) -> None:
        self.attempt.advanced |= self.advanced
        if self.error is None or isinstance(self.error, Ended):
            return
        if not (reason := lasting_reason(self.error)):
            self.attempt.error = self.error
            return
        with self._store.write() as tx:
            transfer = tx.transfers.get(self.attempt.transfer.number)
            if transfer and transfer.cursor:
                file.not_saved(tx, transfer.cursor, reason, self._news)


@contextmanager
def _recording(downloads: list[_Download]) -> Iterator[None]:
    try:
        yield
    finally:
        for download in downloads:
            download.sink.close()
            download.record_trouble()


class _ToFolder(_Download):
    def __init__(self, attempt: Attempt, saving: Saving) -> None:
        self._saving, self._reader = saving, attempt.uplink.device
        offer, cursor = _offer(attempt.transfer), attempt.transfer.cursor
        message = attempt.uplink.store.read().messages.get(cursor)
        self._request = message.request if message else None
        partial = Partial(saving.downloads, self._reader, offer)
        self._into = IntoFolder(partial, programs=not self._request)
        super().__init__(attempt, self._into, saving.news)

    def prepare(self, promised: int) -> None:
        """Check that the file is wanted and has room, beside `promised` bytes of other files."""
        transfer = self.attempt.transfer
        target, hash_ = transfer.target, transfer.target_hash
        if target and hash_ and has_hash(target, hash_):
            self._record_saved(target, hash_)  # An attempt was cut short after it had moved it.
            self.finished = True
            return
        if transfer.folder and transfer.folder != self._saving.downloads.path:
            Partial(Downloads(transfer.folder), self._reader, self.offer).remove()
        self._into.admit(self._max_size(), promised)

    def _max_size(self) -> int:
        if self._saving.max_size is not None:
            return self._saving.max_size
        issued = self._store.read().facts.value(REQUEST, self._request) if self._request else None
        return max(defaults.MAX_DOWNLOAD_SIZE, issued.max_size if issued else 0)

    def arrived(self) -> None:
        placing.give_name(self._saving.downloads.path, self.offer.name, self._move)

    def _move(self, target: Path) -> None:
        renamed = placing.top_renamed(self.offer.name, target) | self._into.renamed
        # Recorded first, so that a crash after the move does not save a second copy.
        with self._store.write() as tx:
            self.attempt.go_on(tx)
            tx.transfers.set_target(self.attempt.transfer.number, target, self._into.hash)
            file.note_renamed(tx, self.attempt.transfer.cursor, renamed)
        self._record_saved(target, self._into.hash, moving=True)

    def _record_saved(self, target: Path, hash_: bytes, *, moving: bool = False) -> None:
        """Record the file as saved. A move shares the transaction, so a withdrawal stops it."""
        with self._store.write() as tx:
            self.attempt.go_on(tx)
            if moving:
                self._into.move_to(target)
            downloads = self._saving.downloads
            belongs = downloads.is_default and target.parent == downloads.path
            identity = SavedFile.at(target, hash_, self._into.survey, tx.now, belongs)
            file.saved(tx, self.attempt.transfer.cursor, target, identity, self._news)


def save(attempts: list[Attempt], saving: Saving) -> None:
    """Save these files into a folder, sharing their round trips."""
    uplink, promised = attempts[0].uplink, 0
    downloads = [_ToFolder(attempt, saving) for attempt in attempts]
    with _recording([*downloads]):
        for download in downloads:
            with download.catching_trouble():
                download.prepare(promised)
            promised += 0 if download.is_over else download.offer.size
        _note_beginning(
            [each.attempt for each in downloads if not each.is_over], saving.downloads.path
        )
        while unfinished := [download for download in downloads if not download.is_over]:
            uplink.connection()  # If the relay is away, that is the trouble of them all.
            try:
                get_chunks(uplink, unfinished)
            except RelayAway as error:
                uplink.check_running()
                # The first is where it stalled, and must not hold back the others.
                for stalled in [each for each in unfinished if not each.is_over][:1]:
                    stalled.error = error


def _note_beginning(attempts: list[Attempt], folder: Path) -> None:
    if not attempts:
        return
    with attempts[0].uplink.store.write() as tx:
        for transfer in (attempt.transfer for attempt in attempts):
            tx.transfers.set_folder(transfer.number, folder)
            if tx.transfers.get(transfer.number) and transfer.cursor:
                tx.messages.hold_timer(transfer.cursor)
                file.note_begun(tx, transfer)


def write_into(attempt: Attempt, sink: BinaryIO) -> bool:
    """Write the file to `sink`. Return whether it is whole."""
    download = _Download(attempt, IntoStream(sink.write), news=False)
    with attempt.uplink.store.write(durable=False) as tx:
        tx.messages.hold_timer(attempt.transfer.cursor)
    with _recording([download]), download.catching_trouble():
        get_chunks(attempt.uplink, [download])
        if download.finished:
            sink.flush()
            with attempt.uplink.store.write() as tx:
                attempt.go_on(tx)
                file.delivered(tx, attempt.transfer.cursor)
            return True
    return False
