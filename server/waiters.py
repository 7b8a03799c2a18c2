"""The long-polls on this node, by mailbox."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Waiters:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._events: dict[bytes, set[threading.Event]] = {}
        self.closed = False

    def __len__(self) -> int:
        with self._lock:
            return sum(map(len, self._events.values()))

    @contextmanager
    def watching(self, device: bytes) -> Iterator[threading.Event]:
        event = threading.Event()
        with self._lock:
            self._events.setdefault(device, set()).add(event)
        try:
            yield event
        finally:
            with self._lock:
                self._events[device].discard(event)
                if not self._events[device]:
                    del self._events[device]

    def wake(self, device: bytes | None) -> None:
        """Wake one mailbox's long-polls, or with None all of them."""
        with self._lock:
            groups = self._events.values() if device is None else [self._events.get(device, set())]
            events = [event for group in groups for event in group]
        for event in events:
            event.set()

    def close(self) -> None:
        self.closed = True
        self.wake(None)
