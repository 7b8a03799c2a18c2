"""ML-KEM-768 (FIPS 203). Its library is slow to import, and most commands never need it."""

from typing import Annotated

from msgspec import Meta

from ecmsg.errors import Malformed

Key = Annotated[bytes, Meta(min_length=1184, max_length=1184)]
Ciphertext = Annotated[bytes, Meta(min_length=1088, max_length=1088)]
Seed = Annotated[bytes, Meta(min_length=64, max_length=64)]


def generate() -> tuple[bytes, bytes]:
    """A private seed and its public key."""
    from cryptography.hazmat.primitives.asymmetric import mlkem

    private = mlkem.MLKEM768PrivateKey.generate()
    return private.private_bytes_raw(), private.public_key().public_bytes_raw()


def encapsulate(key: bytes) -> tuple[bytes, bytes]:
    """A fresh secret and its ciphertext."""
    from cryptography.hazmat.primitives.asymmetric import mlkem

    try:
        return mlkem.MLKEM768PublicKey.from_public_bytes(key).encapsulate()
    except ValueError:
        raise Malformed("the ML-KEM key is invalid") from None


def decapsulate(seed: bytes, ciphertext: bytes) -> bytes:
    """A wrong ciphertext gives a wrong secret, and no error."""
    from cryptography.hazmat.primitives.asymmetric import mlkem

    return mlkem.MLKEM768PrivateKey.from_seed_bytes(seed).decapsulate(ciphertext)
