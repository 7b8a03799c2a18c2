"""Key pairs. To hold a key is to know that it was validated.

The messenger needs neither key files nor X25519, so those modules are imported when called for.
"""

from __future__ import annotations

import secrets
from typing import Literal

from ecmsg.curves import ecdsa
from ecmsg.curves.arguments import as_bytes, as_curve
from ecmsg.curves.curve import Curve, Point
from ecmsg.curves.ecdsa import Signature
from ecmsg.curves.hashes import (
    OTHER_DEFAULT,
    Hash,
    checked_hash_name,
    digest_of,
    hash_name,
    made_with_other_hash,
)
from ecmsg.curves.modular import random_unit
from ecmsg.curves.multiply import Multiples, multiply_generator, multiply_with_cofactor
from ecmsg.curves.stored import StoredKey, damaged, wrong_half
from ecmsg.curves.subgroup import has_prime_order
from ecmsg.errors import InvalidKey, InvalidPoint, InvalidSignature

_HEDGE_BYTES = 32
_X25519_BYTES = 32


class PublicKey:
    """A point of order n. Keep the object: it verifies faster the more it is used."""

    def __init__(self, curve: Curve, x: int, y: int) -> None:
        """Full validation (SEC 1, 3.2.2.1)."""
        point = as_curve(curve).point(x, y)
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
        """From a SEC 1 point, compressed or not, or from `raw`."""
        size, data = as_curve(curve).field_bytes, as_bytes(data, "the public key")
        if len(data) == 2 * size != 1 + size:
            data = b"\x04" + data
        return PublicKey(curve, *curve.decode_point(data).finite)

    def to_bytes(self, *, compressed: bool = True) -> bytes:
        return self.point.to_bytes(compressed=compressed)

    @property
    def raw(self) -> bytes:
        """x then y, each as wide as the field."""
        return self.to_bytes(compressed=False)[1:]

    @staticmethod
    def recover(
        curve: Curve, signature: Signature | bytes, data: bytes, hash: Hash = "sha512"
    ) -> list[PublicKey]:
        """Every key under which the signature is valid: two, as a rule.

        Nearly any signature is valid under some key, so this proves nothing by itself.
        """
        return PublicKey.recover_digest(curve, signature, digest_of(data, hash), hash)

    @staticmethod
    def recover_digest(
        curve: Curve, signature: Signature | bytes, digest: bytes, hash: Hash = "sha512"
    ) -> list[PublicKey]:
        """As `recover`, for data that the caller has hashed."""
        checked_hash_name(hash, digest)
        e = ecdsa.message_scalar(as_curve(curve), digest)
        points = ecdsa.signers(curve, e, ecdsa.as_signature(curve, signature))
        if keys := [PublicKey(curve, *point.finite) for point in points]:
            return keys
        raise InvalidSignature(
            f"no key on {curve.name} makes this signature",
            hint="check that it is complete and was made on this curve",
        )

    @staticmethod
    def load(data: bytes | str) -> PublicKey:
        """From a public key or a certificate in PEM or DER, or from OpenSSH's line.

        Of a certificate it takes the key, and checks nothing else.
        """
        key = load_key(data)
        if not isinstance(key, PublicKey):
            raise wrong_half("private", "PrivateKey.load(…).public_key")
        return key

    def export(self, encoding: Literal["pem", "der"] = "pem", *, compressed: bool = False) -> bytes:
        from ecmsg.curves.keyfiles import public_key_file

        return public_key_file(self._stored(compressed), encoding)

    def _stored(self, compressed: bool) -> StoredKey:
        return StoredKey(self.curve, public=self.to_bytes(compressed=compressed))

    def precompute(self) -> None:
        """Reach full verification speed now, rather than over some hundreds of uses."""
        self._multiples.grow_fully()

    def verify(self, signature: Signature | bytes, data: bytes, hash: Hash = "sha512") -> None:
        """Raises InvalidSignature unless this key signed `data`. Bytes are DER, or r then s."""
        try:
            self.verify_digest(signature, digest_of(data, hash), hash)
        except InvalidSignature:
            tried = hash_name(hash)
            other = OTHER_DEFAULT.get(tried)
            if other and self._signed(signature, digest_of(data, other)):
                raise made_with_other_hash(tried, f'hash="{other}"') from None
            raise

    def verify_digest(
        self, signature: Signature | bytes, digest: bytes, hash: Hash = "sha512"
    ) -> None:
        """As `verify`, for data that the caller has hashed."""
        checked_hash_name(hash, digest)
        if not self._signed(signature, digest):
            raise InvalidSignature(
                "the signature does not match",
                hint="the data has changed, or it was signed with another key or hash",
            )

    def _signed(self, signature: Signature | bytes, digest: bytes) -> bool:
        e = ecdsa.message_scalar(self.curve, digest)
        return ecdsa.is_valid(self._multiples, e, ecdsa.as_signature(self.curve, signature))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PublicKey) and self.point == other.point

    def __hash__(self) -> int:
        return hash(self.point)

    def __repr__(self) -> str:
        return f"<PublicKey {self.to_bytes().hex()} on {self.curve.name}>"


