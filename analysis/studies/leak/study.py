"""The timing test for the user's own function of one secret integer."""

import math
from collections.abc import Iterator

import msgspec

from ecmsg.analysis.frame import charts, published
from ecmsg.analysis.frame.study import Answer, Block, Chart, Finding, Outcome, Overview, Run, Study
from ecmsg.analysis.frame.wording import duration, listing
from ecmsg.analysis.leakage import figures
from ecmsg.analysis.leakage.examination import examine
from ecmsg.analysis.leakage.judging import LeakVerdict, coverage, judge, judge_clock, named
from ecmsg.analysis.leakage.measurement import THRESHOLD
from ecmsg.analysis.leakage.results import (
    IGNORED_NS,
    LABELS,
    SECRET_CHECKS,
    Check,
    Examination,
    OnOneClock,
)
from ecmsg.analysis.studies.leak import target
from ecmsg.curves import get_curve

_EXIT_CODES = {LeakVerdict.QUIET: 0, LeakVerdict.LEAK: 4, LeakVerdict.CANNOT_TELL: 5}
_SECONDS, _QUICK_SECONDS = 60, 20


class Data(msgspec.Struct):
    target: str = ""
    curve: str = ""
    times: Examination = msgspec.field(default_factory=Examination)


def measure(run: Run, data: Data) -> None:
    curve = get_curve(run.requested_curve or "Curve25519")
    data.target, data.curve = run.target or "", curve.name
    seconds = math.inf if run.requested_samples else _QUICK_SECONDS if run.quick else _SECONDS
    with target.started(data.target, run.timeout) as timer:
        samples = run.samples(10_000, quick=2000)
        examine(run, "timing", timer, curve, samples, data.times, seconds)


def _outcome(data: Data) -> Outcome:
    (verdict, _), clocks = judge(data.times)
    visible = (times.class_visible_ns for times in data.times.fine_clocks.values())
    facts = {"verdict": verdict, "clocks": clocks, "smallest_visible_ns": round(max(visible))}
    return Outcome(_EXIT_CODES[verdict], facts)


def _cell(times: OnOneClock, check: Check) -> str:
    if check not in times.checks:
        return "not timed"
    gap = f", by {duration(times.checks[check].gap_ns / 1e9)}" if times.shows(check) else ""
    return f"|t| = {times.t(check):.1f}{gap}"


def _report(data: Data) -> Iterator[Block]:
    (verdict, reason), clocks = judge(data.times)
    by_clock = data.times.clocks
    yield Answer(f"{data.target}: {verdict} on {named(clocks)} ({reason}).")
    yield Overview(
        "The null control must stay quiet, and the planted leak must show. Where two classes "
        "differ, the distance between their medians follows.",
        ("Secrets", *(f"On {named([clock])}" for clock in by_clock)),
        [
            (label, *(_cell(times, check) for times in by_clock.values()))
            for check, label in LABELS.items()
        ],
    )
    yield (
        f"{data.target} was called with secrets below the order of {data.curve}. Each comparison "
        "times two classes of secret in random order. Welch's t says how many standard errors "
        "apart they are, whole and with the slowest samples cropped. A leak is a difference "
        f"that exceeds {IGNORED_NS} ns by {THRESHOLD} standard errors. The slowest and the "
        "quickest secret were found by timing the outliers again and again, and then compared "
        "with random ones on fresh samples."
    )
    figure, all_axes = charts.panels(len(by_clock), size=(4.4, 4.2), share_y=True)
    for axes, (clock, times) in zip(all_axes, by_clock.items(), strict=True):
        figures.plot_t(axes, times, f"On {named([clock])}: {judge_clock(times).verdict}")
    figure.suptitle(data.target.replace("$", r"\$"))
    all_axes[0].set(ylabel="Largest |t| of any crop")
    charts.log_scale(all_axes[0], "y")
    charts.legend_below(figure, 3)
    yield Chart("t-test", figure, figures.CAPTION)
    if verdict == LeakVerdict.LEAK:
        yield from _examples(by_clock[clocks[0]])
    elif verdict == LeakVerdict.QUIET:
        yield from _limits(data.times)
    else:
        yield Finding("Try more --samples, or a quieter machine.")


def _examples(times: OnOneClock) -> Iterator[Finding]:
    for extreme, secret in times.extremes.items():
        if times.shows(extreme):
            yield Finding(f"The {extreme} secret was {secret}")


def _limits(examination: Examination) -> Iterator[Finding]:
    yield Finding(coverage(examination))
    slight = [
        LABELS[check]
        for check in SECRET_CHECKS
        if any(times.t(check) >= THRESHOLD for times in examination.fine_clocks.values())
    ]
    if slight:
        yield Finding(
            f"A difference showed in {listing(slight)}, but may be under {IGNORED_NS} ns. It is "
            "not counted: merely reading a Python integer varies by that much."
        )


STUDY = Study(
    title="Your function's timing",
    source=f"After {published.DUDECT}.",
    data=Data,
    measure=measure,
    sections={"Two classes of secret": _report},
    takes_curve=True,
    outcome=_outcome,
)
