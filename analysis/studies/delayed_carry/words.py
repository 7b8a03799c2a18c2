"""Multi-word integers: with carries propagated at once, and in delayed-carry form.

In Okhrimenko and Kovtun's form a w-bit word holds v bits of the number and r = w - v spare bits,
where carries and borrows gather until something needs them settled. Their paper names the
operations but prints neither formulas nor r, so these are the usual algorithms, with r = w/8.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from typing import NamedTuple


class Number(NamedTuple):
    """Words, lowest first. None is larger in size than `load`·2^v.

    At load 1 the number is settled: each word lies in 0..2^v - 1, except that the top one is not
    zero and bears the sign.
    """

    words: list[int]
    load: int = 1


@dataclass
class Tally:
    """Operations on words. A carry step splits a sum and hands its top to the next word."""

    products: int = 0
    sums: int = 0
    carries: int = 0
    shifts: int = 0

    @property
    def total(self) -> int:
        return self.products + self.sums + self.carries + self.shifts


def _columns(a: list[int], b: list[int]) -> Iterator[tuple[list[int], list[int]]]:
    """Comba's order: for each place of the product, the words that pair up to reach it."""
    backwards = b[::-1]
    for place in range(len(a) + len(b) - 1):
        first, last = max(0, place - len(b) + 1), min(place, len(a) - 1)
        start = len(b) - 1 - place + first
        yield a[first : last + 1], backwards[start : start + last + 1 - first]


class WordArithmetic(ABC):
    def __init__(self, word_bits: int, spare_bits: int) -> None:
        self.word_bits = word_bits
        self.value_bits = word_bits - spare_bits
        self._mask = (1 << self.value_bits) - 1
        self.tally = Tally()

    @abstractmethod
    def add(self, a: Number, b: Number) -> Number: ...

    @abstractmethod
    def subtract(self, a: Number, b: Number) -> Number: ...

    @abstractmethod
    def _column_sum(self, xs: list[int], ys: list[int]) -> int:
        """The sum of the products xs[i]·ys[i]."""

    @abstractmethod
    def _factors(self, a: Number, b: Number) -> tuple[Number, Number]:
        """The two numbers, in a state where no column of their product overflows."""

    def encode(self, value: int) -> Number:
        places = range(0, value.bit_length() + 1, self.value_bits)
        words = [value >> place & self._mask for place in places]
        return self._trimmed([*words, -1 if value < 0 else 0])

    def decode(self, number: Number) -> int:
        return sum(word << place * self.value_bits for place, word in enumerate(number.words))

    def _trimmed(self, words: list[int]) -> Number:
        while len(words) > 1 and words[-1] in (0, -1):
            sign = words.pop()
            words[-1] += sign << self.value_bits
        return Number(words if words != [0] else [])

    def _carried(self, sums: list[int]) -> Number:
        """The one step that must run in order, from the lowest word up."""
        words, carry, bits, mask = [], 0, self.value_bits, self._mask
        for total in sums:
            carry += total
            words.append(carry & mask)
            carry >>= bits
        while carry not in (0, -1):
            words.append(carry & mask)
            carry >>= bits
        self.tally.carries += len(words)
        return self._trimmed([*words, carry])

    def settle(self, a: Number) -> Number:
        return a if a.load == 1 else self._carried(a.words)

    def _sums(self, a: Number, b: Number) -> list[int]:
        self.tally.sums += max(len(a.words), len(b.words))
        return [x + y for x, y in zip_longest(a.words, b.words, fillvalue=0)]

    def _differences(self, a: Number, b: Number) -> list[int]:
        self.tally.sums += max(len(a.words), len(b.words))
        return [x - y for x, y in zip_longest(a.words, b.words, fillvalue=0)]

    def is_negative(self, a: Number) -> bool:
        words = self.settle(a).words
        return bool(words) and words[-1] < 0

    def compare(self, a: Number, b: Number) -> int:
        """-1, 0 or 1. The first word from the top that differs decides, once both are settled."""
        a, b = self.settle(a), self.settle(b)
        if self.is_negative(a) or self.is_negative(b):
            difference = self.settle(self.subtract(a, b))
            return -1 if self.is_negative(difference) else int(bool(difference.words))
        for x, y in reversed([*zip_longest(a.words, b.words, fillvalue=0)]):
            self.tally.sums += 1
            if x != y:
                return -1 if x < y else 1
        return 0

    def shift_left(self, a: Number, count: int) -> Number:
        """Each word keeps its low part and takes its neighbour's top, so no carry runs."""
        whole, bits = divmod(count, self.value_bits)
        rest, mask = self.value_bits - bits, self._mask
        pairs = zip([*a.words, 0], [0, *a.words], strict=True)
        words = [0] * whole + [(word << bits & mask) + (lower >> rest) for word, lower in pairs]
        self.tally.shifts += 2 * len(a.words)
        return self._trimmed(words) if a.load == 1 else Number(words, a.load)

    def shift_right(self, a: Number, count: int) -> Number:
        """Rounds down. Carries out of the dropped bits would be lost, so it settles first."""
        whole, bits = divmod(count, self.value_bits)
        a = self.settle(a)
        kept = a.words[whole:] or ([-1] if self.is_negative(a) else [])
        if not bits or not kept:
            return Number(kept)
        rest, mask = self.value_bits - bits, self._mask
        words = [word >> bits | higher << rest & mask for word, higher in pairwise(kept)]
        self.tally.shifts += 2 * len(kept) - 1
        return self._trimmed([*words, kept[-1] >> bits])

    def multiply(self, a: Number, b: Number) -> Number:
        """Comba's method: the product column by column."""
        a, b = self._factors(a, b)
        return self._carried([self._column_sum(xs, ys) for xs, ys in _columns(a.words, b.words)])

    def square(self, a: Number) -> Number:
        """As `multiply`, but a column is symmetric: half of it is computed, and doubled."""
        a, _ = self._factors(a, a)
        sums = []
        for xs, ys in _columns(a.words, a.words):
            half, odd = divmod(len(xs), 2)
            middle = xs[half : half + odd]
            sums.append(2 * self._column_sum(xs[:half], ys) + self._column_sum(middle, middle))
        self.tally.shifts += len(sums)
        return self._carried(sums)


