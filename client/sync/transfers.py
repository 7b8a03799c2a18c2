"""Try uploads and downloads, on the caller's thread, and record what follows.

Each try holds the transfer's lock, and one that falls short pauses it (`store/transfers.py`).
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from enum import Enum, auto
from typing import BinaryIO

from ecmsg.client.mail.messages import file
from ecmsg.client.store import Busy, State, Transaction, Transfer
from ecmsg.client.sync import clearing, downloads, posting, uploads
from ecmsg.client.sync.attempt import Attempt
from ecmsg.client.sync.downloads import Saving
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import EcmsgError, TryLater

# Small files share their round trips, and are done with before a large one begins.
_BATCH_FILES, _BATCH_BYTES = 64, 16 * 2**20

# By transfer, the troubles that may pass.
Errors = dict[int, Exception]


class Streamed(Enum):
    WHOLE = auto()
    CUT_SHORT = auto()
    # The transfer had ended before its turn came.
    NOT_BEGUN = auto()


def finish(uplink: Uplink, transfers: list[Transfer], saving: Saving | None = None) -> Errors:
    """Run these transfers now, whatever their state.

    Wait for any that another process runs, and raise `Busy` if that gets no further.
    """
    errors: Errors = {}
    run_all(uplink, transfers, saving, None, errors)
    return errors


def try_uploads(uplink: Uplink) -> None:
    """Run every upload now, but for those that another process runs."""
    run_all(uplink, uplink.store.read().transfers.uploads(), None, 0, {})


def download_into(uplink: Uplink, transfer: Transfer, sink: BinaryIO) -> Streamed:
    """Write a file to a stream, and say how far that came."""
    errors, streamed = Errors(), Streamed.NOT_BEGUN
    with _lock(uplink, transfer, None), _attempts(uplink, [transfer], errors) as attempts:
        for attempt in attempts:
            streamed = Streamed.WHOLE if downloads.write_into(attempt, sink) else Streamed.CUT_SHORT
    clearing.clear_away(uplink.store)
    for error in errors.values():
        raise error
    return streamed


def passing_reason(error: Exception) -> str:
    return "unwritable" if isinstance(error, OSError) else "stalled"


def run_all(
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
        locks.callback(clearing.clear, uplink.store, ours)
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
        clearing.lock_name(transfer.blob), doing, patience, uplink.check_running
    )


@contextmanager
def _attempts(uplink: Uplink, locked: list[Transfer], errors: Errors) -> Iterator[list[Attempt]]:
    """Yield an attempt for each transfer that has not ended, then pause those that fell short."""
    store = uplink.store
    present = (store.read().transfers.get(transfer.number) for transfer in locked)
    pulse = store.locks.pulse([clearing.lock_name(transfer.blob) for transfer in locked])
    attempts = [Attempt(uplink, transfer, pulse) for transfer in present if transfer]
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
    if transfer.state == State.PREOFFERED:
        tx.transfers.end_download(transfer)  # A preoffer gets one try. Its offer starts anew.
    elif attempt.uplink.is_stopping and attempt.advanced:
        return  # It is going well, and the next command goes on with it.
    elif attempt.error is None or attempt.uplink.is_stopping or not transfer.cursor:
        tx.transfers.pause(transfer, None, advanced=attempt.advanced)
    else:
        errors[transfer.number], reason = attempt.error, passing_reason(attempt.error)
        tx.transfers.pause(transfer, reason, advanced=attempt.advanced)
        file.show_reason(tx, transfer.cursor, reason)
