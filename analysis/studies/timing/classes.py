"""The `timing` study's second half: two classes of secret, told apart by Welch's t or not."""

import random
import statistics
import time
from collections.abc import Iterator
from itertools import count

import msgspec
import numpy as np

from ecmsg.analysis import leakage
from ecmsg.analysis.frame import charts
from ecmsg.analysis.frame.study import Block, Chart, Finding, Run, Table
from ecmsg.analysis.frame.wording import duration, listing, number
from ecmsg.analysis.leakage import COMPARISONS, TEXTBOOK_OPERATIONS, THRESHOLD, Measurement
from ecmsg.analysis.studies.timing.keys import leak_verdict

_TITLES: dict[leakage.Operation, str] = {
    "keygen": "Key generation",
    "sign": "Signing",
    "ecdh": "ECDH",
    "ed25519": "Ed25519 signing",
}
_CONTROL_SAMPLES, _QUICK_CONTROL_SAMPLES = 200, 30
_ECDH_SHARE = 4  # ECDH is far slower, so it gets this fraction of the samples.
_FEWEST_PLOTTED = 60  # With fewer, the hardest crop leaves too few samples for t to be normal.


class Trial(msgspec.Struct):
    operation: leakage.Operation
    comparison: leakage.Comparison
    implementation: leakage.Implementation
    classes: list[int]
    nanoseconds: list[int]

    def first(self, samples: int | None = None) -> Measurement:
        return Measurement(self.classes[:samples], self.nanoseconds[:samples])

    @property
    def label(self) -> str:
        classes = " against ".join(COMPARISONS[self.comparison])
        if self.implementation == "textbook":
            return f"leaky control: double-and-add, {classes}"
        return "null control: random against random" if self.comparison == "null" else classes


class Trials(msgspec.Struct):
    curve: str = ""
    trials: list[Trial] = []


