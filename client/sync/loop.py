"""Talk to the relay: in one whole exchange, or in one after another as mail arrives."""

import math
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress

from msgspec import Struct

from ecmsg.client.sync import (
    audiences,
    backfills,
    chores,
    directory,
    fetching,
    posting,
    prekeys,
    record,
)
from ecmsg.client.sync.fetching import DiskFull
from ecmsg.client.sync.scheduler import Scheduler
from ecmsg.client.sync.uplink import Stopper, Uplink
from ecmsg.defaults import timeout
from ecmsg.errors import EcmsgError, TryLater
from ecmsg.protocol import calls

# A command that is not there to read takes in this many batches, then gets on with its job.
BOUNDED_BATCHES = 8
_STORE_POLL_SECONDS = 0.1
_CHORE_SECONDS = 30
_LISTEN_SECONDS = 2
_RECONNECT_SECONDS = (0.25, 0.5, 1, 2, 4, 8)


def take_in(uplink: Uplink, batches: float = BOUNDED_BATCHES) -> bool:
    """Take in waiting mail, and return whether the mailbox was emptied."""
    while batches > 0 or _must_read_on(uplink):
        _, drained = fetching.take_batch(uplink)
        with suppress(TryLater):  # They stay queued.
            posting.end_claims(uplink)
        if drained:
            return True
        batches -= 1
    return False


def _must_read_on(uplink: Uplink) -> bool:
    """Say whether mail for a group waits to go. Mail at the relay may remove one of its members."""
    return uplink.store.read().outbox.has_group_mail()


@contextmanager
def listening(uplink: Uplink) -> Iterator[None]:
    """Take in mail now and then while the block uploads, since it may remove a file's reader."""
    stopper, done = Stopper(), threading.Event()

    def listen() -> None:
        uplink.work_in_background(stopper)
        while not done.wait(_LISTEN_SECONDS):
            with suppress(EcmsgError):  # The upload meets the same trouble, and reports it.
                take_in(uplink)
        uplink.hang_up()

    thread = threading.Thread(target=listen, name="listen", daemon=True)
    thread.start()
    uplink.background.add(thread)
    try:
        yield
    finally:
        done.set()
        stopper.stop()


def send_out(uplink: Uplink, *, drained: bool) -> None:
    """Send all that is queued except uploads, which must never hold back a text."""
    prekeys.restock(uplink)
    chores.erase_expired(uplink.store)
    posting.publish(uplink)
    directory.look_up_the_vouched(uplink)
    directory.look_up_the_banned(uplink)
    if drained:  # Otherwise a receipt, or mail for an old key, may still be waiting.
        posting.chase(uplink)
        chores.tidy(uplink.store)
        chores.finish_catching_up(uplink.store)
    with (
        audiences.renewing(uplink, drained=drained),
        record.writing_meanwhile(uplink, drained=drained),
    ):
        posting.flush(uplink)
    if drained:
        backfills.step(uplink)
    chores.trim_outbox(uplink.store)
    uplink.await_acknowledgement()


def sync(uplink: Uplink, batches: float = BOUNDED_BATCHES) -> None:
    try:
        send_out(uplink, drained=take_in(uplink, batches))
    except DiskFull:
        send_out(uplink, drained=False)
        raise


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
    scheduler: Scheduler | None = None,
) -> Generator[Round, None, None]:
    """Exchange mail, and yield whenever the store may have changed, until the monotonic `deadline`.

    Uploads go on meanwhile. The rounds outlast the deadline for as long as the caller's
    `scheduler` is downloading, and close it at their end.
    """
    scheduler, watcher, failures = scheduler or Scheduler(uplink), _Watcher(uplink), 0

    def stopped() -> bool:
        return uplink.closing.is_set() or bool(stop and stop.is_set())

    def disturbed() -> bool:
        return scheduler.any_ended or stopped() or uplink.store.revision() != revision

    with closing(watcher), closing(scheduler):
        if deadline - time.monotonic() > _CHORE_SECONDS:
            # This command has time for what shorter ones have got nowhere with.
            uploads = uplink.store.read().transfers.uploads()
            scheduler.make_due([upload.number for upload in uploads])
        while not stopped():
            revision, away, has_more = uplink.store.revision(), None, False
            scheduler.reap()
            try:
                drained, batches = False, BOUNDED_BATCHES
                while not (drained or stopped()) and (batches > 0 or _must_read_on(uplink)):
                    count, drained = fetching.take_batch(uplink)
                    batches -= 1
                    if count:
                        yield Round(settled=False)
                if drained or not stopped():
                    send_out(uplink, drained=drained)
                if not drained:
                    continue
                scheduler.start_uploads()
                failures, has_more = 0, backfills.can_step(uplink)
            except TryLater as error:
                away, failures = error, failures + 1
                if isinstance(error, DiskFull):
                    with suppress(TryLater):
                        send_out(uplink, drained=False)
            yield (round_ := Round(settled=True, away=away))
            if (round_.enough or time.monotonic() >= deadline) and not scheduler.downloading:
                return scheduler.wait_for_uploads()
            if has_more:
                continue
            if away:
                pause = _RECONNECT_SECONDS[min(failures, len(_RECONNECT_SECONDS)) - 1]
            else:
                pause = min(_CHORE_SECONDS, uplink.store.read().transfers.seconds_to_next())
            until = min(math.inf if scheduler.downloading else deadline, time.monotonic() + pause)
            watcher.wait(until, disturbed, online=away is None)


class _Watcher:
    """Waits for the relay, on a thread of its own, and for other writers to the store."""

    def __init__(self, uplink: Uplink) -> None:
        self._uplink = uplink
        self._armed = threading.Event()
        self._woken = threading.Event()
        self._stopper = Stopper()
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
        self._stopper.stop()
        self._armed.set()

    def _poll(self) -> None:
        uplink, seconds = self._uplink, min(2 * timeout(), calls.MAX_WAIT)
        uplink.work_in_background(self._stopper)
        while self._armed.wait() and not self._stopper.stopped:
            started, mail, failed = time.monotonic(), False, False
            try:
                mail = uplink.connection().call(calls.Wait(seconds, uplink.record_head)).mail
            except EcmsgError:
                # The main thread's next call finds out what is wrong, and reports it.
                failed = True
                uplink.hang_up()
            if self._stopper.stopped:
                break
            if not mail:
                time.sleep(max(0, started + 0.5 - time.monotonic()))
            if mail or failed:
                self._armed.clear()
                self._woken.set()
            if self._stopper.stopped:
                break
        uplink.hang_up()
