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
_TimeEach = Callable[[Sequence[int]], Sequence[int]]

# On a busy machine noise makes outliers of a few calls in 100, which must not crowd the rest out.
_SHARE_KEPT, _FEWEST_KEPT = 0.1, 16
_NEIGHBOURS = 4  # On each side. The machine's speed holds for only a few calls.
_TIMINGS_IN_A_HEAT = 3
_ONE_IN_THIS_MANY_GOES_ON = 4


class Found(NamedTuple):
    secret: int
    least_excess_ns: int
    """How far from its neighbours' times a secret's had to lie, for it to stay in the running."""


def most_extreme(
    secrets: Sequence[int],
    nanoseconds: Sequence[int],
    extreme: Extreme,
    time_each: _TimeEach,
    rng: random.Random,
) -> Found:
    """Time the outliers among these secrets again, and hold heats among the new outliers."""
    suspects, first_excess = _outliers(secrets, nanoseconds, extreme)
    rng.shuffle(suspects)
    suspects, second_excess = _outliers(suspects, time_each(suspects), extreme)
    return Found(_winner(suspects, extreme, time_each, rng), max(first_excess, second_excess))


def _outliers(
    secrets: Sequence[int], nanoseconds: Sequence[int], extreme: Extreme
) -> tuple[list[int], int]:
    """Return the secrets whose times lie furthest from their neighbours', and the least excess."""
    windows = sliding_window_view(np.pad(nanoseconds, _NEIGHBOURS, "reflect"), 2 * _NEIGHBOURS + 1)
    excess = np.array(nanoseconds) - np.median(windows, axis=1)
    if extreme == "quickest":
        excess = -excess
    places = excess.argsort()[-max(_FEWEST_KEPT, round(_SHARE_KEPT * len(secrets))) :]
    return [*dict.fromkeys(secrets[place] for place in places)], int(excess[places[0]])


def _winner(
    secrets: Sequence[int], extreme: Extreme, time_each: _TimeEach, rng: random.Random
) -> int:
    """Noise only adds time, so each heat ranks a secret by its least."""
    while len(secrets) > 1:
        order = [*secrets] * _TIMINGS_IN_A_HEAT
        rng.shuffle(order)
        least: dict[int, int] = {}
        for secret, nanoseconds in zip(order, time_each(order), strict=True):
            least[secret] = min(nanoseconds, least.get(secret, nanoseconds))
        ranked = sorted(least, key=least.__getitem__, reverse=extreme == "slowest")
        secrets = ranked[: max(1, len(ranked) // _ONE_IN_THIS_MANY_GOES_ON)]
    return secrets[0]
