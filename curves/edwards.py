"""A Montgomery curve in twisted Edwards form, -x² + y² = 1 + dx²y², where no case is special.

The map is x = c·u/v, y = (u - 1)/(u + 1), with c² = -(A + 2) (RFC 7748, 4.1). The formulas are
from Hisil, Wong, Carter and Dawson, Twisted Edwards Curves Revisited (2008). A point is kept as
their (E, F, G, H), meaning x = E/G and y = H/F, so each operation multiplies out only those of
X, Y, Z and T that it needs.

The named primes are 2^k - e for a small e, so (x & low) + e·(x >> k) is congruent to x and half as
long. This fold is written out in the two hot loops, where a call would cost most of what it saves.
"""

from collections.abc import Sequence
from typing import Self

from ecmsg.curves.modular import is_square, random_unit, square_root
from ecmsg.curves.projective import (
    Addend,
    Affine,
    Coordinates,
    Projective,
    blinded_inverses,
)


class Edwards(Coordinates):
    """An addend is (y + x, y - x, 2dxy), each halved."""

    infinity = (0, 1, 1, 1)

    def __init__(self, p: int, c: int, d: int) -> None:
        self._p, self._c, self._d = p, c, d
        k = p.bit_length()
        self._folding = k, (1 << k) - 1, (1 << k) - p

    @classmethod
    def complete_form(cls, p: int, A: int) -> Self | None:
        """None unless the addition law is complete: -1 is a square and d is not."""
        c = square_root(-(A + 2) % p, p)
        d = (2 - A) * pow(A + 2, -1, p) % p
        return cls(p, c, d) if c is not None and p % 4 == 1 and not is_square(d, p) else None

    def lift(self, point: Affine) -> Projective:
        (u, v), p = point, self._p
        return self._c * u % p, (u + 1) % p, v or 1, (u - 1) % p  # (0, 0) maps to (0, -1).

    def affine(self, point: Projective) -> Affine | None:
        (E, F, G, H), p = point, self._p
        if (F - H) % p == 0:
            return None
        (z,) = blinded_inverses([(F - H) * E % p], p)  # Zero at (0, -1), which maps to (0, 0).
        u_over_E = (F + H) * z % p
        return u_over_E * E % p, u_over_E * self._c * G % p

    def addends(self, points: Sequence[Projective]) -> list[Addend]:
        p = self._p
        inverses = blinded_inverses([2 * F * G % p for _, F, G, _ in points], self._p)
        addends: list[Addend] = []
        for (E, F, G, H), z in zip(points, inverses, strict=True):
            x, y = E * F * z % p, G * H * z % p  # Half of each.
            addends.append((y + x, y - x, 4 * x * y * self._d % p))
        return addends

    def negate(self, addend: Addend) -> Addend:
        return addend[1], addend[0], -addend[2]

    def add(self, point: Projective, addend: Addend) -> Projective:
        return self.add_all(point, (addend,))

    def add_all(self, point: Projective, addends: Sequence[Addend]) -> Projective:
        """Section 3.1, with a = -1 and Z₂ = 1. Halved addends spare the doubling in D."""
        (E, F, G, H), p, (k, low, e) = point, self._p, self._folding
        for y_plus_x, y_minus_x, dxy in addends:
            X, Y, T, D = E * F, G * H, E * H, F * G
            X = (X & low) + e * (X >> k)
            Y = (Y & low) + e * (Y >> k)
            T = (T & low) + e * (T >> k)
            A, B, C = (Y - X) * y_minus_x, (Y + X) * y_plus_x, T * dxy
            A = ((A & low) + e * (A >> k)) % p
            B = ((B & low) + e * (B >> k)) % p
            C = ((C & low) + e * (C >> k)) % p
            D = ((D & low) + e * (D >> k)) % p
            E, F, G, H = B - A, D - C, D + C, B + A
        return E, F, G, H

    def double(self, point: Projective, times: int = 1) -> Projective:
        """Section 3.3, with a = -1."""
        (E, F, G, H), p, (k, low, e) = point, self._p, self._folding
        for _ in range(times):
            X, Y, Z = E * F, G * H, F * G
            X = (X & low) + e * (X >> k)
            Y = (Y & low) + e * (Y >> k)
            Z = (Z & low) + e * (Z >> k)
            A, B, C, E = X * X, Y * Y, Z * Z, (X + X) * Y
            A = ((A & low) + e * (A >> k)) % p
            B = ((B & low) + e * (B >> k)) % p
            C = ((C & low) + e * (C >> k)) % p
            E = ((E & low) + e * (E >> k)) % p
            G, H = B - A, B + A
            F = C + C - G
        return E, F, G, H

    def randomise(self, point: Projective) -> Projective:
        (E, F, G, H), p = point, self._p
        z = random_unit(self._p)
        return E * z % p, F * z % p, G * z % p, H * z % p
