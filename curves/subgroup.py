"""Whether a point of the curve is a multiple of its generator."""

from collections.abc import Callable
from functools import lru_cache

from ecmsg.curves.curve import Curve, Point
from ecmsg.curves.edwards import Edwards
from ecmsg.curves.modular import square_root
from ecmsg.curves.multiply import multiply_public_scalar
from ecmsg.curves.prime import MontgomeryCurve


def has_prime_order(point: Point) -> bool:
    """n·point = O, for a finite point."""
    curve = point.curve
    if curve.cofactor == 1:
        return True
    if is_multiple_of_8 := _pairing_test(curve):
        return is_multiple_of_8(*point.finite)
    return multiply_public_scalar(curve.order, point).is_infinity


@lru_cache(maxsize=32)
def _pairing_test(curve: Curve) -> Callable[[int, int], bool] | None:
    """A test in two exponentiations, a fifth of the work of n·P, for curves like Curve25519.

    There the group is cyclic of order 8n, so the subgroup is the multiples of 8. One square root
    pulls P back through the 2-isogeny from Y² = X(X - A - 2)(X - A + 2), and a Tate pairing of
    order 4 on that curve decides the rest (Pornin, ePrint 2022/1164; Koshelev, 2022/037).
    """
    if not isinstance(curve, MontgomeryCurve) or curve.cofactor != 8:
        return None
    p, A = curve.p, curve.A
    root = square_root(A + 2, p)
    if root is None or not isinstance(curve.coordinates, Edwards):
        return None

    def is_fourth_power(value: int) -> bool:
        return pow(value, (p - 1) // 4, p) == 1

    # The pairing is (Y - slope·(X - A - 2))² / (X - A - 2), from the tangent at a point of order
    # 4. Of the two such tangents, take the one that maps the isogeny's kernel (0, 0) to 1.
    slope = root + 2 if is_fourth_power(-((root + 2) ** 2) * (A + 2)) else root - 2

    def is_multiple_of_8(u: int, v: int) -> bool:
        s = square_root(u, p)
        if s is None:
            return False
        # The preimage is X = A + 2u + 2v/s, Y = 2sX. Fourth powers clear the denominators.
        sX = ((A + 2 * u) * s + 2 * v) % p
        run = sX - (A + 2) * s
        return is_fourth_power((2 * s * sX - slope * run) ** 2 * (s * run) ** 3)

    return is_multiple_of_8
