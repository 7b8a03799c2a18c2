"""Kultinov's big integers (his section 3.1): arrays of decimal digits, and arrays of bits.

A number is a list, lowest digit first, without leading zeros. Field arithmetic needs no sign, so
there is none. `steps` counts the passes through the innermost loops.
"""

from abc import ABC, abstractmethod
from bisect import bisect_right
from itertools import zip_longest

from ecmsg.analysis.algorithms.fields import Field

Digits = list[int]


def _trimmed(digits: Digits) -> Digits:
    while digits and not digits[-1]:
        digits.pop()
    return digits


def _magnitude(digits: Digits) -> tuple[int, Digits]:
    """Orders numbers by size."""
    return len(digits), digits[::-1]


def is_less(a: Digits, b: Digits) -> bool:
    return len(a) < len(b) if len(a) != len(b) else a[::-1] < b[::-1]


class DigitArithmetic(ABC):
    base: int

    def __init__(self) -> None:
        self.steps = 0

    def encode(self, value: int) -> Digits:
        if value < 0:
            raise ValueError("a digit array holds no negative number")
        digits = []
        while value:
            value, digit = divmod(value, self.base)
            digits.append(digit)
        return digits

    def decode(self, digits: Digits) -> int:
        value = 0
        for digit in reversed(digits):
            value = value * self.base + digit
        return value

    @abstractmethod
    def add(self, a: Digits, b: Digits) -> Digits: ...

    @abstractmethod
    def multiply(self, a: Digits, b: Digits) -> Digits: ...

    def subtract(self, a: Digits, b: Digits) -> Digits:
        """Algorithm 3."""
        result, borrow, base = [], 0, self.base
        for x, y in zip_longest(a, b, fillvalue=0):
            digit = x - y - borrow
            borrow = 1 if digit < 0 else 0
            result.append(digit + base if borrow else digit)
        if borrow:
            raise ValueError("a digit array holds no negative number")
        self.steps += len(result)
        return _trimmed(result)

    def divide(self, dividend: Digits, divisor: Digits) -> tuple[Digits, Digits]:
        """Quotient and remainder by long division over a table of the divisor's multiples.

        Algorithm 6. In base 2 the table is the divisor alone, and this is algorithm 7, whose
        test must be ≥ where the thesis prints >.
        """
        if not divisor:
            raise ZeroDivisionError("division by zero")
        table = [[], divisor]
        while len(table) < self.base:
            table.append(self.add(table[-1], divisor))
        magnitudes = [_magnitude(multiple) for multiple in table]
        quotient: Digits = []
        remainder: Digits = []
        for next_digit in reversed(dividend):
            remainder = _trimmed([next_digit, *remainder])
            digit = bisect_right(magnitudes, _magnitude(remainder)) - 1
            if digit:
                remainder = self.subtract(remainder, table[digit])
            quotient.append(digit)
        self.steps += len(dividend)
        return _trimmed(quotient[::-1]), remainder


class DecimalArithmetic(DigitArithmetic):
    base = 10

    def add(self, a: Digits, b: Digits) -> Digits:
        """Algorithm 1, which as printed adds the carry twice."""
        result, carry = [], 0
        for x, y in zip_longest(a, b, fillvalue=0):
            digit = x + y + carry
            carry = 1 if digit > 9 else 0
            result.append(digit - 10 if carry else digit)
        self.steps += len(result)
        return [*result, 1] if carry else result

    def multiply(self, a: Digits, b: Digits) -> Digits:
        """Algorithm 4: the schoolbook method."""
        result = [0] * (len(a) + len(b))
        for i, x in enumerate(a):
            carry = 0
            for place, y in enumerate(b, i):
                total = x * y + result[place] + carry
                carry, result[place] = total // 10, total % 10
            result[i + len(b)] = carry
        self.steps += len(a) * len(b)
        return _trimmed(result)


class BitArithmetic(DigitArithmetic):
    base = 2

    def add(self, a: Digits, b: Digits) -> Digits:
        """Algorithm 2: a full adder for each bit."""
        result, carry = [], 0
        for x, y in zip_longest(a, b, fillvalue=0):
            result.append(x ^ y ^ carry)
            carry = x & y | carry & (x | y)
        self.steps += len(result)
        return [*result, 1] if carry else result

    def multiply(self, a: Digits, b: Digits) -> Digits:
        """Algorithm 5: a shifted copy of a for each set bit of b, added from its shift upwards."""
        result = [0] * len(b)
        for shift, bit in enumerate(b):
            if bit:
                result[shift:] = self.add(result[shift:], a)
        return _trimmed(result)


class DigitField(Field[Digits]):
    """Reduces by long division, and inverts by Euclid's algorithm (algorithm 11)."""

    def __init__(self, integers: DigitArithmetic, p: int) -> None:
        self._integers = integers
        self._modulus = integers.encode(p)
        super().__init__(p)

    def encode(self, value: int) -> Digits:
        return self._integers.encode(value % self.p)

    def decode(self, element: Digits) -> int:
        return self._integers.decode(element)

    def add(self, a: Digits, b: Digits) -> Digits:
        total = self._integers.add(a, b)
        if is_less(total, self._modulus):
            return total
        return self._integers.subtract(total, self._modulus)

    def sub(self, a: Digits, b: Digits) -> Digits:
        minuend = self._integers.add(a, self._modulus) if is_less(a, b) else a
        return self._integers.subtract(minuend, b)

    def mul(self, a: Digits, b: Digits) -> Digits:
        return self._integers.divide(self._integers.multiply(a, b), self._modulus)[1]

    def sqr(self, a: Digits) -> Digits:
        return self.mul(a, a)

    def inv(self, a: Digits) -> Digits:
        # Euclid's coefficients alternate in sign, so their sizes and one flag are enough.
        integers, dividend, divisor = self._integers, self._modulus, a
        previous, coefficient, negative = self.encode(0), self.one, False
        while divisor != self.one:
            quotient, remainder = integers.divide(dividend, divisor)
            dividend, divisor, negative = divisor, remainder, not negative
            product = integers.multiply(coefficient, quotient)
            previous, coefficient = coefficient, integers.add(previous, product)
        return integers.subtract(self._modulus, coefficient) if negative else coefficient

    def is_zero(self, a: Digits) -> bool:
        return not a
