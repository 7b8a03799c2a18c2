"""Takes the samples for the whole test of one function, on both clocks.

Four comparisons between classes of secret take turns with two controls. The null control compares
random secrets with random ones, and must stay quiet. The planted control adds a little real work
to one class, and must be seen. Then the slowest and the quickest secret of all are each compared
with random ones, on fresh samples, since the old ones were picked for being extreme.
"""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

from ecmsg.analysis.frame.study import Run
from ecmsg.analysis.leakage import clocks
from ecmsg.analysis.leakage.clocks import CLOCK_NAMES, STRETCH_NS, Call, Clock, Reading, Timer
from ecmsg.analysis.leakage.measurement import Measurement
from ecmsg.analysis.leakage.outliers import most_extreme
from ecmsg.analysis.leakage.results import EXTREMES, FEWEST_SAMPLES, Check, Examination, OnOneClock
from ecmsg.analysis.leakage.scalars import COMPARISONS, scalar_classes
from ecmsg.curves import Curve

PLANTED_SHARE, _LEAST_PLANTED_NS = 0.1, 500
_WARM_UP_CALLS, _WARM_UP_NS = 20, 1e9
_MOST_IN_A_TURN = 250
_SAMPLES_OF_AN_EXTREME = 60  # It stood out in a single timing, so few are enough.


def examine(
    run: Run,
    name: str,
    timer: Timer,
    curve: Curve,
    samples: int,
    into: Examination,
    seconds: float = math.inf,
) -> None:
    """Take `samples` of each class, or as many as fit into `seconds`, and then the extremes."""
    examiner = _Examiner(run, name, timer, curve, into)
    examiner.compare_classes(samples, deadline=time.monotonic() + seconds)
    if into.samples >= FEWEST_SAMPLES:
        examiner.compare_extremes()


class _Examiner:
    def __init__(self, run: Run, name: str, timer: Timer, curve: Curve, into: Examination) -> None:
        self._run, self._name, self._timer, self._curve, self._into = run, name, timer, curve, into
        self._random_secret = partial(run.random.randrange, 1, curve.order)
        # Every secret that was timed with nothing planted, and its times, in the order taken.
        self._secrets: list[int] = []
        self._nanoseconds: dict[Clock, list[int]] = {clock: [] for clock in CLOCK_NAMES}

    def compare_classes(self, samples: int, deadline: float) -> None:
        into, usual_ns = self._into, self._warm_up()
        into.planted_ns = round(max(_LEAST_PLANTED_NS, PLANTED_SHARE * usual_ns))
        spins = math.ceil(into.planted_ns / clocks.spin_ns())
        sources: dict[Check, Sequence[Callable[[], int]]] = {
            check: scalar_classes(self._curve.order, check, self._run.random)
            for check in COMPARISONS
        }
        sources["planted"] = sources["null"]
        for clock in CLOCK_NAMES:
            into.clocks[clock] = OnOneClock({check: Measurement() for check in sources})
        in_a_turn = max(1, min(_MOST_IN_A_TURN, int(STRETCH_NS / usual_ns / 2)))
        while (done := into.samples) < samples and (done < 2 or time.monotonic() < deadline):
            self._run.advance(self._name, done, samples)
            for check, source in sources.items():
                classes = self._shuffled_classes(min(in_a_turn, samples - done))
                secrets = [source[each]() for each in classes]
                if check == "planted":
                    calls = map(self._call, secrets, (spins * each for each in classes))
                    readings = self._timer([*calls])
                else:
                    readings = self._timer([*map(self._call, secrets)])
                    self._remember(secrets, readings)
                for clock, times in into.clocks.items():
                    times.checks[check].nanoseconds += [reading[clock] for reading in readings]
                    times.checks[check].classes += classes

    def compare_extremes(self) -> None:
        searches = [*product(CLOCK_NAMES, EXTREMES)]
        for clock, extreme in self._run.each(f"{self._name}, outliers", searches):
            times, time_each = self._into.clocks[clock], partial(self._time_on, clock)
            secret, least_excess_ns = most_extreme(
                self._secrets, self._nanoseconds[clock], extreme, time_each, self._run.random
            )
            classes = self._shuffled_classes(min(_SAMPLES_OF_AN_EXTREME, times.samples))
            secrets = [self._random_secret() if each else secret for each in classes]
            times.checks[extreme] = Measurement(classes, time_each(secrets))
            times.extremes[extreme] = hex(secret)
            times.outlier_ns = max(times.outlier_ns, least_excess_ns)

    def _warm_up(self) -> int:
        """Return the usual time of a call."""
        taken: list[int] = []
        while len(taken) < _WARM_UP_CALLS and sum(taken[1:]) < _WARM_UP_NS:
            taken += self._time_on("wall", [self._random_secret()])
        return max(1, statistics.median_low(taken))

    def _shuffled_classes(self, samples: int) -> list[int]:
        return self._run.random.sample([0, 1] * samples, 2 * samples)

    def _call(self, secret: int, spins: int = 0) -> Call:
        return Call(secret.to_bytes(self._curve.order_bytes), spins)

    def _time_on(self, clock: Clock, secrets: Sequence[int]) -> list[int]:
        return [reading[clock] for reading in self._timer([*map(self._call, secrets)])]

    def _remember(self, secrets: Sequence[int], readings: Sequence[Reading]) -> None:
        self._secrets += secrets
        for clock, nanoseconds in self._nanoseconds.items():
            nanoseconds += [reading[clock] for reading in readings]
