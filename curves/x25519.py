"""X25519 (RFC 7748), for exchanging keys with other software. The messenger does not use it."""

from __future__ import annotations

import secrets

from ecmsg.curves.curve import Point
from ecmsg.curves.ecdsa import Signature
from ecmsg.curves.keys import PrivateKey, PublicKey
from ecmsg.curves.modular import is_square, random_unit
from ecmsg.curves.multiply import multiply_generator
from ecmsg.curves.named import get_curve
from ecmsg.curves.projective import blinded_inverses
from ecmsg.errors import InvalidKey

_CURVE = get_curve("Curve25519")
_A, _A24 = 486662, 121665
_BYTES = 32
_BLIND_BITS = 192  # Both group orders have a run of 127 equal bits, which the blind must span.


def x25519(scalar: bytes, u: bytes) -> bytes:
    """The function of RFC 7748, 5, in its little-endian strings. `u` may lie on the twist.

    A `u` of small order gives 32 zero bytes, which a key agreement must refuse.
    """
    p = _CURVE.field_size
    x1 = _decode_u(u)
    points = _CURVE.cofactor * _CURVE.order
    if not is_square(((x1 + _A) * x1 + 1) * x1, p):
        points = 2 * p + 2 - points
    k = _clamp(scalar) + points * (secrets.randbits(_BLIND_BITS) | 1 << _BLIND_BITS)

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
    return (x2 * blinded_inverses([z2], p)[0] % p).to_bytes(_BYTES, "little")


def _little_endian(data: bytes) -> int:
    if len(data) != _BYTES:
        raise InvalidKey(
            f"an X25519 key has {_BYTES} bytes, not {len(data)}", hint="check that it is complete"
        )
    return int.from_bytes(data, "little") & ((1 << 255) - 1)


def _clamp(scalar: bytes) -> int:
    return _little_endian(scalar) & ~7 | 1 << 254


def _decode_u(u: bytes) -> int:
    return _little_endian(u) % _CURVE.field_size


class X25519PublicKey(PublicKey):
    """Only u is stored, so y is the even one of its two values."""

    def __init__(self, raw: bytes) -> None:
        point = _CURVE.decode_point(b"\x02" + _decode_u(raw).to_bytes(_BYTES))
        super().__init__(_CURVE, *point.finite)

    @property
    def raw(self) -> bytes:
        return self.x.to_bytes(_BYTES, "little")

    def verify_digest(self, signature: Signature, digest: bytes, hash: str = "sha512") -> None:
        raise _only_for_agreement()


class X25519PrivateKey(PrivateKey):
    """What `PrivateKey.load` gives for an X25519 key file (RFC 8410)."""

    def __init__(self, raw: bytes) -> None:
        super().__init__(_CURVE, _clamp(raw) % _CURVE.order)
        self._raw = raw

    @classmethod
    def random(cls) -> X25519PrivateKey:
        return cls(secrets.token_bytes(_BYTES))

    def export_raw(self) -> bytes:
        return self._raw

    def _derive_public_key(self) -> X25519PublicKey:
        return X25519PublicKey(multiply_generator(_CURVE, self._d).x.to_bytes(_BYTES, "little"))

    def exchange(self, peer: PublicKey | Point) -> bytes:
        """RFC 7748, 6.1."""
        if not isinstance(peer, X25519PublicKey):
            raise InvalidKey(
                "an X25519 key agrees only with another X25519 key",
                hint="both sides must use the same kind of key",
            )
        return x25519(self._raw, peer.raw)

    def sign_digest(
        self, digest: bytes, hash: str = "sha512", *, deterministic: bool = False
    ) -> Signature:
        raise _only_for_agreement()


def _only_for_agreement() -> InvalidKey:
    return InvalidKey(
        "an X25519 key is for key agreement, not signatures",
        hint="make a signing key with: ecmsg key generate",
    )
