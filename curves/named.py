"""Finds a curve by any of its usual names."""

from ecmsg.curves.curve import Curve
from ecmsg.curves.parameters import CURVES
from ecmsg.errors import InvalidCurve

PRIME_CURVES = tuple(curve.name for curve in CURVES)
BRAINPOOL_CURVES = ("brainpoolP256r1", "brainpoolP384r1", "brainpoolP512r1")  # Not for accounts.
BINARY_CURVES = ("B-163", "B-233", "B-283")
NAMED_CURVES = PRIME_CURVES + BRAINPOOL_CURVES + BINARY_CURVES

ALIASES = {
    "Curve25519": ("25519", "X25519"),
    "P-192": ("secp192r1", "prime192v1"),
    "P-224": ("secp224r1",),
    "P-256": ("secp256r1", "prime256v1"),
    "P-384": ("secp384r1",),
    "P-521": ("secp521r1",),
    "secp256k1": ("K-256",),
    "B-163": ("sect163r2",),
    "B-233": ("sect233r1",),
    "B-283": ("sect283r1",),
}
_NEAR_MISSES = {
    "brainpool": f"; outside accounts, also {', '.join(BRAINPOOL_CURVES)}",
    "ed25519": "; Ed25519 is Curve25519 in another form, and its keys are Ed25519PrivateKey",
}
_LONGEST_NAME = 40


def _simplified(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower())).removeprefix("nist")


_CANONICAL = {
    _simplified(spelling): name
    for name in NAMED_CURVES
    for spelling in (name, *ALIASES.get(name, ()))
}


def get_curve(name: str) -> Curve:
    """The named curve. Case, spaces and punctuation do not matter."""
    if not isinstance(name, str):
        raise InvalidCurve("a curve's name must be text", hint='write get_curve("P-256")')
    canonical = _CANONICAL.get(_simplified(name)) if len(name) <= _LONGEST_NAME else None
    if canonical is None:
        typed = _simplified(name[:_LONGEST_NAME])
        others = "".join(hint for start, hint in _NEAR_MISSES.items() if typed.startswith(start))
        raise InvalidCurve(
            f"there is no curve named {name[:_LONGEST_NAME]!r}",
            hint=f"choose one of {', '.join(PRIME_CURVES)}{others}",
        )
    if canonical in PRIME_CURVES:
        return CURVES[PRIME_CURVES.index(canonical)]
    # The others are kept out of the messenger's start-up time.
    if canonical in BRAINPOOL_CURVES:
        from ecmsg.curves import brainpool

        return brainpool.CURVES[BRAINPOOL_CURVES.index(canonical)]
    from ecmsg.curves.binary import parameters

    return parameters.CURVES[BINARY_CURVES.index(canonical)]
