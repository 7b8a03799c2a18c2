"""Timing side channels: the leak that Butterfield found, his cure, and ours."""

import msgspec

from ecmsg.analysis.frame import published
from ecmsg.analysis.frame.study import Run, Study
from ecmsg.analysis.studies.timing import classes, keys, methods
from ecmsg.analysis.studies.timing.classes import Trials
from ecmsg.analysis.studies.timing.keys import KeyTimes
from ecmsg.analysis.studies.timing.methods import Methods


class Data(msgspec.Struct):
    keys: KeyTimes = msgspec.field(default_factory=KeyTimes)
    classes: Trials = msgspec.field(default_factory=Trials)
    methods: Methods = msgspec.field(default_factory=Methods)


def measure(run: Run, data: Data) -> None:
    keys.measure(run, data.keys)
    methods.measure(run, data.methods)
    classes.measure(run, data.classes)


STUDY: Study[Data] = Study(
    title="Timing side channels",
    source=f"After {published.BUTTERFIELD}, sections IV.B to VI.",
    data=Data,
    measure=measure,
    sections={
        "Time against the key's weight": lambda data: keys.against_weight(data.keys),
        "Time against the key's size": lambda data: keys.against_size(data.keys),
        "What the leak is worth": lambda data: keys.key_space(data.keys),
        "Two classes of secret": lambda data: methods.every_method(data.methods),
        "Each operation of the hardened path": lambda data: classes.two_classes(data.classes),
    },
    takes_curve=True,
)