class Propagating(WordArithmetic):
    """The ordinary form: full words, and every carry handed on at once."""

    def __init__(self, word_bits: int) -> None:
        super().__init__(word_bits, spare_bits=0)

    def add(self, a: Number, b: Number) -> Number:
        return self._carried(self._sums(a, b))

    def subtract(self, a: Number, b: Number) -> Number:
        return self._carried(self._differences(a, b))

    def _factors(self, a: Number, b: Number) -> tuple[Number, Number]:
        return a, b

    def _column_sum(self, xs: list[int], ys: list[int]) -> int:
        # A product fills a double word, so each addition may carry into a third word.
        double_bits = 2 * self.word_bits
        low, high, mask = 0, 0, (1 << double_bits) - 1
        for x, y in zip(xs, ys, strict=False):
            low += x * y
            high += low >> double_bits
            low &= mask
        self.tally.products += len(xs)
        self.tally.sums += len(xs)
        self.tally.carries += len(xs)
        return (high << double_bits) + low


class Delayed(WordArithmetic):
    """Delayed-carry form: signed words, added with no look at their neighbours."""

    def __init__(self, word_bits: int) -> None:
        spare_bits = word_bits // 8
        super().__init__(word_bits, spare_bits)
        # The sign takes one bit of a word, and one of the double word that gathers a column.
        self._max_load = (1 << (spare_bits - 1)) - 1
        self._max_column_load = (1 << (2 * spare_bits - 1)) - 1

    def _terms(self, a: Number, b: Number) -> tuple[Number, Number]:
        return (a, b) if a.load + b.load <= self._max_load else (self.settle(a), self.settle(b))

    def add(self, a: Number, b: Number) -> Number:
        a, b = self._terms(a, b)
        return Number(self._sums(a, b), a.load + b.load)

    def subtract(self, a: Number, b: Number) -> Number:
        a, b = self._terms(a, b)
        return Number(self._differences(a, b), a.load + b.load)

    def _factors(self, a: Number, b: Number) -> tuple[Number, Number]:
        height = min(len(a.words), len(b.words))
        if height * a.load * b.load <= self._max_column_load:
            return a, b
        settled = self.settle(a)
        return settled, settled if b is a else self.settle(b)

    def _column_sum(self, xs: list[int], ys: list[int]) -> int:
        total = 0
        for x, y in zip(xs, ys, strict=False):
            total += x * y
        self.tally.products += len(xs)
        self.tally.sums += len(xs)
        return total
