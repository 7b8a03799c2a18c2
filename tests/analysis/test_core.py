"""The scalar multiplier against the curve library and OpenSSL, mostly on small curves."""

import random
import shutil
import subprocess

import pytest
from click.testing import CliRunner

from ecmsg.analysis.frame.study import Chart, WrongResult
from ecmsg.curves import get_curve, parse_curve

pytest.importorskip("amaranth", reason="the extra ecmsg[hardware] is not installed")

from amaranth import Module, ResetInserter, Signal
from amaranth.sim import Simulator

from ecmsg.analysis.studies.hardware import fpga, verilog
from ecmsg.analysis.studies.hardware.core import bench, measuring, openssl, program, sections
from ecmsg.analysis.studies.hardware.core.__main__ import export
from ecmsg.analysis.studies.hardware.core.cases import (
    Question,
    edge_questions,
    question,
    random_questions,
)
from ecmsg.analysis.studies.hardware.core.circuit import ScalarMultiplier
from ecmsg.analysis.studies.hardware.core.results import Core, Design, ScalarMultipliers
from ecmsg.analysis.studies.hardware.core.simulation import simulate

TINY = parse_curve("m=4,a=8,b=9")
TOY = parse_curve("m=11,a=1,b=1,gx=1073,gy=2004,n=991,h=2")
needs_icarus = pytest.mark.skipif(not shutil.which("iverilog"), reason="needs Icarus")


def assert_right(core, questions):
    """Right results, all in the same number of cycles."""
    cases = [each.case(core.program.cycles) for each in questions]
    assert cases
    assert simulate(core, cases) == cases


def finite_points(curve):
    everything = range(curve.field_size)
    return [curve.point(x, y) for x in everything for y in everything if curve.contains(x, y)]


@pytest.mark.slow
@pytest.mark.parametrize(("units", "digit"), [(1, 3), (2, 4), (3, 11)])
def test_the_edge_cases_and_random_ones(units, digit):
    rng = random.Random(1)
    questions = edge_questions(TOY, rng) | random_questions(TOY, rng, 1)
    assert questions["2·G, which is G + G"].answer == (TOY.generator + TOY.generator).finite
    assert_right(ScalarMultiplier(TOY, units, digit), questions.values())


@pytest.mark.slow
def test_every_scalar_and_every_pair_of_coordinates_on_a_tiny_curve():
    points = [TINY.infinity, *finite_points(TINY)]
    questions = [question(k, point) for point in points for k in range(16)]
    known = {each.point for each in questions}
    off = [(x, y) for x in range(16) for y in range(16) if (x, y) not in known]
    assert_right(ScalarMultiplier(TINY, 3, 4), questions + [Question(5, xy, None) for xy in off])


def test_a_field_of_whole_bytes():
    curve = parse_curve("m=8,a=32,b=7")
    point = curve.point(*next((x, y) for x in range(200, 256) if (y := curve.solve_y(x))))
    assert_right(ScalarMultiplier(curve, 1, 1), [question(255, point), question(128, point)])


def test_a_number_with_too_many_bits_is_refused_and_the_next_is_not():
    (x, y), extra = TOY.generator.finite, 1 << 11
    refused = [(5 | extra, (x, y)), (5, (x | extra, y)), (5, (x, y | extra))]
    questions = [Question(k, point, None) for k, point in refused]
    assert_right(ScalarMultiplier(TOY, 3, 11), [*questions, question(5, TOY.generator)])


def test_a_host_may_pause_or_reset_and_sees_nothing_but_the_answer():
    core, reset, rng, answers = ScalarMultiplier(TOY, 2, 11), Signal(), random.Random(1), []
    top = Module()
    top.submodules.core = ResetInserter(reset)(core)

    async def ask(context, k):
        for byte in b"".join(number.to_bytes(2) for number in (*TOY.generator.finite, k)):
            for _ in range(rng.randrange(3)):
                await context.tick()
            context.set(core.in_data, byte)
            context.set(core.in_valid, 1)
            await context.tick().until(core.in_ready)
            context.set(core.in_data, 0xFF)
            context.set(core.in_valid, 0)

    async def host(context):
        await ask(context, 2047)
        await context.tick().repeat(100)
        context.set(reset, 1)
        await context.tick()
        context.set(reset, 0)
        await ask(context, 777)
        for _ in range(core.program.cycles + 50):
            ready = rng.random() < 0.3
            context.set(core.out_ready, ready)
            if not context.get(core.out_valid):
                assert not context.get(core.out_data | core.infinity | core.invalid)
            elif ready:
                answers.append(context.get(core.out_data))
            await context.tick()

    simulator = Simulator(top)
    simulator.add_clock(1e-6)
    simulator.add_testbench(host)
    simulator.run()
    assert bytes(answers) == (777 * TOY.generator).to_bytes(compressed=False)[1:]


