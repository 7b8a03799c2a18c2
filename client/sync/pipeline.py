"""Working on a few chunks at once, so that disk, cipher and network overlap in bounded memory."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from ecmsg.errors import RelayAway

A = TypeVar("A")
B = TypeVar("B")

# Each worker has a connection of its own, which is worth a login only for a larger file.
_WORKERS = 3
_SMALL = 4
_IN_FLIGHT = 5


def in_order(
    closing: threading.Event, work: Callable[[A], B], jobs: Iterable[A], count: int
) -> Iterator[B]:
    """`map(work, jobs)`, for about `count` jobs."""
    if count <= _SMALL:
        yield from map(work, jobs)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    pool = ThreadPoolExecutor(_WORKERS)
    try:
        running: deque[Future[B]] = deque()
        for job in jobs:
            if closing.is_set():
                raise RelayAway("the account is closing")
            running.append(pool.submit(work, job))
            if len(running) >= _IN_FLIGHT:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
