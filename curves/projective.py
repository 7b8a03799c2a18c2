"""What the fast multiplications need from a coordinate system, and its field arithmetic."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from ecmsg.curves.modular import random_unit

# Plain tuples, because making an object costs as much as a field multiplication.
Affine = tuple[int, int]
Projective = tuple[int, ...]
Addend = tuple[int, ...]

_SMALLEST_FOLDED_BITS = 320  # Below this, CPython's division beats the call that avoids it.
_LARGEST_FOLDED_OFFSET = 1 << 30  # One digit of a CPython integer.


class Coordinates(ABC):
    """A group law without division. It is right for all points, infinity and equal ones too.

    A running sum is `Projective`. What is added to it is an `Addend`: a point that was made
    affine beforehand, which makes each addition cheaper.
    """

    infinity: Projective

    @abstractmethod
    def lift(self, point: Affine) -> Projective: ...

    @abstractmethod
    def affine(self, point: Projective) -> Affine | None: ...

    @abstractmethod
    def addends(self, points: Sequence[Projective]) -> list[Addend]: ...

    @abstractmethod
    def negate(self, addend: Addend) -> Addend: ...

    @abstractmethod
    def add(self, point: Projective, addend: Addend) -> Projective: ...

    @abstractmethod
    def double(self, point: Projective, times: int = 1) -> Projective: ...

    @abstractmethod
    def randomise(self, point: Projective) -> Projective:
        """The same point in unpredictable numbers (Coron, CHES 1999, 5.3)."""


class FoldedModulus:
    """p = 2^k - c for a small c. `x % self` is `x % p`, without most of the long division."""

    __slots__ = ("_c", "_k", "_mask", "_p")

    def __init__(self, p: int) -> None:
        self._p, self._k = p, p.bit_length()
        self._mask, self._c = (1 << self._k) - 1, (1 << self._k) - p

    def __rmod__(self, x: int) -> int:
        # 2^k ≡ c, so the high half folds onto the low one.
        return ((x & self._mask) + self._c * (x >> self._k)) % self._p


def fastest_modulus(p: int) -> int | FoldedModulus:
    bits = p.bit_length()
    folds = bits >= _SMALLEST_FOLDED_BITS and (1 << bits) - p < _LARGEST_FOLDED_OFFSET
    return FoldedModulus(p) if folds else p


def blinded_inverses(values: Sequence[int], p: int) -> list[int]:
    """1/v for each v, and 0 for 0, from one inversion (Montgomery 1987, 10.3.1).

    The running product starts from a random number, so the inversion, whose time depends on its
    input, sees nothing but noise.
    """
    product, prefixes = random_unit(p), []
    for value in values:
        prefixes.append(product)
        product = product * (value or 1) % p
    remaining, inverses = pow(product, -1, p), []
    for value in reversed(values):
        inverses.append(prefixes.pop() * remaining % p if value else 0)
        remaining = remaining * (value or 1) % p
    return inverses[::-1]
