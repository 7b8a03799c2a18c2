"""Get used keys and erased texts out of the store's files, even while its program is idle.

Until the write-ahead log is emptied, the files hold the rows that it replaces. Every open account
empties it, whoever wrote it, since that process may have been killed.
"""

import os
import threading
import weakref
from contextlib import suppress

from ecmsg.client.store import Store, vacuuming
from ecmsg.errors import EcmsgError

# Scrubbing syncs the disk twice, so it is done for many messages at once.
SCRUB_SECONDS = 20


class Scrubber:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._process: int | None = None
        self._start()
        store.on_write = self._start  # A forked child does not inherit the thread.

    def finish(self) -> None:
        """Scrub a last time. Call this once the account is closing."""
        if self._process == os.getpid():
            self._thread.join()
        _scrub(self._store)

    def _start(self) -> None:
        if self._process != os.getpid():
            given = weakref.ref(self._store), self._store.locks.closing
            thread = threading.Thread(target=_run, args=given, name="scrub", daemon=True)
            thread.start()
            self._thread, self._process = thread, os.getpid()


def _run(store: weakref.ref[Store], closing: threading.Event) -> None:
    """Scrub until the account is closed, or its program has dropped it without closing it."""
    while not closing.wait(SCRUB_SECONDS) and store():
        _scrub(store())


def _scrub(store: Store | None) -> None:
    if store:
        with suppress(EcmsgError, OSError):
            vacuuming.vacuum_if_due(store)
        with suppress(EcmsgError, OSError):
            store.empty_log()
