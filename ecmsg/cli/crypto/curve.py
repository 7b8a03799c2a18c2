"""`ecmsg curve`: point arithmetic to look at, on named curves and on toy ones."""

import re
import textwrap
from collections.abc import Iterable
from pathlib import Path

import click

from ecmsg.analysis.algorithms import toy
from ecmsg.analysis.algorithms.logarithm import security_bits
from ecmsg.cli.crypto.curve_steps import (
    explain_chain,
    explain_product,
    explain_soundness,
    explain_sum,
)
from ecmsg.cli.crypto.curve_text import Notation, parse_integer, parse_point
from ecmsg.cli.shared import output
from ecmsg.cli.shared.options import explain_option, json_option
from ecmsg.curves import Curve, Point, get_curve, parse_curve
from ecmsg.curves.binary.curve import BinaryCurve
from ecmsg.curves.binary.polynomials import spelled
from ecmsg.curves.named import ALIASES, NAMED_CURVES
from ecmsg.curves.prime import MontgomeryCurve, PrimeCurve, WeierstrassCurve

_DEFAULT_CURVE = "Curve25519"
_LARGEST_FIELD_COUNTED, _LARGEST_BINARY_FIELD_COUNTED = 2**18, 2**13
_MOST_POINTS_LISTED = 256
_FIGURE_FORMATS = ("png", "svg", "pdf")

_curve_option = click.option(
    "--curve",
    "description",
    default=_DEFAULT_CURVE,
    show_default=True,
    metavar="CURVE",
    help="A name, or a toy curve such as p=179,a=2,b=7, or m=4,a=8,b=9 over GF(2^m).",
)
_base_option = click.option(
    "--hex/--decimal",
    "hexadecimal",
    default=None,
    help="How to print numbers.  [default: decimal on small curves]",
)


class _TakesNegatives(click.Command):
    """Gives -3, -1,2 and -G a typographic minus, so that click does not take them for options."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, [re.sub(r"^-(?=\d|[gG]$)", "−", arg) for arg in args])


@click.group()
def curve() -> None:
    """Look at curves, and add and multiply their points.

    A point is X,Y in decimal or 0x hexadecimal, G for the generator, a multiple such as 5G or -G,
    inf, or SEC 1 bytes in hexadecimal. This is the textbook arithmetic: give it no real key.

    \b
      ecmsg curve show --curve p=179,a=2,b=7
      ecmsg curve mul 5 139,3 --curve p=179,a=2,b=7 -x
      ecmsg curve mul 100 139,3 --curve p=179,a=2,b=7 --method golden -x
      ecmsg curve add 2,15 12,12 --curve m=4,a=8,b=9 -x
      ecmsg curve add G 2G --curve P-256
    """


def _form(chosen: Curve) -> str:
    if isinstance(chosen, WeierstrassCurve):
        return "Weierstrass"
    return "Montgomery" if isinstance(chosen, MontgomeryCurve) else "binary"


def _summary(chosen: Curve) -> dict[str, object]:
    facts = {"name": chosen.name, "form": _form(chosen), "field_bits": chosen.field_bits}
    if chosen.subgroup is None:
        return facts
    return facts | {"security_bits": security_bits(chosen.order), "cofactor": chosen.cofactor}


@curve.command("list")
@json_option
def list_curves(as_json: bool) -> None:
    """List the named curves."""
    summaries = {name: _summary(get_curve(name)) for name in NAMED_CURVES}
    if as_json:
        for name, summary in summaries.items():
            output.show_json(summary | {"aliases": ALIASES.get(name, ())})
        return
    output.show_table(
        ["NAME", "FORM", "FIELD BITS", "SECURITY BITS", "COFACTOR", "ALSO CALLED"],
        ([*each.values(), ", ".join(ALIASES.get(name, ()))] for name, each in summaries.items()),
    )


@curve.command()
@click.argument("name", required=False, metavar="[CURVE]")
@_curve_option
@_base_option
@explain_option
@json_option
def show(
    name: str | None, description: str, hexadecimal: bool | None, explain: int, as_json: bool
) -> None:
    """Show a curve's parameters, and the points of a small one."""
    chosen = parse_curve(name or description)
    notation = Notation(chosen, hexadecimal)
    facts = _summary(chosen) | {"equation": chosen.equation}
    if isinstance(chosen, BinaryCurve):
        facts["modulus"] = spelled(chosen.field.polynomial)
    numbers = {letter: getattr(chosen, letter, None) for letter in ("p", "A", "a", "b")}
    facts |= {letter: notation.number(n) for letter, n in numbers.items() if n is not None}
    generator, count, points = None, None, []
    if chosen.subgroup:
        generator, count = chosen.generator, chosen.order * chosen.cofactor
        facts["order"] = notation.number(chosen.order)
    is_prime = isinstance(chosen, PrimeCurve)
    if chosen.field_size <= (_LARGEST_FIELD_COUNTED if is_prime else _LARGEST_BINARY_FIELD_COUNTED):
        points = toy.finite_points(chosen)
        count = len(points) + 1
    if count:
        facts["point_count"] = notation.number(count)
    listed = [chosen.point(*xy) for xy in points] if len(points) <= _MOST_POINTS_LISTED else []
    if explain:
        _tell(explain_soundness(chosen, count, notation), as_json)
    if as_json:
        facts |= {"generator": notation.record(generator)} if generator else {}
        output.show_json(facts | ({"points": [*map(notation.record, listed)]} if listed else {}))
        return
    if generator:
        facts |= {"G.x": notation.number(generator.x), "G.y": notation.number(generator.y)}
    for label, value in facts.items():
        output.show(f"{label.replace('_', ' '):<15}{value}")
    if listed:
        output.show()
        words = ["inf", *(notation.point(point).replace(" ", "") for point in listed)]
        for line in textwrap.wrap(" ".join(words), 80):
            output.show(line)


