"""What the runs that are under way on one node hold, beyond what the database shows."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ecmsg.errors import Refused


@dataclass(eq=False, slots=True)
class Reach:
    """How far a run has written a blob. The blob's mark follows only when the run ends."""

    blob: bytes
    size: int = 0


class Runs:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._writing: defaultdict[str, set[Reach]] = defaultdict(set)
        # Each run keeps its blob's file open, for as long as its caller takes.
        self.open_files = 0
        # Set by the node, which shares its descriptors between these and its connections.
        self.has_descriptor: Callable[[], bool] = lambda: True

    @contextmanager
    def holding_a_file(self) -> Iterator[None]:
        with self._lock:
            if not self.has_descriptor():
                raise Refused("too many files are on their way at once", code="rate_limited")
            self.open_files += 1
        try:
            yield
        finally:
            with self._lock:
                self.open_files -= 1

    @contextmanager
    def writing(self, account: str, blob: bytes) -> Iterator[Reach]:
        with self._lock:
            self._writing[account].add(reach := Reach(blob))
        try:
            yield reach
        finally:
            with self._lock:
                self._writing[account].remove(reach)
                if not self._writing[account]:
                    del self._writing[account]

    def reaches(self, account: str) -> dict[bytes, int]:
        """Return how far each blob that the account is writing has come."""
        furthest: dict[bytes, int] = {}
        with self._lock:
            for reach in self._writing.get(account, ()):
                furthest[reach.blob] = max(reach.size, furthest.get(reach.blob, 0))
        return furthest
