"""Draws how |t| grows as samples gather."""

import numpy as np
from matplotlib.axes import Axes

from ecmsg.analysis.frame import charts
from ecmsg.analysis.leakage.measurement import THRESHOLD
from ecmsg.analysis.leakage.results import FEWEST_SAMPLES, LABELS, Check, OnOneClock

CAPTION = "A leak grows with the square root of the samples; noise stays level."
_STYLES: dict[Check, int] = dict(zip(LABELS, (0, 2, 4, 3, 6, 5, 7, 1), strict=True))
_POINTS = 12


def plot_t(axes: Axes, times: OnOneClock, title: str) -> None:
    for check in (check for check in LABELS if check in times.checks):
        measurement = times.checks[check]
        total = len(measurement.classes)
        sizes = np.unique(np.geomspace(min(2 * FEWEST_SAMPLES, total), total, _POINTS).round())
        heights = [measurement.first(int(size)).largest_t for size in sizes]
        style = charts.series(_STYLES[check])
        axes.plot(sizes / 2, heights, label=LABELS[check], markevery=[-1], **style)
    axes.axhline(THRESHOLD, color=charts.BLACK, linestyle="--", label=f"threshold, {THRESHOLD}")
    axes.set(title=title, xlabel="Samples in each class")
    charts.log_scale(axes, "x")
