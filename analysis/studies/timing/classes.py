"""Each way to make a public key, and each hardened operation, under the test that `leak` runs."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

import msgspec

from ecmsg.analysis.frame import charts
from ecmsg.analysis.frame.study import Block, Chart, Finding, Run, Table
from ecmsg.analysis.frame.wording import duration
from ecmsg.analysis.leakage import figures
from ecmsg.analysis.leakage.clocks import CLOCK_NAMES, Call, Clock, time_calls
from ecmsg.analysis.leakage.examination import PLANTED_SHARE, examine
from ecmsg.analysis.leakage.judging import Judgement, LeakVerdict, judge, judge_clock, named
from ecmsg.analysis.leakage.measurement import THRESHOLD
from ecmsg.analysis.leakage.operations import Operation, operation_on_scalar, operations_on
from ecmsg.analysis.leakage.results import LABELS, SECRET_CHECKS, Examination
from ecmsg.analysis.studies.timing import generators
from ecmsg.analysis.studies.timing.generators import DELAYED, HARDENED, PYTHON_ECDSA, TEXTBOOK
from ecmsg.curves.prime import PrimeCurve

_HARDENED_TITLES: dict[Operation, str] = {
    "keygen": "hardened key generation",
    "sign": "hardened signing",
    "ecdh": "hardened ECDH",
    "ed25519": "hardened Ed25519",
}
_MOST_SAMPLES = 400  # Of the methods that are expected to leak.
_MORE_WITH_A_TABLE = 5
_ECDH_SHARE = 4  # ECDH is far slower, so it gets this fraction of the samples.
_COLUMNS = 3


class Examinations(msgspec.Struct):
    curve: str = ""
    by_name: dict[str, Examination] = {}

    @property
    def hardened(self) -> dict[str, Examination]:
        titles = _HARDENED_TITLES.values()
        return {name: taken for name, taken in self.by_name.items() if name in titles}


def _with_delay(generate: Callable[[int], object], curve: PrimeCurve) -> Callable[[int], None]:
    slowest = Call(generators.slowest_key(curve).to_bytes(curve.order_bytes))
    slowest_ns = statistics.median(each["wall"] for each in time_calls(generate, [slowest] * 9))
    seconds = generators.DELAY_MARGIN * slowest_ns / 1e9

    def delayed(key: int) -> None:
        end = time.perf_counter() + seconds
        generate(key)
        time.sleep(max(0, end - time.perf_counter()))

    return delayed


def measure(run: Run, data: Examinations) -> None:
    curve = run.curve("Curve25519")
    data.curve = curve.name

    def take(name: str, function: Callable[[int], object], samples: int) -> None:
        taken = Examination()
        examine(run, f"two classes, {name}", partial(time_calls, function), curve, samples, taken)
        data.by_name[name] = taken

    methods = generators.key_generators(curve, run.random.randrange(1, curve.order))
    del methods[HARDENED]
    few = min(_MOST_SAMPLES, run.samples(_MOST_SAMPLES, quick=90))
    for name, generate in methods.items():
        take(name, generate, few * (_MORE_WITH_A_TABLE if name == PYTHON_ECDSA else 1))
        if name == TEXTBOOK:
            take(DELAYED, _with_delay(generate, curve), few)
    many = run.samples(10_000, quick=600)
    for operation, title in _HARDENED_TITLES.items():
        if operation in operations_on(curve):
            samples = max(few, many // _ECDH_SHARE) if operation == "ecdh" else many
            take(title, operation_on_scalar(curve, operation, "hardened"), samples)


def judgements(data: Examinations) -> dict[tuple[str, Clock], Judgement]:
    judged = {
        (name, clock): judge_clock(times)
        for name, taken in data.by_name.items()
        for clock, times in taken.clocks.items()
    }
    for (name, clock), (verdict, _) in judged.items():
        is_quiet_delay = name == DELAYED and verdict == LeakVerdict.QUIET
        if is_quiet_delay and judged[TEXTBOOK, clock].verdict != LeakVerdict.LEAK:
            reason = "the undelayed control is quiet too"
            judged[name, clock] = Judgement(LeakVerdict.CANNOT_TELL, reason)
    return judged


def _chart(data: Examinations, clock: Clock) -> Chart:
    judged, rows = judgements(data), -(-len(data.by_name) // _COLUMNS)
    figure, all_axes = charts.panels(_COLUMNS, rows, size=(3.3, 2.5), share_y=True)
    for axes, (name, taken) in zip(all_axes, data.by_name.items(), strict=False):
        figures.plot_t(axes, taken.clocks[clock], f"{name}: {judged[name, clock].verdict}")
    for unused in all_axes[len(data.by_name) :]:
        unused.remove()
    for axes in figure.axes[::_COLUMNS]:
        axes.set(ylabel=f"Largest |t|, {CLOCK_NAMES[clock]} clock")
    charts.log_scale(all_axes[0], "y")
    charts.legend_below(figure, 5)
    caption = f"Welch's |t| on {named([clock])}, on {data.curve}. {figures.CAPTION}"
    return Chart(f"{clock}-clock", figure, caption)


def two_classes(data: Examinations) -> Iterator[Block]:
    if not data.by_name:
        raise LookupError("no method was examined")
    yield (
        "The paper's test sees only what random keys happen to differ in. This one, after dudect, "
        "builds two classes of secret that differ as much as they can, times them in random order, "
        "and compares them whole and with the slowest samples cropped. Two controls take turns "
        "with them: equal classes, which must stay quiet, and a planted leak of "
        f"{PLANTED_SHARE:.0%}, which must show. Then the slowest and the quickest secret are each "
        "compared with random ones. Double-and-add is Jacobian here."
    )
    for clock in CLOCK_NAMES:
        yield _chart(data, clock)
    rows = []
    for (name, clock), (verdict, reason) in judgements(data).items():
        times = data.by_name[name].clocks[clock]
        ts = (f"{times.t(check):.1f}" if check in times.checks else "" for check in LABELS)
        usual = duration(times.usual_ns / 1e9)
        rows.append(
            (name, CLOCK_NAMES[clock], f"{times.samples:,}", usual, *ts, f"{verdict} ({reason})")
        )
    yield Table(
        "The largest |t| of each comparison.",
        ("Experiment", "Clock", "Samples a class", "Median", *LABELS.values(), "Verdict"),
        rows,
    )
    yield from _what_silence_covers(data)


def _what_silence_covers(data: Examinations) -> Iterator[Finding]:
    quiet = [
        taken for taken in data.hardened.values() if judge(taken)[0].verdict == LeakVerdict.QUIET
    ]
    if not quiet:
        return
    clocks = [times for taken in quiet for times in taken.fine_clocks.values()]

    def span(nanoseconds: list[float]) -> str:
        return f"{duration(min(nanoseconds) / 1e9)} to {duration(max(nanoseconds) / 1e9)}"

    largest = max(times.t(check) for times in clocks for check in SECRET_CHECKS)
    yield Finding(
        f"Where none was detected in the hardened path, the largest |t| is {largest:.1f}, against "
        f"a threshold of {THRESHOLD}. By operation and clock, a difference between two classes "
        f"would have shown from {span([times.class_visible_ns for times in clocks])}, and one "
        f"secret in {min(taken.rarest_one_in for taken in quiet):,} from "
        f"{span([times.rare_visible_ns for times in clocks])}."
    )
