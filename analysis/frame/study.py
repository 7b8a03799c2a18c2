"""What a study is made of, and what it is given while it measures."""

import random
import statistics
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import TYPE_CHECKING, Generic, TypeVar

import msgspec

from ecmsg.analysis.frame.steady import time_warm
from ecmsg.analysis.frame.verdicts import Ratio, median_ratio
from ecmsg.curves import PRIME_CURVES, get_curve
from ecmsg.curves.prime import PrimeCurve
from ecmsg.defaults import TARGET_TIMEOUT_SECONDS
from ecmsg.errors import EcmsgError, InvalidCurve

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Data = TypeVar("Data", bound=msgspec.Struct)
_Item = TypeVar("_Item")

Progress = Callable[[str, int, int], None]
"""Told the current step, how much of it is done, and its total."""

Case = tuple[str, str, int]
"""What is timed, doing what, at which size in bits (0 where size plays no part)."""


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


class Overview(Table):
    """A table that also goes to the terminal, under the answer."""


@dataclass(frozen=True)
class Chart:
    """Saved as STUDY-`name`.png, and embedded in the report."""

    name: str
    figure: "Figure"
    caption: str


@dataclass(frozen=True)
class Finding:
    """A conclusion computed from the data. It also heads the report and goes to the terminal."""

    text: str


class Answer(Finding):
    """What the whole study found, in one sentence. It opens the summary."""


class Unsound(Finding):
    """Says that times cannot be right. It precedes the answer, and marks its section's charts."""


@dataclass(frozen=True)
class File:
    """Saved as STUDY-`name`, beside the report."""

    name: str
    text: str


Block = str | Table | Chart | Finding | File
"""One piece of a report. A plain string is a paragraph."""


class Timing(msgspec.Struct):
    """The raw samples of one case: CPU time per call, and the speed probe's time meanwhile."""

    subject: str
    operation: str
    bits: int
    seconds: list[float] = []
    probe_seconds: list[float] = []


def steady_seconds(timings: Collection[Timing]) -> dict[Case, list[float]]:
    """Each case's samples. Probed ones are rescaled to the run's usual machine speed."""
    probes = [probe for timing in timings for probe in timing.probe_seconds]
    usual = statistics.median(probes or [1.0])
    return {
        (timing.subject, timing.operation, timing.bits): [
            seconds * usual / probe
            for seconds, probe in zip(
                timing.seconds, timing.probe_seconds or repeat(usual), strict=False
            )
        ]
        for timing in timings
        if timing.seconds
    }


def medians(timings: Collection[Timing]) -> dict[Case, float]:
    return {case: statistics.median(each) for case, each in steady_seconds(timings).items()}


def compared(timings: Collection[Timing], first: Case, second: Case) -> Ratio:
    """Return how many times as long the first case takes as the second, and how sure that is."""
    seconds = steady_seconds(timings)
    return median_ratio(seconds[first], seconds[second])


class WrongResult(EcmsgError):
    code = "wrong_result"


def expect(what: str, found: object, expected: object) -> None:
    """Stop the study unless an algorithm agrees with its reference."""
    if found != expected:
        raise WrongResult(
            f"{what} gave a wrong result, so the study stopped",
            hint="this is a bug in ecmsg; please report it with the command and its --seed",
        )


def prime_curve(name: str) -> PrimeCurve:
    curve = get_curve(name)
    if not isinstance(curve, PrimeCurve):
        raise InvalidCurve(
            f"{curve.name} is not over a prime field, which this study needs",
            hint=f"choose one of {', '.join(PRIME_CURVES)}",
        )
    return curve


class Run:
    """One measurement: its options, its seeded randomness and its progress."""

    def __init__(
        self,
        *,
        seed: int,
        quick: bool = False,
        samples: int | None = None,
        curve: str | None = None,
        target: str | None = None,
        timeout: float = TARGET_TIMEOUT_SECONDS,
        progress: Progress | None = None,
    ) -> None:
        self.seed = seed
        self.quick = quick
        self.requested_samples = samples
        self.requested_curve = curve
        self.target, self.timeout = target, timeout
        self.random = random.Random(seed)
        self._progress = progress

    def samples(self, default: int, *, quick: int) -> int:
        """How many samples to take: `--samples` if given, else the study's own choice."""
        return self.requested_samples or (quick if self.quick else default)

    def curve(self, default: str) -> PrimeCurve:
        return prime_curve(self.requested_curve or default)

    def scalar(self, bits: int) -> int:
        """A random integer of exactly this length."""
        return self.random.getrandbits(bits) | 1 << (bits - 1)

    def advance(self, step: str, done: int, total: int) -> None:
        if self._progress:
            self._progress(step, done, total)

    def each(self, step: str, items: Collection[_Item]) -> Iterator[_Item]:
        """Iterate, showing progress."""
        for done, item in enumerate(items):
            self.advance(step, done, len(items))
            yield item
        self.advance(step, len(items), len(items))

    def race(
        self, step: str, cases: Mapping[Case, Callable[[], object]], rounds: int, into: list[Timing]
    ) -> None:
        """Time each case once a round, in a new random order, so that drift hits all alike."""
        timings = {case: Timing(*case) for case in cases}
        into.extend(timings.values())
        order = (case for _ in range(rounds) for case in self.random.sample([*cases], len(cases)))
        for done, case in enumerate(order):
            self.advance(step, done, rounds * len(cases))
            probed = time_warm(cases[case])
            timings[case].probe_seconds.append(probed.probe_seconds)
            timings[case].seconds.append(probed.cpu_seconds)


@dataclass(frozen=True)
class Outcome:
    """What a study that passes or fails tells a script: an exit status, and fields for --json."""

    exit_code: int
    facts: Mapping[str, object]


@dataclass(frozen=True)
class Study(Generic[Data]):
    """`measure` fills an empty `data` as it goes, so an interrupted run keeps what it has.

    Each section draws from that data alone. Where an interrupted run left it too little, it may
    fail with a LookupError, ValueError or ArithmeticError; the report then says so in its place.
    """

    title: str
    source: str
    data: type[Data]
    measure: Callable[[Run, Data], None]
    sections: Mapping[str, Callable[[Data], Iterable[Block]]]
    takes_curve: bool = False
    takes_samples: bool = True
    outcome: Callable[[Data], Outcome] | None = None
