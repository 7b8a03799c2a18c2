"""The group law of y² = x³ + ax + b in three coordinate systems, over any `Field`."""

from abc import ABC, abstractmethod
from typing import Generic

from ecmsg.analysis.algorithms.fields import Element, Field
from ecmsg.curves import Point
from ecmsg.curves.curve import Affine
from ecmsg.curves.prime import MontgomeryCurve, PrimeCurve, WeierstrassCurve

Finite = tuple[Element, ...]
Coordinates = tuple[Element, ...] | None
"""A point in a group's own coordinates. None is the point at infinity."""


def weierstrass_model(curve: PrimeCurve) -> tuple[WeierstrassCurve, Point]:
    """The same group and generator in short Weierstrass form: x = u + A/3 on a Montgomery curve."""
    p, (x, y) = curve.p, curve.generator.finite
    if isinstance(curve, WeierstrassCurve):
        return curve, curve.generator
    if not isinstance(curve, MontgomeryCurve):
        raise TypeError(f"{curve.name} has no known Weierstrass model")
    shift = curve.A * pow(3, -1, p) % p
    model = WeierstrassCurve(curve.name, p, a=1 - 3 * shift**2, b=2 * shift**3 - shift)
    return model, model.point((x + shift) % p, y)


class Group(ABC, Generic[Element]):
    """Adds and doubles points, and counts how often. Operations on infinity are free."""

    def __init__(self, field: Field[Element], a: int) -> None:
        self.field = field
        self.a = a
        self._a = field.encode(a)
        self._zero = field.encode(0)
        self.additions = self.doublings = 0

    @abstractmethod
    def lift(self, point: Affine) -> Finite[Element]:
        """From plain integers (x, y)."""

    @abstractmethod
    def _affine(self, point: Finite[Element]) -> tuple[Element, Element]: ...

    @abstractmethod
    def _add(self, P: Finite[Element], Q: Finite[Element]) -> Coordinates[Element]: ...

    @abstractmethod
    def _double(self, P: Finite[Element]) -> Finite[Element]: ...

    def lower(self, point: Coordinates[Element]) -> Affine | None:
        """Back to plain integers (x, y)."""
        if point is None:
            return None
        x, y = self._affine(point)
        return self.field.decode(x), self.field.decode(y)

    def add(self, P: Coordinates[Element], Q: Coordinates[Element]) -> Coordinates[Element]:
        if P is None or Q is None:
            return Q if P is None else P
        self.additions += 1
        return self._add(P, Q)

    def double(self, P: Coordinates[Element]) -> Coordinates[Element]:
        if P is None or self.field.is_zero(P[1]):
            return None
        self.doublings += 1
        return self._double(P)

    def negate(self, P: Coordinates[Element]) -> Coordinates[Element]:
        return None if P is None else (P[0], self.field.sub(self._zero, P[1]), *P[2:])

    def _add_with_equal_x(self, P: Finite[Element], rise: Element) -> Coordinates[Element]:
        """No chord exists: the points are equal or opposite."""
        self.additions -= 1
        return self.double(P) if self.field.is_zero(rise) else None


class AffineGroup(Group[Element]):
    """(x, y), with an inversion in every operation (Butterfield, equations 2 and 3)."""

    def lift(self, point: Affine) -> Finite[Element]:
        return self.field.encode(point[0]), self.field.encode(point[1])

    def _affine(self, point: Finite[Element]) -> tuple[Element, Element]:
        return point[0], point[1]

    def _add(self, P: Finite[Element], Q: Finite[Element]) -> Coordinates[Element]:
        f, (x1, y1), (x2, y2) = self.field, P, Q
        rise, run = f.sub(y2, y1), f.sub(x2, x1)
        if f.is_zero(run):
            return self._add_with_equal_x(P, rise)
        return self._third_point(P, x2, f.mul(rise, f.inv(run)))

    def _double(self, P: Finite[Element]) -> Finite[Element]:
        f, (x, y) = self.field, P
        rise = f.add(f.thrice(f.sqr(x)), self._a)
        return self._third_point(P, x, f.mul(rise, f.inv(f.twice(y))))

    def _third_point(self, P: Finite[Element], x2: Element, slope: Element) -> Finite[Element]:
        f, (x1, y1) = self.field, P
        x3 = f.sub(f.sub(f.sqr(slope), x1), x2)
        return x3, f.sub(f.mul(slope, f.sub(x1, x3)), y1)


