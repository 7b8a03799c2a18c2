"""The report's part on the scalar multipliers: their cycles, and their time against their area."""

import math
from collections.abc import Callable, Iterator
from statistics import median

from matplotlib.axes import Axes

from ecmsg.analysis.frame import charts
from ecmsg.analysis.frame.study import Answer, Block, Chart, File, Finding, Table
from ecmsg.analysis.frame.verdicts import UNBOUNDED, Interval, Verdict
from ecmsg.analysis.frame.wording import duration, listing, number, times
from ecmsg.analysis.studies.hardware.core.ports import documented_verilog
from ecmsg.analysis.studies.hardware.core.results import Core, Design, ScalarMultipliers
from ecmsg.analysis.studies.hardware.fpga import PART
from ecmsg.analysis.studies.parallel.processor import CURVE

AIM = 3  # Times the throughput of Basold's design, for the same area.
_HIS_LABEL = "Basold's 4 units"


def _shape(core: Core) -> str:
    return f"{core.units} × {core.digit} bit{'s' * (core.digit > 1)}"


def checks(data: ScalarMultipliers) -> Iterator[Block]:
    if not data.cores:  # Releases up to 1.1.0 saved none.
        yield "This run has no scalar multipliers."
        return
    yield (
        "Basold's processor adds and doubles, and leaves the rest to its caller. This core does a "
        "whole multiplication. It takes P and k over a byte-wide bus, checks that P is on the "
        "curve, runs Montgomery's ladder on x alone, recovers y, and inverts by a fixed chain of "
        "squarings and products. It has 1 to 3 multipliers (units), which each take several bits "
        "a cycle (a digit): 2 × 16 bits means two units of 16 bits."
    )
    cases = sum(len(core.cycles) for core in data.cores)
    by_openssl = sum(core.against_openssl for core in data.cores)
    where = (
        "as Verilog in Icarus"
        if all(core.in_icarus for core in data.cores)
        else "in Amaranth's simulator (for their Verilog: apt-get install iverilog)"
    )
    judge = (
        f"OpenSSL confirmed {by_openssl}; the others involve infinity or a point outside G's group."
        if by_openssl
        else "Only our own library judged them, as no OpenSSL with binary curves was found."
    )
    yield Finding(
        f"{len(data.cores)} scalar multipliers on "
        f"{listing(dict.fromkeys(core.curve for core in data.cores))} ran {where}, and gave the "
        f"right answer in all {cases} cases. {judge}"
    )
    varied = [core for core in data.cores if len(core.cycles) > 1]
    designs: list[Design] = [*varied, data.basold]
    yield Table(
        "Clock cycles. The cores' run from the first byte in to the last byte out. His are the "
        "model's, for double-and-add and the conversion to affine form alone.",
        ("Case", *(f"{core.curve}, {_shape(core)}" for core in varied), _HIS_LABEL),
        [
            (
                label,
                *(f"{each.cycles[label]:,}" if label in each.cycles else "" for each in designs),
            )
            for label in data.cores[0].cycles
        ],
    )
    yield Finding(judge_cycles(varied, data.basold))


def judge_cycles(cores: list[Core], control: Design) -> str:
    """Say whether the cycles depend on the input. The control's must, or nothing is shown."""
    for core in cores:
        if (least := min(core.cycles.values())) != (most := max(core.cycles.values())):
            return f"The cycles of {core.name} depend on its input: from {least:,} to {most:,}."
    if not cores or len({*control.cycles.values()}) < 2:
        return (
            "Cannot tell whether the core's cycles depend on its input: these cases do not even "
            "vary those of the control, double-and-add."
        )
    counts = (f"{max(core.cycles.values()):,} on {core.curve}" for core in cores)
    return (
        f"The core of {_shape(cores[0])} took the same number of cycles in every case: "
        f"{listing(counts)}. The control, his double-and-add, took from "
        f"{min(control.cycles.values()):,} to {max(control.cycles.values()):,} on the same cases."
    )


def _tables(design: Design) -> int:
    if design.area is None:
        raise LookupError("the design was not synthesised")
    return design.area[0]


def _gain(core: Core, his: Design) -> float:
    """Return how many times his multiplications a second it does, for each look-up table."""
    return his.seconds * _tables(his) / (core.seconds * _tables(core))


def _best(cores: list[Core], his: Design) -> Core | None:
    """Return the core with the most throughput for its area, if there are clocks to tell by."""
    placed = [core for core in cores if core.megahertz and his.megahertz]
    return max(placed, key=lambda core: _gain(core, his), default=None)


def answer(cores: list[Core], his: Design) -> Answer:
    """Compare like with like: his multipliers take one bit a cycle."""
    if serial := _best([core for core in cores if core.digit == 1], his):
        return Answer(
            f"At the same digit size, one bit a cycle, our core has {times(_gain(serial, his))} "
            "the throughput for its area of our build of Basold's design."
        )
    return Answer(
        f"Our core of {_shape(cores[0])} multiplies a point of {CURVE.name} in "
        f"{cores[0].usual_cycles:,.0f} cycles, but this run lacks the clocks to compare it with "
        "Basold's design."
    )


