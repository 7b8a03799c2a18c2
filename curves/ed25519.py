"""Ed25519 (RFC 8032, 5.1), for exchanging signatures with other software.

Its curve is Curve25519 in twisted Edwards form, which is how Curve25519 is multiplied here anyway.
So the two share one hardened multiplication and one table, and only a point's encoding differs.
"""

from __future__ import annotations

import hashlib
import secrets
from typing import Literal

from ecmsg.curves.arguments import as_bytes
from ecmsg.curves.curve import Point
from ecmsg.curves.ladder import CURVE, KEY_BYTES, clamp
from ecmsg.curves.multiply import Multiples, combine_public_scalars, multiply_generator
from ecmsg.curves.projective import blinded_inverses
from ecmsg.curves.stored import StoredKey, wrong_half
from ecmsg.curves.subgroup import has_prime_order
from ecmsg.errors import InvalidKey, InvalidPoint, InvalidSignature

_P, _L = CURVE.field_size, CURVE.order
# The square root of -486664 with which Curve25519's generator maps to Ed25519's (RFC 7748, 4.1).
_C = 0x70D9120B9F5FF9442D84F723FC03B0813A5E2C2EB482E57D3391FB5500BA81E7
_SIGN_BIT = 1 << 255


def _encode(point: Point) -> bytes:
    """5.1.2: y, with the lowest bit of x on top, where x = c·u/v and y = (u - 1)/(u + 1)."""
    if point.affine is None:
        return (1).to_bytes(KEY_BYTES, "little")
    u, v = point.affine
    over_v, over_u_plus_1 = blinded_inverses([v, u + 1], _P)
    x, y = _C * u * over_v % _P, (u - 1) * over_u_plus_1 % _P
    return (y | (x & 1) << 255).to_bytes(KEY_BYTES, "little")


def _decode(raw: bytes) -> Point | None:
    """5.1.3, for points of order L alone. No key pair has any other."""
    x_is_odd, y = divmod(int.from_bytes(raw, "little"), _SIGN_BIT)
    if y >= _P or y == 1:
        return None
    u = (1 + y) * pow(1 - y, -1, _P) % _P
    v = CURVE.solve_y(u)
    if not v or not has_prime_order(point := Point(CURVE, (u, v))):
        return None
    return point if _C * u * pow(v, -1, _P) % _P & 1 == x_is_odd else -point


def _hash_to_scalar(*parts: bytes) -> int:
    digest = hashlib.sha512()
    for part in parts:
        digest.update(part)
    return int.from_bytes(digest.digest(), "little") % _L


def sign_with_nonce(s: int, r: int, A: bytes, data: bytes) -> bytes:
    """5.1.6 from step 3. A known r, or one r with two different A, gives away s."""
    R = _encode(multiply_generator(CURVE, r))
    k = _hash_to_scalar(R, A, data)
    mask = secrets.randbelow(_L)  # It cancels, and hides s from the product.
    S = (r + k * ((s + mask) % _L) + k * (_L - mask)) % _L
    return R + S.to_bytes(KEY_BYTES, "little")


def _key_bytes(raw: bytes) -> bytes:
    raw = as_bytes(raw, "an Ed25519 key")
    if len(raw) != KEY_BYTES:
        raise InvalidKey(
            f"an Ed25519 key has {KEY_BYTES} bytes, not {len(raw)}",
            hint="check that it is complete; for a key file, use load",
        )
    return raw


