"""Basold's hardware as RTL: simulated, exported, synthesised, and set beside a better design."""

from collections.abc import Iterator
from statistics import fmean

from matplotlib.axes import Axes

from ecmsg.analysis.frame import charts, published
from ecmsg.analysis.frame.registry import require_study
from ecmsg.analysis.frame.study import Block, Chart, File, Finding, Run, Study, Table
from ecmsg.analysis.frame.wording import times
from ecmsg.analysis.studies.hardware import results
from ecmsg.analysis.studies.hardware.core import sections as cores
from ecmsg.analysis.studies.hardware.machines import state_machines
from ecmsg.analysis.studies.hardware.results import Built, Data, processor_name
from ecmsg.analysis.studies.parallel.dataflow import ADD, DIVIDE, MULTIPLY
from ecmsg.analysis.studies.parallel.processor import AFFINE, CURVE, FORMS, PROJECTIVE, UNITS

_OPERATIONS = {ADD: "Add", MULTIPLY: "Multiply", DIVIDE: "Divide"}
_TOOLS = "apt-get install yosys iverilog"


def measure(run: Run, data: Data) -> None:
    require_study("hardware")
    from ecmsg.analysis.studies.hardware import measuring

    measuring.measure(run, data)


def _area_cells(built: Built) -> list[str]:
    return [f"{count:,}" for count in built.area] if built.area else ["", ""]


def _mean_cell(built: Built, task: str) -> str:
    return f"{built.mean(task):,.0f}" if task in built.tasks else ""


def _checks(data: Data) -> Iterator[Block]:
    circuits = [*data.circuits.values()]
    tasks = [task for built in circuits for task in built.tasks.values()]
    cases = sum(built.cases for built in circuits)
    agreeing = sum(a == b for t in tasks for a, b in zip(t.simulated, t.modelled, strict=True))
    if not cases:
        raise LookupError("nothing was simulated")
    yield (
        "Each circuit is written in Amaranth and simulated cycle by cycle. Every result must be "
        "the curve library's, and must come in the very cycle that the Python model of the "
        "`parallel` study gives; otherwise this study stops."
    )
    passed = [built.passed_in_icarus for built in circuits if built.passed_in_icarus is not None]
    in_icarus = (
        f"In Icarus, the exported Verilog passes {sum(passed):,} of them."
        if passed
        else f"The exported Verilog was not run, which needs Icarus ({_TOOLS})."
    )
    yield Finding(
        f"{len(circuits)} circuits gave the library's result in {cases:,} cases, over "
        f"{sum(sum(task.simulated) for task in tasks):,} cycles, and the model's cycle count in "
        f"{agreeing:,}. {in_icarus}"
    )


def _field_units(data: Data) -> Iterator[Block]:
    yield Table(
        f"Mean clock cycles in GF(2^{CURVE.field.m}), and area on an iCE40 FPGA as Yosys maps it.",
        ("Circuit", *_OPERATIONS.values(), "Look-up tables", "Flip-flops"),
        [
            (built.title, *(_mean_cell(built, task) for task in _OPERATIONS), *_area_cells(built))
            for built in data.circuits.values()
            if built.tasks.keys() & _OPERATIONS.keys()
        ],
    )
    plain, dividing = (data.circuits[name] for name in (results.PLAIN_UNIT, results.DIVIDING_UNIT))
    if plain.area and dividing.area:
        without, with_division = published.BASOLD_LOGIC_BLOCKS
        yield Finding(
            f"A divider makes a field unit {times(dividing.area[0] / plain.area[0])} as large in "
            f"look-up tables, and {times(dividing.area[1] / plain.area[1])} in flip-flops. His "
            f"grew {times(with_division / without)}, in logic blocks of a 250 nm library."
        )


def _machines(_: Data) -> Iterator[Block]:
    yield Chart(
        "state-machines",
        state_machines(),
        "Stein's inversion, redrawn from algorithm 2.11. An edge reads condition / action, and "
        "x | a means that a's lowest bit is 0. If x ∤ a, f adds whichever of (a, u) and (b, v) has "
        "the lower degree into the other. g divides both of a pair by x, modulo p. Our divider is "
        "the machine on the right. It spends no cycle on an edge without an action, but before "
        "each f it scans for the higher degree, and that is nearly all its time.",
    )


def _table_4_2(data: Data) -> Iterator[Block]:
    def cells(built: Built, task: str, converted: bool) -> list[str]:
        if task not in built.tasks:
            return ["", ""]
        parts = [built.tasks[name] for name in (task, *[f"conversion after {task}"] * converted)]
        simulated = sum(sum(part.simulated) for part in parts)
        return [f"{simulated:,}", f"{sum(sum(part.modelled) for part in parts):,}"]

    rows = []
    for lock_step in (False, True):
        for label, projective, units, converted, adding, multiplying in published.BASOLD_CYCLES:
            if built := data.circuits.get(processor_name(FORMS[projective], units, lock_step)):
                rows.append(
                    [
                        label + ", in lock-step" * (lock_step and not converted),
                        f"{adding:,}",
                        *cells(built, "addition", converted),
                        f"{multiplying:,}",
                        *cells(built, "multiplication", converted),
                    ]
                )
    yield (
        "The processor holds a formula's values in shared registers, and each of its units steps "
        "through its own instructions. As in the thesis, the loop of a multiplication is outside "
        "the RTL. The two cycles that load a formula's arguments and show its results are not "
        "counted. Table 4.3's ECMQV takes 14 million cycles, so only the model runs it."
    )
    yield Table(
        f"Table 4.2, in clock cycles, with a scalar of {published.BASOLD_SCALAR_BITS} bits. A "
        "division's time depends on its divisor. A quick run leaves out the multiplications.",
        ("Design", "Addition, paper", "RTL", "Model", "Multiplication, paper", "RTL", "Model"),
        rows,
    )
    yield Table(
        "Every processor: clock cycles, and area. A quick run synthesises none.",
        ("Circuit", "Addition", "Doubling", "Look-up tables", "Flip-flops"),
        [
            (b.title, _mean_cell(b, "addition"), _mean_cell(b, "doubling"), *_area_cells(b))
            for b in data.circuits.values()
            if "addition" in b.tasks
        ],
    )
    free, in_step = (data.circuits[processor_name(PROJECTIVE, 4, each)] for each in (False, True))
    printed = next(row[4] for row in published.BASOLD_CYCLES if row[1:4] == (True, 4, False))
    yield Finding(
        f"On 4 units a projective addition takes {free.mean('addition'):,.0f} cycles, or "
        f"{in_step.mean('addition'):,.0f} in his lock-step. He reports {printed:,}."
    )


