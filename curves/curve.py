"""What every curve has: points, their group law, their SEC 1 encoding, and double-and-add."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

from ecmsg.curves.projective import Affine as Affine
from ecmsg.curves.projective import Coordinates
from ecmsg.errors import InvalidCurve, InvalidPoint


class Subgroup(NamedTuple):
    """The generator G = (x, y), its prime order n, and h = (number of points) / n."""

    x: int
    y: int
    order: int
    cofactor: int


class Curve(ABC):
    """An elliptic curve. Keys need a `subgroup`; plain point arithmetic does not."""

    def __init__(
        self, name: str, field_size: int, coefficients: tuple[int, ...], subgroup: Subgroup | None
    ) -> None:
        self.name = name
        self.field_size = field_size
        self.field_bits = (field_size - 1).bit_length()
        self.field_bytes = (self.field_bits + 7) // 8
        self.subgroup = subgroup
        self._identity = (type(self), field_size, coefficients, subgroup)
        self._hash = hash((field_size, coefficients))

    @property
    @abstractmethod
    def equation(self) -> str:
        """The curve's equation, for people."""

    @abstractmethod
    def contains(self, x: int, y: int) -> bool:
        """Whether two field elements satisfy the equation."""

    @abstractmethod
    def add(self, first: Affine, second: Affine) -> Affine | None:
        """The sum of two finite points, which may be equal. None is the point at infinity."""

    @abstractmethod
    def negate(self, point: Affine) -> Affine:
        """The other point with the same x."""

    @abstractmethod
    def solve_y(self, x: int) -> int | None:
        """One y that goes with `x`, or None."""

    @abstractmethod
    def y_bit(self, point: Affine) -> int:
        """The bit that tells a point from its negative (SEC 1, 2.3.3)."""

    @abstractmethod
    def _fastest_coordinates(self) -> Coordinates: ...

    @cached_property
    def coordinates(self) -> Coordinates:
        """The same group law in the form that is fastest on this curve."""
        return self._fastest_coordinates()

    @property
    def infinity(self) -> Point:
        return Point(self, None)

    @property
    def generator(self) -> Point:
        subgroup = self._known_subgroup()
        return Point(self, (subgroup.x, subgroup.y))

    @property
    def order(self) -> int:
        """The prime order n of the generator."""
        return self._known_subgroup().order

    @property
    def cofactor(self) -> int:
        return self._known_subgroup().cofactor

    @property
    def order_bytes(self) -> int:
        return (self.order.bit_length() + 7) // 8

    def _known_subgroup(self) -> Subgroup:
        if self.subgroup is None:
            raise InvalidCurve(
                f"the curve {self.name} has no generator",
                hint="give one with its prime order and cofactor: gx=…,gy=…,n=…,h=…",
            )
        return self.subgroup

    def point(self, x: int, y: int) -> Point:
        """The point (x, y), checked to lie on this curve."""
        if not (0 <= x < self.field_size and 0 <= y < self.field_size):
            raise InvalidPoint(
                f"a coordinate lies outside the field of {self.name}",
                hint="coordinates must be reduced and not negative",
            )
        if not self.contains(x, y):
            raise self._not_on_curve()
        return Point(self, (x, y))

    def decode_point(self, data: bytes) -> Point:
        """A finite point from its one compressed or uncompressed encoding (SEC 1, 2.3.4).

        It lies on the curve, but maybe outside the subgroup: `PublicKey` checks that too.
        """
        size = self.field_bytes
        if len(data) == 1 + 2 * size and data[0] == 4:
            return self.point(int.from_bytes(data[1 : 1 + size]), int.from_bytes(data[1 + size :]))
        if len(data) != 1 + size or data[0] not in (2, 3):
            raise InvalidPoint(
                f"these {len(data)} bytes do not encode a point of {self.name}",
                hint=f"expected 02 or 03 and {size} bytes, or 04 and {2 * size} bytes",
            )
        x = int.from_bytes(data[1:])
        y = self.solve_y(x) if x < self.field_size else None
        if y is not None:
            for candidate in ((x, y), self.negate((x, y))):
                if self.y_bit(candidate) == data[0] - 2:
                    return Point(self, candidate)
        raise self._not_on_curve()

    def _not_on_curve(self) -> InvalidPoint:
        return InvalidPoint(
            f"the point is not on the curve {self.name}",
            hint="check that it is complete and was made for this curve",
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Curve) and self._identity == other._identity

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return f"<Curve {self.name}>"


