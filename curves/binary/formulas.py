"""The group law of y² + xy = x³ + ax² + b, over any type that adds, multiplies and divides.

The library runs these on field elements; the `parallel` study runs them on graph nodes. They have
no branches, so the caller sees to infinity and to equal x.
"""

from typing import Protocol, Self, TypeVar


class Arithmetic(Protocol):
    def __add__(self, other: Self, /) -> Self: ...
    def __mul__(self, other: Self, /) -> Self: ...
    def __truediv__(self, other: Self, /) -> Self: ...


F = TypeVar("F", bound=Arithmetic)


def affine_add(x1: F, y1: F, x2: F, y2: F, a: F) -> tuple[F, F]:
    """Basold, definition 1.17, for x1 ≠ x2."""
    run = x1 + x2
    s = (y1 + y2) / run
    x3 = s * s + (s + (run + a))
    return x3, s * (x1 + x3) + (x3 + y1)


def affine_double(x1: F, y1: F, a: F) -> tuple[F, F]:
    """Basold, definition 1.17, for x1 ≠ 0. He misprints the slope as (x1 + y1)/x1."""
    s = x1 + y1 / x1
    x3 = s * s + (s + a)
    return x3, s * x3 + (x1 * x1 + x3)


def lopez_dahab_add(X1: F, Y1: F, Z1: F, X2: F, Y2: F, Z2: F, a: F) -> tuple[F, F, F]:
    """Basold, definition 2.3, where x = X/Z and y = Y/Z². He misprints A2 as Y1·Z2.

    Opposite points give Z3 = 0, which is infinity. Equal ones give X3 = Z3 = 0: no point.
    """
    A1, A2 = Y2 * (Z1 * Z1), Y1 * (Z2 * Z2)
    B1, B2 = X2 * Z1, X1 * Z2
    C, D, E = A1 + A2, B1 + B2, Z1 * Z2
    DD, DE = D * D, D * E
    G, H = DD * (DE + a * (E * E)), C * DE
    X3, Z3 = C * C + H + G, DE * DE
    return X3, H * (DD * (B1 * E) + X3) + Z3 * (DD * A1 + X3), Z3


def lopez_dahab_double(X1: F, Y1: F, Z1: F, a: F, b: F) -> tuple[F, F, F]:
    """Basold, definition 2.3."""
    XX, ZZ = X1 * X1, Z1 * Z1
    bZZZZ = b * (ZZ * ZZ)
    X3, Z3 = XX * XX + bZZZZ, XX * ZZ
    return X3, bZZZZ * Z3 + X3 * (a * Z3 + Y1 * Y1 + bZZZZ), Z3


def lopez_dahab_to_affine(X: F, Y: F, Z: F, one: F) -> tuple[F, F]:
    """Basold, lemma 2.4, with a single division."""
    z = one / Z
    return X * z, Y * (z * z)
