"""What `ecmsg curve -x` prints: the core's own arithmetic, a step to a line."""

from collections.abc import Iterator
from math import isqrt

from ecmsg.analysis.algorithms.logarithm import security_bits
from ecmsg.cli.crypto.curve_text import Notation
from ecmsg.curves import Curve, Point
from ecmsg.curves.curve import double_and_add_steps
from ecmsg.curves.modular import euclid_steps, inverse
from ecmsg.curves.prime import MontgomeryCurve, PrimeCurve, WeierstrassCurve


def explain_soundness(curve: Curve, point_count: int | None, notation: Notation) -> Iterator[str]:
    number, size = notation.number, curve.field_size
    if isinstance(curve, PrimeCurve):
        yield "p is prime, so every number but 0 has an inverse, and slopes can be computed."
    if isinstance(curve, WeierstrassCurve):
        value = (4 * curve.a**3 + 27 * curve.b**2) % curve.p
        yield f"4a³ + 27b² = {number(value)} is not 0, so every point has one tangent."
    if isinstance(curve, MontgomeryCurve):
        value = (curve.A**2 - 4) % curve.p
        yield f"A² − 4 = {number(value)} is not 0, so every point has one tangent."
    low, high = (number(size + 1 + side * isqrt(4 * size)) for side in (-1, 1))
    yield f"By Hasse's theorem it has from {low} to {high} points, counting infinity."
    if point_count:
        yield f"It has {number(point_count)}."
    if curve.subgroup:
        steps = f"2^{security_bits(curve.order)}"
        yield f"G has the prime order n, so finding k from k·G takes about √n ≈ {steps} steps."


def explain_sum(P: Point, Q: Point, notation: Notation, *, with_numbers: bool) -> Iterator[str]:
    if P.is_infinity or Q.is_infinity:
        yield "Infinity is the group's zero: adding it changes nothing."
        return
    if (P + Q).is_infinity:
        yield f"The {'tangent' if P == Q else 'chord'} is vertical, so the sum is infinity."
        return
    line = "tangent at the point" if P == Q else "chord through the points"
    yield f"The {line} meets the curve once more; the sum is that point's mirror image."
    yield from _formulas(P, Q, notation, with_numbers)


def explain_product(k: int, P: Point, notation: Notation, *, with_numbers: bool) -> Iterator[str]:
    if k == 0:
        yield "Zero times any point is infinity."
        return
    base, name = (P, "P") if k > 0 else (-P, "-P")
    yield f"{notation.number(abs(k))} is {abs(k):b} in binary."
    yield f"Start from {name}. For each further bit, double; if the bit is 1, also add {name}."
    previous, operations = base, []
    for operation, multiple, total in double_and_add_steps(k, P):
        yield f"{operation:<7}{notation.number(multiple)}·P = {notation.point(total)}"
        other = previous if operation == "double" else base
        if operation != "start" and not any(x.is_infinity for x in (previous, other, total)):
            yield from (
                f"    {line}" for line in _formulas(previous, other, notation, with_numbers)
            )
        previous = total
        operations.append(operation)
    yield f"Doublings: {operations.count('double')}. Additions: {operations.count('add')}."


def _formulas(P: Point, Q: Point, notation: Notation, with_numbers: bool) -> Iterator[str]:
    """On a large curve they run to hundreds of lines, so there they wait for a second -x."""
    curve, number, total = P.curve, notation.number, P + Q
    if not isinstance(curve, PrimeCurve):
        return
    rise, run = curve.slope(P.finite, Q.finite)
    divisions = list(euclid_steps(run, curve.p))
    is_montgomery = isinstance(curve, MontgomeryCurve)
    tangent = "(3x₁² + 2Ax₁ + 1)/(2y₁)" if is_montgomery else "(3x₁² + a)/(2y₁)"
    formula = f"λ = {tangent if P == Q else '(y₂ − y₁)/(x₂ − x₁)'}"
    if not (with_numbers or notation.is_small):
        yield f"{formula}; Euclid's algorithm inverts the divisor in {len(divisions)} steps"
        return
    yield f"{formula} = {number(rise)}/{number(run)}"
    yield f"Euclid's algorithm inverts {number(run)} modulo {number(curve.p)}:"
    for dividend, divisor, quotient, remainder, coefficient in divisions:
        line = f"  {number(dividend)} = {number(quotient)}·{number(divisor)} + {number(remainder)}"
        if with_numbers:
            line += f"    where {number(divisor)} ≡ {number(coefficient)}·{number(run)}"
        yield line
    reciprocal = inverse(run, curve.p)
    slope = rise * reciprocal % curve.p
    yield f"1/{number(run)} = {number(reciprocal)}, so λ = {number(slope)}"
    x_formula, y_formula = f"λ²{' − A' if is_montgomery else ''} − x₁ − x₂", "λ(x₁ − x₃) − y₁"
    if with_numbers:
        x_formula += f" = {number(curve.sum_of_roots(slope))} − {number(P.x)} − {number(Q.x)}"
        y_formula += f" = {number(slope)}·({number(P.x)} − {number(total.x)}) − {number(P.y)}"
    yield f"x₃ = {x_formula} ≡ {number(total.x)}"
    yield f"y₃ = {y_formula} ≡ {number(total.y)}"
