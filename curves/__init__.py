"""Elliptic curves, ECDH and ECDSA in pure Python. docs/curves.md is the manual."""

from ecmsg.curves.curve import Curve, Point
from ecmsg.curves.custom import custom_curve, parse_curve
from ecmsg.curves.ecdsa import Signature
from ecmsg.curves.keys import PrivateKey, PublicKey
from ecmsg.curves.multiply import precompute
from ecmsg.curves.named import BINARY_CURVES, PRIME_CURVES, get_curve

__all__ = [
    "BINARY_CURVES",
    "PRIME_CURVES",
    "Curve",
    "Point",
    "PrivateKey",
    "PublicKey",
    "Signature",
    "custom_curve",
    "get_curve",
    "parse_curve",
    "precompute",
]