class Ed25519PublicKey:
    """A point of prime order. Keep the object: it verifies faster the more it is used."""

    def __init__(self, raw: bytes) -> None:
        raw = _key_bytes(raw)
        point = _decode(raw)
        if point is None:
            raise InvalidPoint(
                "these bytes are not an Ed25519 public key",
                hint="no key pair has such a public key; ask its owner for it again",
            )
        self._adopt(raw, point)

    def _adopt(self, raw: bytes, point: Point) -> None:
        self._raw, self._multiples = raw, Multiples(point)

    @property
    def raw(self) -> bytes:
        return self._raw

    @staticmethod
    def load(data: bytes | str) -> Ed25519PublicKey:
        """As `PublicKey.load`."""
        key = _load(data, None)
        if not isinstance(key, Ed25519PublicKey):
            raise wrong_half("private", "Ed25519PrivateKey.load(…).public_key")
        return key

    def export(self, encoding: Literal["pem", "der"] = "pem") -> bytes:
        from ecmsg.curves.keyfiles import public_key_file

        return public_key_file(StoredKey("Ed25519", public=self._raw), encoding)

    def precompute(self) -> None:
        """Reach full verification speed now, rather than over some hundreds of uses."""
        self._multiples.grow_fully()

    def verify(self, signature: bytes, data: bytes) -> None:
        """Raises InvalidSignature unless this key signed `data`: 5.1.7, as R = S·B - k·A."""
        signature, data = as_bytes(signature, "the signature"), as_bytes(data, "the data")
        if len(signature) != 2 * KEY_BYTES:
            raise InvalidSignature(
                f"an Ed25519 signature has {2 * KEY_BYTES} bytes, not {len(signature)}",
                hint="check that it is complete, and comes before the data",
            )
        R, S = signature[:KEY_BYTES], int.from_bytes(signature[KEY_BYTES:], "little")
        k = _hash_to_scalar(R, self._raw, data)
        if S >= _L or _encode(combine_public_scalars(S, -k % _L, self._multiples)) != R:
            raise InvalidSignature(
                "the signature does not match",
                hint="the data has changed, or it was signed with another key",
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ed25519PublicKey) and self._raw == other._raw

    def __hash__(self) -> int:
        return hash(self._raw)

    def __repr__(self) -> str:
        return f"<Ed25519PublicKey {self._raw.hex()}>"


class Ed25519PrivateKey:
    """32 secret bytes. Only the `export` methods give them out."""

    def __init__(self, raw: bytes) -> None:
        """5.1.5."""
        self._raw = _key_bytes(raw)
        digest = hashlib.sha512(self._raw).digest()
        self._s, self._prefix = clamp(digest[:KEY_BYTES]) % _L, digest[KEY_BYTES:]
        point = multiply_generator(CURVE, self._s)
        self._public_key = Ed25519PublicKey.__new__(Ed25519PublicKey)  # It needs no validation.
        self._public_key._adopt(_encode(point), point)

    @staticmethod
    def generate() -> Ed25519PrivateKey:
        return Ed25519PrivateKey(secrets.token_bytes(KEY_BYTES))

    @property
    def public_key(self) -> Ed25519PublicKey:
        return self._public_key

    def export_raw(self) -> bytes:
        return self._raw

    @staticmethod
    def load(data: bytes | str, passphrase: str | None = None) -> Ed25519PrivateKey:
        """From PKCS#8, in PEM or DER."""
        key = _load(data, passphrase, prefer_private=True)
        if not isinstance(key, Ed25519PrivateKey):
            raise wrong_half("public", "Ed25519PublicKey.load")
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

        return private_key_file(StoredKey("Ed25519", self._raw), encoding, format, passphrase)

    def sign(self, data: bytes) -> bytes:
        """64 bytes, and the same ones each time."""
        data = as_bytes(data, "the data")
        r = _hash_to_scalar(self._prefix, data)
        return sign_with_nonce(self._s, r, self._public_key.raw, data)

    def __repr__(self) -> str:
        return "<Ed25519PrivateKey>"


def _load(
    data: bytes | str, passphrase: str | None, *, prefer_private: bool = False
) -> Ed25519PrivateKey | Ed25519PublicKey:
    from ecmsg.curves.keyfiles import read

    return key_from(read(data, passphrase, prefer_private=prefer_private))


def key_from(stored: StoredKey) -> Ed25519PrivateKey | Ed25519PublicKey:
    kind, secret, public = stored.kind, stored.secret, stored.public
    if kind != "Ed25519":
        raise InvalidKey(
            f"this is a key for {getattr(kind, 'name', kind)}, not for Ed25519",
            hint=f"use {'Public' if secret is None else 'Private'}Key.load",
        )
    return Ed25519PublicKey(public or b"") if secret is None else Ed25519PrivateKey(secret)
