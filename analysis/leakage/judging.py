"""The verdict on an examination, and which leaks it could have seen."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from ecmsg.analysis.frame.wording import duration, listing
from ecmsg.analysis.leakage.clocks import CLOCK_NAMES, Clock
from ecmsg.analysis.leakage.results import (
    CLASS_CHECKS,
    FEWEST_SAMPLES,
    LABELS,
    SECRET_CHECKS,
    Examination,
    OnOneClock,
)


class LeakVerdict(StrEnum):
    QUIET = "none detected"
    LEAK = "leak found"
    CANNOT_TELL = "cannot tell"


class Judgement(NamedTuple):
    verdict: LeakVerdict
    reason: str


def judge_clock(times: OnOneClock) -> Judgement:
    if times.samples < FEWEST_SAMPLES:
        reason = f"{times.samples} samples a class are too few; it takes {FEWEST_SAMPLES}"
        return Judgement(LeakVerdict.CANNOT_TELL, reason)
    if times.shows("null"):
        reason = "the null control's equal classes came out unequal"
        return Judgement(LeakVerdict.CANNOT_TELL, reason)
    if leaks := [check for check in SECRET_CHECKS if times.shows(check)]:
        # An extreme secret only stands for a kind, which a comparison of classes may have named.
        check = max(leaks, key=lambda check: (check in CLASS_CHECKS, times.t(check)))
        return Judgement(LeakVerdict.LEAK, f"{LABELS[check]}, |t| = {times.t(check):.1f}")
    if times.is_coarse:
        return Judgement(LeakVerdict.CANNOT_TELL, "the clock is too coarse for so short a call")
    if not times.shows("planted"):
        return Judgement(LeakVerdict.CANNOT_TELL, "the noise hid even the planted leak")
    if not times.checks.keys() >= {*SECRET_CHECKS}:
        return Judgement(LeakVerdict.CANNOT_TELL, "the outliers were not timed again")
    return Judgement(LeakVerdict.QUIET, "both controls held")


def judge(examination: Examination) -> tuple[Judgement, list[Clock]]:
    """Return the verdict, and the clocks that it rests on.

    A leak on either clock counts. Silence must be sure on both, unless one is too coarse.
    """
    judged = {clock: judge_clock(times) for clock, times in examination.clocks.items()}

    def saying(verdict: LeakVerdict, among: Iterable[Clock]) -> list[Clock]:
        return [clock for clock in among if judged[clock].verdict == verdict]

    fine = [*examination.fine_clocks]
    clocks = saying(LeakVerdict.LEAK, judged) or saying(LeakVerdict.CANNOT_TELL, fine) or fine
    return judged[clocks[0]], clocks


def named(clocks: Iterable[Clock]) -> str:
    return listing(f"the {CLOCK_NAMES[clock]} clock" for clock in clocks)


def coverage(examination: Examination) -> str:
    """Say which leaks would have shown, and which the test does not look for."""
    fine = examination.fine_clocks
    classes = (
        f"{duration(times.class_visible_ns / 1e9)} on {named([clock])}"
        for clock, times in fine.items()
    )
    rare = (duration(times.rare_visible_ns / 1e9) for times in fine.values())
    text = (
        f"With {examination.samples:,} samples a class, a difference by weight, length, lowest bit "
        f"or one fixed secret would have shown from {listing(classes)}, in a call of "
        f"{duration(examination.usual_ns / 1e9)}. Slow or quick secrets as rare as 1 in "
        f"{examination.rarest_one_in:,} would have shown from {listing(rare)}. Rarer ones, such as "
        "a single special value, are not covered."
    )
    if "cpu" not in fine:
        text += " Nor is work behind a wait, since this system's CPU clock is too coarse."
    return text
