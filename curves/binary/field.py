"""GF(2^m) in polynomial basis: bit i of an integer is the coefficient of z^i."""

from __future__ import annotations

from collections.abc import Iterator

from ecmsg.errors import InvalidInput


class BinaryField:
    """Polynomials modulo an irreducible one, given by its exponents."""

    def __init__(self, *exponents: int) -> None:
        self.m = max(exponents)
        self.polynomial = sum(1 << exponent for exponent in exponents)
        self._tail = [exponent for exponent in exponents if exponent < self.m]

    def __call__(self, bits: int) -> Element:
        return Element(self, bits)

    def _reduce(self, f: int) -> int:
        while high := f >> self.m:  # z^m equals the rest of the polynomial.
            f ^= high << self.m
            for exponent in self._tail:
                f ^= high << exponent
        return f

    def multiply(self, f: int, g: int) -> int:
        """Shift and add, four bits at a time."""
        multiples = [0, g]
        for i in range(1, 8):
            multiples += multiples[i] << 1, multiples[i] << 1 ^ g
        product = 0
        for byte in f.to_bytes((f.bit_length() + 7) // 8):
            product = (product << 4 ^ multiples[byte >> 4]) << 4 ^ multiples[byte & 15]
        return self._reduce(product)

    def square(self, f: int) -> int:
        """Squaring sends z^i to z^2i, and so does reading the binary digits in base 4."""
        return self._reduce(int(f"{f:b}", 4))

    def square_root(self, f: int) -> int:
        for _ in range(self.m - 1):
            f = self.square(f)
        return f

    def solve_quadratic(self, c: int) -> int | None:
        """A root of t² + t = c, or None."""
        if self.m % 2:
            t = c  # Its half-trace.
            for _ in range(self.m // 2):
                t = self.square(self.square(t)) ^ c
        else:  # Hilbert's theorem 90: the sum of (c + c² + … + c^(2^(i-1)))·τ^(2^i), if Tr τ = 1.
            tau = next(1 << power for power in range(self.m) if self._trace(1 << power))
            t = partial_trace = 0
            for _ in range(self.m - 1):
                partial_trace, tau = self.square(partial_trace) ^ c, self.square(tau)
                t ^= self.multiply(partial_trace, tau)
        return t if self.square(t) ^ t == c else None

    def _trace(self, f: int) -> int:
        total = 0
        for _ in range(self.m):
            total = self.square(total) ^ f
        return total

    def euclid_inverse(self, f: int) -> int:
        """Basold's algorithm 2.4, extended. Throughout, u·f = a and v·f = b."""
        a, b, u, v = _invertible(f), self.polynomial, 1, 0
        while a != 1:
            shift = a.bit_length() - b.bit_length()
            if shift < 0:
                a, b, u, v, shift = b, a, v, u, -shift
            a, u = a ^ b << shift, u ^ v << shift
        return u

    def stein_states(self, f: int) -> Iterator[tuple[int, int, int, int]]:
        """(a, b, u, v) at each clock tick of the state machine in Basold's figure 2.2.

        It is his algorithm 2.11, with the two branches of its addition put right.
        """
        a, b, u, v = _invertible(f), self.polynomial, 1, 0
        yield a, b, u, v
        while a != 1:
            if a & b & 1:
                if a.bit_length() < b.bit_length():
                    b, v = a ^ b, u ^ v
                else:
                    a, u = a ^ b, u ^ v
            else:
                if not a & 1:
                    a, u = a >> 1, self._halve(u)
                if not b & 1:
                    b, v = b >> 1, self._halve(v)
            yield a, b, u, v

    def stein_inverse(self, f: int) -> int:
        """Needs only shifts by one place, which suits hardware."""
        *_, (_, _, u, _) = self.stein_states(f)
        return u

    def _halve(self, f: int) -> int:
        return (f ^ self.polynomial if f & 1 else f) >> 1


def _invertible(f: int) -> int:
    if f == 0:
        raise InvalidInput("zero has no inverse", hint="divide by a nonzero element")
    return f


class Element:
    """A member of a field, with the operators that the point formulas are written in."""

    __slots__ = ("bits", "field")

    def __init__(self, field: BinaryField, bits: int) -> None:
        self.field, self.bits = field, bits

    def __add__(self, other: Element) -> Element:
        return Element(self.field, self.bits ^ other.bits)

    def __mul__(self, other: Element) -> Element:
        if other is self:
            return Element(self.field, self.field.square(self.bits))
        return Element(self.field, self.field.multiply(*sorted((self.bits, other.bits))))

    def __truediv__(self, other: Element) -> Element:
        return self * Element(self.field, self.field.euclid_inverse(other.bits))
