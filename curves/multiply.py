"""Fast scalar multiplication. Every secret scalar goes through one of the first two functions.

CPython's integers take time that depends on their value, so no Python code is constant-time.
These functions instead make the values independent of the secret: it is split at random, and the
parts are used in a fixed sequence of operations on randomised coordinates.
"""

import os
import secrets
from functools import lru_cache
from itertools import count
from typing import NamedTuple

from ecmsg.curves.curve import Curve, Point
from ecmsg.curves.projective import Projective
from ecmsg.curves.windows import (
    FixedBase,
    evaluate,
    odd_multiples,
    regular_terms,
    sparse_terms,
)

# Uses, then window width: a table is built once the uses so far would about have paid for it.
_KEY_WIDTHS = {5: 4, 80: 6, 600: 8}
_GENERATOR_WIDTHS = _KEY_WIDTHS | {3000: 9}  # There is only one, so it may take more memory.
_ROW_WIDTH = 4  # For a point that is multiplied once.
_DIVISOR_BITS = 64  # Too many values for two measurements ever to share one.
_BLIND_USES = 128  # Then it is drawn afresh, so one that was learnt is soon worthless.


def multiply_generator(curve: Curve, secret: int) -> Point:
    """secret·G, as (secret - b)·G + b·G for a random b."""
    generator, group = _generator(curve), curve.coordinates
    table = generator.use()
    if table is None:
        product = _split_product(curve, secret, generator.base)
    else:
        blind = generator.take_blind(table)
        # With 2n added, the reduction divides whichever of the two is larger.
        rest = (2 * curve.order - blind.scalar + secret) % curve.order
        product = table.add_multiple(blind.point, rest)
    return Point(curve, group.affine(product))


def multiply_with_cofactor(secret: int, point: Point) -> Point:
    """h·secret·point, for any finite point of the curve."""
    curve = point.curve
    cleared = _clear_cofactor(point)
    return Point(curve, curve.coordinates.affine(_split_product(curve, secret, cleared)))


def multiply_public_scalar(scalar: int, point: Point) -> Point:
    """scalar·point for a scalar that is not negative. Its time gives the scalar away."""
    group = point.curve.coordinates
    (row,) = odd_multiples(group, [group.lift(point.finite)], _ROW_WIDTH)
    return Point(point.curve, group.affine(evaluate(group, sparse_terms(scalar, row))))


def precompute(curve: Curve) -> None:
    """Build the generator's largest table now, so that no later call pauses to grow it."""
    _generator(curve).grow_fully()


def forget_tables() -> None:
    """Drop every generator's table, so that a measurement meets what a new process does."""
    _generator.cache_clear()


class Multiples:
    """A point of order n whose table of multiples grows with its use. Threads may share it."""

    _widths = _KEY_WIDTHS

    def __init__(self, point: Point) -> None:
        self.curve, self._point = point.curve, point
        self._uses = count(1)
        self._table: FixedBase | None = None

    @property
    def base(self) -> Projective:
        return self.curve.coordinates.lift(self._point.finite)

    def use(self) -> FixedBase | None:
        """Count one more multiplication, and give the table for it, if there is one yet."""
        # Only one thread draws the number. The others go on with the table that there is.
        if width := self._widths.get(next(self._uses)):
            self._grow(width)
        return self._table

    def grow_fully(self) -> None:
        self._grow(max(self._widths.values()))

    def _grow(self, width: int) -> None:
        if self._table is None or self._table.width < width:
            self._table = FixedBase(self.curve.coordinates, self.base, self.curve.order, width)


def combine_public_scalars(u1: int, u2: int, key: Multiples) -> Point:
    """u1·G + u2·key, for public scalars in 0..n-1. Points without a table share their doublings."""
    curve, group = key.curve, key.curve.coordinates
    parts = [(u, point, point.use()) for u, point in ((u1, _generator(curve)), (u2, key))]
    total = group.infinity
    if untabled := [(u, point.base) for u, point, table in parts if table is None]:
        scalars, bases = zip(*untabled, strict=True)
        rows = odd_multiples(group, bases, _ROW_WIDTH)
        total = evaluate(group, [t for terms in map(sparse_terms, scalars, rows) for t in terms])
    for u, _, table in parts:
        if table is not None:
            total = table.add_multiple(total, u)
    return Point(curve, group.affine(total))


class _Blind(NamedTuple):
    """A secret b and the point b·G."""

    scalar: int
    point: Projective
    uses_left: int
    process: int


class _Generator(Multiples):
    _widths = _GENERATOR_WIDTHS

    def __init__(self, curve: Curve) -> None:
        super().__init__(curve.generator)
        self._blinds: list[_Blind] = []

    def take_blind(self, table: FixedBase) -> _Blind:
        """A blind that no other call gets. Its double serves the next (Coron, CHES 1999, 5.2).

        `pop` is atomic, so threads need no lock; a forked child drops its parent's blinds.
        """
        group, n, process = self.curve.coordinates, self.curve.order, os.getpid()
        try:
            blind = self._blinds.pop()
        except IndexError:
            blind = None
        if blind is None or blind.process != process:
            b = secrets.randbelow(n)
            point = group.randomise(table.add_multiple(group.infinity, b))
            blind = _Blind(b, point, _BLIND_USES, process)
        if blind.uses_left > 1:
            b, point = 2 * blind.scalar % n, group.double(blind.point)
            self._blinds.append(_Blind(b, point, blind.uses_left - 1, process))
        return blind


@lru_cache(maxsize=32)
def _generator(curve: Curve) -> _Generator:
    return _Generator(curve)


def _clear_cofactor(point: Point) -> Projective:
    group, h = point.curve.coordinates, point.curve.cofactor
    doublings = (h & -h).bit_length() - 1
    if h >> doublings > 1:
        point = multiply_public_scalar(h >> doublings, point)
    if point.affine is None:
        return group.infinity
    return group.double(group.lift(point.affine), doublings)


def _split_product(curve: Curve, secret: int, base: Projective) -> Projective:
    """secret·P as q·(r·P) + m·P, for a random r (Ciet and Joye, 2003).

    The usual secret + r·n would leave bits bare wherever n has a long run of equal bits, as all
    the named orders do. P must have order n, or be infinity.
    """
    group, n = curve.coordinates, curve.order
    bits = min(_DIVISOR_BITS, n.bit_length() // 2)
    r = secrets.randbits(bits) | 1 << (bits - 1) | 1
    # Regular digits need r, q and m odd. With r and q odd, an even scalar leaves m odd. Adding 2n
    # or 3n makes it even by one path: a zero or a negative number here shows the lowest bit.
    q, m = divmod(secret + n * ((secret | 2) & 3), r)
    q, m = q | 1, m - r * (~q & 1)
    (row,) = odd_multiples(group, [base], _ROW_WIDTH)
    (scaled_row,) = odd_multiples(group, [evaluate(group, regular_terms(r, bits, row))], _ROW_WIDTH)
    q_bits = (4 * n).bit_length() - bits + 1
    # A multiple of r·P goes in last. Before a small one, a secret near 0 or n could pass infinity.
    return evaluate(group, regular_terms(m, bits, row) + regular_terms(q, q_bits, scaled_row))
