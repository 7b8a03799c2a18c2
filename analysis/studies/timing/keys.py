"""The `timing` study's first part: Butterfield's figures 6 and 7, on each key generator."""

import math
import random
import statistics
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Annotated

import msgspec
from matplotlib.axes import Axes

from ecmsg.analysis.frame import charts
from ecmsg.analysis.frame.stats import Trend, trend
from ecmsg.analysis.frame.steady import time_with_probe
from ecmsg.analysis.frame.study import Block, Chart, Finding, Run, Table
from ecmsg.analysis.frame.verdicts import Interval, Verdict
from ecmsg.analysis.frame.wording import duration, number, times
from ecmsg.analysis.leakage.clocks import Clock
from ecmsg.analysis.leakage.judging import LeakVerdict
from ecmsg.analysis.leakage.measurement import THRESHOLD
from ecmsg.analysis.leakage.operations import operation_on_scalar
from ecmsg.analysis.studies.timing.generators import (
    DELAY_MARGIN,
    DELAYED,
    GOLDEN,
    HARDENED,
    LADDER,
    PYTHON_ECDSA,
    TEXTBOOK,
    key_generators,
    slowest_key,
)
from ecmsg.curves.custom import MAX_FIELD_BITS

_TEXTBOOK_WALL = f"{TEXTBOOK}, wall clock"
_DELAYED_WALL, _DELAYED_CPU = f"{DELAYED}, wall clock", f"{DELAYED}, CPU time"
_PAPER_KEYS, _PAPER_KEY_BITS, _PAPER_LOWEST_WEIGHT = 300, 508, 220
_QUIET = "no trend"  # Less than "none detected": the sharper test has the last word.
_LEAK, _CANNOT_TELL = LeakVerdict.LEAK, LeakVerdict.CANNOT_TELL
_QUICK_KEYS = 24
_FEWEST_KEYS = 12  # With fewer, chance too often gives a slope of many standard errors.
_RANDOM_TOP_BITS = 16
_STRONG_CORRELATION = 0.5
_COORDINATES = {
    LADDER: "Jacobian",
    GOLDEN: "Jacobian",
    PYTHON_ECDSA: "Jacobian, with a table",
    HARDENED: "projective, with a table",
}
# An addition should be about 1/(1.5·bits) of the time. Under this share of that, a slope is none.
_NEGLIGIBLE_SLOPE = 0.25


class Sample(msgspec.Struct):
    method: str
    weight: int
    log2_key: float
    wall_seconds: float
    cpu_seconds: float
    probe_seconds: float


class KeyTimes(msgspec.Struct):
    curve: str = ""
    key_bits: Annotated[int, msgspec.Meta(le=MAX_FIELD_BITS)] = 0
    deadline_seconds: float = 0
    samples: list[Sample] = []
    spread: bool = False
    """Whether the keys' weights were chosen, and not left to chance."""


def spread_keys(order: int, count: int, rng: random.Random) -> list[int]:
    """Keys with from an eighth to seven eighths of their bits set, and as long as random ones.

    Random keys differ so little in weight that it takes hundreds to see the leak.
    """
    low_bits = order.bit_length() - 1 - _RANDOM_TOP_BITS
    weights = (round(low_bits * (1 + 6 * i / (count - 1)) / 8) for i in range(count))
    return [
        rng.getrandbits(_RANDOM_TOP_BITS) << low_bits
        | sum(1 << bit for bit in rng.sample(range(low_bits), weight))
        for weight in weights
    ]


def measure(run: Run, data: KeyTimes) -> None:
    curve = run.curve("M-511")
    data.curve, data.key_bits = curve.name, round(math.log2(curve.order))
    count = min(_PAPER_KEYS, run.samples(_PAPER_KEYS, quick=_QUICK_KEYS))
    data.spread = count < _PAPER_KEYS
    if data.spread:
        keys = spread_keys(curve.order, count, run.random)
    else:
        keys = [run.random.randrange(1, curve.order) for _ in range(count)]
    affine = operation_on_scalar(curve, "keygen", "textbook")
    generators = key_generators(curve, keys[0]) | {TEXTBOOK: affine, DELAYED: affine}

    def sample(method: str, key: int) -> Sample:
        start = time.perf_counter()
        probed = time_with_probe(partial(generators[method], key))
        if method == DELAYED:
            time.sleep(max(0, start + data.deadline_seconds - time.perf_counter()))
        return Sample(method, key.bit_count(), math.log2(key), time.perf_counter() - start, *probed)

    # The paper's cure waits "until a given time", which must cover the slowest key.
    slowest = statistics.median(sample(TEXTBOOK, slowest_key(curve)).wall_seconds for _ in range(5))
    data.deadline_seconds = DELAY_MARGIN * slowest
    jobs = [(method, key) for method in generators for key in keys]
    run.random.shuffle(jobs)
    for method, key in run.each(f"{count} keys on {curve.name}, by each method", jobs):
        data.samples.append(sample(method, key))


