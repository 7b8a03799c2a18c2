"""Finds the slowest or the quickest of many secrets.

One secret in hundreds barely moves its class's mean, and the crops throw a slow one away as noise.
But noise does not strike the same secret again, so the outliers are timed until one is left.
"""

import random
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

Extreme = Literal["slowest", "quickest"]

_SHARE_TIMED_AGAIN, _FEWEST_TIMED_AGAIN = 0.01, 16
_NEIGHBOURS = 4  # On each side. The machine's speed holds for only a few calls.
_TIMINGS_IN_A_HEAT = 3
_ONE_IN_THIS_MANY_GOES_ON = 4


class Outliers(NamedTuple):
    secrets: list[int]
    least_excess_ns: int
    """How far from its neighbours' times the least remarkable of them lay."""


def outliers(secrets: Sequence[int], nanoseconds: Sequence[int], extreme: Extreme) -> Outliers:
    """Return the secrets whose times lie furthest from those taken just before and after."""
    windows = sliding_window_view(np.pad(nanoseconds, _NEIGHBOURS, "reflect"), 2 * _NEIGHBOURS + 1)
    excess = np.array(nanoseconds) - np.median(windows, axis=1)
    if extreme == "quickest":
        excess = -excess
    count = max(_FEWEST_TIMED_AGAIN, round(_SHARE_TIMED_AGAIN * len(secrets)))
    places = excess.argsort()[-count:]
    return Outliers([*dict.fromkeys(secrets[place] for place in places)], int(excess[places[0]]))


def most_extreme(
    secrets: Sequence[int],
    extreme: Extreme,
    time_each: Callable[[Sequence[int]], Sequence[int]],
    rng: random.Random,
) -> int:
    """Hold heats among the secrets. Noise only adds time, so each is ranked by its least."""
    while len(secrets) > 1:
        order = [*secrets] * _TIMINGS_IN_A_HEAT
        rng.shuffle(order)
        least: dict[int, int] = {}
        for secret, nanoseconds in zip(order, time_each(order), strict=True):
            least[secret] = min(nanoseconds, least.get(secret, nanoseconds))
        ranked = sorted(least, key=least.__getitem__, reverse=extreme == "slowest")
        secrets = ranked[: max(1, len(ranked) // _ONE_IN_THIS_MANY_GOES_ON)]
    return secrets[0]