class JacobianGroup(Group[Element]):
    """(X, Y, Z) for x = X/Z², y = Y/Z³, in the notation of Kultinov's section 2.5."""

    def lift(self, point: Affine) -> Finite[Element]:
        return self.field.encode(point[0]), self.field.encode(point[1]), self.field.one

    def _point(self, X: Element, Y: Element, Z: Element) -> Finite[Element]:
        return X, Y, Z

    def _z_squared(self, P: Finite[Element]) -> Element:
        return self.field.sqr(P[2])

    def _z_cubed(self, P: Finite[Element], z_squared: Element) -> Element:
        return self.field.mul(z_squared, P[2])

    def _affine(self, point: Finite[Element]) -> tuple[Element, Element]:
        f = self.field
        inverse = f.inv(point[2])
        inverse_squared = f.sqr(inverse)
        return f.mul(point[0], inverse_squared), f.mul(point[1], f.mul(inverse_squared, inverse))

    def _scaled(self, P: Finite[Element], other: Finite[Element]) -> tuple[Element, Element]:
        """X·Z² and Y·Z³ with the other point's Z. Free where that Z is 1: a mixed addition."""
        f = self.field
        if other[2] is f.one:
            return P[0], P[1]
        z_squared = self._z_squared(other)
        return f.mul(P[0], z_squared), f.mul(P[1], self._z_cubed(other, z_squared))

    def _add(self, P: Finite[Element], Q: Finite[Element]) -> Coordinates[Element]:
        f = self.field
        (A, B), (X2, Y2) = self._scaled(P, Q), self._scaled(Q, P)
        C, D = f.sub(X2, A), f.sub(Y2, B)
        if f.is_zero(C):
            return self._add_with_equal_x(P, D)
        CC = f.sqr(C)
        CCC, ACC = f.mul(CC, C), f.mul(A, CC)
        X = f.sub(f.sub(f.sqr(D), CCC), f.twice(ACC))
        Y = f.sub(f.mul(D, f.sub(ACC, X)), f.mul(B, CCC))
        return self._point(X, Y, f.mul(P[2] if Q[2] is f.one else f.mul(P[2], Q[2]), C))

    def _double(self, P: Finite[Element]) -> Finite[Element]:
        f, (X1, Y1, Z1) = self.field, P[:3]
        twice_YY = f.twice(f.sqr(Y1))
        A = f.twice(f.mul(X1, twice_YY))
        B = f.add(f.thrice(f.sqr(X1)), f.mul(self._a, f.sqr(self._z_squared(P))))
        C = f.sub(f.sqr(B), f.twice(A))
        Y = f.sub(f.mul(B, f.sub(A, C)), f.twice(f.sqr(twice_YY)))
        return self._point(C, Y, f.mul(f.twice(Y1), Z1))


class ChudnovskyGroup(JacobianGroup[Element]):
    """(X, Y, Z, Z², Z³): Jacobian points that keep the powers which an addition needs."""

    def lift(self, point: Affine) -> Finite[Element]:
        return *super().lift(point), self.field.one, self.field.one

    def _point(self, X: Element, Y: Element, Z: Element) -> Finite[Element]:
        z_squared = self.field.sqr(Z)
        return X, Y, Z, z_squared, self.field.mul(z_squared, Z)

    def _z_squared(self, P: Finite[Element]) -> Element:
        return P[3]

    def _z_cubed(self, P: Finite[Element], z_squared: Element) -> Element:
        return P[4]
