"""Binary curves, in affine and in López-Dahab coordinates."""

from collections.abc import Sequence

from ecmsg.curves.binary import formulas
from ecmsg.curves.binary.field import BinaryField
from ecmsg.curves.curve import Curve, Subgroup
from ecmsg.curves.modular import random_unit
from ecmsg.curves.projective import Addend, Affine, Coordinates, Projective


class BinaryCurve(Curve):
    """y² + xy = x³ + ax² + b. Secret scalars are blinded as elsewhere, but no more is promised."""

    def __init__(
        self, name: str, field: BinaryField, a: int, b: int, subgroup: Subgroup | None = None
    ) -> None:
        self.field, self.a, self.b = field, a, b
        super().__init__(name, 1 << field.m, (field.polynomial, a, b), subgroup)

    @property
    def equation(self) -> str:
        square = {0: "", 1: " + x²"}.get(self.a, f" + {self.a:#x}·x²")
        return f"y² + xy = x³{square} + {self.b:#x}"

    def _right_side(self, x: int) -> int:
        return self.field.multiply(self.field.square(x), x ^ self.a) ^ self.b

    def contains(self, x: int, y: int) -> bool:
        return self.field.multiply(y, x ^ y) == self._right_side(x)

    def add(self, first: Affine, second: Affine) -> Affine | None:
        if second == self.negate(first):
            return None
        if first == second:
            x, y = formulas.affine_double(*map(self.field, (*first, self.a)))
        else:
            x, y = formulas.affine_add(*map(self.field, (*first, *second, self.a)))
        return x.bits, y.bits

    def negate(self, point: Affine) -> Affine:
        return point[0], point[0] ^ point[1]

    def solve_y(self, x: int) -> int | None:
        """SEC 1, 2.3.4: with y = xt, the equation becomes t² + t = (x³ + ax² + b)/x²."""
        field = self.field
        if x == 0:
            return field.square_root(self.b)
        t = field.solve_quadratic((field(self._right_side(x)) / field(field.square(x))).bits)
        return None if t is None else field.multiply(x, t)

    def y_bit(self, point: Affine) -> int:
        x, y = point
        return (self.field(y) / self.field(x)).bits & 1 if x else 0

    def _fastest_coordinates(self) -> Coordinates:
        return LopezDahab(self)


class LopezDahab(Coordinates):
    """(X, Y, Z) is the point (X/Z, Y/Z²). An addend is (x, y), or () for infinity."""

    infinity = (1, 0, 0)

    def __init__(self, curve: BinaryCurve) -> None:
        self._field, self._a, self._b = curve.field, curve.a, curve.b

    def lift(self, point: Affine) -> Projective:
        return *point, 1

    def affine(self, point: Projective) -> Affine | None:
        if not point[2]:
            return None
        x, y = formulas.lopez_dahab_to_affine(*map(self._field, (*point, 1)))
        return x.bits, y.bits

    def addends(self, points: Sequence[Projective]) -> list[Addend]:
        return [self.affine(point) or () for point in points]

    def negate(self, addend: Addend) -> Addend:
        return (addend[0], addend[0] ^ addend[1]) if addend else ()

    def add(self, point: Projective, addend: Addend) -> Projective:
        if not addend:
            return point
        if not point[2]:
            return *addend, 1
        X, Y, Z = formulas.lopez_dahab_add(*map(self._field, (*point, *addend, 1, self._a)))
        return (X.bits, Y.bits, Z.bits) if X.bits or Z.bits else self.double(point)

    def double(self, point: Projective, times: int = 1) -> Projective:
        X, Y, Z, a, b = map(self._field, (*point, self._a, self._b))
        for _ in range(times):
            X, Y, Z = formulas.lopez_dahab_double(X, Y, Z, a, b)
        return X.bits, Y.bits, Z.bits

    def randomise(self, point: Projective) -> Projective:
        X, Y, Z, z = map(self._field, (*point, random_unit(1 << self._field.m)))
        return (X * z).bits, (Y * (z * z)).bits, (Z * z).bits
