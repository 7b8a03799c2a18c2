"""ECDSA (SEC 1, 4.1), with the nonces of RFC 6979."""

import contextlib
import hmac
from collections.abc import Iterator
from itertools import islice
from operator import index
from typing import NamedTuple, Self

from ecmsg.curves.arguments import as_bytes, as_curve
from ecmsg.curves.curve import Curve, Point
from ecmsg.curves.modular import random_unit
from ecmsg.curves.multiply import Multiples, combine_public_scalars, multiply_generator
from ecmsg.curves.subgroup import has_prime_order
from ecmsg.errors import InvalidCurve, InvalidSignature

_MAX_NONCES = 256  # On a curve of a few points, every nonce can give r = 0 or s = 0.
_MAX_RECOVERY_COFACTOR = 1024  # Recovery tries about h values of x.


class Signature(NamedTuple):
    r: int
    s: int

    def to_bytes(self, curve: Curve) -> bytes:
        """r then s, each as wide as the curve's order."""
        if not all(0 <= part < 1 << 8 * as_curve(curve).order_bytes for part in self):
            raise InvalidSignature(
                f"the signature does not fit {curve.name}", hint="name the curve that made it"
            )
        return self.r.to_bytes(curve.order_bytes) + self.s.to_bytes(curve.order_bytes)

    @classmethod
    def from_bytes(cls, curve: Curve, data: bytes) -> Self:
        size, data = as_curve(curve).order_bytes, as_bytes(data, "the signature")
        if len(data) != 2 * size:
            raise InvalidSignature(
                f"a signature on {curve.name} has {2 * size} bytes, not {len(data)}",
                hint="if it is DER, use Signature.from_der"
                if data.startswith(b"\x30")
                else "check that it is complete and was made on this curve",
            )
        return cls(int.from_bytes(data[:size]), int.from_bytes(data[size:]))

    def to_der(self) -> bytes:
        from ecmsg.curves.keyfiles import signature_der

        return signature_der(self.r, self.s)

    @staticmethod
    def from_der(data: bytes) -> "Signature":
        from ecmsg.curves.keyfiles import signature_from_der

        return Signature(*signature_from_der(as_bytes(data, "the signature")))

    def with_low_s(self, curve: Curve) -> "Signature":
        """Of (r, s) and (r, n - s), which are valid together, the one with the smaller s."""
        n = as_curve(curve).order
        return Signature(self.r, n - self.s) if n // 2 < self.s < n else self


def as_signature(curve: Curve, given: object) -> Signature:
    """From the pair (r, s), from r and s at fixed width, or from DER."""
    if isinstance(given, tuple | list) and len(given) == 2:
        with contextlib.suppress(TypeError):
            return Signature(*map(index, given))
    data = as_bytes(given, "the signature")
    if len(data) == 2 * curve.order_bytes:  # On a named curve, DER is some bytes longer.
        return Signature.from_bytes(curve, data)
    return Signature.from_der(data)


def message_scalar(curve: Curve, digest: bytes) -> int:
    """e: the leftmost bits of the digest, as many as n has. It may exceed n."""
    return int.from_bytes(digest) >> max(0, 8 * len(digest) - curve.order.bit_length())


def nonces(curve: Curve, d: int, digest: bytes, hash: str, extra: bytes = b"") -> Iterator[int]:
    """The candidates for k of RFC 6979, 3.2. `extra` is the additional data of its 3.6."""
    n, size = curve.order, curve.order_bytes
    seed = d.to_bytes(size) + (message_scalar(curve, digest) % n).to_bytes(size) + extra
    K, V = bytes(len(digest)), b"\x01" * len(digest)
    for separator in (b"\x00", b"\x01"):
        K = hmac.digest(K, V + separator + seed, hash)
        V = hmac.digest(K, V, hash)
    while True:
        T = b""
        while len(T) < size:
            V = hmac.digest(K, V, hash)
            T += V
        k = message_scalar(curve, T)
        if 0 < k < n:
            yield k
        K = hmac.digest(K, V + b"\x00", hash)
        V = hmac.digest(K, V, hash)


def sign_with_nonce(curve: Curve, d: int, e: int, k: int) -> Signature | None:
    """SEC 1, 4.1.3; None if this k will not do. A known or repeated k gives away d."""
    n = curve.order
    r = multiply_generator(curve, k).x % n
    # s = (e + r·d)/k. The mask cancels, and hides k from the inversion and d from the product.
    mask = random_unit(n)
    s = pow(mask * k % n, -1, n) * (mask * e + mask * d % n * r) % n
    return Signature(r, s) if r and s else None


def sign(curve: Curve, d: int, digest: bytes, hash: str, hedge: bytes) -> Signature:
    e = message_scalar(curve, digest)
    for k in islice(nonces(curve, d, digest, hash, hedge), _MAX_NONCES):
        if signature := sign_with_nonce(curve, d, e, k):
            return signature
    raise InvalidCurve(
        f"no nonce signs this message on {curve.name}", hint="use a curve with a larger order"
    )


def is_valid(public: Multiples, e: int, signature: Signature) -> bool:
    """SEC 1, 4.1.4."""
    curve, (r, s) = public.curve, signature
    n = curve.order
    if not (0 < r < n and 0 < s < n):
        return False
    w = pow(s, -1, n)
    R = combine_public_scalars(e * w % n, r * w % n, public)
    return not R.is_infinity and R.x % n == r


def signers(curve: Curve, e: int, signature: Signature) -> Iterator[Point]:
    """Every public key under which the signature is valid (SEC 1, 4.1.6): Q = (s·R - e·G)/r."""
    n, (r, s) = curve.order, signature
    if curve.cofactor > _MAX_RECOVERY_COFACTOR:
        raise InvalidCurve(
            f"too many keys fit one signature on {curve.name}",
            hint="use a curve with a small cofactor",
        )
    if not (0 < r < n and 0 < s < n):
        return
    w = pow(r, -1, n)
    for x in range(r, curve.field_size, n):
        y = curve.solve_y(x)
        if y is None or not has_prime_order(Point(curve, (x, y))):
            continue
        for R in sorted([(x, y), curve.negate((x, y))], key=curve.y_bit):
            Q = combine_public_scalars(-e * w % n, s * w % n, Multiples(Point(curve, R)))
            if not Q.is_infinity:
                yield Q
