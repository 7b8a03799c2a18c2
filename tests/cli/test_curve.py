"""`ecmsg curve`, on Kultinov's toy curve and on the named ones."""

import json
import re

import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives.asymmetric import ec

from ecmsg.cli.crypto.curve import curve as group
from ecmsg.curves import get_curve
from ecmsg.curves.named import NAMED_CURVES
from ecmsg.errors import InvalidCurve, InvalidInput, InvalidPoint

TOY = ("--curve", "p=179,a=2,b=7")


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
        (("--curve", "B-163"), "binary.pdf", b"%PDF"),
    ],
)
def test_plot_writes_the_format_of_its_file_name(tmp_path, arguments, name, start):
    assert curve("plot", *arguments, "--out", tmp_path / name) == str(tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)


def test_plot_refuses_an_unknown_format(tmp_path):
    assert run("plot", "--out", tmp_path / "notes.txt").exit_code == 2
    assert not [*tmp_path.iterdir()]
