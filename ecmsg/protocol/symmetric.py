"""Hashing, key derivation, padding and AES-256-EAX."""

import hashlib
import hmac
import secrets

from ecmsg.errors import Malformed, Undecryptable
from ecmsg.protocol.encoding import labelled

KEY_SIZE = 32
NONCE_SIZE = 16
TAG_SIZE = 16
OVERHEAD = NONCE_SIZE + TAG_SIZE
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


def encrypt(key: bytes, plaintext: bytes, associated: bytes) -> bytes:
    """nonce || ciphertext || tag. The nonce is random, so restored state repeats no pair."""
    from Crypto.Cipher import AES  # Slow to import, and many commands never encrypt.

    nonce = secrets.token_bytes(NONCE_SIZE)
    cipher = AES.new(key, AES.MODE_EAX, nonce=nonce)
    cipher.update(associated)
    return b"".join((nonce, *cipher.encrypt_and_digest(plaintext)))


def decrypt(key: bytes, box: bytes, associated: bytes) -> bytes:
    from Crypto.Cipher import AES

    if len(box) < OVERHEAD:
        raise Undecryptable("the ciphertext is cut short")
    cipher = AES.new(key, AES.MODE_EAX, nonce=box[:NONCE_SIZE])
    cipher.update(associated)
    try:
        return cipher.decrypt_and_verify(box[NONCE_SIZE:-TAG_SIZE], box[-TAG_SIZE:])
    except ValueError:
        raise Undecryptable("the ciphertext was altered, or is for another key") from None