def _plot_against_area(
    axes: Axes, points: dict[str, tuple[int, float]], index: int, label: str
) -> None:
    axes.plot(*zip(*points.values(), strict=True), label=label, **charts.series(index))
    for text, point in points.items():
        axes.annotate(text, point, xytext=(4, 4), textcoords="offset points")


def _cycles_against_area(data: Data) -> Iterator[Block]:
    multipliers = {
        name.rpartition("_")[2]: (built.area[0], built.mean(MULTIPLY))
        for name, built in data.circuits.items()
        if name.startswith("multiplier") and built.area
    }
    if not multipliers:
        yield Finding(
            f"Nothing was synthesised, so there are no areas. That needs Yosys ({_TOOLS})."
        )
        return
    processors = {
        form: {
            str(units): (built.area[0], fmean(map(built.mean, ("addition", "doubling"))))
            for units in UNITS
            if (built := data.circuits.get(processor_name(form, units))) and built.area
        }
        for form in (PROJECTIVE, AFFINE)
    }
    figure, all_axes = charts.panels(2 if processors[PROJECTIVE] else 1, size=(4.6, 3.6))
    _plot_against_area(all_axes[0], multipliers, 0, "multiplier")
    all_axes[0].set(title="Multipliers, by bits a cycle", ylabel="Cycles for a product")
    for axes in all_axes[1:]:
        for index, (form, points) in enumerate(processors.items(), 1):
            if points:
                _plot_against_area(axes, points, index, form)
        axes.set(title="Processors, by field units", ylabel="Cycles to add or double (mean)")
        axes.legend()
    for axes in all_axes:
        axes.set(xlabel="Area (iCE40 look-up tables)")
        charts.log_scale(axes, "y")
        axes.locator_params("x", nbins=5)
        axes.set_xlim(0, 1.1 * axes.dataLim.xmax)
    yield Chart(
        "area",
        figure,
        "Cycles against area. A wider digit also lengthens the path through a cycle, which only "
        "the chart of the scalar multipliers allows for.",
    )
    (small, slow), digit = multipliers["1"], max(multipliers, key=int)
    large, fast = multipliers[digit]
    text = (
        f"The digit-serial multiplier that he leaves as future work needs {times(slow / fast)} "
        f"fewer cycles at {digit} bits a cycle, for {times(large / small)} the area."
    )
    if "4" in processors[PROJECTIVE]:
        (small, slow), (large, fast) = (processors[PROJECTIVE][units] for units in "14")
        text += (
            f" Four units in place of one gain {times(slow / fast)}, for {times(large / small)}."
        )
    yield Finding(text)


def _files(data: Data) -> Iterator[Block]:
    exported = {name: built for name, built in data.circuits.items() if built.bench}
    yield (
        "Each circuit's Verilog lies beside this report, with a bench that holds its cases. To run "
        "one: iverilog -o bench hardware-adder.v hardware-adder-bench.v && vvp bench. It exits "
        "with failure if a case fails. A scalar multiplier's file begins by explaining its ports."
    )
    yield from cores.files(data.scalar)
    rows = [
        (
            f"Scalar multiplier on {core.curve}",
            f"hardware-{core.name}.v",
            len(core.cycles),
            len(core.cycles) if core.in_icarus else "not run",
        )
        for core in data.scalar.cores
    ]
    for name, built in exported.items():
        yield File(f"{name}.v", built.verilog)
        yield File(f"{name}-bench.v", built.bench)
        passed = "not run" if built.passed_in_icarus is None else built.passed_in_icarus
        rows.append((built.title, f"hardware-{name}.v", built.cases, passed))
    yield Table("The exported files.", ("Circuit", "File", "Cases", "Passed in Icarus"), rows)


STUDY = Study(
    title="Field units, a point processor and a scalar multiplier in RTL",
    source=f"After {published.BASOLD}, chapters 2 to 4.",
    data=Data,
    measure=measure,
    sections={
        "A whole scalar multiplier": lambda data: cores.checks(data.scalar),
        "Time against area": lambda data: cores.time_against_area(data.scalar),
        "His circuits, checked": _checks,
        "The field units": _field_units,
        "The divider's state machines": _machines,
        "The point processor": _table_4_2,
        "Cycles against area": _cycles_against_area,
        "The Verilog": _files,
    },
)