class _Series:
    """One panel's points, with times in milliseconds."""

    def __init__(
        self, samples: Sequence[Sample], raw: list[float], steady: list[float], spread: bool
    ) -> None:
        self.weights = [float(sample.weight) for sample in samples]
        self.log_keys = [sample.log2_key for sample in samples]
        self.raw = [1e3 * seconds for seconds in raw]
        self.steady = [1e3 * seconds for seconds in steady]
        self.by_weight = trend(self.weights, self.steady)
        # Chosen weights would drown whatever the key's size does, so their part is taken out.
        slope, usual = self.by_weight.slope * spread, statistics.fmean(self.weights)
        self.levelled = [
            ms - slope * (weight - usual)
            for ms, weight in zip(self.steady, self.weights, strict=True)
        ]
        self.by_log_key = trend(self.log_keys, self.levelled)
        # Signed digits make heavy keys as quick as light ones, which no straight line shows.
        arch = trend([abs(weight - usual) for weight in self.weights], self.steady)
        self.verdict = _trend_verdict(self.by_weight)
        if spread and self.verdict == _QUIET and abs(arch.t) >= THRESHOLD:
            self.verdict = f"{_LEAK}, as an arch"
        self.size_verdict = _trend_verdict(self.by_log_key)
        if len(samples) < _FEWEST_KEYS:
            self.verdict = self.size_verdict = _CANNOT_TELL

    def doubt_silence(self) -> None:
        """Take back a quiet result, because the leaky control on the same clock was quiet too."""
        if self.verdict == _QUIET:
            self.verdict = _CANNOT_TELL
        if self.size_verdict == _QUIET:
            self.size_verdict = _CANNOT_TELL


def _trend_verdict(line: Trend) -> str:
    return _LEAK if abs(line.t) >= THRESHOLD else _QUIET


def _series(data: KeyTimes) -> dict[str, _Series]:
    usual_probe = statistics.median(sample.probe_seconds for sample in data.samples)
    first = [TEXTBOOK, DELAYED, LADDER, HARDENED]
    series = {}
    for method in first + sorted({sample.method for sample in data.samples} - {*first}):
        samples = [sample for sample in data.samples if sample.method == method]
        series[_DELAYED_CPU if method == DELAYED else method] = _Series(
            samples,
            [sample.cpu_seconds for sample in samples],
            [sample.cpu_seconds * usual_probe / sample.probe_seconds for sample in samples],
            data.spread,
        )
        if method in (TEXTBOOK, DELAYED):
            wall = [sample.wall_seconds for sample in samples]
            series[f"{method}, wall clock"] = _Series(samples, wall, wall, data.spread)
    for name, points in series.items():
        control = _TEXTBOOK_WALL if name in (_TEXTBOOK_WALL, _DELAYED_WALL) else TEXTBOOK
        if series[control].by_weight.t < THRESHOLD:
            points.doubt_silence()
    return series


def papers_verdicts(data: KeyTimes) -> dict[tuple[str, Clock], str]:
    """Return what the paper's test says of its own two methods, on each clock."""
    series = _series(data)
    return {
        (TEXTBOOK, "wall"): series[_TEXTBOOK_WALL].verdict,
        (TEXTBOOK, "cpu"): series[TEXTBOOK].verdict,
        (DELAYED, "wall"): series[_DELAYED_WALL].verdict,
        (DELAYED, "cpu"): series[_DELAYED_CPU].verdict,
    }


