"""Times calls on two clocks. Waiting shows only on the wall clock, and hides work from it."""

import gc
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from typing import Literal, NamedTuple

Clock = Literal["wall", "cpu"]
CLOCK_NAMES: dict[Clock, str] = {"wall": "wall", "cpu": "CPU"}

Reading = dict[Clock, int]
"""The nanoseconds of one call."""

STRETCH_NS = 20e6


class Call(NamedTuple):
    """One call to time. The scalar is kept as bytes, so that no reused object marks a class."""

    scalar: bytes
    spins: int = 0
    """Turns of an empty loop that are timed with the call, to plant a leak."""


Timer = Callable[[Sequence[Call]], list[Reading]]
"""Makes these calls of one function in order, and gives the time of each."""


def time_calls(function: Callable[[int], object], calls: Sequence[Call]) -> list[Reading]:
    return [reading for stretch in time_in_stretches(function, calls) for reading in stretch]


def time_in_stretches(
    function: Callable[[int], object], calls: Sequence[Call]
) -> Iterator[list[Reading]]:
    """Yield the times every 20 ms or so. Garbage is collected only between these stretches."""
    remaining = iter(calls)
    while stretch := _time_one_stretch(function, remaining):
        yield stretch


def _time_one_stretch(function: Callable[[int], object], calls: Iterator[Call]) -> list[Reading]:
    readings: list[Reading] = []
    # The wall clock is read innermost, since it is the cheaper to read by ten times.
    wall, cpu = time.perf_counter_ns, time.process_time_ns
    with _without_collection():
        deadline = wall() + STRETCH_NS
        for data, spins in calls:
            scalar, extra_work = int.from_bytes(data), repeat(None, spins)
            cpu_start, wall_start = cpu(), wall()
            function(scalar)
            for _ in extra_work:
                pass
            wall_end, cpu_end = wall(), cpu()
            readings.append({"wall": wall_end - wall_start, "cpu": cpu_end - cpu_start})
            if wall_end > deadline:
                break
    return readings


@contextmanager
def _without_collection() -> Iterator[None]:
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def spin_ns() -> float:
    """Return the time of one turn of a `Call`'s empty loop."""
    spins = 10_000
    readings = time_calls(int, [Call(b"", spins)] * 9)
    return statistics.median(reading["wall"] for reading in readings) / spins
