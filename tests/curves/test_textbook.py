"""The readable reference: modular arithmetic, the affine group law, named and custom curves."""

import math
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ecmsg.curves import BINARY_CURVES, PRIME_CURVES, PrivateKey, get_curve, parse_curve
from ecmsg.curves.curve import double_and_add_steps
from ecmsg.curves.modular import euclid_steps, inverse, is_prime, square_root, tonelli_shanks
from ecmsg.curves.multiply import multiply_generator
from ecmsg.curves.named import NAMED_CURVES
from ecmsg.errors import InvalidCurve, InvalidInput, InvalidPoint
from tests.curves.support import finite_points

TOY = parse_curve("p=179,a=2,b=7")


@given(st.integers(-(2**300), 2**300), st.integers(2, 2**300))
def test_euclid_inverts_exactly_the_units(value, modulus):
    for step in euclid_steps(value, modulus):
        assert step.dividend == step.quotient * step.divisor + step.remainder
        assert (step.coefficient * value - step.divisor) % modulus == 0
    if math.gcd(value, modulus) == 1:
        assert inverse(value, modulus) == pow(value, -1, modulus)
    else:
        with pytest.raises(InvalidInput):
            inverse(value, modulus)


@pytest.mark.parametrize("root_of", [tonelli_shanks, square_root])
@pytest.mark.parametrize("p", [3, 5, 17, 73, 101, 179, 257])
def test_square_roots_of_every_residue(root_of, p):
    for value in range(p):
        assert root_of(value, p) in ([r for r in range(p) if r * r % p == value] or [None])


def test_primality():
    assert [n for n in range(-3, 400) if is_prime(n)] == [
        n for n in range(2, 400) if all(n % factor for factor in range(2, n))
    ]
    assert not is_prime(151 * 751 * 28351)  # A strong pseudoprime to the bases 2, 3, 5 and 7.


@pytest.mark.parametrize("name", NAMED_CURVES)
def test_named_parameters_are_sound(name):
    curve = get_curve(name)
    q, n, G = curve.field_size, curve.order, curve.generator
    assert curve.name == name
    assert curve.contains(G.x, G.y)
    assert pow(2, n - 1, n) == 1
    assert name in BINARY_CURVES or pow(2, q - 1, q) == 1
    assert (curve.cofactor * n - q - 1) ** 2 <= 4 * q
    assert (n * G).is_infinity


@pytest.mark.parametrize("name", PRIME_CURVES)
@settings(max_examples=4)
@given(data=st.data())
def test_group_laws_and_encodings(name, data):
    curve = get_curve(name)
    P, Q, R = (multiply_generator(curve, data.draw(st.integers(1, curve.order - 1))) for _ in "PQR")
    assert (P + Q) + R == P + (Q + R)
    assert P + Q == Q + P
    assert P - P == curve.infinity == 0 * P
    assert P + curve.infinity == P == curve.infinity + P
    assert -3 * P == -(P + P + P)
    assert curve.decode_point(P.to_bytes()) == P == curve.decode_point(P.to_bytes(compressed=False))


@pytest.mark.parametrize("description", ["p=23,a=1,b=0", "p=29,A=5", "m=4,a=8,b=9"])
def test_a_small_curve_is_a_group(description):
    curve = parse_curve(description)
    points = [curve.infinity, *finite_points(curve)]
    table = {(P, Q): P + Q for P in points for Q in points}
    for P in points:
        assert {table[P, Q] for Q in points} == set(points)
        assert all(table[table[P, Q], R] == table[P, table[Q, R]] for Q in points for R in points)


def test_each_point_has_exactly_one_compressed_encoding():
    curve, decoded = parse_curve("p=23,a=1,b=0"), []
    for data in (bytes([prefix, x]) for prefix in range(8) for x in range(256)):
        try:
            decoded.append(curve.decode_point(data))
        except InvalidPoint:
            continue
        assert decoded[-1].to_bytes() == data
    assert set(decoded) == set(finite_points(curve))


