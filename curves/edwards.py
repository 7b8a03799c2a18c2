"""A Montgomery curve in twisted Edwards form, -x² + y² = 1 + dx²y², where no case is special.

The map is x = c·u/v, y = (u - 1)/(u + 1), with c² = -(A + 2) (RFC 7748, 4.1). The formulas are
from Hisil, Wong, Carter and Dawson, Twisted Edwards Curves Revisited (2008). A point is kept as
their (E, F, G, H), meaning x = E/G and y = H/F, so each operation multiplies out only those of
X, Y, Z and T that it needs.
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
    fastest_modulus,
)


class Edwards(Coordinates):
    """An addend is (y + x, y - x, 2dxy)."""

    infinity = (0, 1, 1, 1)

    def __init__(self, p: int, c: int, d: int) -> None:
        self._p, self._modulus, self._c, self._2d = p, fastest_modulus(p), c, 2 * d % p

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
        p = self._modulus
        inverses = blinded_inverses([F * G % p for _, F, G, _ in points], self._p)
        addends: list[Addend] = []
        for (E, F, G, H), z in zip(points, inverses, strict=True):
            x, y = E * F * z % p, G * H * z % p
            addends.append((y + x, y - x, x * y * self._2d % p))
        return addends

    def negate(self, addend: Addend) -> Addend:
        return addend[1], addend[0], -addend[2]

    def add(self, point: Projective, addend: Addend) -> Projective:
        """Section 3.1, with a = -1 and Z₂ = 1."""
        (E, F, G, H), (y_plus_x, y_minus_x, xy2d), p = point, addend, self._modulus
        X, Y = E * F % p, G * H % p
        A = (Y - X) * y_minus_x % p
        B = (Y + X) * y_plus_x % p
        C = E * H % p * xy2d % p
        D = 2 * F * G % p
        return B - A, D - C, D + C, B + A

    def double(self, point: Projective, times: int = 1) -> Projective:
        """Section 3.3, with a = -1."""
        (E, F, G, H), p = point, self._modulus
        for _ in range(times):
            X, Y, Z = E * F % p, G * H % p, F * G % p
            XX, YY = X * X % p, Y * Y % p
            E, G, H = 2 * X * Y % p, YY - XX, YY + XX
            F = (Z * Z * 2 - G) % p
        return E, F, G, H

    def randomise(self, point: Projective) -> Projective:
        (E, F, G, H), p = point, self._modulus
        z = random_unit(self._p)
        return E * z % p, F * z % p, G * z % p, H * z % p
