"""Arithmetic modulo a prime, as the textbooks give it."""

import secrets
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from ecmsg.errors import InvalidInput

_SMALL_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)
_MILLER_RABIN_ROUNDS = 40  # A composite survives each round with probability at most 1/4.


class EuclidStep(NamedTuple):
    """dividend = quotient·divisor + remainder, and divisor ≡ coefficient·value (mod modulus)."""

    dividend: int
    divisor: int
    quotient: int
    remainder: int
    coefficient: int


def euclid_steps(value: int, modulus: int) -> Iterator[EuclidStep]:
    """The divisions of the extended Euclidean algorithm. The last divisor is the gcd."""
    dividend, divisor = modulus, value % modulus
    previous, coefficient = 0, 1
    while divisor:
        quotient, remainder = divmod(dividend, divisor)
        yield EuclidStep(dividend, divisor, quotient, remainder, coefficient)
        dividend, divisor = divisor, remainder
        previous, coefficient = coefficient, previous - quotient * coefficient


def inverse(value: int, modulus: int) -> int:
    """1/value, by the extended Euclidean algorithm. Its time depends on `value`."""
    for step in euclid_steps(value, modulus):
        if step.divisor == 1:
            return step.coefficient % modulus
    raise InvalidInput(
        f"the value has no inverse modulo {modulus}", hint="it must share no factor with it"
    )


def is_square(value: int, p: int) -> bool:
    """Euler's criterion. Zero counts as a square."""
    return pow(value, (p - 1) // 2, p) != p - 1


def _split_twos(value: int) -> tuple[int, int]:
    """(q, m) with q odd and value = q·2^m."""
    m = (value & -value).bit_length() - 1
    return value >> m, m


def tonelli_shanks(value: int, p: int) -> int | None:
    """A square root of `value` modulo any odd prime, or None. The other root is its negative.

    Kultinov 2019, algorithm 15, with the search for z and the final update repaired.
    """
    if value % p == 0:
        return 0
    if not is_square(value, p):
        return None
    q, m = _split_twos(p - 1)
    z = next(z for z in count(2) if not is_square(z, p))
    c, root, t = pow(z, q, p), pow(value, (q + 1) // 2, p), pow(value, q, p)
    while t != 1:  # root² = t·value throughout, and the order of t falls in each round.
        i, power = 0, t
        while power != 1:
            i, power = i + 1, power * power % p
        b = pow(c, 1 << (m - i - 1), p)
        root, c, m = root * b % p, b * b % p, i
        t = t * c % p
    return root


def square_root(value: int, p: int) -> int | None:
    """As `tonelli_shanks`, in one exponentiation unless p ≡ 1 (mod 8)."""
    if p % 4 == 3:
        root = pow(value, (p + 1) // 4, p)
    elif p % 8 == 5:  # Atkin's method: i is a square root of -1.
        b = pow(2 * value, (p - 5) // 8, p)
        i = 2 * value * b * b % p
        root = value * b * (i - 1) % p
    else:
        return tonelli_shanks(value, p)
    return root if (root * root - value) % p == 0 else None


def is_prime(n: int) -> bool:
    """Miller-Rabin with random bases, so a composite cannot be built to pass."""
    if n < 2 or any(n % prime == 0 for prime in _SMALL_PRIMES):
        return n in _SMALL_PRIMES
    q, m = _split_twos(n - 1)

    def passes(base: int) -> bool:
        power = pow(base, q, n)
        if power == 1:
            return True
        for _ in range(m):
            if power == n - 1:
                return True
            power = power * power % n
        return False

    return all(passes(random_unit(n)) for _ in range(_MILLER_RABIN_ROUNDS))


def random_unit(modulus: int) -> int:
    """A uniform secret in 1..modulus-1."""
    return 1 + secrets.randbelow(modulus - 1)
