"""`ecmsg curve`: point arithmetic to look at, on named curves and on toy ones."""

import textwrap
from pathlib import Path

import click

from ecmsg.analysis.algorithms import toy
from ecmsg.analysis.algorithms.logarithm import security_bits
from ecmsg.cli.crypto import curve_orders, curve_schemes
from ecmsg.cli.crypto.curve_options import TakesNegatives, base_option, curve_option, tell
from ecmsg.cli.crypto.curve_steps import (
    explain_chain,
    explain_ladder,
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
from ecmsg.curves.prime import MontgomeryCurve, WeierstrassCurve
from ecmsg.installation import require_extras

_MOST_POINTS_LISTED = 256
_FIGURE_FORMATS = ("png", "svg", "pdf")
_METHODS = {"double-and-add": explain_product, "ladder": explain_ladder, "golden": explain_chain}


@click.group(commands=[*curve_schemes.COMMANDS, *curve_orders.COMMANDS])
def curve() -> None:
    """Work through point arithmetic, ECDH and ECDSA.

    A point is X,Y in decimal or 0x hexadecimal, G for the generator, a multiple such as 5G or -G,
    inf, or SEC 1 bytes in hexadecimal. This is the textbook arithmetic: give it no real key.

    \b
      ecmsg curve show --curve p=179,a=2,b=7
      ecmsg curve mul 5 139,3 --curve p=179,a=2,b=7 -x
      ecmsg curve mul 100 139,3 --curve p=179,a=2,b=7 --method golden -x
      ecmsg curve add 2,15 12,12 --curve m=4,a=8,b=9 -x
      ecmsg curve add G 2G --curve P-256
      ecmsg curve sign --key 7 --digest 5 --curve p=17,a=2,b=2,gx=5,gy=1,n=19 -x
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
@curve_option
@base_option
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
    if toy.can_count(chosen):
        points = toy.finite_points(chosen)
        count = len(points) + 1
    if count:
        facts["point_count"] = notation.number(count)
    listed = [chosen.point(*xy) for xy in points] if len(points) <= _MOST_POINTS_LISTED else []
    if explain:
        tell(explain_soundness(chosen, count, notation), as_json)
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


@curve.command(cls=TakesNegatives)
@click.argument("first", metavar="P")
@click.argument("second", metavar="Q")
@curve_option
@base_option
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
        tell(explain_sum(P, Q, notation, with_numbers=explain > 1), as_json)
    _show_result(P + Q, notation, as_json)


@curve.command(cls=TakesNegatives)
@click.argument("scalar", metavar="K")
@click.argument("point", default="G", metavar="[P]")
@curve_option
@click.option(
    "--method",
    type=click.Choice([*_METHODS], case_sensitive=False),
    default="double-and-add",
    show_default=True,
    help="Whose steps -x shows. ladder does the same work for every bit; golden is Bista and "
    "Bidari's chain of additions.",
)
@base_option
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
        steps = _METHODS[method] if k else explain_product
        tell(steps(k, P, notation, with_numbers=explain > 1), as_json)
    _show_result(k * P, notation, as_json)


@curve.command(cls=TakesNegatives)
@click.argument("points", nargs=-1, metavar="[P]...")
@curve_option
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    default="curve.png",
    show_default=True,
    help="A .png, .svg or .pdf file.",
)
@explain_option
@json_option
def plot(points: tuple[str, ...], description: str, out: Path, explain: int, as_json: bool) -> None:
    """Draw a curve and the given points. Two points get their chord and their sum."""
    file_format = out.suffix.lower().removeprefix(".")
    if file_format not in _FIGURE_FORMATS:
        raise click.BadParameter("the name must end in .png, .svg or .pdf", param_hint="--out")
    chosen = parse_curve(description)
    parsed = [parse_point(text, chosen) for text in points]
    summands = (parsed[0], parsed[1]) if len(parsed) == 2 else None
    if explain and summands:
        tell(explain_sum(*summands, Notation(chosen, None), with_numbers=explain > 1), as_json)
    marked = {
        textwrap.shorten(text, 16, placeholder=f"point {number}"): point.affine
        for number, (text, point) in enumerate(zip(points, parsed, strict=True), 1)
        if point.affine
    }

    require_extras("a plot", "analysis")
    from ecmsg.analysis.frame.pictures import portrait

    out.write_bytes(portrait(chosen, marked, summands, file_format))
    if as_json:
        output.show_json({"curve": chosen.name, "path": str(out)})
    else:
        output.show(str(out))


def _show_result(point: Point, notation: Notation, as_json: bool) -> None:
    if as_json:
        output.show_json({"curve": point.curve.name} | notation.record(point))
    else:
        output.show(notation.point(point))