def judge_throughput(cores: list[Core], his: Design) -> str:
    """Judge the aim. The control is one core against itself, placed again with other seeds."""
    best = _best(cores, his)
    if best is None:
        return (
            f"Cannot tell whether a core has {AIM} times the throughput of his design for its "
            "area: that takes the clocks of both."
        )
    gain = _gain(best, his)
    spreads = [max(core.megahertz) / min(core.megahertz) for core in cores if core.megahertz[1:]]
    if spreads:
        margin = max(spreads) ** 2  # Either of the two clocks may be off by that much.
        interval = Interval(gain / margin, gain * margin)
        control = f"Placing one core again moved its clock by up to {times(max(spreads))}"
    else:
        interval, control = UNBOUNDED, "No core was placed twice"
    outcome = {
        Verdict.REPRODUCES: f"so the aim of {AIM}× is met",
        Verdict.FAILS: f"so the aim of {AIM}× is missed",
        Verdict.CANNOT_TELL: f"so we cannot tell whether the aim of {AIM}× is met",
    }[interval.judge(above=AIM)]
    return (
        f"With any digit allowed, the best core for its area, {_shape(best)}, takes "
        f"{duration(best.seconds)} in {_tables(best):,} look-up tables. Our build of his design, "
        f"at one bit a cycle, takes {duration(his.seconds)} in {_tables(his):,}. That is "
        f"{times(gain)} its throughput for the area. {control}, {outcome}."
    )


def _plot(axes: Axes, cores: list[Core], his: Design, cost: Callable[[Design], float]) -> None:
    for units in sorted({core.units for core in cores}):
        line = sorted((core for core in cores if core.units == units), key=lambda core: core.digit)
        points = [(_tables(core), cost(core)) for core in line]
        label = f"Our core, {units} unit{'s' * (units > 1)}"
        axes.plot(*zip(*points, strict=True), label=label, **charts.series(units - 1))
        for core, point in zip(line, points, strict=True):
            colour = charts.series(units - 1)["color"]
            offset = (-11, -9) if units == 1 else (3, 4)
            axes.annotate(
                str(core.digit), point, xytext=offset, textcoords="offset points", color=colour
            )
    axes.plot(_tables(his), cost(his), "*", color=charts.BLACK, markersize=11, label=_HIS_LABEL)
    ends = [0.8 * min(map(_tables, cores)), 1.2 * max(map(_tables, [his, *cores]))]
    aim = [_tables(his) * cost(his) / AIM / tables for tables in ends]
    axes.plot(ends, aim, "--", color=charts.GREY, label=f"{AIM}× his throughput for the area")
    axes.set(xlabel="Area (ECP5 look-up tables)")
    axes.margins(y=0.1)
    charts.log_scale(axes, "x")
    charts.log_scale(axes, "y")


def _chart(cores: list[Core], his: Design) -> Chart:
    placed = [core for core in cores if core.megahertz] if his.megahertz else []
    figure, all_axes = charts.panels(2 if placed else 1, size=(4.8, 3.9))
    _plot(all_axes[-1], cores, his, lambda design: design.usual_cycles)
    all_axes[-1].set(title=f"Cycles for k·P on {CURVE.name}", ylabel="Clock cycles")
    if placed:
        _plot(all_axes[0], placed, his, lambda design: 1e3 * design.seconds)
        all_axes[0].set(title="Time, at each design's fastest clock", ylabel="Milliseconds")
    charts.legend_below(figure, 5 if placed else 2)
    return Chart(
        "time-area",
        figure,
        "A point's number is its digit. Lines parallel to the dashed one join designs of equal "
        "throughput for their area, and lower is better.",
    )


def _row(title: str, design: Design, gain: float = math.nan) -> list[str]:
    cells = [title, f"{design.usual_cycles:,.0f}"]
    cells += [f"{count:,}" for count in design.area] if design.area else ["", ""]
    if not design.megahertz:
        return [*cells, "", "", ""]
    cells += [number(median(design.megahertz)), duration(design.seconds)]
    return [*cells, "" if math.isnan(gain) else times(gain)]


def time_against_area(data: ScalarMultipliers) -> Iterator[Block]:
    if not data.cores:
        return
    his, rivals = data.basold, [core for core in data.cores if core.curve == CURVE.name]
    rows = [_row(f"{CURVE.name}, {_HIS_LABEL}", his, 1)]
    for core in sorted(data.cores, key=lambda core: (core.curve, core.units, core.digit)):
        comparable = core.curve == CURVE.name and core.megahertz and his.megahertz
        gain = _gain(core, his) if comparable else math.nan
        rows.append(_row(f"{core.curve}, {_shape(core)}", core, gain))
    yield Table(
        f"One multiplication by a full-size scalar, on an ECP5 FPGA ({PART}). Yosys gives the "
        "area, which includes the tables that serve as registers, and nextpnr the clock. His "
        "design is our RTL of it with the dataflow schedule, which is quicker than his lock-step. "
        "Its loop costs no area or time. It has more ports than the part has pins, so it is placed "
        "without pins.",
        ("Design", "Cycles", "Look-up tables", "Flip-flops", "MHz", "Time", "Throughput for area"),
        rows,
    )
    if his.area and (synthesised := [core for core in rivals if core.area]):
        yield _chart(synthesised, his)
    yield answer(rivals, his)
    verdict = judge_throughput(rivals, his)
    if data.quick:
        verdict += (
            " A quick run leaves out all shapes of core but one, their areas, clocks and chart, "
            "and the edge cases on the larger curve."
        )
    elif not any(core.area for core in data.cores):
        verdict += " Areas need Yosys (apt-get install yosys), and clocks need it and nextpnr."
    elif not any(core.megahertz for core in data.cores):
        verdict += " Clocks need nextpnr (the extra ecmsg[nextpnr])."
    yield Finding(verdict)


def files(data: ScalarMultipliers) -> Iterator[File]:
    for core in data.cores:
        yield File(f"{core.name}.v", documented_verilog(core))
        yield File(f"{core.name}-bench.v", core.bench)
