"""Scalars as signed digits, and the tables of multiples that those digits index.

A row for the base P and the width w holds the odd multiples -(2^w - 1)P, …, -P, P, …, (2^w - 1)P
in this order. With both signs stored, no code branches on a digit.
"""

from collections.abc import Iterable, Sequence
from operator import getitem, itemgetter

from ecmsg.curves.projective import Addend, Coordinates, Projective

Row = list[Addend]
Term = tuple[int, Addend]  # (i, P) stands for 2^i·P.


def odd_multiples(group: Coordinates, bases: Sequence[Projective], width: int) -> list[Row]:
    """A row for each base, from two inversions in all."""
    half = 1 << (width - 1)
    multiples = []
    for point, twice in zip(bases, group.addends([group.double(b) for b in bases]), strict=True):
        multiples.append(point)
        for _ in range(half - 1):
            multiples.append(group.add(multiples[-1], twice))
    addends = group.addends(multiples)
    positives = (addends[start : start + half] for start in range(0, len(addends), half))
    return [[*map(group.negate, reversed(row)), *row] for row in positives]


def regular_indices(scalar: int, width: int, count: int) -> list[int]:
    """Row indices of `count` odd digits, lowest first, for an odd |scalar| < 2^(width·count).

    No digit is zero, so every scalar takes the same operations (Joye and Tunstall, 2009). Index i
    is the digit 2i - (2^w - 1), so the indices are the plain windows of (scalar + 2^bits - 1)/2.
    """
    bits, mask = width * count, (1 << width) - 1
    windows = (scalar + (1 << bits)) >> 1
    return [windows >> shift & mask for shift in range(0, bits, width)]


def regular_terms(scalar: int, bits: int, row: Row) -> list[Term]:
    """scalar·P for an odd |scalar| < 2^bits. The number of terms depends on `bits` alone."""
    width = len(row).bit_length() - 1
    indices = regular_indices(scalar, width, -(-bits // width))
    return [(width * place, row[index]) for place, index in enumerate(indices)]


def sparse_terms(public_scalar: int, row: Row) -> list[Term]:
    """public_scalar·P in the fewest terms: the windowed NAF (Solinas, 2000)."""
    size, terms, position = len(row), [], 0
    while public_scalar:
        zeros = (public_scalar & -public_scalar).bit_length() - 1
        public_scalar >>= zeros
        position += zeros
        digit = (public_scalar + size) % (2 * size) - size
        public_scalar -= digit
        terms.append((position, row[(digit + size) >> 1]))
    return terms


def evaluate(group: Coordinates, terms: Iterable[Term]) -> Projective:
    """The sum of the terms by Horner's rule, so all share one run of doublings (Straus, 1964).

    It runs in randomised coordinates, which costs too little to make optional.
    """
    ordered = sorted(terms, key=itemgetter(0), reverse=True)
    if not ordered:
        return group.infinity
    level, highest = ordered[0]
    total = group.randomise(group.add(group.infinity, highest))
    for position, addend in ordered[1:]:
        total, level = group.add(group.double(total, level - position), addend), position
    return group.double(total, level)


class FixedBase:
    """A row for each of P, 2^w·P, 2^2w·P, …, so a multiplication needs no doubling at all."""

    def __init__(self, group: Coordinates, base: Projective, order: int, width: int) -> None:
        self._group, self._order, self.width = group, order, width
        bases = [base]
        while len(bases) * width < order.bit_length():
            bases.append(group.double(bases[-1], width))
        self._rows = odd_multiples(group, bases, width)

    def add_multiple(self, total: Projective, scalar: int) -> Projective:
        """total + scalar·P, for a scalar in 0..n-1."""
        odd = scalar - self._order * (~scalar & 1)
        indices = regular_indices(odd, self.width, len(self._rows))
        return self._group.add_all(total, list(map(getitem, self._rows, indices)))
