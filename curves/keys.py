"""Key pairs. To hold a key is to know that it was validated.

Key files need pycryptodome, which is slow to import, so their methods import it when called.
"""

from __future__ import annotations

import secrets
from typing import Literal

from ecmsg.curves import ecdsa, ladder
from ecmsg.curves.curve import Curve, Point
from ecmsg.curves.ecdsa import Signature
from ecmsg.curves.hashes import checked_hash_name, digest_of
from ecmsg.curves.modular import random_unit
from ecmsg.curves.multiply import Multiples, multiply_generator, multiply_with_cofactor
from ecmsg.curves.stored import StoredKey, damaged
from ecmsg.curves.subgroup import has_prime_order
from ecmsg.errors import InvalidKey, InvalidPoint, InvalidSignature

_HEDGE_BYTES = 32


class PublicKey:
    """A point of order n. Keep the object: it verifies faster the more it is used."""

    def __init__(self, curve: Curve, x: int, y: int) -> None:
        """Full validation (SEC 1, 3.2.2.1)."""
        point = curve.point(x, y)
        if not has_prime_order(point):
            raise InvalidPoint(
                f"the point is on {curve.name}, but is not a multiple of its generator",
                hint="no key pair has such a public key; ask its owner for it again",
            )
        self._adopt(point)

    def _adopt(self, point: Point) -> None:
        self.point, self.curve, self.x, self.y = point, point.curve, point.x, point.y
        self._multiples = Multiples(point)

    @staticmethod
    def from_bytes(curve: Curve, data: bytes) -> PublicKey:
        """From a SEC 1 point, compressed or not."""
        return PublicKey(curve, *curve.decode_point(data).finite)

    def to_bytes(self, *, compressed: bool = True) -> bytes:
        return self.point.to_bytes(compressed=compressed)

    @staticmethod
    def load(data: bytes | str) -> PublicKey:
        """From a SubjectPublicKeyInfo in PEM or DER."""
        key = load_key(data)
        if not isinstance(key, PublicKey):
            raise InvalidKey("this is a private key", hint="use PrivateKey.load(…).public_key")
        return key

    def export(self, encoding: Literal["pem", "der"] = "pem", *, compressed: bool = False) -> bytes:
        from ecmsg.curves.keyfiles import public_key_file

        return public_key_file(self._stored(compressed), encoding)

    def _stored(self, compressed: bool) -> StoredKey:
        return StoredKey(self.curve, public=self.to_bytes(compressed=compressed))

    def precompute(self) -> None:
        """Reach full verification speed now, rather than over some hundreds of uses."""
        self._multiples.grow_fully()

    def verify(self, signature: Signature, data: bytes, hash: str = "sha512") -> None:
        """Raises InvalidSignature unless this key signed `data`."""
        self.verify_digest(signature, digest_of(data, hash), hash)

    def verify_digest(self, signature: Signature, digest: bytes, hash: str = "sha512") -> None:
        """As `verify`, for data that the caller has hashed."""
        checked_hash_name(hash, digest)
        if not ecdsa.is_valid(self._multiples, ecdsa.message_scalar(self.curve, digest), signature):
            raise InvalidSignature(
                "the signature does not match",
                hint="the data has changed, or it was signed with another key or hash",
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PublicKey) and self.point == other.point

    def __hash__(self) -> int:
        return hash(self.point)

    def __repr__(self) -> str:
        return f"<PublicKey {self.to_bytes().hex()} on {self.curve.name}>"


