"""Curves from a user's own numbers: checked to be sound, but not to be strong."""

from itertools import islice

from ecmsg.curves.curve import Curve, Subgroup
from ecmsg.curves.modular import is_prime
from ecmsg.curves.multiply import multiply_public_scalar
from ecmsg.curves.named import get_curve
from ecmsg.curves.prime import MontgomeryCurve, PrimeCurve, WeierstrassCurve
from ecmsg.errors import InvalidCurve

MAX_FIELD_BITS = 1024  # Validation takes seconds at this size.
_COFACTOR_WITNESSES = 20
_MAX_DESCRIPTION = 4096
_FORM = "write p=179,a=2,b=7 or, in Montgomery form, p=…,A=…; for keys add gx=…,gy=…,n=…,h=…"


def custom_curve(
    p: int,
    a: int | None = None,
    b: int | None = None,
    *,
    A: int | None = None,
    generator: tuple[int, int] | None = None,
    order: int | None = None,
    cofactor: int = 1,
) -> PrimeCurve:
    """y² = x³ + ax + b, or y² = x³ + Ax² + x, over the prime p.

    The checks are those of SEC 1, 3.1.1.2.1, less the ones on strength, which toy curves fail.
    """
    if p.bit_length() > MAX_FIELD_BITS:
        raise InvalidCurve("p is too large", hint=f"use at most {MAX_FIELD_BITS} bits")
    if p <= 3 or not is_prime(p):
        raise InvalidCurve(f"p = {p} is not a prime above 3", hint="try one such as 179")
    if (generator is None) != (order is None):
        raise InvalidCurve("a generator and its order go together", hint=_FORM)
    subgroup = None if generator is None or order is None else Subgroup(*generator, order, cofactor)

    curve: PrimeCurve
    if a is not None and b is not None and A is None:
        curve = WeierstrassCurve(f"p={p},a={a % p},b={b % p}", p, a, b, subgroup)
        discriminant = 4 * curve.a**3 + 27 * curve.b**2
    elif a is None and b is None and A is not None:
        curve = MontgomeryCurve(f"p={p},A={A % p}", p, A, subgroup)
        discriminant = curve.A**2 - 4
    else:
        raise InvalidCurve("a curve needs either a and b, or A", hint=_FORM)
    if discriminant % p == 0:
        raise InvalidCurve(
            f"{curve.equation} is singular modulo {p}, so its points form no group",
            hint="change a coefficient",
        )
    if subgroup is not None:
        _check_subgroup(curve, subgroup)
    return curve


def _check_subgroup(curve: PrimeCurve, subgroup: Subgroup) -> None:
    x, y, n, h = subgroup
    p = curve.p
    if not (0 <= x < p and 0 <= y < p and curve.contains(x, y)):
        raise InvalidCurve("the generator is not on the curve", hint="check gx and gy")
    if h < 1 or (h * n - p - 1) ** 2 > 4 * p:
        raise InvalidCurve(
            "the curve cannot have h·n points: by Hasse's theorem it has p + 1 ± 2√p",
            hint="check the order n and the cofactor h",
        )
    if n < 3 or not is_prime(n):
        raise InvalidCurve(f"the order {n} is not an odd prime", hint="choose another generator")
    if h % n == 0:
        raise InvalidCurve("the order divides the cofactor", hint="choose a larger subgroup")
    if not (n * curve.generator).is_infinity:
        raise InvalidCurve(f"the generator does not have order {n}", hint="check n")
    # Hasse's interval admits several h when n is small, so try h·n on other points.
    others = ((u, v) for u in range(p) if (v := curve.solve_y(u)) is not None)
    if n * n <= 16 * p and not all(
        multiply_public_scalar(h * n, curve.point(*other)).is_infinity
        for other in islice(others, _COFACTOR_WITNESSES)
    ):
        raise InvalidCurve(f"the curve does not have {h}·{n} points", hint="check the cofactor h")


def parse_curve(text: str) -> Curve:
    """A named curve, or one described like `p=179,a=2,b=7`, in decimal or 0x hexadecimal."""
    if "=" not in text:
        return get_curve(text)
    if len(text) > _MAX_DESCRIPTION:
        raise InvalidCurve("the curve's description is too long", hint=_FORM)
    values: dict[str, int] = {}
    words = "=".join(part.strip() for part in text.split("=")).replace(",", " ").split()
    for word in words:
        key, _, digits = word.partition("=")
        key = key if key == "A" else key.lower()
        if key in values or key not in ("p", "a", "b", "A", "gx", "gy", "n", "h"):
            raise InvalidCurve(f"{key!r} is repeated or unknown in the curve", hint=_FORM)
        try:
            values[key] = int(digits, 16 if "x" in digits.lower() else 10)
        except ValueError:
            raise InvalidCurve(f"{key} needs a whole number", hint=_FORM) from None
    if "A" in values and "b" in values and "a" not in values:  # Typed in capitals.
        values["a"] = values.pop("A")
    if "p" not in values or ("gx" in values) != ("gy" in values):
        raise InvalidCurve("the curve's description is incomplete", hint=_FORM)
    return custom_curve(
        values["p"],
        values.get("a"),
        values.get("b"),
        A=values.get("A"),
        generator=(values["gx"], values["gy"]) if "gx" in values else None,
        order=values.get("n"),
        cofactor=values.get("h", 1),
    )
