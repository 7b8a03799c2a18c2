"""Jacobian coordinates: (X, Y, Z) is the point (X/Z², Y/Z³), or infinity if Z = 0.

The formulas are from Hankerson, Menezes and Vanstone, Guide to Elliptic Curve Cryptography,
3.2.2. In CPython a reduction costs twice a product, so a sum of products is reduced only once.
"""

from collections.abc import Sequence

from ecmsg.curves.modular import random_unit
from ecmsg.curves.projective import (
    Addend,
    Affine,
    Coordinates,
    Projective,
    blinded_inverses,
    fastest_modulus,
)


class Jacobian(Coordinates):
    """For y² = x³ + ax + b, where x is the curve's own x plus `shift`.

    An addend is (x, y), or () for infinity.
    """

    infinity = (1, 1, 0)

    def __init__(self, p: int, a: int, shift: int = 0) -> None:
        self._p, self._modulus, self._shift = p, fastest_modulus(p), shift
        self._a = -3 if a == p - 3 else a

    def lift(self, point: Affine) -> Projective:
        return (point[0] + self._shift) % self._p, point[1], 1

    def affine(self, point: Projective) -> Affine | None:
        (addend,) = self.addends([point])
        return ((addend[0] - self._shift) % self._p, addend[1]) if addend else None

    def addends(self, points: Sequence[Projective]) -> list[Addend]:
        p = self._modulus
        inverses = blinded_inverses([Z for _, _, Z in points], self._p)
        addends: list[Addend] = []
        for (X, Y, Z), z in zip(points, inverses, strict=True):
            zz = z * z % p
            addends.append((X * zz % p, Y * (z * zz % p) % p) if Z else ())
        return addends

    def negate(self, addend: Addend) -> Addend:
        return (addend[0], -addend[1] % self._p) if addend else ()

    def add(self, point: Projective, addend: Addend) -> Projective:
        """Algorithm 3.22. On a large curve, a blinded scalar meets none of the special cases."""
        if not addend:
            return point
        (X, Y, Z), (x, y), p = point, addend, self._modulus
        if not Z:
            return x, y, 1
        ZZ = Z * Z % p
        H = (x * ZZ - X) % p
        R = (y * (Z * ZZ % p) - Y) % p
        if not H:
            return self.infinity if R else self.double(point)
        HH = H * H % p
        HHH, V = H * HH % p, X * HH % p
        X3 = (R * R - HHH - 2 * V) % p
        return X3, (R * (V - X3) - Y * HHH) % p, Z * H % p

    def double(self, point: Projective, times: int = 1) -> Projective:
        """Algorithm 3.21, for any a."""
        (X, Y, Z), a, p = point, self._a, self._modulus
        for _ in range(times):
            if a == -3:
                ZZ = Z * Z % p
                M = 3 * (X - ZZ) * (X + ZZ) % p
            elif a == 0:
                M = X * X * 3 % p
            else:
                M = (X * X * 3 + a * pow(Z, 4, self._p)) % p
            YY = Y * Y % p
            S = 4 * X * YY % p
            X, Z = (M * M - 2 * S) % p, 2 * Y * Z % p
            Y = (M * (S - X) - YY * YY * 8) % p
        return X, Y, Z

    def randomise(self, point: Projective) -> Projective:
        (X, Y, Z), p = point, self._modulus
        z = random_unit(self._p)
        zz = z * z % p
        return X * zz % p, Y * (z * zz % p) % p, Z * z % p
