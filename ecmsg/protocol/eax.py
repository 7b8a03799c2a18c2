"""AES-256-EAX for a file's chunks: the bytes of `symmetric`, from OpenSSL's faster CTR and CMAC.

The names follow Bellare, Rogaway and Wagner, "The EAX Mode of Operation".
"""

import hmac
import secrets

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.cmac import CMAC

from ecmsg.errors import Undecryptable
from ecmsg.protocol.symmetric import NONCE_SIZE, OVERHEAD, TAG_SIZE

_BLOCK_SIZE = 16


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
    """Return nonce || ciphertext || tag. A given nonce must never meet another plaintext."""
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
