"""How much several field units speed up the point operations of B-163 (Basold 2010)."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from statistics import fmean
from typing import cast

import msgspec

from ecmsg.analysis.frame import charts
from ecmsg.analysis.frame.study import (
    Block,
    Chart,
    Finding,
    Run,
    Study,
    Table,
    Timing,
    expect,
    medians,
)
from ecmsg.analysis.frame.wording import duration, times, verdict
from ecmsg.analysis.studies.parallel.dataflow import ADD, DIVIDE, MULTIPLY, Slot
from ecmsg.analysis.studies.parallel.figures import draw_graph, draw_schedules
from ecmsg.analysis.studies.parallel.processor import (
    AFFINE,
    GRAPHS,
    PROJECTIVE,
    FieldUnit,
    Processor,
)
from ecmsg.curves import PrivateKey, get_curve, mqv
from ecmsg.curves.binary.curve import BinaryCurve
from ecmsg.curves.multiply import multiply_generator, multiply_public_scalar

CURVE = cast(BinaryCurve, get_curve("B-163"))
UNITS = range(1, 6)
FORMS = (AFFINE, PROJECTIVE)
POINT_OPERATIONS = ("addition", "doubling")
# The paper does not give its scalar. Its affine multiplication takes as long as 47 additions,
# which is what 32 bits need.
SCALAR_BITS = 32
# Table 4.2: the row, its form, units and conversion, then cycles to add and to multiply.
TABLE_4_2 = (
    ("Affine, sequential", AFFINE, 1, False, 10_782, 507_288),
    ("Affine, 2 units", AFFINE, 2, False, 10_768, 506_811),
    ("Projective, sequential", PROJECTIVE, 1, False, 2_412, 97_869),
    ("… with conversion", PROJECTIVE, 1, True, 24_951, 120_476),
    ("Projective, 4 units", PROJECTIVE, 4, False, 1_194, 47_826),
    ("… with conversion", PROJECTIVE, 4, True, 23_733, 70_432),
)
TABLE_4_3 = {(AFFINE, 1): 126_333, (PROJECTIVE, 4): 12_967}  # Microseconds.
CYCLE_MICROSECONDS = 0.009  # The ratio of the two units in table 4.2.
TOLERANCE = 0.1  # A speed-up within this share of the paper's counts as reproduced.


class Count(msgspec.Struct):
    task: str
    form: str
    units: int
    serial_comparison: bool
    cycles: int


class Data(msgspec.Struct):
    field_cycles: dict[str, list[int]] = {}
    quick_division_cycles: list[int] = []
    counts: list[Count] = []
    schedules: dict[str, list[list[Slot]]] = {}
    timings: list[Timing] = []

    def cycles(self, task: str, form: str, units: int, *, serial: bool = True) -> float:
        wanted = (task, form, units, serial)
        return fmean(
            count.cycles
            for count in self.counts
            if (count.task, count.form, count.units, count.serial_comparison) == wanted
        )

    def speed_up(self, task: str, form: str, units: int) -> float:
        return self.cycles(task, form, 1) / self.cycles(task, form, units)

    def costs(self) -> dict[str, int]:
        return {operator: round(fmean(cycles)) for operator, cycles in self.field_cycles.items()}


def measure(run: Run, data: Data) -> None:
    samples = run.samples(10, quick=1)
    _measure_field(run, data, 20 * samples)
    for _ in run.each("running the schedules", range(samples)):
        scalars = [run.scalar(160), run.scalar(160), run.scalar(SCALAR_BITS)]
        data.schedules = {}
        for form, units in product(FORMS, UNITS):
            _measure_points(data, form, units, *scalars)
    keys = [PrivateKey(CURVE, run.random.randrange(1, CURVE.order)) for _ in range(4)]
    designs = list(product([(AFFINE, 1), (PROJECTIVE, 4)], (True, False)))
    for (form, units), serial in run.each("running ECMQV", designs):
        processor = Processor(CURVE, form, units, FieldUnit(CURVE.field, serial), data.costs())
        _agree(processor, *keys)
        _agree(processor, *keys[2:], *keys[:2])
        data.counts.append(Count("ECMQV", form, units, serial, processor.cycles))
    _measure_software(run, data, 3 * samples)


def _measure_field(run: Run, data: Data, samples: int) -> None:
    field = CURVE.field
    for _ in run.each("stepping the field unit", range(samples)):
        f, g = (field(run.random.randrange(1, CURVE.field_size)) for _ in range(2))
        for operator, expected in {ADD: f + g, MULTIPLY: f * g, DIVIDE: f / g}.items():
            result, cycles = FieldUnit(field).compute(operator, f.bits, g.bits)
            expect(f"the field unit's {operator}", result, expected.bits)
            data.field_cycles.setdefault(operator, []).append(cycles)
        quick_unit = FieldUnit(field, serial_comparison=False)
        data.quick_division_cycles.append(quick_unit.compute(DIVIDE, f.bits, g.bits)[1])


def _measure_points(data: Data, form: str, units: int, i: int, j: int, k: int) -> None:
    processor = Processor(CURVE, form, units, FieldUnit(CURVE.field), data.costs())
    P, Q = multiply_generator(CURVE, i), multiply_generator(CURVE, j)
    first, second = processor.load(P.finite), processor.load(Q.finite)
    for task, compute, expected in (
        ("addition", partial(processor.add, first, second), P + Q),
        ("doubling", partial(processor.double, first), P + P),
        ("multiplication", partial(processor.multiply, k, first), multiply_public_scalar(k, P)),
    ):
        processor.cycles = 0
        result = compute()
        data.counts.append(Count(task, form, units, True, processor.cycles))
        if task in POINT_OPERATIONS:
            data.schedules.setdefault(f"{form} {task}", []).append(processor.last_run)
        expect(f"{form} {task} on {units} units", processor.to_affine(result), expected.finite)
        data.counts.append(Count(f"converted {task}", form, units, True, processor.cycles))


def _agree(
    processor: Processor, d: PrivateKey, k: PrivateKey, peer_d: PrivateKey, peer_k: PrivateKey
) -> None:
    """One side's point operations in protocol 2.14."""
    static, ephemeral = (int.from_bytes(key.export_scalar()) for key in (d, k))
    peer_Q, peer_R = peer_d.public_key, peer_k.public_key
    R = processor.multiply(ephemeral, processor.load(CURVE.generator.finite))
    expect("ECMQV's ephemeral key", processor.to_affine(R), k.public_key.point.finite)
    s = (ephemeral + mqv.bar(k.public_key) * static) % CURVE.order
    scaled = processor.multiply(mqv.bar(peer_R), processor.load(peer_Q.point.finite))
    base = processor.add(processor.load(peer_R.point.finite), scaled)
    x, _ = processor.to_affine(processor.multiply(CURVE.cofactor * s, base))
    expect("ECMQV", x, int.from_bytes(mqv.shared_secret(d, k, peer_Q, peer_R)))


