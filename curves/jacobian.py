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
)


class Jacobian(Coordinates):
    """For y² = x³ + ax + b, where x is the curve's own x plus `shift`.

    An addend is (x, y), or () for infinity.
    """

    infinity = (1, 1, 0)

    def __init__(self, p: int, a: int, shift: int = 0) -> None:
        self._p, self._shift = p, shift
        self._modulus: int | _Mersenne = p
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

    def add_all(self, point: Projective, addends: Sequence[Addend]) -> Projective:
        """Keeping Z² and Z³ in place of Z saves a product an addition (Sutherland's XYZZ)."""
        (X, Y, Z), p = self.add(point, addends[0]), self._modulus
        ZZ = Z * Z % p
        ZZZ = Z * ZZ % p
        for x, y in filter(None, addends[1:]):
            H, R = (x * ZZ - X) % p, (y * ZZZ - Y) % p
            HH = H * H % p
            HHH, V = H * HH % p, X * HH % p
            X = (R * R - HHH - 2 * V) % p
            Y, ZZ, ZZZ = (R * (V - X) - Y * HHH) % p, ZZ * HH % p, ZZZ * HHH % p
        if not ZZ:  # Each special case leaves a zero that stays.
            return super().add_all(point, addends)
        return X * ZZ % p, Y * ZZZ % p, ZZ

    def double(self, point: Projective, times: int = 1) -> Projective:
        """Algorithm 3.21 for any a, carrying W = 2Y through the run as 3.23 does."""
        (X, Y, Z), a, p = point, self._a, self._modulus
        W = Y + Y
        for _ in range(times):
            if a == -3:
                ZZ = Z * Z % p
                M = 3 * (X - ZZ) * (X + ZZ) % p
            elif a == 0:
                M = X * X * 3 % p
            else:
                M = (X * X * 3 + a * pow(Z, 4, self._p)) % p
            WW = W * W % p
            S = X * WW % p
            X, Z = (M * M - S - S) % p, W * Z % p
            W = ((M + M) * (S - X) - WW * WW) % p
        return X, (W + self._p if W & 1 else W) >> 1, Z

    def randomise(self, point: Projective) -> Projective:
        (X, Y, Z), p = point, self._p
        z = random_unit(self._p)
        zz = z * z % p
        return X * zz % p, Y * (z * zz % p) % p, Z * z % p


class _Mersenne:
    """For p = 2^k - 1: `x % self` is `x % p`, without most of the long division."""

    __slots__ = ("_k", "_p")

    def __init__(self, p: int) -> None:
        self._p, self._k = p, p.bit_length()

    def __rmod__(self, x: int) -> int:
        return ((x & self._p) + (x >> self._k)) % self._p  # 2^k ≡ 1 folds the high half down.


class MersenneJacobian(Jacobian):
    """For p = 2^k - 1 and a = -3, as on P-521."""

    def __init__(self, p: int) -> None:
        super().__init__(p, p - 3)
        self._modulus = _Mersenne(p)

    def double(self, point: Projective, times: int = 1) -> Projective:
        """The hottest loop, with its folds written out. Values in between need only be short."""
        (X, Y, Z), p, k = point, self._p, self._p.bit_length()
        W = Y + Y
        for _ in range(times):
            ZZ, WW = Z * Z, W * W
            ZZ, WW = (ZZ & p) + (ZZ >> k), (WW & p) + (WW >> k)
            M, S = 3 * (X - ZZ) * (X + ZZ), X * WW
            M, S = (M & p) + (M >> k), (S & p) + (S >> k)
            X, Z = M * M - S - S, W * Z
            X, Z = ((X & p) + (X >> k)) % p, ((Z & p) + (Z >> k)) % p
            W = (M + M) * (S - X) - WW * WW
            W = ((W & p) + (W >> k)) % p
        return X, (W + p if W & 1 else W) >> 1, Z
