"""The multiplications that keys use."""

from ecmsg.curves.curve import Curve, Point


def multiply_generator(curve: Curve, secret: int) -> Point:
    """secret·G."""
    return secret * curve.generator


def shared_x(secret: int, point: Point) -> int | None:
    """The x of h·secret·point, or None at infinity."""
    product = (point.curve.cofactor * secret) * point
    return None if product.is_infinity else product.x
