"""Talking to the relay: one whole exchange, or one after another as mail arrives."""

import math
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress

from msgspec import Struct

from ecmsg.client.sync import chores, fetching, posting, prekeys, uploads
from ecmsg.client.sync.errands import Errands
from ecmsg.client.sync.fetching import DiskFull
from ecmsg.client.sync.uplink import Leash, Uplink
from ecmsg.defaults import timeout
from ecmsg.errors import EcmsgError, TryLater
from ecmsg.protocol import calls

# A command that is not there to read takes in this many batches, then gets on with its job.
BOUNDED_BATCHES = 8
# How long a file may keep a text, or a command that is not about it, waiting.
HEAD_START_SECONDS = 3
_STORE_POLL_SECONDS = 0.1
_CHORE_SECONDS = 30
_RETRY_SECONDS = (0.25, 0.5, 1, 2, 4, 8)


def take_in(uplink: Uplink, batches: float = BOUNDED_BATCHES) -> bool:
    """Whether the mailbox was emptied."""
    while batches > 0:
        if fetching.take_batch(uplink)[1]:
            return True
        batches -= 1
    return False


def send_out(uplink: Uplink, *, drained: bool) -> None:
    """All but uploads, which must never hold back a text."""
    prekeys.restock(uplink)
    chores.erase_expired(uplink.store)
    posting.publish(uplink)
    if drained:  # Otherwise a receipt, or mail for an old key, may still be waiting.
        posting.chase(uplink)
        chores.tidy(uplink.store)
        chores.tell_if_behind(uplink.store)
    posting.flush(uplink)
    chores.trim_outbox(uplink.store)
    uplink.await_acknowledgement()


def sync(uplink: Uplink, batches: float = BOUNDED_BATCHES) -> None:
    try:
        send_out(uplink, drained=take_in(uplink, batches))
    except DiskFull:
        send_out(uplink, drained=False)
        raise


class Uploader(Errands):
    """Resumes uploads that the present command is not there for.

    One that `has_time` gives each a try, though shorter commands have got nowhere with it.
    """

    def __init__(self, uplink: Uplink, *, has_time: bool = False) -> None:
        super().__init__(uplink, lambda items: uploads.run(uplink, items, unasked=True))
        self._store = uplink.store
        self._tried: dict[int, float] = {}
        self._untried = set(uplink.store.read().outbox.uploading() if has_time else ())

    def resume(self) -> None:
        # One that another process is at would otherwise be tried in every round.
        now = time.monotonic()
        self._tried = {
            item: at for item, at in self._tried.items() if now - at < _RETRY_SECONDS[-1]
        }
        due = sorted({*self._store.read().outbox.uploads_due(), *self._untried} - {*self._tried})
        self.start(lambda: due)
        self._tried |= dict.fromkeys(filter(self.has, due), now)
        self._untried -= self._tried.keys()

    def finish(self) -> None:
        """Give them a moment. The next command goes on from there."""
        try:
            self.wait(HEAD_START_SECONDS)
        finally:
            self.close()


class Round(Struct):
    # False while there is more to do at once.
    settled: bool
    away: TryLater | None = None
    # Set by a caller that need not wait for the deadline.
    enough: bool = False


def rounds(
    uplink: Uplink,
    deadline: float = math.inf,
    stop: threading.Event | None = None,
    downloads: Errands | None = None,
) -> Generator[Round, None, None]:
    """Yield whenever the store may have changed, until the monotonic `deadline` has passed.

    They go on past it for as long as the caller's `downloads` are pending.
    """
    uploader = Uploader(uplink, has_time=deadline - time.monotonic() > _CHORE_SECONDS)
    watcher, failures = _Watcher(uplink), 0

    def stopped() -> bool:
        return uplink.closing.is_set() or bool(stop and stop.is_set())

    def disturbed() -> bool:
        ended = downloads is not None and downloads.any_ended
        return ended or stopped() or uplink.store.revision() != revision

    with closing(watcher), closing(uploader):
        while not stopped():
            revision, away = uplink.store.revision(), None
            try:
                drained = False
                for _ in range(BOUNDED_BATCHES):
                    count, drained = fetching.take_batch(uplink)
                    if count:
                        yield Round(settled=False)
                    if drained:
                        break
                send_out(uplink, drained=drained)
                if not drained:
                    continue
                uploader.resume()
                failures = 0
            except TryLater as error:
                away, failures = error, failures + 1
                if isinstance(error, DiskFull):
                    with suppress(TryLater):
                        send_out(uplink, drained=False)
            yield (round_ := Round(settled=True, away=away))
            lingering = downloads is not None and downloads.pending
            if (round_.enough or time.monotonic() >= deadline) and not lingering:
                return uploader.finish()
            pause = (
                _RETRY_SECONDS[min(failures, len(_RETRY_SECONDS)) - 1] if away else _CHORE_SECONDS
            )
            until = min(math.inf if lingering else deadline, time.monotonic() + pause)
            watcher.wait(until, disturbed, online=away is None)


class _Watcher:
    """Waits for the relay, on a thread of its own, and for other writers to the store."""

    def __init__(self, uplink: Uplink) -> None:
        self._uplink = uplink
        self._armed = threading.Event()
        self._woken = threading.Event()
        self._leash = Leash()
        self._thread: threading.Thread | None = None

    def wait(self, until: float, disturbed: Callable[[], bool], online: bool) -> None:
        uplink = self._uplink
        if online:
            self._armed.set()
            if self._thread is None:
                self._thread = threading.Thread(target=self._poll, name="long-poll", daemon=True)
                self._thread.start()
                uplink.background.add(self._thread)
        while (left := until - time.monotonic()) > 0:
            if self._woken.wait(min(left, _STORE_POLL_SECONDS)):
                self._woken.clear()
                return
            if disturbed():
                return
            chores.erase_expired(uplink.store)

    def close(self) -> None:
        self._leash.pull()
        self._armed.set()

    def _poll(self) -> None:
        uplink, seconds = self._uplink, min(2 * timeout(), calls.MAX_WAIT)
        uplink.wear(self._leash)
        while self._armed.wait() and not self._leash.pulled:
            started, mail, failed = time.monotonic(), False, False
            try:
                mail = uplink.line().call(calls.Wait(seconds)).mail
            except EcmsgError:
                # The main thread's next call finds out what is wrong, and reports it.
                failed = True
                uplink.hang_up()
            if self._leash.pulled:
                break
            if not mail:
                time.sleep(max(0, started + 0.5 - time.monotonic()))
            if mail or failed:
                self._armed.clear()
                self._woken.set()
            if self._leash.pulled:
                break
        uplink.hang_up()
