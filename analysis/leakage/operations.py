"""The library's operations, each as a function of its secret scalar, ready to be timed."""

from collections.abc import Callable
from typing import Literal, get_args

from ecmsg.curves import Curve, Ed25519PrivateKey, PrivateKey, ed25519, precompute
from ecmsg.curves.ecdsa import sign_with_nonce
from ecmsg.curves.modular import inverse
from ecmsg.curves.multiply import forget_tables, multiply_generator
from ecmsg.errors import InvalidInput

Operation = Literal[
    "keygen",
    "sign",
    "ecdh",
    "keygen-no-table",
    "sign-no-table",
    "sign-whole",
    "sign-deterministic",
    "ed25519",
    "ed25519-whole",
]
Implementation = Literal["textbook", "hardened"]

TEXTBOOK_OPERATIONS: tuple[Operation, ...] = ("keygen", "sign", "ecdh")
_MESSAGE = b"Hello, Bob!"


def operations_on(curve: Curve) -> list[Operation]:
    """Ed25519 has only the one curve."""
    has_ed25519 = curve.name == "Curve25519"
    return [name for name in get_args(Operation) if has_ed25519 or "ed25519" not in name]


def operation_on_scalar(
    curve: Curve, operation: Operation, implementation: Implementation
) -> Callable[[int], object]:
    """The operation as a function of its secret, ready to be timed.

    In `sign` and `ed25519` the scalar is both the key and the nonce, so a leak of either shows.
    In the whole and deterministic forms it is the key, and the nonce is derived as in real use.
    """
    offered = TEXTBOOK_OPERATIONS if implementation == "textbook" else operations_on(curve)
    if operation not in offered:
        raise InvalidInput(
            f"there is no {implementation} {operation} on {curve.name}",
            hint=f"choose one of {', '.join(offered)}",
        )
    n, h, G = curve.order, curve.cofactor, curve.generator
    e, peer = n // 3, multiply_generator(curve, n // 2)
    if implementation == "textbook":
        textbook: dict[Operation, Callable[[int], object]] = {
            "keygen": lambda k: k * G,
            "sign": lambda k: inverse(k, n) * (e + (k * G).x * k) % n,
            "ecdh": lambda k: (h * k) * peer,
        }
        return textbook[operation]
    if operation == "ecdh":
        return lambda k: PrivateKey(curve, k).exchange(peer)
    hardened: dict[str, Callable[[int], object]] = {
        "keygen": lambda k: PrivateKey(curve, k).public_key,
        "sign": lambda k: sign_with_nonce(curve, k, e, k),
        "sign-whole": lambda k: PrivateKey(curve, k).sign(_MESSAGE),
        "sign-deterministic": lambda k: PrivateKey(curve, k).sign(_MESSAGE, deterministic=True),
        "ed25519": lambda k: ed25519.sign_with_nonce(k, k, bytes(32), _MESSAGE),
        "ed25519-whole": lambda k: Ed25519PrivateKey(k.to_bytes(32)).sign(_MESSAGE),
    }
    if operation in hardened:
        precompute(curve)  # No table is to be built in the middle of a measurement.
        return hardened[operation]
    run = hardened[operation.removesuffix("-no-table")]

    def as_in_a_new_process(k: int) -> object:
        forget_tables()
        return run(k)

    return as_in_a_new_process
