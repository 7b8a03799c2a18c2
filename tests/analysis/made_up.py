"""Examinations of functions whose times are made up, so that the truth is known."""

import random

from ecmsg.analysis.leakage.measurement import Measurement
from ecmsg.analysis.leakage.results import LABELS, Examination, OnOneClock


def on_one_clock(leaking, samples=100, shift=3000, noise=1000):
    rng, classes = random.Random(1), [0, 1] * samples

    def times(check):
        return [int(rng.gauss(1e5, noise)) + shift * each * (check in leaking) for each in classes]

    return OnOneClock({check: Measurement(classes, times(check)) for check in LABELS})


def made_up(wall, cpu=None, **options):
    """In which the named checks differ. The CPU clock's are the wall clock's unless given."""
    leaking = {"wall": wall, "cpu": wall if cpu is None else cpu}
    return Examination(3000, {clock: on_one_clock(leaking[clock], **options) for clock in leaking})
