"""Bista and Bidari's doubling-free addition chain.

Their algorithm 5, which builds the chain, is missing from the text at hand, so this follows their
prose: run the Fibonacci recurrence backwards from k and k/φ, and record a fix whenever the pair
drifts from the golden ratio.
"""

from math import isqrt
from typing import NamedTuple

from ecmsg.analysis.algorithms.coordinates import Coordinates, Group
from ecmsg.analysis.algorithms.fields import Element
from ecmsg.analysis.algorithms.scalar import multiples

TABLE_SIZE = 12
_TOLERATED_DRIFT = TABLE_SIZE // 2  # A step multiplies the drift by φ, so a fix fits the table.


class Chain(NamedTuple):
    """Start from (a, b), and for each fix f go to (a + b + f, a). The last a is the scalar."""

    a: int
    b: int
    fixes: list[int]

    @property
    def record_bits(self) -> int:
        """What storing it plainly takes: the start, a flag for each step, and each signed fix."""
        entry_bits = TABLE_SIZE.bit_length()
        return 2 * entry_bits + sum(1 + (entry_bits + 1 if fix else 0) for fix in self.fixes)


def _over_phi(value: int) -> int:
    """The integer nearest to value/φ. A float would be exact for 53 bits only."""
    return (isqrt(5 * value * value) - value + 1) // 2


def plan(k: int) -> Chain:
    a, b, fixes = k, _over_phi(k), []
    while max(a, b) > TABLE_SIZE:
        ideal, difference = _over_phi(b), a - b
        on_course = difference > 0 and abs(difference - ideal) <= _TOLERATED_DRIFT
        fixes.append(0 if on_course else difference - ideal)
        a, b = b, difference if on_course else ideal
    return Chain(a, b, fixes[::-1])


def golden_chain(group: Group[Element], k: int, P: Coordinates[Element]) -> Coordinates[Element]:
    chain = plan(k)
    table = multiples(group, P, TABLE_SIZE)
    A, B = table[chain.a], table[chain.b]
    for fix in chain.fixes:
        correction = table[fix] if fix >= 0 else group.negate(table[-fix])
        A, B = group.add(group.add(A, B), correction), A
    return A
