"""How much several field units speed up the point operations of B-163 (Basold 2010)."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from statistics import fmean

import msgspec

from ecmsg.analysis.frame import charts, published
from ecmsg.analysis.frame.order import check_order
from ecmsg.analysis.frame.study import (
    Answer,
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
from ecmsg.analysis.frame.wording import duration, listing, times
from ecmsg.analysis.studies.parallel.dataflow import ADD, DIVIDE, MULTIPLY, Slot
from ecmsg.analysis.studies.parallel.figures import draw_graph, draw_schedules
from ecmsg.analysis.studies.parallel.processor import (
    AFFINE,
    CURVE,
    FORMS,
    GRAPHS,
    PROJECTIVE,
    UNITS,
    FieldUnit,
    Processor,
)
from ecmsg.curves import PrivateKey, mqv
from ecmsg.curves.multiply import multiply_generator, multiply_public_scalar

POINT_OPERATIONS = ("addition", "doubling")
SCALAR_BITS = published.BASOLD_SCALAR_BITS
FITTED_OVERHEAD = 5  # Cycles an operation, chosen so that one entry of table 4.2 comes out.
TABLE_4_3 = {(AFFINE, 1): 126_333, (PROJECTIVE, 4): 12_967}  # Microseconds.
CYCLE_MICROSECONDS = 0.009  # The ratio of the two units in table 4.2.
TOLERANCE = 0.1  # A speed-up within this share of the paper's counts as reproduced.
_IN_LOCK_STEP = ", in lock-step"


class Count(msgspec.Struct):
    task: str
    form: str
    units: int
    serial_comparison: bool
    cycles: int
    lock_step: bool = False


class Data(msgspec.Struct):
    field_cycles: dict[str, list[int]] = {}
    quick_division_cycles: list[int] = []
    counts: list[Count] = []
    schedules: dict[str, list[list[Slot]]] = {}
    timings: list[Timing] = []

    @property
    def has_lock_step(self) -> bool:
        return any(count.lock_step for count in self.counts)

    def cycles(
        self, task: str, form: str, units: int, *, serial: bool = True, lock_step: bool = False
    ) -> float:
        wanted = (task, form, units, serial, lock_step)
        return fmean(
            count.cycles
            for count in self.counts
            if (count.task, count.form, count.units, count.serial_comparison, count.lock_step)
            == wanted
        )

    def speed_up(self, task: str, form: str, units: int, *, lock_step: bool = False) -> float:
        one, several = (self.cycles(task, form, n, lock_step=lock_step) for n in (1, units))
        return one / several

    def costs(self) -> dict[str, int]:
        return {operator: round(fmean(cycles)) for operator, cycles in self.field_cycles.items()}


def measure(run: Run, data: Data) -> None:
    samples = run.samples(10, quick=1)
    _measure_field(run, data, 20 * samples)
    for _ in run.each("running the schedules", range(samples)):
        scalars = [run.scalar(160), run.scalar(160), run.scalar(SCALAR_BITS)]
        data.schedules = {}
        for form, units, lock_step in product(FORMS, UNITS, (False, True)):
            _measure_points(data, form, units, lock_step, *scalars)
    keys = [PrivateKey(CURVE, run.random.randrange(1, CURVE.order)) for _ in range(4)]
    designs = list(product(TABLE_4_3, [(True, False), (False, False), (True, True)]))
    for (form, units), (serial, lock_step) in run.each("running ECMQV", designs):
        processor = _processor(data, form, units, serial, lock_step)
        _agree(processor, *keys)
        _agree(processor, *keys[2:], *keys[:2])
        data.counts.append(Count("ECMQV", form, units, serial, processor.cycles, lock_step))
    _measure_software(run, data, 3 * samples)


def _processor(data: Data, form: str, units: int, serial: bool, lock_step: bool) -> Processor:
    unit = FieldUnit(CURVE.field, serial, overhead=FITTED_OVERHEAD if lock_step else 0)
    return Processor(CURVE, form, units, unit, data.costs(), lock_step=lock_step)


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


def _measure_points(
    data: Data, form: str, units: int, lock_step: bool, i: int, j: int, k: int
) -> None:
    processor = _processor(data, form, units, True, lock_step)
    P, Q = multiply_generator(CURVE, i), multiply_generator(CURVE, j)
    first, second = processor.load(P.finite), processor.load(Q.finite)
    for task, compute, expected in (
        ("addition", partial(processor.add, first, second), P + Q),
        ("doubling", partial(processor.double, first), P + P),
        ("multiplication", partial(processor.multiply, k, first), multiply_public_scalar(k, P)),
    ):
        processor.calls.clear()
        result = compute()
        data.counts.append(Count(task, form, units, True, processor.cycles, lock_step))
        if task in POINT_OPERATIONS:
            name = f"{form} {task}{_IN_LOCK_STEP if lock_step else ''}"
            data.schedules.setdefault(name, []).append(processor.calls[-1].slots)
        expect(f"{form} {task} on {units} units", processor.to_affine(result), expected.finite)
        data.counts.append(
            Count(f"converted {task}", form, units, True, processor.cycles, lock_step)
        )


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
    if data.has_lock_step:
        figure, panels = charts.panels(2, size=(4.8, 3.4))
        for axes, task in zip(panels, POINT_OPERATIONS, strict=True):
            name = f"{PROJECTIVE} {task}"
            title = name + _IN_LOCK_STEP
            draw_schedules(axes, GRAPHS[name], data.schedules[title], title)
        charts.legend_below(figure, 3)
        yield Chart(
            "lock-step",
            figure,
            "His schedule: the units start each level of the graph together and wait for the "
            f"slowest, and each operation costs {FITTED_OVERHEAD} cycles more.",
        )

    figure, (axes,) = charts.panels(size=(6, 3.6))
    for index, task in enumerate((*POINT_OPERATIONS, "multiplication")):
        speed_ups = [data.speed_up(task, PROJECTIVE, units) for units in UNITS]
        axes.plot(UNITS, speed_ups, label=f"{PROJECTIVE} {task}", **charts.series(index))
    speed_ups = [data.speed_up("multiplication", AFFINE, units) for units in UNITS]
    axes.plot(UNITS, speed_ups, label=f"{AFFINE} multiplication", **charts.series(3))
    if data.has_lock_step:
        speed_ups = [data.speed_up("multiplication", PROJECTIVE, n, lock_step=True) for n in UNITS]
        label = f"{PROJECTIVE} multiplication{_IN_LOCK_STEP}"
        axes.plot(UNITS, speed_ups, label=label, ls="--", mfc="none", **charts.series(2))
    paper = [_paper_speed_up(AFFINE, 2), _paper_speed_up(PROJECTIVE, 4)]
    axes.plot([2, 4], paper, "*", color=charts.BLACK, ms=9, label="multiplication in the paper")
    axes.set(xlabel="field units", ylabel="speed-up over one unit", xticks=UNITS)
    axes.legend()
    yield Chart("speed-up", figure, "Speed-up from more field units.")


def _paper_speed_up(form: str, units: int) -> float:
    cycles = {row[1:4]: row[5] for row in published.BASOLD_CYCLES}
    return cycles[form == PROJECTIVE, 1, False] / cycles[form == PROJECTIVE, units, False]


def _models(data: Data) -> dict[str, bool]:
    """Whether each is in lock-step. Results of release 1.0.0 have only the last."""
    return ({"lock-step": True} if data.has_lock_step else {}) | {"dataflow": False}


def _judged(ours: dict[str, float], paper: float) -> str:
    """By the model that is most like his."""
    model, gain = next(iter(ours.items()))
    gains = listing(f"{times(each)} in {name}" for name, each in ours.items())
    gap = f"is {abs(paper / gain - 1):.0%} {'below' if paper < gain else 'above'} {model}'s"
    outcome = "reproduces" if abs(gain / paper - 1) <= TOLERANCE else gap
    return f"{gains}; the paper's {times(paper)} {outcome}"


def _points_section(data: Data) -> Iterator[Block]:
    models = _models(data)
    yield (
        "Three differences from the paper belong to our dataflow model, and not to his design. It "
        "starts an operation the moment that a unit and its operands are free, where his units "
        "move in lock-step. It hands results over at no cost. And it converts with one division, "
        "where his times show two. The lock-step model undoes all three; its "
        f"{FITTED_OVERHEAD} cycles for each hand-over are fitted to his projective addition on 4 "
        "units, so that entry is no evidence."
    )
    rows = []
    for label, projective, units, converted, *printed in published.BASOLD_CYCLES:
        row = [label]
        for task, paper in zip(("addition", "multiplication"), printed, strict=True):
            design = (f"converted {task}" if converted else task, FORMS[projective], units)
            ours = (data.cycles(*design, lock_step=lock_step) for lock_step in models.values())
            row += [f"{cycles:,.0f}" for cycles in (paper, *ours)]
        rows.append(row)
    yield Table(
        f"Table 4.2, in clock cycles. The scalar has {SCALAR_BITS} bits, which is inferred: the "
        "paper's affine multiplication takes as long as 47 additions.",
        ["Design", "Addition, paper", *models, "Multiplication, paper", *models],
        rows,
    )
    for form, units in ((AFFINE, 2), (PROJECTIVE, 4)):
        gains = {
            model: data.speed_up("multiplication", form, units, lock_step=lock_step)
            for model, lock_step in models.items()
        }
        judged = _judged(gains, _paper_speed_up(form, units))
        yield Finding(f"In {form} form, {units} units speed a multiplication up by {judged}.")
    products = GRAPHS[f"{PROJECTIVE} addition"].count(MULTIPLY)
    sequential = next(row[4] for row in published.BASOLD_CYCLES if row[1:4] == (True, 1, False))
    yield Finding(
        "Dataflow's larger gains are our model's: it has no lock-step, no cost for handing over, "
        "and one division in a conversion. But no model explains his sequential projective "
        f"addition of {sequential:,} cycles, whose {products} products alone need "
        f"{products * data.costs()[MULTIPLY]:,}."
    )


def _ecmqv_section(data: Data) -> Iterator[Block]:
    columns = {
        model: [data.cycles("ECMQV", *design, lock_step=lock_step) for design in TABLE_4_3]
        for model, lock_step in _models(data).items()
    }
    paper = [microseconds / CYCLE_MICROSECONDS for microseconds in TABLE_4_3.values()]
    quick = [data.cycles("ECMQV", *design, serial=False) for design in TABLE_4_3]
    shown = [paper, *columns.values(), quick]
    yield Table(
        "Both sides of ECMQV, in clock cycles (the paper's times, at 9 ns a cycle).",
        ["Design", "Paper", *columns, "dataflow, if degrees compare at once"],
        [
            ["Affine, sequential", *(f"{slow:,.0f}" for slow, _ in shown)],
            ["Projective, 4 units", *(f"{fast:,.0f}" for _, fast in shown)],
            ["Speed-up", *(times(slow / fast) for slow, fast in shown)],
        ],
    )
    gains = {model: slow / fast for model, (slow, fast) in columns.items()}
    judged = _judged(gains, paper[0] / paper[1])
    yield Answer(f"Projective points on 4 units speed ECMQV up by {judged}.")
    yield Finding(
        "With a divider that compares degrees at once, that speed-up would be "
        f"{times(quick[0] / quick[1])}."
    )


def _software_section(data: Data) -> Iterator[Block]:
    more_products = [
        ("field", "multiplication"),
        (PROJECTIVE, "doubling"),
        (PROJECTIVE, "addition"),
    ]
    yield from check_order(data.timings, [[(*names, CURVE.field.m) for names in more_products]])
    yield Table(
        "The same operations in this library, on one processor.",
        ["Operation", "Median CPU time"],
        [[f"{case[0]} {case[1]}", duration(time)] for case, time in medians(data.timings).items()],
    )


STUDY = Study(
    title="Point formulas on parallel field units",
    source=f"After {published.BASOLD}, chapters 2 to 4.",
    data=Data,
    measure=measure,
    sections={
        "What the operations cost": _field_section,
        "Dependency graphs": _graphs_section,
        "Schedules on 1 to 5 units": _schedules_section,
        "Beside table 4.2": _points_section,
        "Beside table 4.3": _ecmqv_section,
        "In software": _software_section,
    },
)
