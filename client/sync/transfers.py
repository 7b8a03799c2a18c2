"""This module owns every upload and download: when it runs, on which thread, and what follows.

A command can `finish` the transfers that it is there for, on its own thread. A `Scheduler` runs
those that are due beside the exchange of mail. Either way, each try holds the transfer's lock,
and one that falls short pauses it (`store/transfers.py`). The files of one that has ended are
removed under the same lock, so never while it runs.
"""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from enum import Enum, auto
from typing import BinaryIO

from ecmsg.client.files import spool
from ecmsg.client.files.partial import Partial
from ecmsg.client.mail.kinds import file
from ecmsg.client.store import Busy, Damaged, State, Store, Transaction, Transfer
from ecmsg.client.sync import downloads, posting, uploads
from ecmsg.client.sync.attempt import Attempt
from ecmsg.client.sync.downloads import Saving
from ecmsg.client.sync.uplink import Stopper, Uplink
from ecmsg.errors import EcmsgError, TryLater
from ecmsg.folders import Downloads

# How long a file may keep a text, or a command that is not about it, waiting.
HEAD_START_SECONDS = 3
# Small files share their round trips, and are done with before a large one begins.
_BATCH_FILES, _BATCH_BYTES = 64, 16 * 2**20
# Each way. So that a small file need not wait for a large one, nor a slow link be split much.
_THREADS = 3
_JOIN_SECONDS = 0.15
# A hinted download that is stopped still has its partial file to remove.
_HINTED_JOIN_SECONDS = 2
_LOOK_SECONDS = 0.05
_LEFTOVER_SECONDS = 86400

# By transfer, the troubles that may pass.
Errors = dict[int, Exception]


class Streamed(Enum):
    WHOLE = auto()
    CUT_SHORT = auto()
    # The transfer had ended before its turn came.
    NOT_BEGUN = auto()


def finish(uplink: Uplink, transfers: list[Transfer], saving: Saving | None = None) -> Errors:
    """Run these transfers now, whatever their state. Wait for any that another process runs."""
    errors: Errors = {}
    _run(uplink, transfers, saving, math.inf, errors)
    return errors


def try_uploads(uplink: Uplink) -> None:
    """Run every upload now, but for those that another process runs."""
    _run(uplink, uplink.store.read().transfers.uploads(), None, 0, {})


def download_into(uplink: Uplink, transfer: Transfer, sink: BinaryIO) -> Streamed:
    """Write a file to a stream, and say how far that came."""
    errors, streamed = Errors(), Streamed.NOT_BEGUN
    with _lock(uplink, transfer, math.inf), _attempts(uplink, [transfer], errors) as attempts:
        for attempt in attempts:
            streamed = Streamed.WHOLE if downloads.write_into(attempt, sink) else Streamed.CUT_SHORT
    clear_away(uplink.store)
    for error in errors.values():
        raise error
    return streamed


def passing_reason(error: Exception) -> str:
    return "unwritable" if isinstance(error, OSError) else "stalled"


# Running


def _run(
    uplink: Uplink,
    transfers: list[Transfer],
    saving: Saving | None,
    patience: float | None,
    errors: Errors,
) -> None:
    """Download into `saving`, or without it upload. `patience` is the wait for another's lock."""
    busy = [
        transfer
        for batch in _batches(transfers)
        for transfer in _run_batch(uplink, batch, saving, 0, errors)
    ]
    for transfer in busy if patience != 0 else []:
        _run_batch(uplink, [transfer], saving, patience, errors)


