"""Every way to make a public key, under the sharper test of two classes of secret."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

import msgspec

from ecmsg.analysis.frame import charts
from ecmsg.analysis.frame.study import Block, Chart, Finding, Run, Table
from ecmsg.analysis.frame.wording import duration
from ecmsg.analysis.leakage import examination
from ecmsg.analysis.leakage.examination import LABELS, Examination, Judgement, LeakVerdict
from ecmsg.analysis.leakage.measurement import Call, time_calls
from ecmsg.analysis.studies.timing import generators
from ecmsg.analysis.studies.timing.generators import DELAYED, HARDENED, PYTHON_ECDSA, TEXTBOOK

_ON_THE_WALL_CLOCK = (TEXTBOOK, DELAYED)  # A delay hides nothing from the CPU's clock.
_WITH_A_TABLE, _MORE_WITH_A_TABLE = (PYTHON_ECDSA, HARDENED), 5
_MOST_SAMPLES = 400


class Methods(msgspec.Struct):
    curve: str = ""
    examinations: dict[str, Examination] = {}


def _delayed(generate: Callable[[int], object], seconds: float, key: int) -> None:
    end = time.perf_counter() + seconds
    generate(key)
    time.sleep(max(0, end - time.perf_counter()))


def measure(run: Run, data: Methods) -> None:
    curve = run.curve("Curve25519")
    data.curve = curve.name
    plain = generators.key_generators(curve, run.random.randrange(1, curve.order))
    slowest = Call(generators.slowest_key(curve).to_bytes(curve.order_bytes))
    slowest_seconds = statistics.median(time_calls(plain[TEXTBOOK], [slowest] * 9)) / 1e9
    deadline = generators.DELAY_MARGIN * slowest_seconds
    undelayed = plain.pop(TEXTBOOK)
    methods = {TEXTBOOK: undelayed, DELAYED: lambda k: _delayed(undelayed, deadline, k), **plain}
    wanted = min(_MOST_SAMPLES, run.samples(_MOST_SAMPLES, quick=90))
    for name, generate in methods.items():
        clock = time.perf_counter_ns if name in _ON_THE_WALL_CLOCK else time.thread_time_ns
        samples = wanted * (_MORE_WITH_A_TABLE if name in _WITH_A_TABLE else 1)
        taken, timer = Examination(), partial(time_calls, generate, clock=clock)
        examination.examine(run, f"two classes, {name}", timer, curve, samples, taken)
        data.examinations[name] = taken


def judgements(data: Methods) -> dict[str, Judgement]:
    judged = {name: examination.judge(taken) for name, taken in data.examinations.items()}
    delay_is_quiet = DELAYED in judged and judged[DELAYED].verdict == LeakVerdict.QUIET
    if delay_is_quiet and judged[TEXTBOOK].verdict != LeakVerdict.LEAK:
        judged[DELAYED] = Judgement(LeakVerdict.CANNOT_TELL, "the undelayed control is quiet too")
    return judged


def every_method(data: Methods) -> Iterator[Block]:
    if not data.examinations:
        yield "These results do not hold this test."
        return
    judged = judgements(data)
    yield (
        "The paper's test sees only what random keys happen to differ in. This one, after dudect, "
        "builds two classes of secret that differ as much as they can, times them in random order, "
        "and compares them whole and with the slowest samples cropped. Two controls take turns "
        "with them: equal classes, which must stay quiet, and a planted leak of "
        f"{examination.PLANTED_SHARE:.0%}, which must show. Double-and-add is Jacobian here. It "
        "and its fixed delay are timed on the wall clock, and the others in CPU time."
    )
    figure, all_axes = charts.panels(3, 2, size=(3.3, 2.7), share_y=True)
    for axes, (name, taken) in zip(all_axes, data.examinations.items(), strict=False):
        examination.plot(axes, taken, f"{name}: {judged[name].verdict}")
    for unused in all_axes[len(judged) :]:
        unused.remove()
    for axes in figure.axes[::3]:
        axes.set(ylabel="Largest |t| of any crop")
    charts.log_scale(all_axes[0], "y")
    charts.legend_below(figure, 4)
    yield Chart("methods", figure, f"Welch's |t| as samples gather, on {data.curve}.")
    yield Table(
        "The largest |t| of each comparison.",
        ("Method", "Samples a class", "Median", *LABELS.values(), "Verdict"),
        [
            (
                name,
                f"{taken.samples:,}",
                duration(taken.usual_ns / 1e9),
                *(f"{taken.t(check):.1f}" for check in LABELS),
                judged[name].verdict,
            )
            for name, taken in data.examinations.items()
        ],
    )
    for name, (verdict, reason) in judged.items():
        yield Finding(f"Two classes of key, {name}: {verdict} ({reason}).")