@curve.command(cls=_TakesNegatives)
@click.argument("first", metavar="P")
@click.argument("second", metavar="Q")
@_curve_option
@_base_option
@explain_option
@json_option
def add(
    first: str, second: str, description: str, hexadecimal: bool | None, explain: int, as_json: bool
) -> None:
    """Add two points. With -x, show the slope and Euclid's algorithm."""
    chosen = parse_curve(description)
    P, Q, notation = (
        parse_point(first, chosen),
        parse_point(second, chosen),
        Notation(chosen, hexadecimal),
    )
    if explain:
        _tell(explain_sum(P, Q, notation, with_numbers=explain > 1), as_json)
    _show_result(P + Q, notation, as_json)


@curve.command(cls=_TakesNegatives)
@click.argument("scalar", metavar="K")
@click.argument("point", default="G", metavar="[P]")
@_curve_option
@click.option(
    "--method",
    type=click.Choice(["double-and-add", "golden"], case_sensitive=False),
    default="double-and-add",
    show_default=True,
    help="Whose steps -x shows. golden is Bista and Bidari's chain of additions.",
)
@_base_option
@explain_option
@json_option
def mul(
    scalar: str,
    point: str,
    description: str,
    method: str,
    hexadecimal: bool | None,
    explain: int,
    as_json: bool,
) -> None:
    """Multiply a point, or the generator, by K. With -x, show each doubling and addition."""
    chosen = parse_curve(description)
    k, P, notation = (
        parse_integer(scalar),
        parse_point(point, chosen),
        Notation(chosen, hexadecimal),
    )
    if explain:
        steps = explain_chain if method == "golden" and k else explain_product
        _tell(steps(k, P, notation, with_numbers=explain > 1), as_json)
    _show_result(k * P, notation, as_json)


@curve.command(cls=_TakesNegatives)
@click.argument("points", nargs=-1, metavar="[P]...")
@_curve_option
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    default="curve.png",
    show_default=True,
    help="A .png, .svg or .pdf file.",
)
@json_option
def plot(points: tuple[str, ...], description: str, out: Path, as_json: bool) -> None:
    """Draw a curve over the reals and over its field, with the given points marked."""
    file_format = out.suffix.lower().removeprefix(".")
    if file_format not in _FIGURE_FORMATS:
        raise click.BadParameter("the name must end in .png, .svg or .pdf", param_hint="--out")
    chosen = parse_curve(description)
    parsed = {text.strip(): parse_point(text, chosen) for text in points}
    marked = {
        textwrap.shorten(text, 16, placeholder=f"point {number}"): point.affine
        for number, (text, point) in enumerate(parsed.items(), 1)
        if point.affine
    }

    from ecmsg.analysis.pictures import portrait

    out.write_bytes(portrait(chosen, marked, file_format))
    if as_json:
        output.show_json({"curve": chosen.name, "path": str(out)})
    else:
        output.show(str(out))


def _tell(lines: Iterable[str], as_json: bool) -> None:
    """The steps are part of the result, except where stdout must hold JSON alone."""
    write = output.note if as_json else output.show
    for line in lines:
        write(line)
    write()


def _show_result(point: Point, notation: Notation, as_json: bool) -> None:
    if as_json:
        output.show_json({"curve": point.curve.name} | notation.record(point))
    else:
        output.show(notation.point(point))
