"""The hashes that signatures may use."""

import contextlib
import hashlib
from collections.abc import Callable

from ecmsg.curves.arguments import as_bytes
from ecmsg.errors import InvalidInput, InvalidSignature

Hash = str | Callable[[], object]
"""A name such as `SHA-256`, or a constructor such as `hashlib.sha256`."""

HASHES = {  # Digest bytes, by hashlib's name.
    "sha1": 20,
    "sha224": 28,
    "sha256": 32,
    "sha384": 48,
    "sha512": 64,
    "sha3_224": 28,
    "sha3_256": 32,
    "sha3_384": 48,
    "sha3_512": 64,
}
# The library signs with SHA-512 unless told otherwise, and `ecmsg key`, like OpenSSL, with SHA-256.
OTHER_DEFAULT = {"sha256": "sha512", "sha512": "sha256"}
_BY_LETTERS = {name.replace("_", ""): name for name in HASHES}


def hash_name(hash: Hash) -> str:
    """hashlib's name for it."""
    named: object = hash
    if callable(hash):
        with contextlib.suppress(TypeError):
            named = hash()
    name = getattr(named, "name", named)
    if not isinstance(name, str):  # Not quoted: a misplaced argument may be a secret.
        name = type(named).__name__
    letters = name.strip().lower().replace("-", "").replace("_", "")
    if letters not in _BY_LETTERS:
        raise InvalidInput(
            f"there is no signature hash named {name[:20]!r}",
            hint=f"choose one of {', '.join(HASHES)}",
        )
    return _BY_LETTERS[letters]


def digest_of(data: bytes, hash: Hash) -> bytes:
    digest = hashlib.new(hash_name(hash))
    try:
        digest.update(data)  # A large buffer, such as a mapped file, is not copied.
    except TypeError:
        digest.update(as_bytes(data, "the data"))
    return digest.digest()


def checked_hash_name(hash: Hash, digest: bytes) -> str:
    """As `hash_name`, and `digest` must have that hash's length."""
    name = hash_name(hash)
    if len(as_bytes(digest, "the digest")) != HASHES[name]:
        raise InvalidInput(
            f"a {name} digest has {HASHES[name]} bytes, not {len(digest)}",
            hint="name the hash that made it",
        )
    return name


def made_with_other_hash(tried: str, option: str) -> InvalidSignature:
    """For a signature that fails under one default and holds under the other."""
    made, tried = (name.replace("sha", "SHA-") for name in (OTHER_DEFAULT[tried], tried))
    return InvalidSignature(
        f"the signature does not match under {tried}, but does under {made}",
        hint=f"verify it with {option}; the library's default is SHA-512, and ecmsg key's SHA-256",
    )
