"""Pairs of classes of secret scalar, which differ as widely as they can in one property."""

import random
from collections.abc import Callable
from typing import Literal, get_args

Comparison = Literal["weight", "short", "parity", "fixed", "null"]
"""The two classes of the last are the same, so it shows the noise."""

COMPARISONS: tuple[Comparison, ...] = get_args(Comparison)


def scalar_classes(
    order: int, comparison: Comparison, rng: random.Random
) -> tuple[Callable[[], int], Callable[[], int]]:
    """A source of scalars for each class. They differ in the named property alone."""
    bits = order.bit_length() - 1  # Every number of this length is below the order.

    def of_length(length: int) -> int:
        return 1 << (length - 1) | rng.getrandbits(length - 1)

    def of_weight(weight: int) -> int:
        return 1 << (bits - 1) | sum(1 << bit for bit in rng.sample(range(bits - 1), weight - 1))

    def uniform() -> int:
        return rng.randrange(1, order)

    if comparison == "weight":
        return lambda: of_weight(bits // 8), lambda: of_weight(bits - bits // 8)
    if comparison == "short":
        most = min(64, bits // 2)
        return lambda: of_length(bits - rng.randint(most // 4, most)), lambda: of_length(bits)
    if comparison == "parity":
        return lambda: of_length(bits) & ~1, lambda: of_length(bits) | 1
    if comparison == "fixed":
        fixed = uniform()
        return lambda: fixed, uniform
    return uniform, uniform
