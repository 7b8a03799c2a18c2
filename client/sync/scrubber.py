"""Getting spent keys out of the store's files in good time, even while its program is idle."""

import threading
from contextlib import suppress

from ecmsg.client.store import SCRUB_SECONDS, Store
from ecmsg.errors import EcmsgError


class Scrubber:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()
        store.on_spending = self._start

    def finish(self) -> None:
        """Call once the account is closing."""
        if thread := self._thread:
            thread.join()
        self._scrub()

    def _start(self) -> None:
        with self._lock:
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._run, name="scrub", daemon=True)
                self._thread.start()

    def _run(self) -> None:
        while not self._store.locks.closing.wait(SCRUB_SECONDS):
            self._scrub()
            with self._lock:
                if self._store.spent_since is None:
                    self._thread = None
                    return

    def _scrub(self) -> None:
        if self._store.spent_since is not None:
            with suppress(EcmsgError):
                self._store.scrub_now()
