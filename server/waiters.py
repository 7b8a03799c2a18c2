"""The long-polls on this node, by mailbox."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Waiters:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._events: dict[bytes, set[threading.Event]] = {}
        self.closed = False
        # Set when wake-ups may have been missed.
        self.in_doubt = False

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

    def devices(self) -> list[bytes]:
        with self._lock:
            return list(self._events)

    def wake(self, device: bytes | None) -> None:
        """Wake one mailbox's long-polls. None only raises a doubt, for the housekeeping."""
        if device is None:
            self.in_doubt = True
            return
        with self._lock:
            events = list(self._events.get(device, ()))
        for event in events:
            event.set()

    def close(self) -> None:
        self.closed = True
        for device in self.devices():
            self.wake(device)
