"""Turns a caller's ordinary slips into errors that say what to do."""

from ecmsg.curves.curve import Curve
from ecmsg.errors import InvalidCurve, InvalidInput


def as_bytes(value: object, what: str) -> bytes:
    """Anything that holds bytes. Text is refused, since only the caller knows how it is encoded."""
    if isinstance(value, bytes):
        return value
    try:
        return bytes(memoryview(value))  # type: ignore[arg-type]
    except TypeError:
        hint = "give bytes; for a file, give what it holds"
        if isinstance(value, str):
            hint = "use text.encode(), or bytes.fromhex(text) for hexadecimal"
        elif isinstance(value, tuple):
            hint = "check the order of the arguments: the signature comes before the data"
        raise InvalidInput(f"{what} must be bytes, not {type(value).__name__}", hint=hint) from None


def as_curve(value: object) -> Curve:
    if not isinstance(value, Curve):
        raise InvalidCurve(
            f"a curve was expected, not {type(value).__name__}",
            hint='the curve comes first, and is one such as get_curve("P-256")',
        )
    return value
