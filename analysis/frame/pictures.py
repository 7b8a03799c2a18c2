"""Curves drawn: over the reals with a chord or a tangent, and point by point over a small field."""

import math
import random
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from ecmsg.analysis.algorithms.toy import finite_points
from ecmsg.analysis.frame import charts
from ecmsg.curves.binary.curve import BinaryCurve
from ecmsg.curves.curve import Affine, Curve, Point
from ecmsg.curves.prime import MontgomeryCurve, PrimeCurve, WeierstrassCurve

_Real = tuple[float, float]
_LARGEST_FIELD_DRAWN_WHOLE = 20_000
_SAMPLED_POINTS = 600
_LARGEST_REAL = 1e300  # A float ends soon after.


def draw_real_curve(axes: Axes, *, A: float = 0, a: float, b: float, right: float = 0) -> None:
    """y² = x³ + Ax² + ax + b, from its leftmost point to `right` or past its last bend."""
    cubic = np.polynomial.Polynomial([b, a, A, 1])
    roots = cubic.roots()
    scale = max(1.0, float(np.abs(roots).max()))
    crossings = roots.real[np.abs(roots.imag) < 1e-6 * scale]
    left = float(crossings.min())
    right = max(right, float(roots.real.max()) + 0.7 * scale)
    xs = np.union1d(np.linspace(left, right, 2000), crossings)
    squares = np.where(np.isin(xs, crossings), 0, cubic(xs))
    ys = np.sqrt(np.where(squares >= 0, squares, np.nan))
    for half in (ys, -ys):
        axes.plot(xs, half, color=charts.BLUE, linewidth=1.6)
    axes.axhline(0, color=charts.GREY, linewidth=0.7)
    axes.set(xlabel="x", ylabel="y")


def draw_real_sum(
    axes: Axes, a: float, b: float, x1: float, x2: float, names: Sequence[str], A: float = 0
) -> None:
    """Adds the two points above the axis at x1 and x2. `names` has a name for each point."""
    y1, y2 = (math.sqrt(x**3 + A * x * x + a * x + b) for x in (x1, x2))
    slope = (3 * x1 * x1 + 2 * A * x1 + a) / (2 * y1) if x1 == x2 else (y2 - y1) / (x2 - x1)
    x3 = slope * slope - A - x1 - x2
    y3 = y1 + slope * (x3 - x1)
    draw_real_curve(axes, A=A, a=a, b=b, right=max(x2, x3) + 0.5)
    axes.axline((x1, y1), slope=slope, color=charts.RED)
    axes.plot([x3, x3], [y3, -y3], color=charts.GREY, linestyle="--")
    points = dict.fromkeys([(x1, y1), (x2, y2), (x3, y3), (x3, -y3)])
    _mark(axes, dict(zip(names, points, strict=True)))


def _draw_example_sum(axes: Axes, *, A: float = 0, a: float, b: float, tangent: bool) -> None:
    """Add two real points. A point modulo p is not on the real curve, so these stand in."""
    roots = np.polynomial.Polynomial([b, a, A, 1]).roots()
    scale = max(1.0, float(np.abs(roots).max()))
    start = float(roots.real[np.abs(roots.imag) < 1e-6 * scale].max())
    x1, x2 = start + 0.12 * scale, start + 0.12 * scale + (0 if tangent else 0.6 * scale)
    names = ("P", "−2P", "2P") if tangent else ("P", "Q", "−(P + Q)", "P + Q")
    draw_real_sum(axes, a, b, x1, x2, names, A)


def chord_points(P: Point, Q: Point) -> list[Affine]:
    """Return every (x, y) of the field on the line through two finite points of a curve."""
    curve, (x1, y1), (x2, y2) = P.curve, P.finite, Q.finite
    everything = range(curve.field_size)
    if (P + Q).is_infinity:
        return [(x1, y) for y in everything]
    if isinstance(curve, BinaryCurve):
        field = curve.field
        rise, run = (field.square(x1) ^ y1, x1) if P == Q else (y1 ^ y2, x1 ^ x2)
        slope = field.multiply(rise, field.euclid_inverse(run))
        return [(x, field.multiply(slope, x ^ x1) ^ y1) for x in everything]
    assert isinstance(curve, PrimeCurve)
    rise, run = curve.slope(P.finite, Q.finite)
    slope = rise * pow(run, -1, curve.p)
    return [(x, (slope * (x - x1) + y1) % curve.p) for x in everything]


def _draw_field_chord(axes: Axes, P: Point, Q: Point) -> None:
    """Draw the line through P and Q, and the step from its third point to the sum."""
    points, size = np.array(chord_points(P, Q)), P.curve.field_size
    label = "the tangent" if P == Q else "the chord"
    if isinstance(P.curve, PrimeCurve):
        # The line wraps round the edges. Its shortest step crosses the square the fewest times.
        step = min((points[1:] - points[0] + size // 2) % size - size // 2, key=np.linalg.norm)
        segments = [(point - step, point + step) for point in points]
        lines = LineCollection(
            segments, color=charts.ORANGE, linewidth=0.7, zorder=0.9, label=label
        )
        axes.add_collection(lines)
        lines.set_clip_path(Rectangle((0, 0), size, size, transform=axes.transData))
    else:
        axes.plot(*points.T, "s", color=charts.ORANGE, fillstyle="none", ms=7, label=label)
    if not (total := P + Q).is_infinity:
        axes.plot([total.x] * 2, [(-total).y, total.y], color=charts.GREY, linestyle="--")
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.12))