@pytest.mark.parametrize("data", [b"", b"\x00", b"\x04\x8b", b"\x04\x8b\x04", b"\x04\x8b\xb6"])
def test_bad_encodings(data):
    with pytest.raises(InvalidPoint):
        TOY.decode_point(data)


def test_double_and_add_reports_its_steps():
    P = TOY.point(139, 3)
    steps = list(double_and_add_steps(0b1011, P))
    assert [f"{step.operation} {step.multiple}" for step in steps] == [
        *("start 1", "double 2", "double 4", "add 5", "double 10", "add 11")
    ]
    assert all(step.point == sum([P] * step.multiple, TOY.infinity) for step in steps)


def test_misuse_of_points():
    with pytest.raises(InvalidPoint, match="not on"):
        TOY.point(139, 3) + get_curve("P-256").generator
    with pytest.raises(InvalidPoint, match="infinity"):
        TOY.infinity.to_bytes()
    with pytest.raises(InvalidCurve, match="no generator"):
        PrivateKey.generate(TOY)


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("p256", "P-256"),
        (" NIST P-256\r\n", "P-256"),
        ("prime256v1", "P-256"),
        ("SECP384R1", "P-384"),
        ("m_511", "M-511"),
        ("M–511", "M-511"),
        ("curve 25519", "Curve25519"),
        ("sect163r2", "B-163"),
    ],
)
def test_names_as_people_type_them(typed, name):
    assert get_curve(typed).name == name


@pytest.mark.parametrize("typed", ["", "P-255", "p" * 10**6], ids=["empty", "typo", "huge"])
def test_an_unknown_name_lists_the_curves(typed):
    with pytest.raises(InvalidCurve) as raised:
        get_curve(typed)
    assert "Curve25519" in raised.value.hint
    assert len(str(raised.value)) < 100


@pytest.mark.parametrize("typed", ["P = 179, A = 2, B = 7", "p=0xB3 a=-177 b=07", "b=7,a=2,p=179,"])
def test_descriptions_as_people_type_them(typed):
    assert parse_curve(typed) == TOY


@pytest.mark.parametrize(
    ("description", "cause"),
    [
        ("p=177,a=2,b=7", "not a prime"),
        ("p=3,a=2,b=1", "above 3"),
        (f"p={2**1279 - 1},a=2,b=7", "too large"),
        ("p=179,a=-3,b=2", "singular"),
        ("p=179,A=2", "singular"),
        ("p=179,a=2", "either a and b"),
        ("a=2,b=7", "incomplete"),
        ("p=179,a=2,b=seven", "whole number"),
        ("p=179,a=2,b=7,c=1", "unknown"),
        ("p=17,a=2,b=2,gx=5,gy=1", "go together"),
        ("p=17,a=2,b=2,gx=5,gy=2,n=19", "not on the curve"),
        ("p=17,a=2,b=2,gx=5,gy=1,n=19,h=2", "Hasse"),
        ("p=17,a=2,b=2,gx=5,gy=1,n=21", "odd prime"),
        ("p=17,a=2,b=2,gx=5,gy=1,n=17", "does not have order"),
        ("p=23,a=1,b=1,gx=17,gy=3,n=7,h=3", "does not have 3·7 points"),
    ],
    ids=lambda value: value[:30],
)
def test_unsound_custom_curves(description, cause):
    with pytest.raises(InvalidCurve, match=cause):
        parse_curve(description)


def test_the_messenger_does_not_import_what_it_does_not_use():
    code = "import sys, ecmsg.curves as c; c.PrivateKey.generate(c.get_curve('p256')).sign(b'')"
    listing = subprocess.check_output([sys.executable, "-c", f"{code}; print(*sys.modules)"])
    unused = ("binary", "brainpool", "custom", "ed25519", "keyfiles", "ladder", "mqv", "openssh")
    assert b"ecmsg.curves.ecdsa" in listing
    assert b"Crypto" not in listing
    assert not [name for name in unused if f"curves.{name}".encode() in listing]
