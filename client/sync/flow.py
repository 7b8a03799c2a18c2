"""Keep a link full of chunks, and go on when it breaks."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, NamedTuple, Protocol, TypeVar

from ecmsg.client.models import Event
from ecmsg.client.sync.connection import RelayConnection
from ecmsg.defaults import timeout
from ecmsg.errors import RelayAway, TryLater
from ecmsg.protocol import calls
from ecmsg.protocol.address import Address
from ecmsg.protocol.files import SEALED_CHUNK_SIZE
from ecmsg.proxies import Proxy

T = TypeVar("T")

# Bytes on their way lie in the network's buffers, not in ours.
_WIDEST = 64 * SEALED_CHUNK_SIZE
_MAX_CALLS = 256
# An answer that takes longer has only waited in a queue, where it holds back texts too.
_SLOW_SECONDS = 2
# A waiting reader gets a run once it is on the relay's disk, so a run should not take long.
_RUN_SECONDS = 0.15
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0


class Ended(Exception):
    """The transfer was cancelled, deleted or replaced, or its message has expired."""


class Connector(Protocol):
    """Gives a connection to the relay that has been let in, and a new one once it is lost."""

    @property
    def tell(self) -> Callable[[Event], None]: ...

    def connection(self) -> RelayConnection: ...

    def hang_up(self) -> None: ...


class LoneConnector:
    """A connector for one thread that has no account. `enter` lets a new connection in."""

    def __init__(
        self, address: Address, proxy: Proxy | None, tell: Callable[[Event], None]
    ) -> None:
        self.tell, self._address, self._proxy = tell, address, proxy
        self._connection: RelayConnection | None = None

    def enter(self, connection: RelayConnection) -> None:
        raise NotImplementedError

    def connection(self) -> RelayConnection:
        if self._connection is None:
            connection = RelayConnection(self._address, self._proxy)
            try:
                self.enter(connection)
            except BaseException:
                connection.close()
                raise
            self._connection = connection
        return self._connection

    def hang_up(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def call(self, request: calls.Call[T]) -> T:
        was_open = self._connection is not None
        try:
            return self.connection().call(request)
        except RelayAway:
            self.hang_up()
            if not was_open:
                raise
        return self.call(request)  # The connection may only have gone stale.


class Job(NamedTuple, Generic[T]):
    """A call that is yet to be made. `start` makes it, and returns what reads its answer."""

    size: int
    start: Callable[[], T]


class Pipeline:
    """Starts calls ahead of their answers. Its window doubles in each quick round trip."""

    def __init__(self) -> None:
        self._window = SEALED_CHUNK_SIZE
        self._moved, self._began = 0, time.monotonic()

    @property
    def run_length(self) -> int:
        """How many chunks the next call should move."""
        rate = self._moved / max(time.monotonic() - self._began, _RUN_SECONDS)
        size = min(rate * _RUN_SECONDS, self._window / 2)
        return max(1, min(int(size / SEALED_CHUNK_SIZE), calls.MAX_RUN))

    def run(self, jobs: Iterable[Job[T]]) -> Iterator[T]:
        """Yield what each job's start returned, when it is the turn of its answer to be read."""
        started: deque[tuple[T, int, float]] = deque()
        moving = 0
        for job in jobs:
            while started and (moving + job.size > self._window or len(started) >= _MAX_CALLS):
                oldest, size, began = started.popleft()
                yield oldest
                moving -= size
                self._note_answer(size, time.monotonic() - began)
            began = time.monotonic()
            started.append((job.start(), job.size, began))
            moving += job.size
        for oldest, _, _ in started:
            yield oldest

    def _note_answer(self, size: int, seconds: float) -> None:
        self._moved += size
        change = size if seconds < _SLOW_SECONDS else -size
        self._window = max(SEALED_CHUNK_SIZE, min(self._window + change, _WIDEST))


def persist(
    connector: Connector, attempt: Callable[[RelayConnection], None], progress: Callable[[], int]
) -> None:
    """Try again on a new connection, for as long as that gets the transfer further."""
    in_vain = 0
    while True:
        connection, before = connector.connection(), progress()
        try:
            return attempt(connection)
        except RelayAway:
            connector.hang_up()
            # One failure may be a stale connection's, or hide what the relay had stored.
            in_vain = 1 if progress() > before else in_vain + 1
            if in_vain > 1:
                raise


def outlast(attempt: Callable[[], T], progress: Callable[[], int] = lambda: 0) -> T:
    """Repeat an attempt while its trouble may pass, until it has got no further for the timeout.

    This is for those who have no later command that would go on with it.
    """
    reached, since, pause = progress(), time.monotonic(), _FIRST_PAUSE
    while True:
        try:
            return attempt()
        except TryLater:
            if progress() > reached:
                reached, since, pause = progress(), time.monotonic(), _FIRST_PAUSE
            left = since + timeout() - time.monotonic()
            if left <= 0:
                raise
        time.sleep(min(pause, left))
        pause = min(2 * pause, _LONGEST_PAUSE)