class Point:
    """A point in affine coordinates. `curve.point(x, y)` makes a checked one.

    The operators are the textbook ones. They are slow, and their time gives away the scalar.
    """

    __slots__ = ("affine", "curve")

    def __init__(self, curve: Curve, affine: Affine | None) -> None:
        self.curve = curve
        self.affine = affine

    @property
    def is_infinity(self) -> bool:
        return self.affine is None

    @property
    def finite(self) -> Affine:
        """(x, y), which the point at infinity lacks."""
        if self.affine is None:
            raise InvalidPoint(
                "the point at infinity has no coordinates", hint="test is_infinity first"
            )
        return self.affine

    @property
    def x(self) -> int:
        return self.finite[0]

    @property
    def y(self) -> int:
        return self.finite[1]

    def to_bytes(self, *, compressed: bool = True) -> bytes:
        """SEC 1, 2.3.3."""
        size = self.curve.field_bytes
        if compressed:
            return bytes([2 + self.curve.y_bit(self.finite)]) + self.x.to_bytes(size)
        return b"\x04" + self.x.to_bytes(size) + self.y.to_bytes(size)

    def require_curve(self, curve: Curve) -> None:
        if self.curve != curve:
            raise InvalidPoint(
                f"the point is on {self.curve.name}, not on {curve.name}",
                hint="both sides must use the same curve",
            )

    def __add__(self, other: Point) -> Point:
        if not isinstance(other, Point):
            return NotImplemented
        other.require_curve(self.curve)
        if self.affine is None:
            return other
        if other.affine is None:
            return self
        return Point(self.curve, self.curve.add(self.affine, other.affine))

    def __neg__(self) -> Point:
        return self if self.affine is None else Point(self.curve, self.curve.negate(self.affine))

    def __sub__(self, other: Point) -> Point:
        return self + -other

    def __mul__(self, scalar: int) -> Point:
        return double_and_add(scalar, self) if isinstance(scalar, int) else NotImplemented

    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Point) and (self.curve, self.affine) == (other.curve, other.affine)

    def __hash__(self) -> int:
        return hash(self.affine)

    def __repr__(self) -> str:
        return f"<Point {self.affine or 'at infinity'} on {self.curve.name}>"


class MultiplicationStep(NamedTuple):
    """After this operation the running sum is `point`, which is `multiple` times the base."""

    operation: Literal["start", "double", "add"]
    multiple: int
    point: Point


def double_and_add_steps(scalar: int, base: Point) -> Iterator[MultiplicationStep]:
    """From the top bit down: a doubling for each bit, and an addition for each one that is set."""
    if scalar == 0:
        return
    sign, base = (1, base) if scalar > 0 else (-1, -base)
    multiple, total = sign, base
    yield MultiplicationStep("start", multiple, total)
    for bit in f"{abs(scalar):b}"[1:]:
        multiple, total = 2 * multiple, total + total
        yield MultiplicationStep("double", multiple, total)
        if bit == "1":
            multiple, total = multiple + sign, total + base
            yield MultiplicationStep("add", multiple, total)


def double_and_add(scalar: int, base: Point) -> Point:
    """scalar·base. The reference for every faster method; never give it a secret."""
    total = base.curve.infinity
    for step in double_and_add_steps(scalar, base):
        total = step.point
    return total
