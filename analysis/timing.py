"""Timing side channels: the leak that Butterfield found, his cure, and ours."""

import msgspec

from ecmsg.analysis import published, timing_classes, timing_keys
from ecmsg.analysis.frame.registry import run_as_script
from ecmsg.analysis.frame.study import Run, Study


class Data(msgspec.Struct):
    keys: timing_keys.KeyTimes = msgspec.field(default_factory=timing_keys.KeyTimes)
    classes: timing_classes.Trials = msgspec.field(default_factory=timing_classes.Trials)


def measure(run: Run, data: Data) -> None:
    timing_keys.measure(run, data.keys)
    timing_classes.measure(run, data.classes)


STUDY: Study[Data] = Study(
    title="Timing side channels",
    source=f"After {published.BUTTERFIELD}, sections IV.B to VI.",
    data=Data,
    measure=measure,
    sections={
        "Time against the key's weight": lambda data: timing_keys.against_weight(data.keys),
        "Time against the key's size": lambda data: timing_keys.against_size(data.keys),
        "What the leak is worth": lambda data: timing_keys.key_space(data.keys),
        "Two classes of secret": lambda data: timing_classes.two_classes(data.classes),
    },
    takes_curve=True,
)

if __name__ == "__main__":
    run_as_script("timing")
