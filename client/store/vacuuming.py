"""Rewrite the store now and then, since SQLite leaves old copies of rows in its pages' free space.

That takes time in proportion to the store's size, so a larger store waits longer between rewrites.
"""

import shutil

from ecmsg.client.store.transaction import Store

# A store of this size is rewritten in about a tenth of a second, and need not wait.
_SMALL_BYTES = 4 * 2**20
_SECONDS_PER_BYTE = 300 / 2**20
# Keys are replaced all the time, so the store is rewritten even if no message was erased.
_SECONDS_FOR_KEYS = 86400


def vacuum_if_due(store: Store) -> None:
    """Raise an `EcmsgError` if another writer needs the store. Nothing has changed then."""
    before, size = store.read().chores, (store.folder / "store.db").stat().st_size
    pause = max(0, size - _SMALL_BYTES) * _SECONDS_PER_BYTE
    pause += 0 if before.pages_dirty else _SECONDS_FOR_KEYS
    is_due = abs(store.clock() - before.vacuumed) >= pause
    if is_due and shutil.disk_usage(store.folder).free > 2 * size:  # The log takes a whole copy.
        store.vacuum()
        with store.write(durable=False) as tx:
            tx.chores.vacuumed = tx.now
            if tx.chores.pages_dirty == before.pages_dirty:
                tx.chores.pages_dirty = None