def _sum_marks(P: Point, Q: Point) -> dict[str, Affine]:
    points = {"P": P, "Q": Q, "−(P + Q)": -(P + Q), "P + Q": P + Q}
    return {name: point.affine for name, point in points.items() if point.affine}


def draw_field_curve(axes: Axes, curve: Curve, marked: Mapping[str, Affine]) -> None:
    points = np.array(finite_points(curve))
    size = min(28, max(0.3, 2200 / len(points)))
    axes.scatter(points[:, 0], points[:, 1], s=size, color=charts.BLUE, linewidths=0)
    field, gap = f"over GF(2^{curve.field_bits})", "\n"
    if isinstance(curve, PrimeCurve):
        field, gap = f"mod {curve.p}", " "
        axes.axhline(curve.p / 2, color=charts.GREY, linewidth=0.7, linestyle="--")
    _mark(axes, marked)
    limits = (-0.04 * curve.field_size, 1.04 * curve.field_size)
    axes.set(xlabel="x", ylabel="y", xlim=limits, ylim=limits, aspect="equal")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    axes.set_title(f"{curve.equation} {field}:{gap}{len(points):,} points and infinity")


def _mark(axes: Axes, points: Mapping[str, _Real]) -> None:
    names: dict[_Real, list[str]] = {}
    for name, point in points.items():
        names.setdefault(point, []).append(name)
    backing = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 0.5}
    for point, same in names.items():
        axes.plot(*point, "D", color=charts.RED, markersize=6)
        left, right = axes.dataLim.intervalx
        at_edge = point[0] < left + 0.15 * (right - left)  # A name to its left would hit the axis.
        axes.annotate(
            " = ".join(same),
            point,
            xytext=(5 if at_edge else -3, 7),
            textcoords="offset points",
            ha="left" if at_edge else "right",
            weight="bold",
            bbox=backing,
        )


def _draw_sample(axes: Axes, curve: Curve, marked: Mapping[str, Affine]) -> None:
    """Random points of a curve that has too many to draw, as fractions of the field."""
    rng, size = random.Random(0), curve.field_size
    points: list[Affine] = []
    while len(points) < _SAMPLED_POINTS:
        x = rng.randrange(size)
        if (y := curve.solve_y(x)) is not None:
            points += [(x, y), curve.negate((x, y))]
    xs, ys = ([point[axis] / size for point in points] for axis in (0, 1))
    axes.scatter(xs, ys, s=6, color=charts.BLUE, linewidths=0)
    _mark(axes, {name: (x / size, y / size) for name, (x, y) in marked.items()})
    axes.set(xlabel="x ÷ field size", ylabel="y ÷ field size", aspect="equal")
    axes.set_title(f"{len(points)} random points over its {curve.field_bits}-bit field")


def _real_coefficients(curve: Curve) -> dict[str, float] | None:
    """Each as the residue nearest to zero, so that p - 3 is drawn as -3."""
    if isinstance(curve, WeierstrassCurve):
        residues = {"a": curve.a, "b": curve.b}
    elif isinstance(curve, MontgomeryCurve):
        residues = {"A": curve.A, "a": 1, "b": 0}
    else:
        return None
    half = curve.p // 2
    nearest = {name: (value + half) % curve.p - half for name, value in residues.items()}
    # x is about as large as A, √a or ∛b, and the picture needs its cube.
    powers = {"A": 3, "a": 2, "b": 1}
    if any(abs(value) ** powers[name] > _LARGEST_REAL for name, value in nearest.items()):
        return None
    return {name: float(value) for name, value in nearest.items()}


def portrait(
    curve: Curve,
    marked: Mapping[str, Affine],
    summands: tuple[Point, Point] | None,
    file_format: str,
) -> bytes:
    """The curve over its field, beside the same equation over the reals where that has a sense."""
    real, title = _real_coefficients(curve), textwrap.shorten(curve.name, 80, placeholder="A curve")
    drawn_whole = curve.field_size <= _LARGEST_FIELD_DRAWN_WHOLE
    chord = summands if summands and not any(point.is_infinity for point in summands) else None
    if chord:
        marked = _sum_marks(*chord)
    if chord and drawn_whole:
        P, Q, total = (point.affine or "infinity" for point in (*chord, chord[0] + chord[1]))
        title += f"\nP + Q = {P} + {Q} = {total}"
    with charts.house_style():
        figure, all_axes = charts.panels(2 if real else 1, size=(4.8, 5.0 if chord else 4.6))
        if real and chord:
            _draw_example_sum(all_axes[0], **real, tangent=chord[0] == chord[1])
            all_axes[0].set_title("The same rule over the real numbers, on other points")
        elif real:
            draw_real_curve(all_axes[0], **real)
            all_axes[0].set_title("The equation over the real numbers")
        if drawn_whole:
            draw_field_curve(all_axes[-1], curve, marked)
            if chord:
                _draw_field_chord(all_axes[-1], *chord)
        else:
            _draw_sample(all_axes[-1], curve, marked)
        figure.suptitle(title)
        return charts.encode(figure, file_format)
