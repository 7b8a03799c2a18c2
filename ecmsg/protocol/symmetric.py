"""Hashing, key derivation, padding and AES-256-EAX."""

import hashlib
import hmac
import secrets

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.cmac import CMAC

from ecmsg.errors import Malformed, Undecryptable
from ecmsg.protocol.encoding import labelled

KEY_SIZE = 32
NONCE_SIZE = 16
TAG_SIZE = 16
OVERHEAD = NONCE_SIZE + TAG_SIZE
_BLOCK_SIZE = 16
_SMALLEST_BUCKET = 256


def digest(label: str, *parts: bytes) -> bytes:
    return hashlib.sha256(labelled(label, *parts)).digest()


def derive_pair(secret: bytes, salt: bytes, label: str) -> tuple[bytes, bytes]:
    """Two keys: the halves of one block of HKDF-SHA-512 (RFC 5869)."""
    extracted = hmac.digest(salt, secret, "sha512")
    block = hmac.digest(extracted, labelled(label) + b"\x01", "sha512")
    return block[:KEY_SIZE], block[KEY_SIZE:]


def bucket(size: int) -> int:
    """`size` rounded up to four significant bits, which costs at most an eighth."""
    step = max(_SMALLEST_BUCKET, 1 << max(size.bit_length() - 4, 0))
    return max(step, -(-size // step) * step)


def pad(data: bytes) -> bytes:
    return (data + b"\x80").ljust(bucket(len(data) + 1), b"\x00")


def unpad(padded: bytes) -> bytes:
    marked = padded.rstrip(b"\x00")
    if not marked.endswith(b"\x80"):
        raise Malformed("the padding has no end mark")
    return marked[:-1]


# EAX, from OpenSSL's CTR and CMAC. The names follow Bellare, Rogaway and Wagner, "The EAX Mode of
# Operation".


def _omac(aes: algorithms.AES, tweak: int, data: bytes | memoryview) -> bytes:
    mac = CMAC(aes)
    mac.update(tweak.to_bytes(_BLOCK_SIZE))
    mac.update(data)  # type: ignore[arg-type]  # It takes any buffer.
    return mac.finalize()


def _ctr(aes: algorithms.AES, n: bytes, data: bytes | memoryview) -> bytes:
    return Cipher(aes, modes.CTR(n)).encryptor().update(data)


def _tag(aes: algorithms.AES, n: bytes, associated: bytes, ciphertext: bytes | memoryview) -> bytes:
    h, c = _omac(aes, 1, associated), _omac(aes, 2, ciphertext)
    return bytes(x ^ y ^ z for x, y, z in zip(n, h, c, strict=True))


def encrypt(key: bytes, plaintext: bytes, associated: bytes, nonce: bytes | None = None) -> bytes:
    """Return nonce || ciphertext || tag.

    The nonce is random, so that restored state repeats no pair. One that is given instead must
    never meet another plaintext.
    """
    aes, nonce = algorithms.AES(key), nonce or secrets.token_bytes(NONCE_SIZE)
    n = _omac(aes, 0, nonce)
    ciphertext = _ctr(aes, n, plaintext)
    return b"".join((nonce, ciphertext, _tag(aes, n, associated, ciphertext)))


def decrypt(key: bytes, box: bytes | memoryview, associated: bytes) -> bytes:
    if len(box) < OVERHEAD:
        raise Undecryptable("the ciphertext is cut short")
    aes, ciphertext = algorithms.AES(key), memoryview(box)[NONCE_SIZE:-TAG_SIZE]
    n = _omac(aes, 0, box[:NONCE_SIZE])
    if not hmac.compare_digest(_tag(aes, n, associated, ciphertext), box[-TAG_SIZE:]):
        raise Undecryptable("the ciphertext was altered, or is for another key")
    return _ctr(aes, n, ciphertext)
