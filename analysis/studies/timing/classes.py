"""Each operation of the hardened path, under the test of two classes of secret."""

import statistics
import time
from collections.abc import Iterator
from itertools import count

import msgspec

from ecmsg.analysis.frame import charts
from ecmsg.analysis.frame.study import Block, Chart, Finding, Run, Table
from ecmsg.analysis.frame.wording import duration, listing, number
from ecmsg.analysis.leakage import examination
from ecmsg.analysis.leakage import measurement as leakage
from ecmsg.analysis.leakage.examination import FEWEST_SAMPLES, LeakVerdict
from ecmsg.analysis.leakage.measurement import (
    COMPARISONS,
    TEXTBOOK_OPERATIONS,
    THRESHOLD,
    Measurement,
)

_TITLES: dict[leakage.Operation, str] = {
    "keygen": "Key generation",
    "sign": "Signing",
    "ecdh": "ECDH",
    "ed25519": "Ed25519 signing",
}
_CONTROL_SAMPLES, _QUICK_CONTROL_SAMPLES = 200, 30
_ECDH_SHARE = 4  # ECDH is far slower, so it gets this fraction of the samples.


class Trial(msgspec.Struct):
    operation: leakage.Operation
    comparison: leakage.Comparison
    implementation: leakage.Implementation
    classes: list[int]
    nanoseconds: list[int]

    @property
    def measurement(self) -> Measurement:
        return Measurement(self.classes, self.nanoseconds)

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


def _growth_chart(data: Trials) -> Chart:
    operations = [*dict.fromkeys(trial.operation for trial in data.trials)]
    width = 10 / len(operations)
    figure, all_axes = charts.panels(len(operations), size=(width, 3.7), share_y=True)
    for axes, operation in zip(all_axes, operations, strict=True):
        for trial in (trial for trial in data.trials if trial.operation == operation):
            leaky = trial.implementation == "textbook"
            check: examination.Check = "planted" if leaky else trial.comparison
            examination.plot_t(axes, trial.measurement, check, trial.label)
        examination.finish_t_axes(axes, _TITLES[operation])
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
    results = [(trial, trial.measurement.largest_t) for trial in data.trials]
    controls = [t for trial, t in results if trial.implementation == "textbook"]
    nulls = [t for trial, t in results if trial.comparison == "null"]
    tested = [
        (trial, t)
        for trial, t in results
        if trial.implementation == "hardened" and trial.comparison != "null"
    ]
    if not tested:
        raise LookupError("the hardened path was not measured")
    yield "The same test with more samples, on the wall clock. Double-and-add is the leaky control."
    yield _growth_chart(data)
    rows, visible = [], []
    for trial, t in results:
        usual, smallest = (
            statistics.median(trial.nanoseconds),
            leakage.smallest_visible_ns(trial.measurement),
        )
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
                "yes" if t >= THRESHOLD else "no",
            )
        )
    header = ("Operation", "Classes", "Samples a class", "Median", "|t|")
    yield Table(
        "The smallest visible difference is the least delay that crosses the threshold when "
        "planted in these same samples.",
        (*header, "Smallest visible difference", "Shows"),
        rows,
    )
    largest = max(t for _, t in tested)
    leaks = [f"{_TITLES[trial.operation]} ({trial.label})" for trial, t in tested if t >= THRESHOLD]
    null_is_quiet = bool(nulls) and max(nulls) < THRESHOLD
    sound = null_is_quiet and min(controls) >= THRESHOLD
    enough = min(len(trial.classes) for trial, _ in tested) >= 2 * FEWEST_SAMPLES
    verdict: str = LeakVerdict.QUIET if sound and enough else LeakVerdict.CANNOT_TELL
    if leaks and null_is_quiet and enough:
        verdict = f"{LeakVerdict.LEAK} in {listing(leaks)}"
    yield Finding(
        f"The hardened path on {data.curve}: {verdict}. The largest |t| in "
        f"{len(tested)} comparisons is {largest:.1f}, against a threshold of {THRESHOLD}. "
        f"Differences under {duration(min(visible))} to {duration(max(visible))}, depending on "
        "the comparison, would have gone unseen."
    )
    yield Finding(
        f"The controls {'hold' if sound else 'do not hold'}: "
        f"double-and-add reaches |t| = {listing(f'{t:.1f}' for t in controls)}, and two random "
        f"classes reach {listing(f'{t:.1f}' for t in nulls)}."
    )