def _figure_6(series: dict[str, _Series], key_bits: int) -> Verdict:
    """Judge the paper's leak. The null controls are the two methods whose work is level."""
    points = series[TEXTBOOK]
    nulls_rise = all(series[name].by_weight.t >= THRESHOLD for name in (LADDER, HARDENED))
    if nulls_rise or len(points.weights) < _FEWEST_KEYS:
        return Verdict.CANNOT_TELL
    line = points.by_weight
    if line.t >= THRESHOLD:
        return Verdict.REPRODUCES
    error = line.scatter / statistics.stdev(points.weights) / math.sqrt(len(points.weights) - 1)
    expected = statistics.median(points.steady) / (1.5 * key_bits)
    surely_absent = line.slope + THRESHOLD * error < _NEGLIGIBLE_SLOPE * expected
    return Verdict.FAILS if surely_absent else Verdict.CANNOT_TELL


def _coordinates(method: str) -> str:
    return _COORDINATES.get(method, "affine")


def _interval(line: Trend) -> str:
    return f"{line.r:+.2f} ({line.r_low:+.2f} to {line.r_high:+.2f})".replace("-", "−")


def _scatter(
    axes: Axes, title: str, xs: list[float], ys: list[float], line: Trend, found: str
) -> None:
    colour = {_QUIET: charts.BLUE, _CANNOT_TELL: charts.GREY}.get(found, charts.RED)
    axes.scatter(xs, ys, s=8, color=colour, alpha=0.6, linewidths=0)
    ends = [min(xs), max(xs)]
    axes.plot(ends, [line.at(x) for x in ends], color=charts.BLACK)
    axes.set(title=f"{title}\n{found}\nr = {_interval(line)}", ylabel="Time (ms)")
    axes.ticklabel_format(useOffset=False)


def _grid(data: KeyTimes, name: str, caption: str, *, by_weight: bool) -> Chart:
    series = _series(data)
    figure, all_axes = charts.panels(4, 2, size=(3.1, 2.7))
    for axes, (method, points) in zip(all_axes, series.items(), strict=False):
        if by_weight:
            _scatter(axes, method, points.weights, points.steady, points.by_weight, points.verdict)
        else:
            _scatter(
                axes,
                method,
                points.log_keys,
                points.levelled,
                points.by_log_key,
                points.size_verdict,
            )
        axes.set(xlabel="One bits in the private key" if by_weight else "log₂ of the private key")
        axes.set(ylabel=f"Time (ms), {_coordinates(method).partition(',')[0]}")
    if data.spread:
        figure.suptitle(
            "Few keys, so their weights are spread far wider than random keys' are"
            if by_weight
            else "Few keys, with the effect of their chosen weights taken out",
            color=charts.RED,
        )
    for unused in all_axes[len(series) :]:
        unused.remove()
    return Chart(name, figure, caption)


def against_weight(data: KeyTimes) -> Iterator[Block]:
    series = _series(data)
    before, after = series[TEXTBOOK], series[HARDENED]
    figure, (left, right) = charts.panels(2, size=(3.7, 2.6))
    _scatter(
        left, "Double-and-add", before.weights, before.steady, before.by_weight, before.verdict
    )
    _scatter(right, "ecmsg", after.weights, after.steady, after.by_weight, after.verdict)
    for axes in (left, right):
        axes.set(xlabel=f"One bits in the {data.curve} private key" + ", chosen" * data.spread)
    yield Chart("leak", figure, "Time to generate a key pair, before and after hardening.")
    keys = (
        f"{len(before.weights)} {'keys of widely spread weight' if data.spread else 'random keys'}"
    )
    yield (
        f"Each method made the same {keys} on {data.curve}, all in one "
        "random order. Times are CPU time, rescaled to a steady machine speed by a small fixed job "
        "that interrupts each call every 2 ms; the wall-clock panels are not rescaled. "
        f"Brackets hold 95% confidence intervals. A slope of {THRESHOLD} standard errors counts as "
        "a leak. "
        "Where double-and-add shows none on a clock, that clock cannot tell for the others. 'No "
        "trend' clears no method: the test of two classes, below, is far sharper."
    )
    yield _grid(
        data,
        "weight",
        "The paper's figure 6 (top left), and the same keys by other methods. The paper's text "
        "gives no numbers, only 'a positive correlation'.",
        by_weight=True,
    )
    yield Table(
        "Time against the number of one bits. Do not read the medians as a race between methods: "
        "the paper's double-and-add is affine, with an inversion in every step, and the ladder "
        "owes its speed to Jacobian coordinates, not to being a ladder.",
        (
            "Method",
            "Coordinates",
            "Median",
            "r",
            "r before rescaling",
            "Per one bit",
            "t",
            "Verdict",
        ),
        [
            (
                method,
                _coordinates(method),
                duration(statistics.median(points.steady) / 1e3),
                _interval(points.by_weight),
                _interval(trend(points.weights, points.raw)),
                duration(points.by_weight.slope / 1e3),
                f"{points.by_weight.t:.1f}",
                points.verdict,
            )
            for method, points in series.items()
        ],
    )
    yield Finding(
        f"Figure 6 {_figure_6(series, data.key_bits)}: over {keys}, double-and-add's time "
        f"against the key's weight has r = {_interval(before.by_weight)} on {data.curve}, and the "
        f"hardened path's has r = {_interval(after.by_weight)}."
    )
    plain = [sample.wall_seconds for sample in data.samples if sample.method == TEXTBOOK]
    overruns = sum(ms > 1.05e3 * data.deadline_seconds for ms in series[_DELAYED_WALL].raw)
    cost = statistics.median(series[_DELAYED_WALL].raw) / 1e3 / statistics.median(plain)
    yield Finding(
        f"The paper's fixed delay, set to {duration(data.deadline_seconds)} ({DELAY_MARGIN}× the "
        f"slowest key's time), costs {times(cost)} the usual time, and {overruns} "
        f"keys overran it. In CPU time it has r = {_interval(series[_DELAYED_CPU].by_weight)}."
    )


