"""Timing side channels: the leak that Butterfield found, his cure, and ours."""

import msgspec

from ecmsg.analysis.frame import published
from ecmsg.analysis.frame.study import Run, Study
from ecmsg.analysis.studies.timing import classes, keys, summary
from ecmsg.analysis.studies.timing.classes import Examinations
from ecmsg.analysis.studies.timing.keys import KeyTimes


class Data(msgspec.Struct):
    keys: KeyTimes = msgspec.field(default_factory=KeyTimes)
    classes: Examinations = msgspec.field(default_factory=Examinations)


def measure(run: Run, data: Data) -> None:
    keys.measure(run, data.keys)
    classes.measure(run, data.classes)


STUDY: Study[Data] = Study(
    title="Timing side channels",
    source=f"After {published.BUTTERFIELD}, sections IV.B to VI.",
    data=Data,
    measure=measure,
    sections={
        "Verdicts": lambda data: summary.verdicts(data.keys, data.classes),
        "Time against the key's weight": lambda data: keys.against_weight(data.keys),
        "Time against the key's size": lambda data: keys.against_size(data.keys),
        "What the leak is worth": lambda data: keys.key_space(data.keys),
        "Two classes of secret": lambda data: classes.two_classes(data.classes),
    },
    takes_curve=True,
)
