"""The timing test for the user's own function of one secret integer."""

import math
from collections.abc import Iterator

import msgspec

from ecmsg.analysis.frame import charts, published
from ecmsg.analysis.frame.study import Block, Chart, Finding, Outcome, Run, Study, Table
from ecmsg.analysis.frame.wording import duration, listing, number
from ecmsg.analysis.leakage import examination
from ecmsg.analysis.leakage.examination import LABELS, SECRET_CHECKS, Examination, LeakVerdict
from ecmsg.analysis.leakage.measurement import THRESHOLD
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
        examination.examine(run, "timing", timer, curve, samples, data.times, seconds)


def _smallest_visible_ns(times: Examination) -> float:
    """Return the least difference that would have shown in every comparison."""
    return max(map(times.smallest_visible_ns, SECRET_CHECKS))


def _outcome(data: Data) -> Outcome:
    verdict = examination.judge(data.times).verdict
    facts = {"verdict": verdict, "smallest_visible_ns": round(_smallest_visible_ns(data.times))}
    return Outcome(_EXIT_CODES[verdict], facts)


def _report(data: Data) -> Iterator[Block]:
    times, (verdict, reason) = data.times, examination.judge(data.times)
    yield (
        f"{data.target} was called with secrets below the order of {data.curve}. Each comparison "
        "times two classes of secret on the wall clock, in random order. Welch's t says how many "
        "standard errors apart they are, whole and with the slowest samples cropped. A leak is "
        f"|t| of {THRESHOLD} or more, for a difference of {examination.IGNORED_NS} ns or more."
    )
    figure, (axes,) = charts.panels(size=(6.6, 4.2))
    examination.plot(axes, times, f"{data.target}: {verdict}".replace("$", r"\$"))
    axes.set(ylabel="Largest |t| of any crop")
    charts.log_scale(axes, "y")
    charts.legend_below(figure, 3)
    yield Chart(
        "t-test", figure, "A leak grows with the square root of the samples; noise stays level."
    )
    gaps = {check: times.checks[check].measurement.gap_ns / 1e9 for check in LABELS}
    yield Table(
        "The null control must stay quiet, and the planted leak must show.",
        ("Classes", "|t|", "Difference of the medians", "Shows"),
        [
            (label, f"{times.t(c):.1f}", duration(gaps[c]), "yes" if times.shows(c) else "no")
            for c, label in LABELS.items()
        ],
    )
    advice = ""
    if verdict == LeakVerdict.LEAK:
        widest = max(gaps[check] for check in SECRET_CHECKS if times.shows(check))
        advice = f" The classes differ by up to {duration(widest)}."
    if verdict == LeakVerdict.CANNOT_TELL:
        advice = " Try more --samples, or a quieter machine."
    yield Finding(f"{data.target}: {verdict} ({reason}).{advice}")
    smallest = _smallest_visible_ns(times)
    yield Finding(
        f"With {times.samples:,} samples a class, a difference of {duration(smallest / 1e9)} would "
        f"have shown: {number(100 * smallest / max(1, times.usual_ns))}% of a call's "
        f"{duration(times.usual_ns / 1e9)}. The null control has |t| = {times.t('null'):.1f}, and "
        f"a planted leak of about {duration(times.planted_ns / 1e9)} has {times.t('planted'):.1f}."
    )
    slight = [LABELS[c] for c in SECRET_CHECKS if times.t(c) >= THRESHOLD and not times.shows(c)]
    if slight and verdict == LeakVerdict.QUIET:
        yield Finding(
            f"A difference under {examination.IGNORED_NS} ns showed in {listing(slight)}. It is "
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
