"""Draws dependency graphs and their schedules."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch

from ecmsg.analysis.frame.charts import BLUE, GREEN, GREY, ORANGE, RED
from ecmsg.analysis.studies.parallel.dataflow import ADD, DIVIDE, MULTIPLY, Graph, Slot
from ecmsg.analysis.studies.parallel.processor import CONSTANTS

_COLOURS = {ADD: ORANGE, MULTIPLY: BLUE, DIVIDE: RED}
_NAMES = {ADD: "addition", MULTIPLY: "multiplication", DIVIDE: "division"}
_UNTANGLING_ROUNDS = 12
_CLEARANCE = 0.38  # In rows.

Place = tuple[float, float]


def _layout(graph: Graph) -> dict[int, Place]:
    """Each value one row below its lowest operand, and near its neighbours in that row."""
    depth = dict.fromkeys(range(len(graph.inputs)), 0)
    neighbours = defaultdict(list)
    for value, (_, left, right) in graph.operations.items():
        depth[value] = 1 + max(depth[left], depth[right])
        for operand in {left, right}:
            neighbours[value].append(operand)
            neighbours[operand].append(value)
    for value in range(len(graph.inputs)):
        depth[value] = min(depth[user] for user in neighbours[value]) - 1
    rows = [[v for v in depth if depth[v] == row] for row in range(max(depth.values()) + 1)]
    x = {value: float(place) for row in rows for place, value in enumerate(row)}
    for row in (rows + rows[::-1]) * _UNTANGLING_ROUNDS:
        row.sort(key=lambda value: fmean(x[other] for other in neighbours[value]))
        x.update({value: (place + 1) / (len(row) + 1) for place, value in enumerate(row)})
    return {value: (len(rows) * x[value], len(rows) - depth[value]) for value in depth}


def _bow(start: Place, end: Place, places: Iterable[Place]) -> float:
    """The slightest curve that keeps an edge clear of the nodes that it passes."""
    a, b = complex(*start), complex(*end)
    others = [complex(*place) for place in places if place not in (start, end)]

    def clearance(bow: float) -> float:
        control = (a + b) / 2 - 1j * bow * (b - a)  # matplotlib's arc3 is this Bézier curve.
        steps = (step / 30 for step in range(30))
        path = [(1 - t) ** 2 * a + 2 * t * (1 - t) * control + t**2 * b for t in steps]
        return min(_CLEARANCE, *(abs(point - other) for point in path for other in others))

    bows = [sign * size / 20 for size in range(10) for sign in (1, -1)]
    clear = next((bow for bow in bows if clearance(bow) == _CLEARANCE), None)
    return max(bows, key=clearance) if clear is None else clear


def draw_graph(axes: Axes, graph: Graph, title: str) -> None:
    places = _layout(graph)
    for value, (_, left, right) in graph.operations.items():
        for operand in {left, right}:
            start, end = places[operand], places[value]
            arrow = FancyArrowPatch(
                start,
                end,
                arrowstyle="-|>",
                connectionstyle=f"arc3,rad={_bow(start, end, places.values())}",
                color=GREY,
                linewidth=0.7,
                mutation_scale=7,
                shrinkA=8,
                shrinkB=9,
            )
            axes.add_patch(arrow)
    for value, place in places.items():
        if value in graph.operations:
            label = graph.operations[value].operator
            colour, shape = _COLOURS[label], "circle"
        else:
            label = graph.inputs[value]
            colour, shape = (GREY, "square") if label in CONSTANTS else (GREEN, "round")
        box = {"boxstyle": f"{shape},pad=0.25", "facecolor": colour, "edgecolor": "none"}
        axes.text(*place, label, ha="center", va="center", color="white", weight="bold", bbox=box)
    for letter, value in zip(graph.inputs, graph.outputs, strict=False):
        box = {"boxstyle": "square,pad=0.1", "facecolor": "white", "edgecolor": "none"}
        x, y = places[value]
        axes.text(x + 0.32, y, f"{letter[0]}3", va="center", weight="bold", bbox=box)
    rows = max(y for _, y in places.values())
    axes.set(title=title, xlim=(0, rows), ylim=(0.5, rows + 0.5), aspect="equal")
    axes.set_axis_off()


def draw_schedules(axes: Axes, graph: Graph, runs: Sequence[Sequence[Slot]], title: str) -> None:
    """A band for each run, with a lane for each of its units. Run i has i + 1 units."""
    top, ticks = 0.0, []
    for units, slots in enumerate(runs, 1):
        axes.axhspan(top - 0.5, top + units - 0.5, color="#f0f0f0", zorder=0)
        for value, unit, start, end in slots:
            operator = graph.operations[value].operator
            style: dict[str, Any] = {"color": _COLOURS[operator], "label": _NAMES[operator]}
            if operator == ADD:  # One cycle would be too thin to see.
                axes.plot([start] * 2, [top + unit - 0.4, top + unit + 0.4], lw=1.5, **style)
            else:
                axes.barh(top + unit, end - start, left=start, edgecolor="white", **style)
        ticks.append(top + (units - 1) / 2)
        cycles = max(slot.end for slot in slots)
        axes.text(cycles, ticks[-1], f"  {cycles:,}", va="center")
        top += units + 0.8
    axes.set_yticks(ticks, [str(units) for units in range(1, len(runs) + 1)])
    axes.set(title=title, xlabel="clock cycles", ylabel="field units", ylim=(top - 1, -0.8))
    axes.set_xlim(0, 1.17 * max(slot.end for slot in runs[0]))
    axes.grid(axis="y", visible=False)
