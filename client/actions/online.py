"""Exchange mail with the relay, by itself or around something else that the user asked for."""

import math
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from enum import Enum, auto

from ecmsg.client.mail import endings
from ecmsg.client.mail.record import reading
from ecmsg.client.store import Busy, Store
from ecmsg.client.sync import backfills, loop, record, transfers
from ecmsg.client.sync.downloads import Saving
from ecmsg.client.sync.fetching import DiskFull
from ecmsg.client.sync.scheduler import Scheduler
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import EcmsgError, InvalidInput, RelayAway, TryLater
from ecmsg.folders import Downloads
from ecmsg.protocol.content import MAX_TIMER
from ecmsg.protocol.facts import Ending
from ecmsg.readable import explaining_os_errors


class MailTaken(Enum):
    """How much of the waiting mail a command took in before it queued its own."""

    OFFLINE = auto()
    SOME = auto()
    ALL = auto()


def sync(uplink: Uplink) -> None:
    exchange(uplink)
    if uplink.store.read().transfers.uploads():
        with loop.listening(uplink):
            transfers.try_uploads(uplink)


def exchange(uplink: Uplink) -> None:
    """Exchange all mail, even for stalled devices whose pause has not ended."""
    if any(uplink.store.read().copies.stalls().values()):
        with uplink.store.write(durable=False) as tx:
            tx.copies.end_pauses()
    loop.sync(uplink, math.inf)
    while backfills.can_step(uplink):
        loop.sync(uplink, math.inf)


def stay(uplink: Uplink, stop: threading.Event, folder: Downloads | None) -> None:
    """Exchange mail until `stop` is set. Given a folder, save its files there too."""
    scheduler = Scheduler(uplink)
    if folder:
        scheduler.make_due(uplink.store.read().transfers.halted_for_reader(None, None))
    with closing(loop.rounds(uplink, stop=stop, scheduler=scheduler)) as rounds:
        for round_ in rounds:
            if folder and not round_.away:
                scheduler.start_downloads(Saving(folder))


def take_in(uplink: Uplink, flush: bool) -> MailTaken:
    """Take in mail, since it may hold a roster or a device list that changes the recipients."""
    taken = MailTaken.OFFLINE
    try:
        if flush:
            drained = loop.take_in(uplink)
            if not drained and record.is_unmerged(uplink):  # It may hold a timer, or a new key.
                drained = loop.take_in(uplink, math.inf)
            taken = MailTaken.ALL if drained else MailTaken.SOME
    except TryLater as error:  # A full disk stops only what comes in.
        taken = MailTaken.SOME if isinstance(error, DiskFull) else MailTaken.OFFLINE
    if taken == MailTaken.OFFLINE and reading.is_awaited(uplink.store.read()):
        raise EcmsgError(
            "this device was just restored, recovered or linked, and has yet to get your latest "
            "timers, groups and contacts from the relay; nothing was stored or sent",
            hint="once the relay can be reached, run `ecmsg sync`, and then this again",
            code="restore_unfinished",
        )
    return taken


@contextmanager
def queueing() -> Iterator[None]:
    """Wrap the storing of something to send. `TryLater` would say that it is stored already."""
    try:
        yield
    except Busy as error:
        cause = f"{error}, so nothing was stored or sent"
        hint = f"{error.hint}. Then run the command again" if error.hint else None
        raise EcmsgError(cause, hint=hint, code=error.code) from None


@contextmanager
def keeping_nothing(hint: str) -> Iterator[None]:
    """Wrap work that no later command goes on with. `TryLater` would say that one does."""
    try:
        with explaining_os_errors():
            yield
    except TryLater as error:
        raise EcmsgError(str(error), hint=hint, code=error.code) from None


@contextmanager
def revoking_if_cut(uplink: Uplink, id_: bytes, ending: Ending) -> Iterator[None]:
    """Wrap the call that makes a token or a share. If no reply comes, the next login revokes it."""
    try:
        yield
    except (RelayAway, KeyboardInterrupt):
        uplink.hang_up()
        with uplink.store.write() as tx:
            endings.note(tx, id_, ending)
        raise


def record_ending(uplink: Uplink, id_: bytes, ending: Ending) -> None:
    """Remember a revocation that the relay has taken, here and in the account's record."""
    with uplink.store.write() as tx:
        endings.note(tx, id_, ending)
    with suppress(TryLater):
        loop.sync(uplink)


def lifetime(seconds: float) -> int:
    """Check how long a token or a share is to last, and return that in whole seconds."""
    if not 1 <= seconds <= MAX_TIMER:
        raise InvalidInput("it must last between a second and ten years", hint="try 1h, or 7d")
    return int(seconds)


def post(uplink: Uplink, taken: MailTaken, cursors: list[int]) -> None:
    """Send what is queued, as far as the relay takes it now.

    The files of these messages are seen through to their end. Otherwise older uploads get a moment.
    """
    if taken == MailTaken.OFFLINE:
        return
    with suppress(TryLater), _noting_busy(uplink.store, cursors):
        drained = taken == MailTaken.ALL
        with suppress(DiskFull):
            drained = drained or loop.take_in(uplink, batches=0)
        loop.send_out(uplink, drained=drained)
        tx = uplink.store.read()
        if uploads := tx.transfers.uploads():
            items = set(tx.outbox.items_of(cursors))
            if own := [upload for upload in uploads if upload.item in items]:
                with loop.listening(uplink):
                    transfers.finish(uplink, own)
            else:
                with closing(Scheduler(uplink)) as scheduler:
                    scheduler.start_uploads()
                    scheduler.wait_for_uploads()


@contextmanager
def _noting_busy(store: Store, cursors: list[int]) -> Iterator[None]:
    """Show on these messages if another process is what keeps them queued."""
    try:
        yield
    except Busy:
        with store.write(durable=False, seconds=1) as tx:
            for item in tx.outbox.items_of(cursors):
                tx.deliveries.delay(tx.deliveries.queued(item), "busy")


@contextmanager
def exchanging(uplink: Uplink, *, flush: bool = True) -> Iterator[bool]:
    """Take in mail, let the block queue some, and post. Yield whether the relay was reached."""
    taken = take_in(uplink, flush)
    with queueing():
        yield taken != MailTaken.OFFLINE
    post(uplink, taken, [])
