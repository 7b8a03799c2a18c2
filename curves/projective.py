"""What the fast multiplications need from a coordinate system."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import reduce

from ecmsg.curves.modular import random_unit

# Plain tuples, because making an object costs as much as a field multiplication.
Affine = tuple[int, int]
Projective = tuple[int, ...]
Addend = tuple[int, ...]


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

    def add_all(self, point: Projective, addends: Sequence[Addend]) -> Projective:
        return reduce(self.add, addends, point)

    @abstractmethod
    def double(self, point: Projective, times: int = 1) -> Projective: ...

    @abstractmethod
    def randomise(self, point: Projective) -> Projective:
        """The same point in unpredictable numbers (Coron, CHES 1999, 5.3)."""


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
    for value, prefix in zip(reversed(values), reversed(prefixes), strict=True):
        inverses.append(prefix * remaining % p if value else 0)
        remaining = remaining * (value or 1) % p
    return inverses[::-1]
