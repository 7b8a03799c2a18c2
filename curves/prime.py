"""Curves over a prime field, with the chord-and-tangent law in affine coordinates."""

from abc import abstractmethod

from ecmsg.curves.curve import Affine, Curve, Subgroup
from ecmsg.curves.edwards import Edwards
from ecmsg.curves.jacobian import Jacobian, MersenneJacobian
from ecmsg.curves.modular import inverse, square_root
from ecmsg.curves.projective import Coordinates


class PrimeCurve(Curve):
    """The constructors trust their numbers. `custom_curve` checks them."""

    @property
    def p(self) -> int:
        return self.field_size

    @abstractmethod
    def y_squared(self, x: int) -> int:
        """What the equation asks of y² at `x`."""

    @abstractmethod
    def tangent(self, point: Affine) -> tuple[int, int]:
        """The rise and the run of the tangent at `point`."""

    @abstractmethod
    def sum_of_roots(self, slope: int) -> int:
        """x₁ + x₂ + x₃ for the three points that a line of this slope meets (Vieta)."""

    def slope(self, first: Affine, second: Affine) -> tuple[int, int]:
        """The rise and the run of the chord, or of the tangent if the points are equal."""
        (x1, y1), (x2, y2) = first, second
        rise, run = self.tangent(first) if first == second else (y2 - y1, x2 - x1)
        return rise % self.p, run % self.p

    def add(self, first: Affine, second: Affine) -> Affine | None:
        """SEC 1, 2.2.1: the line through both meets the curve once more. Reflect that point."""
        (x1, y1), (x2, _), p = first, second, self.p
        rise, run = self.slope(first, second)
        if run == 0:
            return None
        slope = rise * inverse(run, p) % p
        x3 = (self.sum_of_roots(slope) - x1 - x2) % p
        return x3, (slope * (x1 - x3) - y1) % p

    def negate(self, point: Affine) -> Affine:
        return point[0], -point[1] % self.p

    def contains(self, x: int, y: int) -> bool:
        return y * y % self.p == self.y_squared(x)

    def solve_y(self, x: int) -> int | None:
        return square_root(self.y_squared(x), self.p)

    def y_bit(self, point: Affine) -> int:
        return point[1] & 1


class WeierstrassCurve(PrimeCurve):
    """y² = x³ + ax + b."""

    def __init__(self, name: str, p: int, a: int, b: int, subgroup: Subgroup | None = None) -> None:
        self.a, self.b = a % p, b % p
        super().__init__(name, p, (self.a, self.b), subgroup)

    @property
    def equation(self) -> str:
        a = {self.p - 3: " - 3x", 0: "", 1: " + x"}.get(self.a, f" + {self.a}x")
        return f"y² = x³{a}" + (f" + {self.b}" if self.b else "")

    def y_squared(self, x: int) -> int:
        return ((x * x + self.a) * x + self.b) % self.p

    def tangent(self, point: Affine) -> tuple[int, int]:
        x, y = point
        return 3 * x * x + self.a, 2 * y

    def sum_of_roots(self, slope: int) -> int:
        return slope * slope

    def _fastest_coordinates(self) -> Coordinates:
        if self.p & (self.p + 1) == 0 and self.a == self.p - 3:
            return MersenneJacobian(self.p)
        return Jacobian(self.p, self.a)


class MontgomeryCurve(PrimeCurve):
    """y² = x³ + Ax² + x. RFC 7748 calls the coordinates u and v."""

    def __init__(self, name: str, p: int, A: int, subgroup: Subgroup | None = None) -> None:
        self.A = A % p
        super().__init__(name, p, (self.A, 1), subgroup)

    @property
    def equation(self) -> str:
        return f"y² = x³ + {self.A}x² + x"

    def y_squared(self, x: int) -> int:
        return ((x + self.A) * x + 1) * x % self.p

    def tangent(self, point: Affine) -> tuple[int, int]:
        x, y = point
        return 3 * x * x + 2 * self.A * x + 1, 2 * y

    def sum_of_roots(self, slope: int) -> int:
        return slope * slope - self.A

    def _fastest_coordinates(self) -> Coordinates:
        p, A = self.p, self.A
        shift = A * inverse(3, p) % p  # x + A/3 gives the Weierstrass form, with a = 1 - A²/3.
        return Edwards.complete_form(p, A) or Jacobian(p, (1 - A * shift) % p, shift)