def _measure_software(run: Run, data: Data, rounds: int) -> None:
    field, group, G = CURVE.field, CURVE.coordinates, CURVE.generator
    P = G + G
    projective = group.randomise(group.lift(P.finite))
    expect("Stein's inversion", field.stein_inverse(G.x), field.euclid_inverse(G.x))
    calls: dict[tuple[str, str], Callable[[], object]] = {
        ("field", "multiplication"): partial(field.multiply, G.x, G.y),
        ("field", "inversion, Euclid"): partial(field.euclid_inverse, G.x),
        ("field", "inversion, Stein"): partial(field.stein_inverse, G.x),
        (AFFINE, "addition"): partial(CURVE.add, P.finite, G.finite),
        (AFFINE, "doubling"): partial(CURVE.add, P.finite, P.finite),
        (PROJECTIVE, "addition"): partial(group.add, projective, G.finite),
        (PROJECTIVE, "doubling"): partial(group.double, projective),
    }
    cases = {(*names, field.m): call for names, call in calls.items()}
    run.race("timing the library", cases, rounds, data.timings)


def _field_section(data: Data) -> Iterator[Block]:
    costs = data.costs()
    yield (
        "A field unit is stepped one clock cycle at a time. Its multiplier takes a bit a cycle "
        "(algorithm 2.3). Its divider runs Stein's inversion as the state machine of figure 2.2, "
        "scanning bits to compare degrees (algorithm 2.8), and then multiplies."
    )
    rows = {
        "addition": data.field_cycles[ADD],
        "multiplication": data.field_cycles[MULTIPLY],
        "division": data.field_cycles[DIVIDE],
        "division, if degrees compare at once": data.quick_division_cycles,
    }
    yield Table(
        f"Clock cycles in GF(2^{CURVE.field.m}), on {len(rows['division'])} random pairs.",
        ["Operation", "Mean", "Least", "Most"],
        [[name, *(f"{f(c):,.0f}" for f in (fmean, min, max))] for name, c in rows.items()],
    )
    yield Table(
        "The traced formulas. No number of units can beat the critical path.",
        ["Formula", "Additions", "Products", "Divisions", "Cycles in all", "Critical path"],
        [
            [
                name,
                *map(graph.count, (ADD, MULTIPLY, DIVIDE)),
                f"{sum(costs[operation.operator] for operation in graph.operations.values()):,}",
                f"{max(graph.remaining_work(costs).values()):,}",
            ]
            for name, graph in GRAPHS.items()
        ],
    )


def _graphs_section(data: Data) -> Iterator[Block]:
    for form, name, size in ((AFFINE, "affine", (4, 4.2)), (PROJECTIVE, "projective", (5.4, 5.6))):
        figure, panels = charts.panels(2, size=size)
        for axes, task in zip(panels, POINT_OPERATIONS, strict=True):
            draw_graph(axes, GRAPHS[f"{form} {task}"], f"{form} {task}")
        caption = f"The library's {form} formulas, traced. Green: inputs. Grey: constants."
        yield Chart(f"graphs-{name}", figure, caption)


