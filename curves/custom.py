"""Curves from a user's own numbers: checked to be sound, but not to be strong."""

import re
from functools import reduce
from itertools import count, islice
from operator import xor

from ecmsg.curves.binary import polynomials
from ecmsg.curves.binary.curve import BinaryCurve
from ecmsg.curves.binary.field import BinaryField
from ecmsg.curves.curve import Curve, Subgroup
from ecmsg.curves.modular import is_prime
from ecmsg.curves.multiply import multiply_public_scalar
from ecmsg.curves.named import get_curve
from ecmsg.curves.prime import MontgomeryCurve, PrimeCurve, WeierstrassCurve
from ecmsg.errors import InvalidCurve

MAX_FIELD_BITS = 1024  # Validation takes seconds at this size.
_MAX_BINARY_BITS = 64
_COFACTOR_WITNESSES = 20
_MAX_DESCRIPTION = 4096
_FORM = (
    "write p=179,a=2,b=7, or p=…,A=… in Montgomery form, or m=4,a=8,b=9 over GF(2^m); "
    "for keys add gx=…,gy=…,n=…,h=…"
)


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
    subgroup = _subgroup(generator, order, cofactor)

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


def _subgroup(generator: tuple[int, int] | None, order: int | None, h: int) -> Subgroup | None:
    if (generator is None) != (order is None):
        raise InvalidCurve("a generator and its order go together", hint=_FORM)
    return None if generator is None or order is None else Subgroup(*generator, order, h)


def _binary_curve(
    m: int | None, f: int | None, a: int, b: int, subgroup: Subgroup | None
) -> BinaryCurve:
    """y² + xy = x³ + ax² + b, modulo f or else the least irreducible polynomial of degree m."""
    m = (f or 0).bit_length() - 1 if m is None else m
    if not 2 <= m <= _MAX_BINARY_BITS:
        raise InvalidCurve(
            f"a toy binary field has from 2 to {_MAX_BINARY_BITS} bits", hint="or use B-163"
        )
    least = next(filter(polynomials.is_irreducible, count(1 << m)))
    f = least if f is None else f
    if f >> m != 1 or not polynomials.is_irreducible(f):
        raise InvalidCurve(
            f"f is not an irreducible polynomial of degree {m}, so it makes no field",
            hint=f"try f={least:#b}, which is {polynomials.spelled(least)}",
        )
    if a >> m or b >> m:
        raise InvalidCurve(
            f"a and b must lie in GF(2^{m})", hint=f"use numbers from 0 to {2**m - 1}"
        )
    if b == 0:
        raise InvalidCurve("with b = 0 the curve is singular", hint="use another b")
    field = BinaryField(*polynomials.exponents(f))
    curve = BinaryCurve(f"m={m},f={f:#x},a={a},b={b}", field, a, b, subgroup)
    if subgroup is not None:
        _check_subgroup(curve, subgroup)
    return curve


def _check_subgroup(curve: Curve, subgroup: Subgroup) -> None:
    x, y, n, h = subgroup
    p = curve.field_size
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


def _number(key: str, digits: str) -> int:
    """Decimal, 0x or 0b. The polynomial f may also be written like z^4+z+1."""
    digits = digits.lower()
    terms = [re.fullmatch(r"1|([xz])(?:\^(\d{1,3}))?", term) for term in digits.split("+")]
    if key == "f" and all(terms):
        return reduce(xor, (1 << int(term[2] or bool(term[1])) for term in terms if term))
    try:
        return int(digits, 16 if "x" in digits else 2 if "b" in digits else 10)
    except ValueError:
        raise InvalidCurve(f"{key} needs a whole number", hint=_FORM) from None


def parse_curve(text: str) -> Curve:
    """A named curve, or one described like `p=179,a=2,b=7` or, over GF(2^m), `m=4,a=8,b=9`."""
    if "=" not in text:
        return get_curve(text)
    if len(text) > _MAX_DESCRIPTION:
        raise InvalidCurve("the curve's description is too long", hint=_FORM)
    values: dict[str, int] = {}
    words = (
        re.sub(r"\s*=\s*|\s*\+\s*", lambda sign: sign[0].strip(), text).replace(",", " ").split()
    )
    for word in words:
        key, _, digits = word.partition("=")
        key = key if key == "A" else key.lower()
        if key in values or key not in ("p", "m", "f", "a", "b", "A", "gx", "gy", "n", "h"):
            raise InvalidCurve(f"{key!r} is repeated or unknown in the curve", hint=_FORM)
        values[key] = _number(key, digits)
    if "A" in values and "b" in values and "a" not in values:  # Typed in capitals.
        values["a"] = values.pop("A")
    is_binary = "m" in values or "f" in values
    if is_binary and ("p" in values or "A" in values):
        raise InvalidCurve("the curve's description mixes a prime and a binary field", hint=_FORM)
    if not ({"a", "b"} if is_binary else {"p"}) <= {*values} or ("gx" in values) != (
        "gy" in values
    ):
        raise InvalidCurve("the curve's description is incomplete", hint=_FORM)
    generator = (values["gx"], values["gy"]) if "gx" in values else None
    order, cofactor = values.get("n"), values.get("h", 1)
    if is_binary:
        subgroup = _subgroup(generator, order, cofactor)
        return _binary_curve(values.get("m"), values.get("f"), values["a"], values["b"], subgroup)
    return custom_curve(
        values["p"],
        values.get("a"),
        values.get("b"),
        A=values.get("A"),
        generator=generator,
        order=order,
        cofactor=cofactor,
    )
