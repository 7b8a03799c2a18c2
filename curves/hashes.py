"""The hashes that signatures may use."""

import hashlib

from ecmsg.errors import InvalidInput

HASHES = {"sha1": 20, "sha224": 28, "sha256": 32, "sha384": 48, "sha512": 64}  # Digest bytes.


def hash_name(name: str) -> str:
    """hashlib's name for `SHA-256` and the like."""
    simple = name.strip().lower().replace("-", "").replace("_", "")
    if simple not in HASHES:
        raise InvalidInput(
            f"there is no signature hash named {name[:20]!r}",
            hint=f"choose one of {', '.join(HASHES)}",
        )
    return simple


def digest_of(data: bytes, hash: str) -> bytes:
    return hashlib.new(hash_name(hash), data).digest()


def checked_hash_name(hash: str, digest: bytes) -> str:
    """As `hash_name`, and `digest` must have that hash's length."""
    name = hash_name(hash)
    if len(digest) != HASHES[name]:
        raise InvalidInput(
            f"a {name} digest has {HASHES[name]} bytes, not {len(digest)}",
            hint="name the hash that made it",
        )
    return name
