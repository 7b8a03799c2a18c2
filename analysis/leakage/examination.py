"""The whole test of one function: four comparisons between two controls, and a verdict.

The null control compares random secrets with random ones, and must stay quiet. The planted control
adds a little real work to one class, and must be seen. All six take turns on the same clock.
"""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Literal, NamedTuple

import msgspec
import numpy as np
from matplotlib.axes import Axes

from ecmsg.analysis.frame import charts
from ecmsg.analysis.frame.study import Run
from ecmsg.analysis.leakage import measurement as leakage
from ecmsg.analysis.leakage.measurement import COMPARISONS, THRESHOLD, Call, Comparison, Measurement
from ecmsg.curves import Curve

Check = Comparison | Literal["planted"]
Timer = Callable[[Sequence[Call]], list[int]]
"""Makes these calls of the function in order, and gives the nanoseconds of each."""

LABELS: dict[Check, str] = {
    "weight": "low against high weight",
    "short": "short against full length",
    "parity": "even against odd",
    "fixed": "fixed against random",
    "null": "null control",
    "planted": "planted leak",
}
SECRET_CHECKS: tuple[Check, ...] = ("weight", "short", "parity", "fixed")
FEWEST_SAMPLES = 30  # In each class. With fewer, t is too far from normal for the threshold.
# Merely to read a shorter Python integer is quicker by tens of nanoseconds.
IGNORED_NS = 100
PLANTED_SHARE, _LEAST_PLANTED_NS = 0.1, 500
_WARM_UP_CALLS, _WARM_UP_NS = 20, 1e9
_TURN_NS, _MOST_IN_A_TURN = 20e6, 250
_STYLES: dict[Check, int] = dict(zip(LABELS, (0, 2, 4, 3, 7, 1), strict=True))


class LeakVerdict(StrEnum):
    QUIET = "none detected"
    LEAK = "leak found"
    CANNOT_TELL = "cannot tell"


class Samples(msgspec.Struct):
    classes: list[int] = []
    nanoseconds: list[int] = []

    @property
    def measurement(self) -> Measurement:
        return Measurement(self.classes, self.nanoseconds)


class Examination(msgspec.Struct):
    planted_ns: int = 0
    checks: dict[Check, Samples] = {}

    @property
    def samples(self) -> int:
        """The number in each class."""
        return min(len(self.checks[check].classes) for check in LABELS) // 2

    @property
    def usual_ns(self) -> float:
        return statistics.median(self.checks["null"].nanoseconds)

    def t(self, check: Check) -> float:
        return self.checks[check].measurement.largest_t

    def shows(self, check: Check) -> bool:
        return self.checks[check].measurement.differs_by(IGNORED_NS)

    def smallest_visible_ns(self, check: Check) -> float:
        return leakage.smallest_visible_ns(self.checks[check].measurement, IGNORED_NS)


class Judgement(NamedTuple):
    verdict: LeakVerdict
    reason: str


def judge(examination: Examination) -> Judgement:
    if examination.samples < FEWEST_SAMPLES:
        reason = f"{examination.samples} samples a class are too few; it takes {FEWEST_SAMPLES}"
        return Judgement(LeakVerdict.CANNOT_TELL, reason)
    if examination.shows("null"):
        return Judgement(
            LeakVerdict.CANNOT_TELL, "the null control's equal classes came out unequal"
        )
    if leaks := [check for check in SECRET_CHECKS if examination.shows(check)]:
        where = (f"{LABELS[check]}, |t| = {examination.t(check):.1f}" for check in leaks)
        return Judgement(LeakVerdict.LEAK, "; ".join(where))
    if not examination.shows("planted"):
        return Judgement(LeakVerdict.CANNOT_TELL, "the noise hid even the planted leak")
    return Judgement(LeakVerdict.QUIET, "both controls held")


def examine(
    run: Run,
    name: str,
    timer: Timer,
    curve: Curve,
    samples: int,
    into: Examination,
    seconds: float = math.inf,
) -> None:
    """Take `samples` of each class, or as many as fit into `seconds`."""
    deadline = time.monotonic() + seconds

    def call(scalar: int, spins: int = 0) -> Call:
        return Call(scalar.to_bytes(curve.order_bytes), spins)

    warm_up: list[int] = []
    while len(warm_up) < _WARM_UP_CALLS and sum(warm_up[1:]) < _WARM_UP_NS:
        warm_up += timer([call(run.random.randrange(1, curve.order))])
    usual_ns = max(1, statistics.median_low(warm_up))
    into.planted_ns = round(max(_LEAST_PLANTED_NS, PLANTED_SHARE * usual_ns))
    spins = math.ceil(into.planted_ns / leakage.spin_ns())
    sources = {
        check: leakage.scalar_classes(curve.order, check, run.random) for check in COMPARISONS
    }
    into.checks = {check: Samples() for check in LABELS}
    in_a_turn = max(1, min(_MOST_IN_A_TURN, int(_TURN_NS / usual_ns / 2)))
    while (done := into.samples) < samples and (done < 2 or time.monotonic() < deadline):
        run.advance(name, done, samples)
        for check, taken in into.checks.items():
            classes = [0, 1] * min(in_a_turn, samples - done)
            run.random.shuffle(classes)
            if check == "planted":
                calls = [call(sources["null"][each](), spins * each) for each in classes]
            else:
                calls = [call(sources[check][each]()) for each in classes]
            taken.nanoseconds += timer(calls)
            taken.classes += classes


def plot_t(axes: Axes, measurement: Measurement, check: Check, label: str) -> None:
    """Draw one line of |t| against the number of samples."""
    total = len(measurement.classes)
    sizes = np.unique(np.geomspace(min(2 * FEWEST_SAMPLES, total), total, 12).round())
    heights = [measurement.first(int(size)).largest_t for size in sizes]
    axes.plot(sizes / 2, heights, label=label, **charts.series(_STYLES[check]))


def finish_t_axes(axes: Axes, title: str) -> None:
    axes.axhline(THRESHOLD, color=charts.BLACK, linestyle="--", label=f"threshold, {THRESHOLD}")
    axes.set(title=title, xlabel="Samples in each class")
    charts.log_scale(axes, "x")


def plot(axes: Axes, examination: Examination, title: str) -> None:
    for check, label in LABELS.items():
        plot_t(axes, examination.checks[check].measurement, check, label)
    finish_t_axes(axes, title)
