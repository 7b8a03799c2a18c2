"""Times a call on a machine whose speed keeps changing.

A shared or throttled processor can halve its speed within a tenth of a second, which buries a
difference of a few per cent. So a small fixed job, the probe, is timed before the call, after it
and every two milliseconds in between. The call's time can then be rescaled to a steady speed.
"""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ecmsg.curves.modular import inverse

_PROBE_INTERVAL_SECONDS = 0.002
# The work of double-and-add on M-511, whose small leak needs the closest match.
_PROBE_VALUE, _PROBE_MODULUS = 3**322, 2**511 - 187
# A probe this many times slower than the fastest spent its time waiting for another process.
_PREEMPTED = 3
# Other work empties the caches, which costs the next call up to a few tenths of a millisecond.
_NEEDS_NO_WARM_UP_SECONDS = 0.01
_SHORTEST_BATCH_SECONDS = 0.001


class Probed(NamedTuple):
    cpu_seconds: float
    """Of the call alone."""
    probe_seconds: float
    """What the probe took meanwhile: the harmonic mean, because speeds add and times do not."""


@contextmanager
def _interrupting(probe: Callable[..., None]) -> Iterator[None]:
    if not hasattr(signal, "SIGALRM"):  # On Windows the probe runs only before and after.
        yield
        return
    previous = signal.signal(signal.SIGALRM, probe)
    try:
        signal.setitimer(signal.ITIMER_REAL, _PROBE_INTERVAL_SECONDS, _PROBE_INTERVAL_SECONDS)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def time_with_probe(call: Callable[[], object], times: int = 1) -> Probed:
    """Only the main thread may call this, since only it receives signals."""
    probe_ns: list[int] = []
    probe_cpu_ns: list[int] = []
    probing = False

    def probe(*_: object) -> None:
        nonlocal probing
        if probing:  # The timer fires again if the probe is preempted.
            return
        probing = True
        # Its speed is read off the wall clock, as a virtual machine's CPU clock can stand still.
        cpu_start, start = time.thread_time_ns(), time.perf_counter_ns()
        inverse(_PROBE_VALUE, _PROBE_MODULUS)
        probe_ns.append(time.perf_counter_ns() - start)
        probe_cpu_ns.append(time.thread_time_ns() - cpu_start)
        probing = False

    probe()
    with _interrupting(probe):
        first, start = len(probe_cpu_ns), time.thread_time_ns()
        for _ in range(times):
            call()
        during = probe_cpu_ns[first:]
        elapsed = time.thread_time_ns() - start - sum(during)
    probe()
    longest = _PREEMPTED * min(probe_ns)
    speeds = [1e9 / ns for ns in probe_ns if ns <= longest]
    return Probed(elapsed / 1e9, len(speeds) / sum(speeds))


def time_warm(call: Callable[[], object]) -> Probed:
    """Return the time of one call among many. A quick one is warmed up, and timed in a batch."""
    cold = time_with_probe(call)
    if cold.cpu_seconds >= _NEEDS_NO_WARM_UP_SECONDS:
        return cold
    calls = 1
    while (batch := time_with_probe(call, calls)).cpu_seconds < _SHORTEST_BATCH_SECONDS:
        calls *= 4
    return Probed(batch.cpu_seconds / calls, batch.probe_seconds)
