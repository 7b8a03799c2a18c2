"""What an examination records, and what that shows on each clock."""

import statistics
from typing import Literal, get_args

import msgspec

from ecmsg.analysis.leakage.clocks import Clock
from ecmsg.analysis.leakage.measurement import Measurement, smallest_visible_ns
from ecmsg.analysis.leakage.outliers import Extreme
from ecmsg.analysis.leakage.scalars import Comparison

Check = Comparison | Extreme | Literal["planted"]

LABELS: dict[Check, str] = {
    "weight": "low against high weight",
    "short": "short against full length",
    "parity": "even against odd",
    "fixed": "fixed against random",
    "slowest": "slowest against random",
    "quickest": "quickest against random",
    "null": "null control",
    "planted": "planted leak",
}
CLASS_CHECKS: tuple[Check, ...] = ("weight", "short", "parity", "fixed")
EXTREMES: tuple[Extreme, ...] = get_args(Extreme)
SECRET_CHECKS: tuple[Check, ...] = (*CLASS_CHECKS, *EXTREMES)
FEWEST_SAMPLES = 30  # In each class. With fewer, t is too far from normal for the threshold.
# Merely to read a shorter Python integer is quicker by tens of nanoseconds.
IGNORED_NS = 100
_UNIFORM_CLASSES = 3  # Both of the null control's, and the one that is set against a fixed secret.
_SURE_TO_BE_MET = 5  # What is expected this often comes up at least once in 99 runs of 100.


class OnOneClock(msgspec.Struct):
    checks: dict[Check, Measurement] = {}
    extremes: dict[Extreme, str] = {}
    """The slowest and the quickest secret, in hexadecimal."""
    outlier_ns: int = 0
    """How far a secret's time had to stand out, for it to be timed again."""

    @property
    def samples(self) -> int:
        """The number in each class, but for the two extremes."""
        return len(self.checks["null"].classes) // 2

    @property
    def usual_ns(self) -> float:
        return statistics.median(self.checks["null"].nanoseconds)

    @property
    def is_coarse(self) -> bool:
        """Whether most calls end before the clock moves, as Windows' CPU clock does every 16 ms."""
        return self.usual_ns == 0

    def t(self, check: Check) -> float:
        return self.checks[check].largest_t

    def shows(self, check: Check) -> bool:
        return check in self.checks and self.checks[check].differs_by(IGNORED_NS)

    @property
    def class_visible_ns(self) -> float:
        """The least difference that would have shown between any two classes."""
        return max(smallest_visible_ns(self.checks[check], IGNORED_NS) for check in CLASS_CHECKS)

    @property
    def rare_visible_ns(self) -> float:
        """The least by which a rare secret would have shown. It must outdo noise with a margin."""
        finals = (smallest_visible_ns(self.checks[check], IGNORED_NS) for check in EXTREMES)
        return 2 * max(self.outlier_ns, *finals)


class Examination(msgspec.Struct):
    planted_ns: int = 0
    clocks: dict[Clock, OnOneClock] = {}

    @property
    def samples(self) -> int:
        return self.clocks["wall"].samples

    @property
    def usual_ns(self) -> float:
        return self.clocks["wall"].usual_ns

    @property
    def rarest_one_in(self) -> int:
        """A kind of secret that is no rarer than one in this many was among those timed."""
        return _UNIFORM_CLASSES * self.samples // _SURE_TO_BE_MET

    @property
    def fine_clocks(self) -> dict[Clock, OnOneClock]:
        """Those that are not too coarse, or both if both are."""
        fine = {clock: times for clock, times in self.clocks.items() if not times.is_coarse}
        return fine or self.clocks
