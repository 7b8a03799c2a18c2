"""Remove the files of transfers that have ended. That takes their locks, so none of them runs."""

import math
import time
from contextlib import AbstractContextManager, ExitStack, suppress

from ecmsg.client.files import spool
from ecmsg.client.files.partial import Partial
from ecmsg.client.store import Busy, Store, Transfer
from ecmsg.folders import Downloads

_LEFTOVER_SECONDS = 86400
# Each takes an open file.
_LOCKS_AT_ONCE = 64


def lock_name(blob: bytes) -> str:
    return f"transfer-{blob.hex()}"


def lock_if_free(store: Store, blob: bytes) -> AbstractContextManager[None]:
    """Hold the lock of a blob's transfer, or raise `Busy` at once."""
    return store.locks.holding(lock_name(blob), "transferring this file", seconds=0)


def clear_away(store: Store) -> None:
    """Remove the files of the transfers that have ended. One that still runs removes its own."""
    ended = store.read().transfers.finished_with()
    for start in range(0, len(ended), _LOCKS_AT_ONCE):
        with ExitStack() as locks:
            idle = []
            for transfer in ended[start : start + _LOCKS_AT_ONCE]:
                with suppress(Busy):
                    locks.enter_context(lock_if_free(store, transfer.blob))
                    idle.append(transfer)
            clear(store, idle)


def clear(store: Store, locked: list[Transfer]) -> None:
    """Remove the files of those that have ended. The caller holds their locks."""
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
    needed = {name for blob in blobs for name in (blob.hex(), lock_name(blob))}
    for path in (*store.folder.glob("spool/*"), *store.locks.folder.glob("*-*")):
        with suppress(OSError):
            if path.name not in needed and time.time() - path.stat().st_mtime > _LEFTOVER_SECONDS:
                path.unlink()
