"""Key pairs. To hold a key is to know that it was validated."""

from __future__ import annotations

import secrets

from ecmsg.curves import ecdsa
from ecmsg.curves.curve import Curve, Point
from ecmsg.curves.ecdsa import Signature
from ecmsg.curves.hashes import digest_of, hash_name
from ecmsg.curves.modular import random_unit
from ecmsg.curves.multiply import multiply_generator, shared_x
from ecmsg.errors import InvalidKey, InvalidPoint, InvalidSignature


class PublicKey:
    """A point of order n."""

    def __init__(self, curve: Curve, x: int, y: int) -> None:
        self.curve, self.x, self.y = curve, x, y
        self.point = curve.point(x, y)
        if curve.cofactor > 1 and not (curve.order * self.point).is_infinity:
            raise InvalidPoint("the point is outside the subgroup")

    @classmethod
    def from_bytes(cls, curve: Curve, data: bytes) -> PublicKey:
        return cls(curve, *curve.decode_point(data).finite)

    def to_bytes(self, *, compressed: bool = True) -> bytes:
        return self.point.to_bytes(compressed=compressed)

    def verify(self, signature: Signature, data: bytes, hash: str = "sha512") -> None:
        e = ecdsa.message_scalar(self.curve, digest_of(data, hash))
        if not ecdsa.is_valid(self.point, e, signature):
            raise InvalidSignature("the signature does not match")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PublicKey) and self.point == other.point

    def __hash__(self) -> int:
        return hash(self.point)


class PrivateKey:
    """A secret scalar d in 1..n-1."""

    def __init__(self, curve: Curve, d: int) -> None:
        if not 0 < d < curve.order:
            raise InvalidKey("the private key is out of range")
        self.curve, self._d = curve, d
        self._public_key: PublicKey | None = None

    @classmethod
    def generate(cls, curve: Curve) -> PrivateKey:
        return cls(curve, random_unit(curve.order))

    @classmethod
    def from_scalar(cls, curve: Curve, data: bytes) -> PrivateKey:
        return cls(curve, int.from_bytes(data))

    def export_scalar(self) -> bytes:
        return self._d.to_bytes(self.curve.order_bytes)

    @property
    def public_key(self) -> PublicKey:
        if self._public_key is None:
            self._public_key = PublicKey(
                self.curve, *multiply_generator(self.curve, self._d).finite
            )
        return self._public_key

    def sign(self, data: bytes, hash: str = "sha512", *, deterministic: bool = False) -> Signature:
        digest = digest_of(data, hash)
        e = ecdsa.message_scalar(self.curve, digest)
        extra = b"" if deterministic else secrets.token_bytes(32)
        nonces = ecdsa.nonces(self.curve, self._d, digest, hash_name(hash), extra)
        return next(
            filter(None, (ecdsa.sign_with_nonce(self.curve, self._d, e, k) for k in nonces))
        )

    def exchange(self, peer: PublicKey | Point) -> bytes:
        point = peer.point if isinstance(peer, PublicKey) else peer
        point.require_curve(self.curve)
        x = shared_x(self._d, point)
        if x is None:
            raise InvalidPoint("the peer's point has small order")
        return x.to_bytes(self.curve.field_bytes)
