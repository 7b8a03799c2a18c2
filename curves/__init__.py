"""Elliptic curves, ECDH, ECDSA and Ed25519 in pure Python. docs/curves.md is the manual."""

import importlib
from typing import TYPE_CHECKING

from ecmsg.curves.curve import Curve, Point
from ecmsg.curves.ecdsa import Signature
from ecmsg.curves.keys import PrivateKey, PublicKey
from ecmsg.curves.multiply import precompute
from ecmsg.curves.named import BINARY_CURVES, PRIME_CURVES, get_curve

__all__ = [
    "BINARY_CURVES",
    "PRIME_CURVES",
    "Curve",
    "Ed25519PrivateKey",
    "Ed25519PublicKey",
    "Point",
    "PrivateKey",
    "PublicKey",
    "Signature",
    "custom_curve",
    "get_curve",
    "parse_curve",
    "precompute",
]

# The messenger uses none of these, so each is imported when it is first asked for.
_ON_DEMAND = {
    "Ed25519PrivateKey": "ed25519",
    "Ed25519PublicKey": "ed25519",
    "custom_curve": "custom",
    "parse_curve": "custom",
}

if TYPE_CHECKING:
    from ecmsg.curves.custom import custom_curve, parse_curve
    from ecmsg.curves.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
else:

    def __getattr__(name: str) -> object:
        if name not in _ON_DEMAND:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_ON_DEMAND[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
