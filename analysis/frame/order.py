"""Checks measured times against the order that theory gives them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import pairwise

from ecmsg.analysis.frame.study import Case, Timing, Unsound, medians
from ecmsg.analysis.frame.wording import duration


def by_size(timings: Collection[Timing], grows: Callable[[Case], bool]) -> list[list[Case]]:
    """Return a series for each subject and operation, smallest first, of the cases that grow."""
    series: dict[tuple[str, str], list[Case]] = {}
    for case in sorted(filter(grows, medians(timings))):
        series.setdefault(case[:2], []).append(case)
    return [*series.values()]


def check_order(timings: Collection[Timing], series: Iterable[Sequence[Case]]) -> Iterator[Unsound]:
    """Object if a case was quicker than the one before it in its series. Some may be unmeasured."""
    seconds = medians(timings)
    inversions = [
        (earlier, later)
        for cases in series
        for earlier, later in pairwise(case for case in cases if case in seconds)
        if seconds[later] < seconds[earlier]
    ]
    if not inversions:
        return

    def described(case: Case) -> str:
        subject, operation, bits = case
        return f"{duration(seconds[case])} for {subject} ({operation}, {bits} bits)"

    earlier, later = max(inversions, key=lambda pair: seconds[pair[0]] / seconds[pair[1]])
    others = f", the worst of {len(inversions)} such pairs" if inversions[1:] else ""
    yield Unsound(
        f"This run's timing is unsound: it measured {described(later)}, which must take longer "
        f"than the {described(earlier)}{others}. Try more --samples, or a quieter machine."
    )
