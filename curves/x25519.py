"""X25519 (RFC 7748), for exchanging keys with other software. The messenger does not use it."""

from ecmsg.curves.keys import X25519PrivateKey, X25519PublicKey
from ecmsg.curves.ladder import x25519

__all__ = ["X25519PrivateKey", "X25519PublicKey", "x25519"]