@needs_icarus
@pytest.mark.parametrize("fault", [None, "x", "y", "infinity", "invalid", "cycles", "silence"])
@pytest.mark.parametrize("language", ["-g2005", "-g2012"])
def test_the_exported_bench_exits_with_failure_when_it_fails(
    language, fault, toy_verilog, tmp_path
):
    source, cycles = toy_verilog
    case = question(77, TOY.generator).case(cycles + (fault == "cycles"))
    if fault in case.outputs:
        case.outputs[fault] ^= 1
    if fault == "silence":
        source = "module chip(input clk, rst, in_valid, out_ready, input [7:0] in_data,\n"
        source += "output in_ready, out_valid, infinity, invalid, output [7:0] out_data); endmodule"
    (tmp_path / "chip.v").write_text(source)
    (tmp_path / "bench.v").write_text(bench.bench_for("chip", 2, {"77·G": case}))
    subprocess.run(
        ["iverilog", language, "-o", "bench", "chip.v", "bench.v"], cwd=tmp_path, check=True
    )
    done = subprocess.run(["vvp", "bench"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == (1 if fault else 0)
    assert [each.right for each in bench.outcomes(done.stdout)] == [fault in (None, "cycles")]


@pytest.fixture(scope="module")
def toy_verilog():
    core = ScalarMultiplier(TOY, 2, 4)
    return verilog.export(core, "chip"), core.program.cycles


@pytest.mark.slow
@needs_icarus
@pytest.mark.parametrize("name", ["B-163", "B-233"])
def test_full_size_scalars_in_icarus_against_openssl(name):
    if openssl.generator_times(name, 1) is None:
        pytest.skip("needs an OpenSSL with binary curves")
    curve, rng = get_curve(name), random.Random(1)
    edges = edge_questions(curve, rng)
    questions = {label: edges[label] for label in ("1·G", "(n - 1)·G")}
    circuit = ScalarMultiplier(curve, 2, 32)
    core = measuring.exported(circuit, questions | random_questions(curve, rng, 1))
    assert core.against_openssl == 3
    printed = verilog.run_bench(core.verilog, core.bench)
    assert bench.outcomes(printed) == [(True, circuit.program.cycles)] * 3


@pytest.mark.slow
@pytest.mark.skipif(
    not (shutil.which("yosys") and fpga.find_nextpnr()), reason="needs Yosys and nextpnr"
)
def test_nextpnr_gives_a_small_core_a_clock(toy_verilog):
    netlist = fpga.synthesise(toy_verilog[0], "chip")
    assert netlist.tables > 2 * 3 * 6  # The registers alone, with two ports.
    assert netlist.flip_flops > 2 * 3 * 11
    assert 50 < fpga.megahertz(fpga.find_nextpnr(), netlist, 1, on_pins=True) < 400


@pytest.mark.slow
def test_a_wrong_program_stops_the_study(monkeypatch):
    monkeypatch.setattr(program, "_invert", lambda code, target, value, spare: None)
    monkeypatch.setattr(shutil, "which", lambda name: None)
    with pytest.raises(WrongResult, match="core_"):
        measuring._checked(ScalarMultiplier(TOY, 3, 11), {"5·G": question(5, TOY.generator)})


@pytest.mark.slow
def test_one_core_is_exported_without_the_study(tmp_path):
    arguments = ["--curve", "b-163", "--units", "2", "--digit", "3", "--out", str(tmp_path / "new")]
    assert CliRunner().invoke(export, arguments).exit_code == 0
    assert "module core_b163_2x3(" in (tmp_path / "new/core_b163_2x3.v").read_text()
    assert "core_b163_2x3 core(" in (tmp_path / "new/core_b163_2x3-bench.v").read_text()


def planted_core(cycles=(100, 100), megahertz=(100, 101), digit=4):
    counts = {f"random {number}": count for number, count in enumerate(cycles)}
    return Core(
        curve="B-163", units=1, digit=digit, cycles=counts, area=(10, 1), megahertz=[*megahertz]
    )


@pytest.mark.parametrize(
    ("ours", "control", "verdict"),
    [
        ((100, 100), (5, 900), "same number of cycles"),
        ((100, 101), (5, 900), "depend on its input: from 100 to 101"),
        ((100, 100), (900, 900), "Cannot tell"),
    ],
)
def test_the_verdict_on_cycles_follows_the_counts_and_the_control(ours, control, verdict):
    assert verdict in sections.judge_cycles([planted_core(ours)], planted_core(control))


@pytest.mark.parametrize(
    ("our_clocks", "his_clocks", "verdict"),
    [
        ((100, 101), [25], "so the aim of 3× is met"),
        ((100, 101), [50], "so the aim of 3× is missed"),
        ((100, 101), [33.4], "cannot tell"),
        ((90, 110), [25], "cannot tell"),
        ((100,), [25], "cannot tell"),
        ((100, 101), [], "Cannot tell"),
    ],
)
def test_the_verdict_on_throughput_follows_the_clocks(our_clocks, his_clocks, verdict):
    his = Design(cycles={"random": 100}, area=(10, 1), megahertz=his_clocks)
    assert verdict in sections.judge_throughput([planted_core(megahertz=our_clocks)], his)


def test_the_answer_compares_equal_digits():
    his = Design(cycles={"random": 1900}, area=(10, 1), megahertz=[100])
    wide, serial = planted_core((10,), (100,), digit=16), planted_core((100,), (100,), digit=1)
    assert "has 19.0× the throughput" in sections.answer([wide, serial], his).text
    assert "lacks the clocks" in sections.answer([wide], his).text


@pytest.mark.parametrize(("clocks", "panels"), [([50], 2), ([], 1)])
def test_the_chart_shows_time_only_where_there_are_clocks(clocks, panels):
    his = Design(cycles={"random": 900}, area=(90, 1), megahertz=clocks)
    cores = [planted_core(megahertz=clocks, digit=digit) for digit in (1, 4)]
    _, chart, _, finding = sections.time_against_area(ScalarMultipliers(cores, his))
    assert isinstance(chart, Chart)
    assert len(chart.figure.axes) == panels
    assert ("ecmsg[nextpnr]" in finding.text) == (not clocks)
