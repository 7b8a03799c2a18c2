"""Tells whether two classes of secret differ in their times.

The method is dudect's (Reparaz, Balasch and Verbauwhede, 2017): time the two in random order, and
compare them with Welch's t. A quiet result means only that no leak was detected.
"""

import math
import random
from collections.abc import Iterator

import msgspec
import numpy as np
from numpy.typing import NDArray

THRESHOLD = 4.5
# Noise only ever adds time, so the test is repeated on these fractions of the fastest samples.
CROPS = (1.0, 0.99, 0.95, 0.9, 0.75, 0.5, 0.25)
_FEWEST_IN_A_CROP = 10  # Of each class. Fewer would often cross the threshold by chance.

_Times = NDArray[np.float64]


class Measurement(msgspec.Struct):
    """Raw samples in the order taken: the class of each (0 or 1) and its time."""

    classes: list[int] = []
    nanoseconds: list[int] = []

    def first(self, samples: int) -> "Measurement":
        return Measurement(self.classes[:samples], self.nanoseconds[:samples])

    def _crops(self) -> Iterator[tuple[float, _Times, _Times]]:
        """Yield each crop that keeps enough of both classes, with the times of each class."""
        classes, times = np.array(self.classes), np.array(self.nanoseconds, dtype=float)
        for crop, limit in zip(CROPS, np.quantile(times, CROPS), strict=True):
            kept = times <= limit
            first, second = times[kept & (classes == 0)], times[kept & (classes == 1)]
            if min(len(first), len(second)) >= (2 if crop == 1 else _FEWEST_IN_A_CROP):
                yield crop, first, second

    def t_by_crop(self) -> dict[float, float]:
        return {crop: welch_t(first, second) for crop, first, second in self._crops()}

    def differs_by(self, nanoseconds: float) -> bool:
        """Return whether some crop shows a difference that is surely larger than this."""
        return any(
            abs(first.mean() - second.mean()) - nanoseconds > THRESHOLD * _error(first, second)
            for _, first, second in self._crops()
        )

    @property
    def gap_ns(self) -> float:
        """How far apart the two classes' medians are."""
        classes, times = np.array(self.classes), np.array(self.nanoseconds)
        return abs(float(np.median(times[classes == 0]) - np.median(times[classes == 1])))

    @property
    def largest_t(self) -> float:
        return max(abs(t) for t in self.t_by_crop().values())


def _error(first: _Times, second: _Times) -> float:
    """Return the standard error of the difference between the two means."""
    return math.sqrt(np.var(first, ddof=1) / len(first) + np.var(second, ddof=1) / len(second))


def welch_t(first: _Times, second: _Times) -> float:
    difference, error = float(np.mean(first) - np.mean(second)), _error(first, second)
    if error == 0:
        return math.copysign(math.inf, difference) if difference else 0.0
    return difference / error


def smallest_visible_ns(measurement: Measurement, ignored_ns: float = 0) -> float:
    """The least delay that, planted in one class of these very samples, counts as a leak.

    The classes are dealt afresh first, so that a real difference neither helps nor hinders. The
    delay goes into each class in turn, and the larger answer stands.
    """
    classes = list(measurement.classes)
    random.Random(0).shuffle(classes)
    times, labels = np.array(measurement.nanoseconds), np.array(classes)

    def is_seen(delay: float) -> bool:
        planted = (times + round(delay) * (labels == class_) for class_ in (0, 1))
        return all(
            Measurement(classes, shifted.tolist()).differs_by(ignored_ns) for shifted in planted
        )

    hidden, seen = 1.0, 10.0 * float(times.max() + ignored_ns + 1)
    while seen > 1.1 * hidden:
        middle = (hidden * seen) ** 0.5
        hidden, seen = (hidden, middle) if is_seen(middle) else (middle, seen)
    return seen