def measure(run: Run, data: Trials) -> None:
    curve = run.curve("Curve25519")
    data.curve = curve.name

    def trial(
        operation: leakage.Operation,
        comparison: leakage.Comparison,
        implementation: leakage.Implementation,
        samples: int,
    ) -> None:
        step, readings = f"{operation}, {implementation}, {comparison}", count()

        def clock() -> int:
            taken, is_end = divmod(next(readings), 2)
            if not is_end:  # Progress is drawn between samples, never during one.
                run.advance(step, taken, 2 * samples)
            return time.perf_counter_ns()

        result = leakage.measure(
            curve,
            operation,
            comparison,
            samples,
            implementation=implementation,
            seed=run.random.getrandbits(64),
            clock=clock,
        )
        data.trials.append(
            Trial(operation, comparison, implementation, [*result.classes], [*result.nanoseconds])
        )

    wanted = run.samples(10_000, quick=400)
    control = min(wanted, _QUICK_CONTROL_SAMPLES if run.quick else _CONTROL_SAMPLES)
    for operation in (name for name in _TITLES if name in leakage.operations_on(curve)):
        if operation in TEXTBOOK_OPERATIONS:
            trial(operation, "weight", "textbook", control)
        samples = max(control, wanted // _ECDH_SHARE) if operation == "ecdh" else wanted
        for comparison in COMPARISONS:
            trial(operation, comparison, "hardened", samples)


def smallest_visible_ns(measurement: Measurement) -> float:
    """The least delay that, planted in one class of these very samples, counts as a leak.

    The classes are dealt afresh first, so that a real difference neither helps nor hinders. The
    delay goes into each class in turn, and the larger answer stands.
    """
    classes = list(measurement.classes)
    random.Random(0).shuffle(classes)
    times, labels = np.array(measurement.nanoseconds), np.array(classes)

    def is_seen(delay: float) -> bool:
        planted = (times + round(delay) * (labels == class_) for class_ in (0, 1))
        return all(Measurement(classes, shifted.tolist()).leaks for shifted in planted)

    hidden, seen = 1.0, 10.0 * float(times.max())
    while seen > 1.1 * hidden:
        middle = (hidden * seen) ** 0.5
        hidden, seen = (hidden, middle) if is_seen(middle) else (middle, seen)
    return seen


def _growth_chart(data: Trials) -> Chart:
    operations = [*dict.fromkeys(trial.operation for trial in data.trials)]
    width = 10 / len(operations)
    figure, all_axes = charts.panels(len(operations), size=(width, 3.7), share_y=True)
    for axes, operation in zip(all_axes, operations, strict=True):
        for trial in (trial for trial in data.trials if trial.operation == operation):
            total = len(trial.classes)
            sizes = np.unique(np.geomspace(min(_FEWEST_PLOTTED, total), total, 12).round())
            heights = [trial.first(int(size)).largest_t for size in sizes]
            leaky = trial.implementation == "textbook"
            style = charts.series(
                1 if leaky else (0, 2, 4, 3, 7)[[*COMPARISONS].index(trial.comparison)]
            )
            axes.plot(sizes / 2, heights, label=trial.label, **style)
        axes.axhline(THRESHOLD, color=charts.BLACK, linestyle="--", label=f"threshold, {THRESHOLD}")
        axes.set(title=_TITLES[operation], xlabel="Samples in each class")
        charts.log_scale(axes, "x")
    all_axes[0].set(ylabel="Largest |t| of any crop")
    charts.log_scale(all_axes[0], "y")
    charts.legend_below(figure, 3)
    return Chart(
        "t-test",
        figure,
        f"Welch's |t| as samples gather, on {data.curve}. A leak grows with the square root of "
        "their number; noise stays level.",
    )


def two_classes(data: Trials) -> Iterator[Block]:
    results = [(trial, trial.first().largest_t) for trial in data.trials]
    controls = [t for trial, t in results if trial.implementation == "textbook"]
    nulls = [t for trial, t in results if trial.comparison == "null"]
    tested = [
        (trial, t)
        for trial, t in results
        if trial.implementation == "hardened" and trial.comparison != "null"
    ]
    if not tested:
        raise LookupError("the hardened path was not measured")
    yield (
        "The paper's test sees only what random keys happen to differ in. This one, after dudect, "
        "builds two classes of secret that differ as much as they can, times them on the wall "
        "clock in random order, and compares them whole and with the slowest samples cropped."
    )
    yield _growth_chart(data)
    rows, visible = [], []
    for trial, t in results:
        usual, smallest = statistics.median(trial.nanoseconds), smallest_visible_ns(trial.first())
        if trial.implementation == "hardened":
            visible.append(smallest / 1e9)
        rows.append(
            (
                _TITLES[trial.operation],
                trial.label,
                f"{len(trial.classes) // 2:,}",
                duration(usual / 1e9),
                f"{t:.1f}",
                f"{duration(smallest / 1e9)} ({number(100 * smallest / usual)}%)",
                leak_verdict(t),
            )
        )
    header = ("Operation", "Classes", "Samples a class", "Median", "|t|")
    yield Table(
        "The smallest visible difference is the least delay that crosses the threshold when "
        "planted in these same samples.",
        (*header, "Smallest visible difference", "Verdict"),
        rows,
    )
    largest = max(t for _, t in tested)
    leaks = [f"{_TITLES[trial.operation]} ({trial.label})" for trial, t in tested if t >= THRESHOLD]
    where = f" in {listing(leaks)}" if leaks else ""
    yield Finding(
        f"The hardened path on {data.curve}: {leak_verdict(largest)}{where}. The largest |t| in "
        f"{len(tested)} comparisons is {largest:.1f}, against a threshold of {THRESHOLD}. "
        f"Differences under {duration(min(visible))} to {duration(max(visible))}, depending on "
        "the comparison, would have gone unseen."
    )
    sound = min(controls) >= THRESHOLD and bool(nulls) and max(nulls) < THRESHOLD
    yield Finding(
        f"The controls {'hold' if sound else 'do not hold, so distrust that verdict'}: "
        f"double-and-add reaches |t| = {listing(f'{t:.1f}' for t in controls)}, and two random "
        f"classes reach {listing(f'{t:.1f}' for t in nulls)}."
    )
