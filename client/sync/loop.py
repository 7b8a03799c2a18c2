"""Talking to the relay: one whole exchange, or one after another as mail arrives."""

import math
import threading
import time
from collections.abc import Generator
from contextlib import suppress

from msgspec import Struct

from ecmsg.client.sync import chores, fetching, posting, prekeys, uploads
from ecmsg.client.sync.fetching import DiskFull
from ecmsg.client.sync.line import Line
from ecmsg.client.sync.uplink import Uplink
from ecmsg.defaults import timeout
from ecmsg.errors import EcmsgError, TryLater
from ecmsg.protocol import calls

# A command that is not there to read takes in this many batches, then gets on with its job.
BOUNDED_BATCHES = 8
_STORE_POLL_SECONDS = 0.1
_CHORE_SECONDS = 30
_RETRY_SECONDS = (0.25, 0.5, 1, 2, 4, 8)


def take_in(uplink: Uplink, batches: float = BOUNDED_BATCHES) -> bool:
    """Whether the mailbox was emptied."""
    prekeys.restock(uplink)
    while batches > 0:
        if not fetching.take_batch(uplink):
            return True
        batches -= 1
    return False


def send_out(uplink: Uplink, *, drained: bool, with_uploads: bool = True) -> None:
    uplink.fetch(limit=0)
    chores.erase_expired(uplink.store)
    posting.publish(uplink)
    if drained:  # Otherwise a receipt, or mail for an old key, may still be waiting.
        posting.chase(uplink)
        chores.tidy(uplink.store)
        chores.tell_if_behind(uplink.store)
    if with_uploads:
        uploads.resume_all(uplink)
    posting.flush(uplink)
    prekeys.restock(uplink)


def sync(uplink: Uplink, batches: float = BOUNDED_BATCHES) -> None:
    try:
        send_out(uplink, drained=take_in(uplink, batches))
    except DiskFull:
        send_out(uplink, drained=False)
        raise


class Round(Struct, frozen=True):
    # False while there is more to do at once.
    settled: bool
    away: TryLater | None = None


def rounds(
    uplink: Uplink, deadline: float = math.inf, stop: threading.Event | None = None
) -> Generator[Round, None, None]:
    """Yield whenever the store may have changed, until the monotonic `deadline` has passed."""
    watcher, uploader = _Watcher(uplink), _Uploader(uplink)
    lasting, failures = deadline == math.inf, 0
    try:
        while not (uplink.closing.is_set() or (stop and stop.is_set())):
            revision, away = uplink.store.revision(), None
            try:
                prekeys.restock(uplink)
                drained = False
                for _ in range(BOUNDED_BATCHES):
                    if drained := not fetching.take_batch(uplink):
                        break
                    yield Round(settled=False)
                send_out(uplink, drained=drained, with_uploads=not lasting)
                if not drained:
                    continue
                if lasting:
                    uploader.start()
                failures = 0
            except TryLater as error:
                away, failures = error, failures + 1
                if isinstance(error, DiskFull):
                    with suppress(TryLater):
                        send_out(uplink, drained=False, with_uploads=not lasting)
            yield Round(settled=True, away=away)
            if time.monotonic() >= deadline:
                return
            pause = (
                _RETRY_SECONDS[min(failures, len(_RETRY_SECONDS)) - 1] if away else _CHORE_SECONDS
            )
            until = min(deadline, time.monotonic() + pause)
            watcher.wait(until, revision, stop, online=away is None)
    finally:
        watcher.close()


class _Watcher:
    """Waits for the relay, on a thread of its own, and for other writers to the store."""

    def __init__(self, uplink: Uplink) -> None:
        self._uplink = uplink
        self._armed = threading.Event()
        self._woken = threading.Event()
        self._closed = False
        self._line: Line | None = None
        self._thread: threading.Thread | None = None

    def wait(self, until: float, revision: int, stop: threading.Event | None, online: bool) -> None:
        uplink = self._uplink
        if online:
            self._armed.set()
            if self._thread is None:
                self._thread = threading.Thread(target=self._poll, name="long-poll", daemon=True)
                self._thread.start()
        while (left := until - time.monotonic()) > 0:
            if self._woken.wait(min(left, _STORE_POLL_SECONDS)):
                self._woken.clear()
                return
            if uplink.closing.is_set() or (stop and stop.is_set()):
                return
            if uplink.store.revision() != revision:
                return
            chores.erase_expired(uplink.store)

    def close(self) -> None:
        self._closed = True
        self._armed.set()
        if self._line:
            self._line.interrupt()
        if self._thread:
            self._thread.join(1)

    def _poll(self) -> None:
        seconds = min(2 * timeout(), calls.MAX_WAIT)
        while self._armed.wait() and not self._closed:
            started = time.monotonic()
            try:
                self._line = self._uplink.line()
                if self._closed:
                    break
                if not self._line.call(calls.Wait(seconds)).mail:
                    time.sleep(max(0, started + 0.5 - time.monotonic()))
                    continue
            except EcmsgError:
                # The main thread's next call finds out what is wrong, and reports it.
                self._uplink.hang_up()
                if not self._closed:
                    time.sleep(max(0, started + 0.5 - time.monotonic()))
            if not self._closed:
                self._armed.clear()
            self._woken.set()
            if self._closed:
                break
        self._uplink.hang_up()


class _Uploader:
    """Resumes uploads beside a lasting reader, which must not go deaf meanwhile."""

    def __init__(self, uplink: Uplink) -> None:
        self._uplink = uplink
        self._thread: threading.Thread | None = None
        self._tried: list[int] = []
        self._retry_at = 0.0

    def start(self) -> None:
        pending = self._uplink.store.read().outbox.uploading()
        if not pending or (self._thread and self._thread.is_alive()):
            return
        if pending != self._tried or time.monotonic() >= self._retry_at:
            self._tried, self._retry_at = pending, time.monotonic() + _CHORE_SECONDS
            self._thread = threading.Thread(target=self._run, name="upload", daemon=True)
            self._uplink.background.append(self._thread)
            self._thread.start()

    def _run(self) -> None:
        with suppress(EcmsgError):
            try:
                uploads.resume_all(self._uplink)
                posting.flush(self._uplink)
            except TryLater:
                self._retry_at = 0
        self._uplink.hang_up()
