"""Run the transfers that are due on threads of their own, beside the exchange of mail."""

import math
import threading
import time
from contextlib import suppress
from enum import Enum, auto

from ecmsg.client.mail.messages import file
from ecmsg.client.store import Busy, Damaged, State, Transfer
from ecmsg.client.sync.clearing import lock_if_free
from ecmsg.client.sync.downloads import Saving
from ecmsg.client.sync.transfers import Errors, run_all
from ecmsg.client.sync.uplink import Stopper, Uplink
from ecmsg.errors import EcmsgError

# How long a file may keep a text, or a command that is not about it, waiting.
HEAD_START_SECONDS = 3
# Each way. So that a small file need not wait for a large one, nor a slow link be split much.
_THREADS = 3
_JOIN_SECONDS = 0.15
# A preoffered download that is stopped still has its partial file to remove.
_PREOFFERED_JOIN_SECONDS = 2
_LOOK_SECONDS = 0.05


class _Lane(Enum):
    """Each has its own threads, so that a stalled preoffer holds back no offer."""

    UPLOADS = auto()
    OFFERS = auto()
    PREOFFERS = auto()


def _lane(transfer: Transfer) -> _Lane:
    if transfer.offer is None:
        return _Lane.UPLOADS
    return _Lane.PREOFFERS if transfer.state == State.PREOFFERED else _Lane.OFFERS


class _Worker:
    """A thread with a connection of its own, which runs some transfers and ends."""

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
                run_all(uplink, transfers, saving, patience, self.errors)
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
    """Runs due transfers in the background of one command, whose thread alone calls it."""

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

        Only a command that is `staying` for more mail follows preoffers, and tries a file twice.
        """
        self.reap()
        tx = self._store.read()
        due = file.without_the_held(tx, tx.transfers.due_downloads(conversation))
        for worker in self._in(_Lane.PREOFFERS):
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
            if transfer.state == State.PREOFFERED and not self._runs_elsewhere(transfer):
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
        self._stop(self._in(_Lane.OFFERS) + self._in(_Lane.PREOFFERS))

    def close(self) -> None:
        self._stop(list(self._workers))

    def _stop(self, workers: list[_Worker]) -> None:
        for worker in workers:
            worker.stopper.stop()
        for worker in workers:
            worker.ended.wait(
                _PREOFFERED_JOIN_SECONDS if worker.lane == _Lane.PREOFFERS else _JOIN_SECONDS
            )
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