def against_size(data: KeyTimes) -> Iterator[Block]:
    series = _series(data)
    yield _grid(
        data,
        "size",
        "The paper's figure 7 (top left), where it sees 'no strong correlation'. Random keys "
        "differ by a few bits in length at most, so a leak of the length barely shows here.",
        by_weight=False,
    )
    line = series[TEXTBOOK].by_log_key
    verdict = Interval(line.r_low, line.r_high).judge(
        above=-_STRONG_CORRELATION, below=_STRONG_CORRELATION
    )
    if verdict == Verdict.REPRODUCES and series[TEXTBOOK].size_verdict == _CANNOT_TELL:
        verdict = Verdict.CANNOT_TELL  # A clock that misses the weight's leak would miss this too.
    leaking = [name for name, points in series.items() if points.size_verdict == _LEAK]
    yield Finding(
        f"Figure 7 {verdict}: against the key's logarithm, "
        f"double-and-add has r = {_interval(line)}, where {_STRONG_CORRELATION} would be strong. "
        f"With these keys, a trend showed in {'; '.join(leaking) or 'no method'}."
    )


def key_space(data: KeyTimes) -> Iterator[Block]:
    points = _series(data)[TEXTBOOK]
    line, lowest = points.by_weight, int(min(points.weights))

    def row(who: str, bits: int, weight: int) -> tuple[str, str, str, str]:
        left = math.log2(math.comb(bits, weight))
        return who, f"C({bits}, {weight})", f"2^{left:.1f}", f"{bits - left:.1f}"

    paper = row("The paper's rare case", _PAPER_KEY_BITS, _PAPER_LOWEST_WEIGHT)
    typical = row("A typical key", data.key_bits, data.key_bits // 2)
    lightest = row("The lightest key of this run", data.key_bits, lowest)
    yield Table(
        "Keys that remain once the weight is known exactly. These count candidates, not work: "
        f"Pollard's rho needs only about 2^{data.key_bits // 2} steps anyway.",
        ("Case", "Keys of that weight", "About", "Bits lost"),
        [paper, typical] if data.spread else [paper, lightest, typical],
    )
    doubt = line.scatter / abs(line.slope)
    # The mutual information of two normal variables. A random key's weight has variance bits/4.
    learnt = math.log2(1 + data.key_bits / 4 / doubt**2) / 2
    whose, (_, keys, about, _) = (
        ("a typical", typical) if data.spread else ("this run's lowest", lightest)
    )
    worth = (
        f"gives the weight to ±{number(doubt)}, which is worth {learnt:.2f} bits of a random key"
    )
    if line.t < THRESHOLD:
        worth = "showed no trend with the weight, so this run cannot tell what it is worth"
    yield Finding(
        f"One timing of double-and-add {worth}. Known exactly, {whose} weight would leave {keys} ≈ "
        f"{about} keys; the paper's estimate is {paper[1]} ≈ {paper[2]}. That holds for one key "
        "generation. The same routine multiplies every ECDSA nonce, and those leaks add up to the "
        "whole key: see `ecmsg analyze nonces`."
    )
