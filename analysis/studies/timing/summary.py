"""The `timing` study's answer, and every experiment's verdict in one table."""

from collections.abc import Iterator

from ecmsg.analysis.frame.study import Answer, Block, Overview
from ecmsg.analysis.frame.wording import listing
from ecmsg.analysis.leakage.clocks import CLOCK_NAMES
from ecmsg.analysis.leakage.judging import LeakVerdict, judge
from ecmsg.analysis.studies.timing import classes, keys
from ecmsg.analysis.studies.timing.classes import Examinations
from ecmsg.analysis.studies.timing.generators import TEXTBOOK
from ecmsg.analysis.studies.timing.keys import KeyTimes


def answer(data: Examinations) -> Answer:
    verdicts = {name: judge(taken)[0].verdict for name, taken in data.hardened.items()}
    leaking, unsure = (
        [name for name, verdict in verdicts.items() if verdict == kind]
        for kind in (LeakVerdict.LEAK, LeakVerdict.CANNOT_TELL)
    )
    if leaking:
        return Answer(f"On {data.curve}, a leak was found in ecmsg's {listing(leaking)}.")
    if judge(data.by_name[TEXTBOOK])[0].verdict != LeakVerdict.LEAK:
        return Answer(
            "This run cannot tell what leaks, since it missed even double-and-add's leak."
        )
    ours = "none was detected in ecmsg's hardened path"
    if len(unsure) == len(verdicts):
        ours = "this run cannot tell for ecmsg's hardened path"
    elif unsure:
        ours += f", though this run cannot tell for {listing(unsure)}"
    return Answer(f"On {data.curve}, a timing leak was found in double-and-add, and {ours}.")


def verdicts(key_times: KeyTimes, examinations: Examinations) -> Iterator[Block]:
    yield answer(examinations)
    rows = [
        (f"Figure 6, {method}", CLOCK_NAMES[clock], verdict)
        for (method, clock), verdict in keys.papers_verdicts(key_times).items()
    ]
    rows += [
        (f"Two classes, {name}", CLOCK_NAMES[clock], verdict)
        for (name, clock), (verdict, _) in classes.judgements(examinations).items()
    ]
    yield Overview(
        "Figure 6 is the paper's test, a trend against the key's weight. That of two classes is "
        "far sharper.",
        ("Experiment", "Clock", "Verdict"),
        rows,
    )
