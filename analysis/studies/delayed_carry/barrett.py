"""Barrett's reduction and division on multi-word integers, and a field built on them."""

from ecmsg.analysis.algorithms.fields import Field
from ecmsg.analysis.studies.delayed_carry.words import Delayed, Number, WordArithmetic

# A point formula adds up at most a few dozen reduced values before it multiplies again.
_UNREDUCED_BITS = 6


class Barrett:
    """Divides numbers of up to `dividend_bits` by one divisor, with multiplications only."""

    def __init__(self, integers: WordArithmetic, divisor: int, dividend_bits: int) -> None:
        self._integers = integers
        self._divisor = integers.encode(divisor)
        # Both shifts are by whole words, which costs nothing.
        word = integers.value_bits
        precision = -(-max(dividend_bits, divisor.bit_length()) // word) * word
        self._first_shift = (divisor.bit_length() - 1) // word * word
        self._second_shift = precision - self._first_shift
        self._reciprocal = integers.encode((1 << precision) // divisor)

    def _estimate_and_correct(self, x: Number) -> tuple[Number, int, Number]:
        """An estimate of the quotient, by how much it is off (at most 2), and the remainder."""
        integers, divisor = self._integers, self._divisor
        top = integers.shift_right(x, self._first_shift)
        guess = integers.shift_right(integers.multiply(top, self._reciprocal), self._second_shift)
        rest = integers.settle(integers.subtract(x, integers.multiply(guess, divisor)))
        error = 0
        while integers.is_negative(rest):
            rest, error = integers.settle(integers.add(rest, divisor)), error - 1
        while integers.compare(rest, divisor) >= 0:
            rest, error = integers.settle(integers.subtract(rest, divisor)), error + 1
        return guess, error, rest

    def reduce(self, x: Number) -> Number:
        return self._estimate_and_correct(x)[2]

    def divide(self, x: Number) -> tuple[Number, Number]:
        guess, error, rest = self._estimate_and_correct(x)
        return self._integers.add(guess, self._integers.encode(error)), rest


class WordField(Field[Number]):
    """Ordinary sums are reduced at once. Delayed ones wait for the next product's reduction,
    since comparing them with p would settle the very carries that they put off."""

    def __init__(self, integers: WordArithmetic, p: int) -> None:
        self._integers = integers
        self._modulus = integers.encode(p)
        self._lazy = isinstance(integers, Delayed)
        factor_bits = p.bit_length() + (_UNREDUCED_BITS if self._lazy else 0)
        self._barrett = Barrett(integers, p, 2 * factor_bits)
        self._barrett_for_sums = Barrett(integers, p, factor_bits)
        super().__init__(p)

    def encode(self, value: int) -> Number:
        return self._integers.encode(value % self.p)

    def _reduced(self, a: Number) -> Number:
        return self._barrett_for_sums.reduce(a) if a.load > 1 else a

    def decode(self, element: Number) -> int:
        return self._integers.decode(self._reduced(element))

    def add(self, a: Number, b: Number) -> Number:
        total = self._integers.add(a, b)
        if self._lazy or self._integers.compare(total, self._modulus) < 0:
            return total
        return self._integers.subtract(total, self._modulus)

    def sub(self, a: Number, b: Number) -> Number:
        difference = self._integers.subtract(a, b)
        if self._lazy or not self._integers.is_negative(difference):
            return difference
        return self._integers.add(difference, self._modulus)

    def mul(self, a: Number, b: Number) -> Number:
        return self._barrett.reduce(self._integers.multiply(a, b))

    def sqr(self, a: Number) -> Number:
        return self._barrett.reduce(self._integers.square(a))

    def inv(self, a: Number) -> Number:
        """Fermat's little theorem."""
        return self.power(a, self.p - 2)

    def is_zero(self, a: Number) -> bool:
        return not self._reduced(a).words