def _batches(transfers: list[Transfer]) -> Iterator[list[Transfer]]:
    batch, size = list[Transfer](), 0
    for transfer in transfers:
        if batch and (len(batch) == _BATCH_FILES or size + transfer.size >= _BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(transfer)
        size += transfer.size
    if batch:
        yield batch


def _run_batch(
    uplink: Uplink,
    batch: list[Transfer],
    saving: Saving | None,
    patience: float | None,
    errors: Errors,
) -> list[Transfer]:
    """Try each transfer once. Return those that another process is running."""
    ours, busy = [], []
    with ExitStack() as locks:
        for transfer in batch:
            try:
                locks.enter_context(_lock(uplink, transfer, patience))
                ours.append(transfer)
            except Busy:
                if patience != 0:
                    raise
                busy.append(transfer)
        locks.callback(_clear, uplink.store, ours)
        with _attempts(uplink, ours, errors) as attempts:
            if attempts and saving:
                downloads.save(attempts, saving)
            elif attempts:
                uploads.put(attempts)
    with suppress(TryLater):
        posting.flush(uplink)  # The offers or the receipts.
    return busy


def _lock(
    uplink: Uplink, transfer: Transfer, patience: float | None
) -> AbstractContextManager[None]:
    doing = "downloading this file" if transfer.offer else "uploading this file"
    return uplink.store.locks.holding(
        _lock_name(transfer.blob), doing, patience, uplink.check_running
    )


def lock_if_free(store: Store, blob: bytes) -> AbstractContextManager[None]:
    """Hold the lock of a blob's transfer, or raise `Busy` at once."""
    return store.locks.holding(_lock_name(blob), "transferring this file", seconds=0)


def _lock_name(blob: bytes) -> str:
    return f"transfer-{blob.hex()}"


@contextmanager
def _attempts(uplink: Uplink, locked: list[Transfer], errors: Errors) -> Iterator[list[Attempt]]:
    """Yield an attempt for each transfer that has not ended, then pause those that fell short."""
    store = uplink.store
    present = (store.read().transfers.get(transfer.number) for transfer in locked)
    attempts = [Attempt(uplink, transfer) for transfer in present if transfer]
    if halted := [each.transfer.number for each in attempts if each.transfer.is_halted]:
        with store.write(durable=False) as tx:
            tx.transfers.make_due(halted)
    try:
        yield attempts
    except EcmsgError as error:
        for attempt in attempts:
            attempt.error = attempt.error or error
        raise
    finally:
        if any(store.read().transfers.get(attempt.transfer.number) for attempt in attempts):
            with store.write(durable=False) as tx:
                for attempt in attempts:
                    _fall_short(tx, attempt, errors)


def _fall_short(tx: Transaction, attempt: Attempt, errors: Errors) -> None:
    transfer = tx.transfers.get(attempt.transfer.number)
    if transfer is None or transfer.state == State.NEEDS_USER:
        return
    if transfer.state == State.HINTED:
        tx.transfers.end_download(transfer)  # A hint gets one try. Its offer starts anew.
    elif attempt.uplink.is_stopping and attempt.advanced:
        return  # It is going well, and the next command goes on with it.
    elif attempt.error is None or attempt.uplink.is_stopping or not transfer.cursor:
        tx.transfers.pause(transfer, None, advanced=attempt.advanced)
    else:
        errors[transfer.number], reason = attempt.error, passing_reason(attempt.error)
        tx.transfers.pause(transfer, reason, advanced=attempt.advanced)
        file.show_reason(tx, transfer.cursor, reason)


# Clearing away


def clear_away(store: Store) -> None:
    """Remove the files of the transfers that have ended. One that still runs removes its own."""
    for batch in _batches(store.read().transfers.finished_with()):
        with ExitStack() as locks:
            idle = []
            for transfer in batch:
                with suppress(Busy):
                    locks.enter_context(lock_if_free(store, transfer.blob))
                    idle.append(transfer)
            _clear(store, idle)


def _clear(store: Store, locked: list[Transfer]) -> None:
    numbers = {transfer.number for transfer in locked}
    ended = [each for each in store.read().transfers.finished_with() if each.number in numbers]
    for transfer in ended:
        if transfer.offer is None:
            spool.path(store.folder, transfer.blob).unlink(missing_ok=True)
        elif transfer.folder:
            Partial(
                Downloads(transfer.folder), store.read().settings.device_id, transfer.offer
            ).remove()
    if ended:
        with suppress(Busy), store.write(durable=False, seconds=0) as tx:
            tx.transfers.delete(ended)


def remove_leftovers(store: Store) -> None:
    """Give up shares that were never made, and remove the locks and spools of past transfers."""
    for blob in store.read().share_uploads.begun_before(store.clock() - _LEFTOVER_SECONDS):
        with suppress(Busy), lock_if_free(store, blob), store.write(seconds=0) as tx:
            tx.share_uploads.delete(blob)
            tx.blobs.release([blob])
    blobs = store.read().transfers.blobs() + store.read().share_uploads.begun_before(math.inf)
    needed = {name for blob in blobs for name in (blob.hex(), _lock_name(blob))}
    for path in (*store.folder.glob("spool/*"), *store.locks.folder.glob("*-*")):
        with suppress(OSError):
            if path.name not in needed and time.time() - path.stat().st_mtime > _LEFTOVER_SECONDS:
                path.unlink()


# Beside the exchange of mail


class _Lane(Enum):
    """Each has its own threads, so that a sender who stalls after a hint holds back no offer."""

    UPLOADS = auto()
    OFFERS = auto()
    HINTS = auto()


def _lane(transfer: Transfer) -> _Lane:
    if transfer.offer is None:
        return _Lane.UPLOADS
    return _Lane.HINTS if transfer.state == State.HINTED else _Lane.OFFERS


class _Worker:
    """A worker is a thread with a connection of its own, which runs some transfers and ends."""

    def __init__(
        self,
        uplink: Uplink,
        transfers: list[Transfer],
        saving: Saving | None,
        patience: float | None,
    ) -> None:
        self.numbers = {transfer.number for transfer in transfers}
        self.lane = _lane(transfers[0])
        self.began, self.stopper, self.ended = time.monotonic(), Stopper(), threading.Event()
        # Only this thread writes these, and they are read once it has ended.
        self.errors: Errors = {}
        self.fault: Exception | None = None

        def run() -> None:
            uplink.work_in_background(self.stopper)
            try:
                _run(uplink, transfers, saving, patience, self.errors)
            except EcmsgError as error:
                self.errors = dict.fromkeys(self.numbers, error) | self.errors
                if error.code == Damaged.code:  # No pause was stored, so it would start at once.
                    self.fault = error
            except Exception as fault:
                self.fault = fault
            finally:
                uplink.hang_up()
                self.ended.set()

        thread = threading.Thread(target=run, name="transfer", daemon=True)
        thread.start()
        uplink.background.add(thread)

    def wait(self, longest: float = math.inf) -> bool:
        """Wait for its end, within its head start. Return False if that has run out."""
        left = self.began + HEAD_START_SECONDS - time.monotonic()
        return self.ended.wait(max(0, min(left, longest))) or left > longest


class Scheduler:
    """This runs due transfers in the background of one command, whose thread alone calls it."""

    def __init__(self, uplink: Uplink) -> None:
        self._uplink, self._store = uplink, uplink.store
        self._workers: list[_Worker] = []
        self.errors: Errors = {}

    @property
    def downloading(self) -> bool:
        """Say whether an offered file is on its way, or has ended since the last `reap`."""
        return bool(self._in(_Lane.OFFERS))

    @property
    def any_ended(self) -> bool:
        return any(worker.ended.is_set() for worker in self._workers)

    def make_due(self, numbers: list[int]) -> None:
        """End these transfers' pauses, or their wait for the user."""
        if numbers:
            with suppress(Busy), self._store.write(durable=False) as tx:
                tx.transfers.make_due(numbers)

    def start_uploads(self) -> None:
        self.reap()
        due = self._store.read().transfers.due_uploads()
        if idle := [t for t in due if not (self.is_running(t) or self._runs_elsewhere(t))]:
            self._start(idle, None, 0)

    def start_downloads(
        self,
        saving: Saving,
        conversation: str | None = None,
        last_cursor: float = math.inf,
        *,
        staying: bool = True,
        patience: float | None = math.inf,
    ) -> None:
        """Start what is due in the conversation, up to a message.

        Only a command that is `staying` for more mail follows hints, and tries a file twice.
        """
        self.reap()
        due = self._store.read().transfers.due_downloads(conversation)
        for worker in self._in(_Lane.HINTS):
            if any(t.number in worker.numbers and t.cursor for t in due):
                worker.lane, worker.began = _Lane.OFFERS, time.monotonic()
        due = [transfer for transfer in due if not self.is_running(transfer)]
        offered = [
            transfer
            for transfer in due
            if transfer.cursor and transfer.cursor <= last_cursor
            if staying or transfer.number not in self.errors
        ]
        if offered:
            self._start(offered, saving, patience)
        for transfer in due if staying and last_cursor == math.inf else []:
            if transfer.state == State.HINTED and not self._runs_elsewhere(transfer):
                self._start([transfer], saving, 0)

    def is_running(self, transfer: Transfer) -> bool:
        return any(transfer.number in worker.numbers for worker in self._workers)

    def wait_for(self, transfer: Transfer) -> bool:
        """Wait an instant for a transfer that runs here. Return False once its head start is up."""
        return any(w.wait(_LOOK_SECONDS) for w in self._workers if transfer.number in w.numbers)

    def wait_for_downloads(self) -> bool:
        """Give the newest downloads their head start. Return whether they have ended."""
        return any(worker.wait() for worker in self._in(_Lane.OFFERS)[-1:])

    def wait_for_uploads(self) -> None:
        """Give the newest uploads their head start. The next command goes on from there."""
        for worker in self._in(_Lane.UPLOADS)[-1:]:
            worker.wait()

    def stop_downloads(self) -> None:
        self._stop(self._in(_Lane.OFFERS) + self._in(_Lane.HINTS))

    def close(self) -> None:
        self._stop(list(self._workers))

    def _stop(self, workers: list[_Worker]) -> None:
        for worker in workers:
            worker.stopper.stop()
        for worker in workers:
            worker.ended.wait(_HINTED_JOIN_SECONDS if worker.lane == _Lane.HINTS else _JOIN_SECONDS)
            self._workers.remove(worker)

    def _in(self, lane: _Lane) -> list[_Worker]:
        return [worker for worker in self._workers if worker.lane == lane]

    def reap(self) -> None:
        """Take over the errors of the workers that have ended."""
        for worker in [w for w in self._workers if w.ended.is_set()]:
            self._workers.remove(worker)
            self.errors |= worker.errors
            if worker.fault:
                raise worker.fault

    def _start(self, due: list[Transfer], saving: Saving | None, patience: float | None) -> None:
        if len(self._in(_lane(due[0]))) < _THREADS:
            for transfer in due:
                self.errors.pop(transfer.number, None)
            self._workers.append(_Worker(self._uplink, due, saving, patience))

    def _runs_elsewhere(self, transfer: Transfer) -> bool:
        with suppress(Busy), lock_if_free(self._store, transfer.blob):
            return False
        return True
