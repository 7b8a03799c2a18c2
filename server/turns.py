"""Bound the memory that one account holds, by serving only a few of its connections at once.

A call or a run holds some MiB for as long as its caller takes. One that awaits its turn is still
in the network's buffers.
"""

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from ecmsg.errors import Refused

CALLS_AT_ONCE = 16
# More, since a run lasts longer, and may wait for a file that is still on its way up.
RUNS_AT_ONCE = 32
# Less than a caller's 15 seconds.
PATIENCE_SECONDS = 10


class Turns:
    """A line for each key, of which the first `most` are being served."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._lock = threading.Lock()
        # Each lock is released when its turn comes.
        self._lines: dict[Hashable, list[threading.Lock]] = {}

    def __len__(self) -> int:
        with self._lock:
            return sum(map(len, self._lines.values()))

    @contextmanager
    def taking(self, key: Hashable) -> Iterator[None]:
        turn, patience = threading.Lock(), PATIENCE_SECONDS
        with self._lock:
            line = self._lines.setdefault(key, [])
            if len(line) >= self._most:
                turn.acquire()
            line.append(turn)
        try:
            if not turn.acquire(timeout=patience):
                raise Refused("this account moves too much at once", code="rate_limited")
            yield
        finally:
            with self._lock:
                if line.index(turn) < self._most < len(line):
                    line[self._most].release()
                line.remove(turn)
                if not line:
                    del self._lines[key]
