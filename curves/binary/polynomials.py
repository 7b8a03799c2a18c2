"""Polynomials over GF(2): bit i of an integer is the coefficient of z^i."""

from collections.abc import Iterator

from ecmsg.curves.binary.field import BinaryField
from ecmsg.curves.modular import EuclidStep

_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def exponents(f: int) -> list[int]:
    return [power for power in reversed(range(f.bit_length())) if f >> power & 1]


def spelled(f: int) -> str:
    """As in z⁴ + z + 1."""
    low = {0: "1", 1: "z"}
    terms = (low.get(power, f"z{power}".translate(_SUPERSCRIPTS)) for power in exponents(f))
    return " + ".join(terms) or "0"


def euclid_steps(f: int, field: BinaryField) -> Iterator[EuclidStep]:
    """The long divisions that invert f, as `modular.euclid_steps` gives them for integers."""
    dividend, divisor, previous, coefficient = field.polynomial, f, 0, 1
    while divisor:
        quotient, remainder = 0, dividend
        while (shift := remainder.bit_length() - divisor.bit_length()) >= 0:
            quotient, remainder = quotient | 1 << shift, remainder ^ divisor << shift
        yield EuclidStep(dividend, divisor, quotient, remainder, coefficient)
        dividend, divisor = divisor, remainder
        previous, coefficient = coefficient, previous ^ field.multiply(quotient, coefficient)


def is_irreducible(f: int) -> bool:
    """Ben-Or's test: z^(2^i) + z is the product of the irreducibles whose degree divides i."""
    ring, power = BinaryField(*exponents(f)), 0b10
    for _ in range(ring.m // 2):
        power = ring.square(power)
        if not any(step.divisor == 1 for step in euclid_steps(power ^ 0b10, ring)):
            return False
    return True
