"""The X25519 function (RFC 7748), on a blinded Montgomery ladder."""

import secrets

from ecmsg.curves.arguments import as_bytes
from ecmsg.curves.modular import is_square, random_unit
from ecmsg.curves.named import get_curve
from ecmsg.curves.projective import blinded_inverses
from ecmsg.errors import InvalidKey

CURVE = get_curve("Curve25519")
_A, _A24 = 486662, 121665
KEY_BYTES = 32
_BLIND_BITS = 192  # Both group orders have a run of 127 equal bits, which the blind must span.


def x25519(scalar: bytes, u: bytes) -> bytes:
    """The function of RFC 7748, 5, in its little-endian strings. `u` may lie on the twist.

    A `u` of small order gives 32 zero bytes, which a key agreement must refuse.
    """
    p = CURVE.field_size
    x1 = decode_u(u)
    points = CURVE.cofactor * CURVE.order
    if not is_square(((x1 + _A) * x1 + 1) * x1, p):
        points = 2 * p + 2 - points
    k = clamp(scalar) + points * (secrets.randbits(_BLIND_BITS) | 1 << _BLIND_BITS)

    x2, z2, z3 = random_unit(p), 0, random_unit(p)
    x3, swap = x1 * z3 % p, "0"
    for bit in f"{k:b}":
        if bit != swap:  # The blind makes these bits random.
            x2, z2, x3, z3, swap = x3, z3, x2, z2, bit
        A, B, C, D = x2 + z2, x2 - z2, x3 + z3, x3 - z3
        AA, BB, DA, CB = A * A % p, B * B % p, D * A % p, C * B % p
        E = AA - BB
        x3, z3 = (DA + CB) ** 2 % p, x1 * ((DA - CB) ** 2 % p) % p
        x2, z2 = AA * BB % p, E * (AA + _A24 * E) % p
    # k is even, so the last bit leaves the two points unswapped.
    return (x2 * blinded_inverses([z2], p)[0] % p).to_bytes(KEY_BYTES, "little")


def _little_endian(data: bytes) -> int:
    if len(as_bytes(data, "an X25519 key")) != KEY_BYTES:
        raise InvalidKey(
            f"an X25519 key has {KEY_BYTES} bytes, not {len(data)}",
            hint="check that it is complete",
        )
    return int.from_bytes(data, "little") & ((1 << 255) - 1)


def clamp(scalar: bytes) -> int:
    return _little_endian(scalar) & ~7 | 1 << 254


def decode_u(u: bytes) -> int:
    return _little_endian(u) % CURVE.field_size