class PrivateKey:
    """A secret scalar d in 1..n-1. Only the `export` methods give it out."""

    def __init__(self, curve: Curve, d: int) -> None:
        if not 0 < d < curve.order:
            raise InvalidKey(
                f"the private key is out of range for {curve.name}",
                hint="it must be at least 1 and less than the curve's order",
            )
        self.curve, self._d = curve, d
        self._public_key: PublicKey | None = None

    @staticmethod
    def generate(curve: Curve) -> PrivateKey:
        return PrivateKey(curve, random_unit(curve.order))

    @staticmethod
    def from_scalar(curve: Curve, data: bytes) -> PrivateKey:
        if len(data) != curve.order_bytes:
            raise InvalidKey(
                f"a private key on {curve.name} has {curve.order_bytes} bytes, not {len(data)}",
                hint="check that it is complete and was made for this curve",
            )
        return PrivateKey(curve, int.from_bytes(data))

    def export_scalar(self) -> bytes:
        """The secret d, big-endian and as wide as the curve's order."""
        return self._d.to_bytes(self.curve.order_bytes)

    @staticmethod
    def load(data: bytes | str, passphrase: str | None = None) -> PrivateKey:
        """From PKCS#8 or SEC 1, in PEM or DER."""
        key = load_key(data, passphrase)
        if not isinstance(key, PrivateKey):
            raise InvalidKey("this is a public key", hint="use PublicKey.load")
        return key

    def export(
        self,
        encoding: Literal["pem", "der"] = "pem",
        *,
        format: Literal["pkcs8", "sec1"] = "pkcs8",
        passphrase: str | None = None,
    ) -> bytes:
        """The secret as a key file, in the clear unless there is a passphrase."""
        from ecmsg.curves.keyfiles import private_key_file

        return private_key_file(self._stored(), encoding, format, passphrase)

    def _stored(self) -> StoredKey:
        point = self.public_key.to_bytes(compressed=False)
        return StoredKey(self.curve, self.export_scalar(), point)

    @property
    def public_key(self) -> PublicKey:
        # Not cached_property: on Python 3.11 it holds a lock that a fork could inherit.
        if self._public_key is None:
            self._public_key = self._derive_public_key()
        return self._public_key

    def _derive_public_key(self) -> PublicKey:
        public = PublicKey.__new__(PublicKey)  # A multiple of G needs no validation.
        public._adopt(multiply_generator(self.curve, self._d))
        return public

    def sign(self, data: bytes, hash: str = "sha512", *, deterministic: bool = False) -> Signature:
        """ECDSA. The nonce mixes key, message and fresh randomness, so either source may fail.

        `deterministic` leaves out the randomness, which gives RFC 6979's signature.
        """
        return self.sign_digest(digest_of(data, hash), hash, deterministic=deterministic)

    def sign_digest(
        self, digest: bytes, hash: str = "sha512", *, deterministic: bool = False
    ) -> Signature:
        """As `sign`, for data that the caller has hashed."""
        hedge = b"" if deterministic else secrets.token_bytes(_HEDGE_BYTES)
        return ecdsa.sign(self.curve, self._d, digest, checked_hash_name(hash, digest), hedge)

    def exchange(self, peer: PublicKey | Point) -> bytes:
        """Cofactor ECDH (SEC 1, 3.3.2): the x of h·d·Q. Derive keys from it; it is not uniform."""
        return self.shared_point(peer).x.to_bytes(self.curve.field_bytes)

    def shared_point(self, peer: PublicKey | Point) -> Point:
        """h·d·Q. Q may be any point of the curve, since h removes what is outside the subgroup."""
        point = peer.point if isinstance(peer, PublicKey) else peer
        point.require_curve(self.curve)
        # Point's constructor does not check, and a point of another curve would draw out d.
        shared = multiply_with_cofactor(self._d, self.curve.point(*point.finite))
        if shared.is_infinity:
            raise InvalidPoint(
                "the peer's point has small order, so the shared secret would be no secret",
                hint="no key pair has such a public key; ask its owner for it again",
            )
        return shared

    def __repr__(self) -> str:
        return f"<PrivateKey on {self.curve.name}>"


class X25519PublicKey(PublicKey):
    """Only u is stored, so y is the even one of its two values."""

    def __init__(self, raw: bytes) -> None:
        point = ladder.CURVE.decode_point(b"\x02" + ladder.decode_u(raw).to_bytes(ladder.KEY_BYTES))
        super().__init__(ladder.CURVE, *point.finite)

    @property
    def raw(self) -> bytes:
        return self.x.to_bytes(ladder.KEY_BYTES, "little")

    def _stored(self, compressed: bool) -> StoredKey:
        return StoredKey("X25519", public=self.raw)

    def verify_digest(self, signature: Signature, digest: bytes, hash: str = "sha512") -> None:
        raise _only_for_agreement()


class X25519PrivateKey(PrivateKey):
    """What `PrivateKey.load` gives for an X25519 key file (RFC 8410)."""

    def __init__(self, raw: bytes) -> None:
        super().__init__(ladder.CURVE, ladder.clamp(raw) % ladder.CURVE.order)
        self._raw = raw

    @classmethod
    def random(cls) -> X25519PrivateKey:
        return cls(secrets.token_bytes(ladder.KEY_BYTES))

    def export_raw(self) -> bytes:
        return self._raw

    def _stored(self) -> StoredKey:
        return StoredKey("X25519", secret=self._raw)

    def _derive_public_key(self) -> X25519PublicKey:
        u = multiply_generator(self.curve, self._d).x
        return X25519PublicKey(u.to_bytes(ladder.KEY_BYTES, "little"))

    def exchange(self, peer: PublicKey | Point) -> bytes:
        """RFC 7748, 6.1."""
        if not isinstance(peer, X25519PublicKey):
            raise InvalidKey(
                "an X25519 key agrees only with another X25519 key",
                hint="both sides must use the same kind of key",
            )
        return ladder.x25519(self._raw, peer.raw)

    def sign_digest(
        self, digest: bytes, hash: str = "sha512", *, deterministic: bool = False
    ) -> Signature:
        raise _only_for_agreement()


def _only_for_agreement() -> InvalidKey:
    return InvalidKey(
        "an X25519 key is for key agreement, not signatures",
        hint="make a signing key with: ecmsg key generate",
    )


def load_key(data: bytes | str, passphrase: str | None = None) -> PrivateKey | PublicKey:
    """The key in a PEM or DER file."""
    from ecmsg.curves.keyfiles import read

    kind, secret, public = read(data, passphrase)
    if not isinstance(kind, Curve):
        return X25519PublicKey(public or b"") if secret is None else X25519PrivateKey(secret)
    if secret is None:
        return PublicKey.from_bytes(kind, public or b"")
    key = PrivateKey(kind, int.from_bytes(secret))
    if public not in (None, key.public_key.to_bytes(), key.public_key.to_bytes(compressed=False)):
        raise damaged()
    return key
