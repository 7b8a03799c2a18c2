"""`ecmsg curve`, on Kultinov's toy curve and on the named ones."""

import json
import re
from functools import reduce
from itertools import product
from operator import xor

import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives.asymmetric import ec

from ecmsg.analysis.algorithms.toy import finite_points
from ecmsg.analysis.frame.pictures import chord_points
from ecmsg.cli.crypto.curve import curve as group
from ecmsg.curves import get_curve, parse_curve
from ecmsg.curves.named import NAMED_CURVES
from ecmsg.errors import InvalidCurve, InvalidInput, InvalidPoint

TOY = ("--curve", "p=179,a=2,b=7")
BINARY_TOY = ("--curve", "m=4,a=8,b=9")


def run(*arguments):
    return CliRunner().invoke(group, [*map(str, arguments)], catch_exceptions=False)


def curve(*arguments):
    result = run(*arguments)
    assert result.exit_code == 0, result.stderr
    return result.stdout.strip()


def test_every_named_curve_is_listed_and_shown():
    listed = [json.loads(line) for line in curve("list", "--json").splitlines()]
    assert tuple(each["name"] for each in listed) == NAMED_CURVES
    assert re.search(r"P-256 +Weierstrass +256 +128 +1 +secp256r1", curve("list"))
    for name in (each["name"] for each in listed):
        shown = json.loads(curve("show", "--curve", name.lower(), "--json", "-x"))
        assert int(shown["order"], 0) == get_curve(name).order
        assert hex(get_curve(name).generator.y) in curve("show", name)


def test_a_toy_curve_shows_its_points():
    shown = json.loads(curve("show", *TOY, "--json"))
    on_curve = [(x, y) for x in range(179) for y in range(179) if (y * y - x**3 - 2 * x) % 179 == 7]
    assert [(int(point["x"]), int(point["y"])) for point in shown["points"]] == on_curve
    assert int(shown["point_count"]) == len(on_curve) + 1
    assert "(139,3)" in curve("show", *TOY)


def test_multiplication_agrees_with_openssl():
    public = ec.derive_private_key(0xC0FFEE, ec.SECP256R1()).public_key().public_numbers()
    assert curve("mul", "0xC0FFEE", "--curve", "p256") == f"({public.x:#x}, {public.y:#x})"
    record = json.loads(curve("mul", 0xC0FFEE, "--curve", "p256", "--decimal", "--json", "-x"))
    assert (record["x"], record["y"]) == (str(public.x), str(public.y))


@pytest.mark.parametrize(
    "text", ["139,3", "(139, 3)", " 139 3 ", "0x8B,0X3", "139,-176", "-40,3", "038b", "048B03"]
)
def test_a_point_is_read_as_people_write_it(text):
    assert curve("add", text, "INF", *TOY) == "(139, 3)"


@pytest.mark.parametrize("name", ["Curve25519", "B-163"])
def test_multiples_of_the_generator_and_negative_scalars(name):
    on = ("--curve", name)
    assert curve("add", "2G", "3 * g", *on) == curve("mul", "-0x5", "-G", *on, "-x").split("\n")[-1]
    assert curve("add", "G", "-G", *on) == curve("mul", 0, *on) == "inf"


def test_explain_shows_each_doubling_addition_and_euclid_step():
    lines = [line.strip() for line in curve("mul", 5, "139,3", *TOY, "-x").splitlines()]
    assert [line for line in lines if "·P =" in line] == [
        "start  1·P = (139, 3)",
        "double 2·P = (52, 174)",
        "double 4·P = (40, 149)",
        "add    5·P = (20, 156)",
    ]
    divisions = [
        match for line in lines if (match := re.fullmatch(r"(\d+) = (\d+)·(\d+) \+ (\d+)", line))
    ]
    assert len(divisions) == 3 + 4 + 6
    assert all(int(m[1]) == int(m[2]) * int(m[3]) + int(m[4]) for m in divisions)
    assert lines[-1] == "(20, 156)"


@pytest.mark.parametrize("k", [0, 7, 13, -1000, 123456789])
def test_each_step_of_a_golden_chain_is_the_multiple_that_it_claims(k):
    *steps, _, result = curve("mul", k, "139,3", *TOY, "--method", "golden", "-xx").splitlines()
    P = parse_curve(TOY[1]).point(139, 3 if k > 0 else 176)
    claims = [match for line in steps if (match := re.search(r"(\d+)·P = (inf|\(.*\))$", line))]
    assert all(m[2] == str((int(m[1]) * P).affine or "inf") for m in claims)
    assert [m.groups() for m in claims[-1:]] == ([(str(abs(k)), result)] if k else [])
    assert any(line.startswith("fix") for line in steps) == (k == 123456789)


def test_a_toy_binary_curve_shows_its_working():
    """Hankerson, Menezes and Vanstone's example over GF(2^4)."""
    assert json.loads(curve("show", *BINARY_TOY, "--json"))["point_count"] == "22"
    lines = curve("add", "0b0010,0b1111", "0b1100,0b1100", *BINARY_TOY, "-x").splitlines()
    assert "Products are taken modulo z⁴ + z + 1." in lines
    assert "1/14 = 3, so λ = 5" in lines
    assert lines[-1] == "(1, 1)"
    assert curve("mul", 2, "2,15", *BINARY_TOY) == "(11, 2)"


