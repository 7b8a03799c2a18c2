"""Ways to compute k·P and u·P + v·Q, for scalars that are not negative, in any `Group`."""

from itertools import accumulate, repeat
from typing import Generic

from ecmsg.analysis.algorithms.coordinates import Coordinates, Group, JacobianGroup
from ecmsg.analysis.algorithms.fields import Element, IntField
from ecmsg.curves.curve import Affine

WINDOW = 4
SIGNED_WINDOW = 5


def multiples(
    group: Group[Element], P: Coordinates[Element], largest: int
) -> list[Coordinates[Element]]:
    """0·P, 1·P, …, largest·P."""
    return [None, *accumulate(repeat(P, largest), group.add)]


def double_and_add(group: Group[Element], k: int, P: Coordinates[Element]) -> Coordinates[Element]:
    """One doubling a bit, and an addition for each bit that is set."""
    total = None
    for bit in f"{k:b}":
        total = group.double(total)
        if bit == "1":
            total = group.add(total, P)
    return total


def signed_digits(k: int, width: int) -> list[int]:
    """The width-w NAF, lowest digit first: odd digits under 2^(w-1) in size, w places apart."""
    digits, half = [], 1 << (width - 1)
    while k:
        digit = (k + half) % (2 * half) - half if k & 1 else 0
        digits.append(digit)
        k = (k - digit) >> 1
    return digits


def _signed_window(
    group: Group[Element], k: int, P: Coordinates[Element], width: int
) -> Coordinates[Element]:
    odd = [P]
    if width > 2:
        twice = group.double(P)
        while len(odd) < 1 << (width - 2):
            odd.append(group.add(odd[-1], twice))
    total = None
    for digit in reversed(signed_digits(k, width)):
        total = group.double(total)
        if digit:
            term = odd[abs(digit) // 2]
            total = group.add(total, term if digit > 0 else group.negate(term))
    return total


def naf(group: Group[Element], k: int, P: Coordinates[Element]) -> Coordinates[Element]:
    """Digits 0 and ±1: a third of them cost an addition, not a half."""
    return _signed_window(group, k, P, 2)


def window_naf(group: Group[Element], k: int, P: Coordinates[Element]) -> Coordinates[Element]:
    """A sliding signed window over a table of odd multiples."""
    return _signed_window(group, k, P, SIGNED_WINDOW)


def fixed_window(group: Group[Element], k: int, P: Coordinates[Element]) -> Coordinates[Element]:
    """k in base 2^w, with every digit's multiple in a table."""
    largest_digit = (1 << WINDOW) - 1
    table = multiples(group, P, largest_digit)
    total = None
    for position in reversed(range(0, k.bit_length(), WINDOW)):
        for _ in range(WINDOW):
            total = group.double(total)
        total = group.add(total, table[k >> position & largest_digit])
    return total


def ladder(group: Group[Element], k: int, P: Coordinates[Element]) -> Coordinates[Element]:
    """Montgomery's ladder: an addition and a doubling for each bit, whatever its value."""
    low, high = None, P
    for bit in f"{k:b}":
        if bit == "1":
            low, high = group.add(low, high), group.double(high)
        else:
            low, high = group.double(low), group.add(low, high)
    return low


def continued_fraction(
    group: Group[Element], k: int, P: Coordinates[Element]
) -> Coordinates[Element]:
    """The chain that runs Euclid's algorithm on k and about √k backwards.

    It is Bergeron, Berstel and Brlek's, with their dichotomic choice of the second number.
    """
    if k.bit_count() <= 2:
        return double_and_add(group, k, P)
    m, n, quotients = k, k >> k.bit_length() // 2, []
    while n:
        quotients.append(m // n)
        m, n = n, m % n
    larger, smaller = continued_fraction(group, m, P), None
    for quotient in reversed(quotients):
        larger, smaller = group.add(continued_fraction(group, quotient, larger), smaller), larger
    return larger


def shamir(
    group: Group[Element], u: int, P: Coordinates[Element], v: int, Q: Coordinates[Element]
) -> Coordinates[Element]:
    """u·P + v·Q with shared doublings, and at most one addition a bit thanks to P + Q."""
    table = (None, P, Q, group.add(P, Q))
    total = None
    for position in reversed(range(max(u, v).bit_length())):
        term = table[(u >> position & 1) + 2 * (v >> position & 1)]
        total = group.add(group.double(total), term)
    return total


def interleave(
    group: Group[Element], u: int, P: Coordinates[Element], v: int, Q: Coordinates[Element]
) -> Coordinates[Element]:
    """u·P + v·Q with shared doublings, and each scalar's additions made on their own."""
    total = None
    for position in reversed(range(max(u, v).bit_length())):
        total = group.double(total)
        for k, point in ((u, P), (v, Q)):
            if k >> position & 1:
                total = group.add(total, point)
    return total


def separately(
    group: Group[Element], u: int, P: Coordinates[Element], v: int, Q: Coordinates[Element]
) -> Coordinates[Element]:
    """u·P + v·Q with nothing shared."""
    return group.add(double_and_add(group, u, P), double_and_add(group, v, Q))


class LimLeeComb(Generic[Element]):
    """Multiplies one fixed point by scalars of up to `bits` bits.

    The scalar is cut into TEETH rows of BLOCKS blocks. One bit from each row picks an entry of a
    block's table, so only a block's length of doublings remains.
    """

    TEETH, BLOCKS = 4, 2
    STORED_POINTS = BLOCKS * (2**TEETH - 1)

    def __init__(self, group: Group[Element], base: Affine, bits: int) -> None:
        self._group = group
        self._block_bits = -(-bits // (self.TEETH * self.BLOCKS))
        # The tables are made once and never timed, so plain integers build them for every group.
        builder = JacobianGroup(IntField(group.field.p), group.a)
        powers: list[Coordinates[int]] = [builder.lift(base)]
        for _ in range(self.TEETH * self.BLOCKS - 1):
            powers.append(double_and_add(builder, 1 << self._block_bits, powers[-1]))
        self._tables = []
        for block in range(self.BLOCKS):
            sums: list[Coordinates[int]] = [None]
            for power in powers[block :: self.BLOCKS]:
                sums += [builder.add(earlier, power) for earlier in sums]
            affine = map(builder.lower, sums)
            self._tables.append([None if xy is None else group.lift(xy) for xy in affine])

    def multiply(self, k: int) -> Coordinates[Element]:
        row_bits = self.BLOCKS * self._block_bits
        if k >> (self.TEETH * row_bits):
            raise ValueError("the scalar is longer than the comb")
        total = None
        for column in reversed(range(self._block_bits)):
            total = self._group.double(total)
            for block, table in enumerate(self._tables):
                rest = k >> (block * self._block_bits + column)
                index = sum((rest >> row * row_bits & 1) << row for row in range(self.TEETH))
                total = self._group.add(total, table[index])
        return total