def _schedules_section(data: Data) -> Iterator[Block]:
    figure, panels = charts.panels(2, 2, size=(4.8, 3.2))
    for axes, (form, task) in zip(panels, product(FORMS, POINT_OPERATIONS), strict=True):
        name = f"{form} {task}"
        draw_schedules(axes, GRAPHS[name], data.schedules[name], name)
    charts.legend_below(figure, 3)
    yield Chart("schedules", figure, "Each schedule as it ran. Every one gave the library's point.")

    figure, (axes,) = charts.panels(size=(6, 3.6))
    for index, task in enumerate((*POINT_OPERATIONS, "multiplication")):
        speed_ups = [data.speed_up(task, PROJECTIVE, units) for units in UNITS]
        axes.plot(UNITS, speed_ups, label=f"{PROJECTIVE} {task}", **charts.series(index))
    speed_ups = [data.speed_up("multiplication", AFFINE, units) for units in UNITS]
    axes.plot(UNITS, speed_ups, label=f"{AFFINE} multiplication", **charts.series(3))
    paper = [_paper_speed_up(AFFINE, 2), _paper_speed_up(PROJECTIVE, 4)]
    axes.plot([2, 4], paper, "*", color=charts.BLACK, ms=9, label="multiplication in the paper")
    axes.set(xlabel="field units", ylabel="speed-up over one unit", xticks=UNITS)
    axes.legend()
    yield Chart("speed-up", figure, "Speed-up from more field units.")


def _paper_speed_up(form: str, units: int) -> float:
    cycles = {row[1:4]: row[5] for row in TABLE_4_2}
    return cycles[form, 1, False] / cycles[form, units, False]


def _judged(ours: float, paper: float) -> str:
    reproduced = abs(ours / paper - 1) <= TOLERANCE
    remark = "" if reproduced else f": it is too {'low' if paper < ours else 'high'} for this model"
    return f"{times(ours)}. The paper's {times(paper)} {verdict(reproduced)}{remark}"


def _paper_section(data: Data) -> Iterator[Block]:
    rows = []
    for label, form, units, converted, *printed in TABLE_4_2:
        row = [label]
        for task, paper in zip(("addition", "multiplication"), printed, strict=True):
            ours = data.cycles(f"converted {task}" if converted else task, form, units)
            row += [f"{paper:,}", f"{ours:,.0f}"]
        rows.append(row)
    yield Table(
        f"Table 4.2, in clock cycles. The scalar has {SCALAR_BITS} bits, which is inferred: the "
        "paper's affine multiplication takes as long as 47 additions. Its conversion takes as "
        "long as two divisions; the one here needs one.",
        ["Design", "Addition, paper", "here", "Multiplication, paper", "here"],
        rows,
    )
    for form, units in ((AFFINE, 2), (PROJECTIVE, 4)):
        judged = _judged(data.speed_up("multiplication", form, units), _paper_speed_up(form, units))
        yield Finding(f"In {form} form, {units} units speed a multiplication up by {judged}.")

    columns = [
        [microseconds / CYCLE_MICROSECONDS for microseconds in TABLE_4_3.values()],
        [data.cycles("ECMQV", *design) for design in TABLE_4_3],
        [data.cycles("ECMQV", *design, serial=False) for design in TABLE_4_3],
    ]
    paper_gain, gain, quick_gain = gains = [slow / fast for slow, fast in columns]
    yield Table(
        "Table 4.3: both sides of ECMQV, in clock cycles (the paper's times, at 9 ns a cycle).",
        ["Design", "Paper", "Here", "Here, if degrees compare at once"],
        [
            ["Affine, sequential", *(f"{column[0]:,.0f}" for column in columns)],
            ["Projective, 4 units", *(f"{column[1]:,.0f}" for column in columns)],
            ["Speed-up", *map(times, gains)],
        ],
    )
    yield Finding(f"Projective points on 4 units speed ECMQV up by {_judged(gain, paper_gain)}.")
    yield Finding(
        f"With a divider that compares degrees at once, that speed-up would be {times(quick_gain)}."
    )


def _software_section(data: Data) -> Iterator[Block]:
    yield Table(
        "The same operations in this library, on one processor.",
        ["Operation", "Median CPU time"],
        [[f"{case[0]} {case[1]}", duration(time)] for case, time in medians(data.timings).items()],
    )


STUDY = Study(
    title="Point formulas on parallel field units",
    source="Basold 2010, chapters 2 to 4",
    data=Data,
    measure=measure,
    sections={
        "What the operations cost": _field_section,
        "Dependency graphs": _graphs_section,
        "Schedules on 1 to 5 units": _schedules_section,
        "Beside the paper": _paper_section,
        "In software": _software_section,
    },
)