@pytest.mark.parametrize("second", ["G", "2G"])
def test_the_working_on_a_named_binary_curve_adds_up(second):
    lines = curve("add", "G", second, "--curve", "B-163", "-xx").splitlines()
    sums = [line.split(" = ")[2:] for line in lines if line.startswith(("x₃", "y₃"))]
    assert f"({sums[0][1]}, {sums[1][1]})" == lines[-1]
    for terms, total in sums:
        assert reduce(xor, (int(term, 0) for term in terms.split(" + "))) == int(total, 0)


def test_a_large_curve_lists_its_divisions_at_the_second_x():
    brief, full = (curve("add", "2G", "G", flag) for flag in ("-x", "-xx"))
    assert f"in {full.count('where')} steps" in brief


def test_explain_copes_with_infinity_on_the_way():
    lines = curve("mul", 3, "4,0", "--curve", "p=23,a=1,b=1", "-xx").splitlines()
    assert "double 2·P = inf" in lines
    assert lines[-1] == "(4, 0)"


@pytest.mark.parametrize(
    ("arguments", "error", "reason"),
    [
        (("show", "p=179,a=-3,b=2"), InvalidCurve, "singular"),
        (("show", "p=177,a=2,b=7"), InvalidCurve, "not a prime"),
        (("add", "139,4", "inf", *TOY), InvalidPoint, "y² is 16, but the equation asks for 9"),
        (("show", "f=z^4+z^2+1,a=1,b=1"), InvalidCurve, "not an irreducible"),
        (("show", "m=5,f=0x13,a=1,b=1"), InvalidCurve, "of degree 5"),
        (("show", "m=4,a=1,b=0"), InvalidCurve, "singular"),
        (("show", "m=4,a=-1,b=16"), InvalidCurve, "must lie in"),
        (("show", "m=99999999999,a=1,b=1"), InvalidCurve, "from 2 to 64"),
        (("show", "m=4,p=17,a=1,b=1"), InvalidCurve, "mixes"),
        (("add", "2,14", "inf", *BINARY_TOY), InvalidPoint, "not on the curve"),
        (("add", "318,3", "inf", *TOY), InvalidPoint, "outside the field"),
        (("add", "1,2,3", "inf", *TOY), InvalidPoint, "is not a point"),
        (("mul", 2, *TOY), InvalidPoint, "no generator"),
        (("mul", "1.5"), InvalidInput, "not a whole number"),
        (("mul", "9" * 700), InvalidInput, "too large"),
        (("mul", 2, "9" * 100_000), InvalidInput, "too long"),
    ],
)
def test_bad_input_is_refused_with_the_reason(arguments, error, reason):
    with pytest.raises(error, match=reason) as caught:
        run(*arguments)
    assert caught.value.hint


@pytest.mark.parametrize(
    ("arguments", "name", "start"),
    [
        ((*TOY, "139,3"), "toy.PNG", b"\x89PNG"),
        (("G", "inf"), "named.svg", b"<?xml"),
        ((*BINARY_TOY, "2,15", "12,12"), "binary.pdf", b"%PDF"),
        ((*TOY, "139,3", "139,-3"), "vertical.svg", b"<?xml"),
    ],
)
def test_plot_writes_the_format_of_its_file_name(tmp_path, arguments, name, start):
    assert curve("plot", *arguments, "--out", tmp_path / name) == str(tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.parametrize("toy", ["p=17,a=2,b=2", "p=13,A=5", "m=4,a=8,b=9"])
def test_the_drawn_chord_meets_the_curve_at_both_points_and_their_sums_negative(toy):
    chosen = parse_curve(toy)
    points = [chosen.point(*xy) for xy in finite_points(chosen)]
    for P, Q in product(points, repeat=2):
        met = {xy for xy in chord_points(P, Q) if chosen.contains(*xy)}
        assert met == {P.affine, Q.affine, (-(P + Q)).affine} - {None}


@pytest.mark.parametrize("k", [1, 11, 65, -100])
def test_each_step_of_the_ladder_is_the_multiple_that_it_claims(k):
    *steps, _, result = curve("mul", k, "139,3", *TOY, "--method", "ladder", "-xx").splitlines()
    P = parse_curve(TOY[1]).point(139, 3 if k > 0 else 176)
    claims = [match for line in steps if (match := re.search(r"(\d+)·P = (inf|\(.*\))$", line))]
    assert all(m[2] == str((int(m[1]) * P).affine or "inf") for m in claims)
    assert len(claims) == 2 * k.bit_length() + 1
    assert claims[-1].groups() == (str(abs(k)), result)


def test_plot_refuses_an_unknown_format(tmp_path):
    assert run("plot", "--out", tmp_path / "notes.txt").exit_code == 2
    assert not [*tmp_path.iterdir()]
