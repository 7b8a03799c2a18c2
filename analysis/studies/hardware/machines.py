"""Draws the two state machines of Stein's inversion, from the text of algorithm 2.11."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch

from ecmsg.analysis.frame import charts

_Place = tuple[float, float]
_RADIUS = 0.42
_STEP = "a ≠ 1 /\n(a, b, u, v) ← f(a, b, u, v)"
_HALVE_A, _HALVE_B = "x | a /\n(a, u) ← g(a, u)", "x | b /\n(b, v) ← g(b, v)"


def _state(axes: Axes, place: _Place, name: str, *, final: bool = False) -> None:
    axes.add_patch(Circle(place, _RADIUS, facecolor="#e8f2f9", edgecolor=charts.BLUE, lw=1.4))
    if final:
        axes.add_patch(Circle(place, 0.8 * _RADIUS, fill=False, edgecolor=charts.BLUE))
    axes.text(*place, name, ha="center", va="center", weight="bold", size=11)


def _arrow(axes: Axes, start: complex, end: complex, bow: float = 0) -> None:
    axes.add_patch(
        FancyArrowPatch(
            (start.real, start.imag),
            (end.real, end.imag),
            arrowstyle="-|>",
            connectionstyle=f"arc3,rad={bow}",
            color=charts.BLACK,
            mutation_scale=11,
            shrinkA=0,
            shrinkB=0,
        )
    )


def _edge(axes: Axes, start: _Place, end: _Place, label: str, at: _Place, bow: float = 0) -> None:
    a, b = complex(*start), complex(*end)
    control = (a + b) / 2 - 1j * bow * (b - a)
    on_rims = (centre + _RADIUS * (control - centre) / abs(control - centre) for centre in (a, b))
    _arrow(axes, next(on_rims), next(on_rims), bow)
    axes.text(*at, label, ha="center", va="center")


def _loop(axes: Axes, place: _Place, side: complex, label: str) -> None:
    """`side` points from the state to the loop: up or down."""
    centre = complex(*place)
    start, end = (centre + _RADIUS * side * turn for turn in (0.8 + 0.6j, 0.8 - 0.6j))
    _arrow(axes, start, end, -2.2)
    at = centre + 1.3 * side
    axes.text(at.real, at.imag, label, ha="center", va="center")


def state_machines() -> Figure:
    figure, (left, right) = charts.panels(2, size=(4.6, 4.4))
    one, two, three, four = (0.0, 0.0), (4.0, 0.0), (4.0, -2.2), (0.0, -2.2)
    for axes, title in ((left, "Figure 2.1: in turn"), (right, "Figure 2.2: a and b at once")):
        _state(axes, one, "1")
        _state(axes, four, "4", final=True)
        _arrow(axes, -1.1 + 0j, -_RADIUS + 0j)
        _edge(axes, one, four, "a = 1 /\nreturn u", (-0.6, -1.1))
        axes.set(title=title, xlim=(-1.3, 5.3), ylim=(-3.9, 1.7), aspect="equal")
        axes.set_axis_off()
    _state(left, two, "2")
    _state(left, three, "3")
    _edge(left, one, two, _STEP, (2, 0.38))
    _loop(left, two, 1j, _HALVE_A)
    _edge(left, two, three, "x ∤ a", (4.4, -1.1))
    _loop(left, three, -1j, _HALVE_B)
    _edge(left, three, one, "x ∤ b", (1.8, -1.35))

    _state(right, two, "2, 3")
    _edge(right, one, two, _STEP, (1.9, 0.72), bow=-0.15)
    _loop(right, two, 1j, _HALVE_A)
    _loop(right, two, -1j, _HALVE_B)
    _edge(right, two, one, "x ∤ a and x ∤ b", (2, -0.55), bow=-0.15)
    return figure