class PrivateKey:
    """A secret scalar d in 1..n-1. Only the `export` methods give it out."""

    def __init__(self, curve: Curve, d: int) -> None:
        if not hasattr(d, "__index__"):
            raise InvalidKey(
                f"a private key is a number, not {type(d).__name__}",
                hint="for bytes use PrivateKey.from_scalar, and for a key file PrivateKey.load",
            )
        if not 0 < d < as_curve(curve).order:
            raise InvalidKey(
                f"the private key is out of range for {curve.name}",
                hint="it must be at least 1 and less than the curve's order",
            )
        self.curve, self._d = curve, d
        self._public_key: PublicKey | None = None

    @staticmethod
    def generate(curve: Curve) -> PrivateKey:
        return PrivateKey(curve, random_unit(as_curve(curve).order))

    @staticmethod
    def from_scalar(curve: Curve, data: bytes) -> PrivateKey:
        if as_curve(curve).order_bytes != len(as_bytes(data, "the private key")):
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
        key = load_key(data, passphrase, prefer_private=True)
        if not isinstance(key, PrivateKey):
            raise wrong_half("public", "PublicKey.load")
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

    def sign(
        self,
        data: bytes,
        hash: Hash = "sha512",
        *,
        deterministic: bool = False,
        low_s: bool = False,
    ) -> Signature:
        """ECDSA. The nonce mixes key, message and fresh randomness, so either source may fail.

        `deterministic` leaves out the randomness, which gives RFC 6979's signature. `low_s` keeps
        s at or below n/2, as Bitcoin and Ethereum demand.
        """
        digest = digest_of(data, hash)
        return self.sign_digest(digest, hash, deterministic=deterministic, low_s=low_s)

    def sign_digest(
        self,
        digest: bytes,
        hash: Hash = "sha512",
        *,
        deterministic: bool = False,
        low_s: bool = False,
    ) -> Signature:
        """As `sign`, for data that the caller has hashed."""
        hedge = b"" if deterministic else secrets.token_bytes(_HEDGE_BYTES)
        signature = ecdsa.sign(self.curve, self._d, digest, checked_hash_name(hash, digest), hedge)
        return signature.with_low_s(self.curve) if low_s else signature

    def exchange(self, peer: PublicKey | Point) -> bytes:
        """Cofactor ECDH (SEC 1, 3.3.2): the x of h·d·Q. Derive keys from it; it is not uniform."""
        return self.shared_point(peer).x.to_bytes(self.curve.field_bytes)

    def shared_point(self, peer: PublicKey | Point) -> Point:
        """h·d·Q. Q may be any point of the curve, since h removes what is outside the subgroup."""
        point = peer.point if isinstance(peer, PublicKey) else peer
        if not isinstance(point, Point):
            raise InvalidKey(
                f"the peer must be a PublicKey, not {type(peer).__name__}",
                hint="use its .public_key, PublicKey.from_bytes or PublicKey.load",
            )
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
        from ecmsg.curves.ladder import CURVE, decode_u

        point = CURVE.decode_point(b"\x02" + decode_u(raw).to_bytes(_X25519_BYTES))
        super().__init__(CURVE, *point.finite)

    @property
    def raw(self) -> bytes:
        return self.x.to_bytes(_X25519_BYTES, "little")

    def _stored(self, compressed: bool) -> StoredKey:
        return StoredKey("X25519", public=self.raw)

    def verify_digest(
        self, signature: Signature | bytes, digest: bytes, hash: Hash = "sha512"
    ) -> None:
        raise _only_for_agreement()


class X25519PrivateKey(PrivateKey):
    """What `PrivateKey.load` gives for an X25519 key file (RFC 8410)."""

    def __init__(self, raw: bytes) -> None:
        from ecmsg.curves.ladder import CURVE, clamp

        super().__init__(CURVE, clamp(raw) % CURVE.order)
        self._raw = raw

    @classmethod
    def random(cls) -> X25519PrivateKey:
        return cls(secrets.token_bytes(_X25519_BYTES))

    def export_raw(self) -> bytes:
        return self._raw

    def _stored(self) -> StoredKey:
        return StoredKey("X25519", secret=self._raw)

    def _derive_public_key(self) -> X25519PublicKey:
        u = multiply_generator(self.curve, self._d).x
        return X25519PublicKey(u.to_bytes(_X25519_BYTES, "little"))

    def exchange(self, peer: PublicKey | Point) -> bytes:
        """RFC 7748, 6.1."""
        from ecmsg.curves.ladder import x25519

        if not isinstance(peer, X25519PublicKey):
            raise InvalidKey(
                "an X25519 key agrees only with another X25519 key",
                hint="both sides must use the same kind of key",
            )
        return x25519(self._raw, peer.raw)

    def sign_digest(
        self,
        digest: bytes,
        hash: Hash = "sha512",
        *,
        deterministic: bool = False,
        low_s: bool = False,
    ) -> Signature:
        raise _only_for_agreement()


def _only_for_agreement() -> InvalidKey:
    return InvalidKey(
        "an X25519 key is for key agreement, not signatures",
        hint="make a signing key with: ecmsg key generate",
    )


def load_key(
    data: bytes | str, passphrase: str | None = None, *, prefer_private: bool = False
) -> PrivateKey | PublicKey:
    from ecmsg.curves.keyfiles import read

    return key_from(read(data, passphrase, prefer_private=prefer_private))


def key_from(stored: StoredKey) -> PrivateKey | PublicKey:
    kind, secret, public = stored.kind, stored.secret, stored.public
    if kind == "Ed25519":
        raise InvalidKey(
            "this is an Ed25519 key, not a key for ECDSA or ECDH",
            hint=f"use Ed25519{'Public' if secret is None else 'Private'}Key.load",
        )
    if not isinstance(kind, Curve):
        return X25519PublicKey(public or b"") if secret is None else X25519PrivateKey(secret)
    if secret is None:
        return PublicKey(kind, *kind.decode_point(public or b"").finite)
    key = PrivateKey(kind, int.from_bytes(secret))
    if public not in (None, key.public_key.to_bytes(), key.public_key.to_bytes(compressed=False)):
        raise damaged()
    return key
