"""The way to the relay: for each thread a connection, dialled and logged in when first needed."""

import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import TypeVar

from ecmsg.client.records import ConnectionChanged
from ecmsg.client.store import Store
from ecmsg.client.sync.line import Line
from ecmsg.client.sync.login import log_in
from ecmsg.client.sync.scrubber import Scrubber
from ecmsg.errors import EcmsgError, RelayAway
from ecmsg.protocol import calls
from ecmsg.protocol.address import Address
from ecmsg.trace import Trace

R = TypeVar("R")

# Logging in anew shows the relay our token, which is how it notices a copy of this folder.
_LOGIN_LIFETIME = 600
# One batch can come again after a lost connection, but for ever would be a loop.
_MAX_REPEATS = 3


class Uplink:
    def __init__(self, store: Store, observer: Callable[[Trace], None] | None) -> None:
        self.store, self.observer = store, observer
        self.tell, self.closing = store.locks.tell, store.locks.closing
        self.device = store.read().settings.device_id
        # Threads that must end before the store closes.
        self.background: list[threading.Thread] = []
        self._scrubber = Scrubber(store)
        self._thread = threading.local()
        self._lines: weakref.WeakSet[Line] = weakref.WeakSet()
        self._online: bool | None = None

    def report(self, traces: list[Trace]) -> None:
        while traces and self.observer:
            self.observer(traces.pop(0))

    def call(self, request: calls.Call[R]) -> R:
        return self._on_line(lambda line: line.call(request))

    def fetch(self, limit: int = calls.MAX_BATCH) -> list[calls.Letter]:
        """Acknowledge what was marked as stored, and get the next letters."""

        def fetch(line: Line) -> list[calls.Letter]:
            if not limit and not line.unacknowledged:
                return []
            letters = line.call(calls.Fetch(line.unacknowledged, limit)).letters
            line.unacknowledged = []
            return letters

        return self._on_line(fetch)

    def stored(self, line: Line, letters: list[calls.Letter]) -> None:
        """Have the next fetch on `line` acknowledge these, which are safely on disk."""
        line.unacknowledged = [letter.position for letter in letters]
        first, repeats = getattr(self._thread, "last_stored", (None, 0))
        repeats = repeats + 1 if first == letters[0] else 0
        self._thread.last_stored = letters[0], repeats
        if repeats >= _MAX_REPEATS:
            raise RelayAway(
                "the relay keeps failing to delete fetched mail", hint="try again later"
            )

    def line(self) -> Line:
        """This thread's present connection, or a new one."""
        return self._on_line(lambda line: line)

    def hang_up(self) -> None:
        """Close this thread's connection."""
        line: Line | None = vars(self._thread).pop("line", None)
        if line:
            line.close()

    def interrupt(self) -> None:
        """Cut every thread's connection."""
        for line in list(self._lines):
            line.interrupt()

    def close(self) -> None:
        self.closing.set()
        self.interrupt()
        for thread in self.background:
            thread.join()
        self.hang_up()
        self._scrubber.finish()
        self.store.close()

    def _on_line(self, use: Callable[[Line], R]) -> R:
        line: Line | None = getattr(self._thread, "line", None)
        fresh = line and (line.unacknowledged or time.monotonic() - line.opened < _LOGIN_LIFETIME)
        if line and fresh and line.process == os.getpid():
            try:
                return use(line)
            except RelayAway:
                pass  # It may only have gone stale, and every call can be repeated.
        self.hang_up()
        if self.closing.is_set():
            raise RelayAway("the account is closing")
        try:
            line = self._thread.line = self._connect()
            self._note_state(None)
            return use(line)
        except RelayAway as error:
            self.hang_up()
            self._note_state(error)
            raise

    def _note_state(self, error: EcmsgError | None) -> None:
        if self._online != (error is None) and not self.closing.is_set():
            self._online = error is None
            self.tell(ConnectionChanged(error))

    def _connect(self) -> Line:
        settings = self.store.read().settings
        line = Line(Address.parse(settings.relay))
        self._lines.add(line)
        try:
            log_in(self.store, line, settings.invite)
        except BaseException:
            line.close()
            raise
        return line
