"""Arithmetic modulo a prime, behind one interface, so that a point formula is written once."""

from abc import ABC, abstractmethod
from collections import Counter
from typing import Generic, TypeVar

Element = TypeVar("Element")


class Field(ABC, Generic[Element]):
    """GF(p), in some representation of its elements."""

    def __init__(self, p: int) -> None:
        self.p = p
        self.one = self.encode(1)

    @abstractmethod
    def encode(self, value: int) -> Element: ...

    @abstractmethod
    def decode(self, element: Element) -> int: ...

    @abstractmethod
    def add(self, a: Element, b: Element) -> Element: ...

    @abstractmethod
    def sub(self, a: Element, b: Element) -> Element: ...

    @abstractmethod
    def mul(self, a: Element, b: Element) -> Element: ...

    @abstractmethod
    def sqr(self, a: Element) -> Element: ...

    @abstractmethod
    def inv(self, a: Element) -> Element: ...

    @abstractmethod
    def is_zero(self, a: Element) -> bool: ...

    def twice(self, a: Element) -> Element:
        return self.add(a, a)

    def thrice(self, a: Element) -> Element:
        return self.add(self.add(a, a), a)

    def power(self, base: Element, exponent: int) -> Element:
        """Repeated squaring from the lowest bit (Kultinov, algorithm 9)."""
        result = self.one
        for position in range(exponent.bit_length()):
            if exponent >> position & 1:
                result = self.mul(result, base)
            base = self.sqr(base)
        return result


class IntField(Field[int]):
    """On Python's own integers."""

    def encode(self, value: int) -> int:
        return value % self.p

    def decode(self, element: int) -> int:
        return element

    def add(self, a: int, b: int) -> int:
        return (a + b) % self.p

    def sub(self, a: int, b: int) -> int:
        return (a - b) % self.p

    def mul(self, a: int, b: int) -> int:
        return a * b % self.p

    def sqr(self, a: int) -> int:
        return a * a % self.p

    def inv(self, a: int) -> int:
        return pow(a, -1, self.p)

    def is_zero(self, a: int) -> bool:
        return a == 0

    def power(self, base: int, exponent: int) -> int:
        return pow(base, exponent, self.p)


class CountingField(IntField):
    """Counts the costly operations: multiplications M, squarings S and inversions I."""

    def __init__(self, p: int) -> None:
        super().__init__(p)
        self.counts: Counter[str] = Counter()

    def mul(self, a: int, b: int) -> int:
        self.counts["M"] += 1
        return super().mul(a, b)

    def sqr(self, a: int) -> int:
        self.counts["S"] += 1
        return super().sqr(a)

    def inv(self, a: int) -> int:
        self.counts["I"] += 1
        return super().inv(a)
