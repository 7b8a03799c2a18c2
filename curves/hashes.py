"""The hashes that signatures may use."""

import hashlib

from ecmsg.errors import InvalidInput

HASHES = ("sha1", "sha224", "sha256", "sha384", "sha512")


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
