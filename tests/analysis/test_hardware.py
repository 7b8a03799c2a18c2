"""The RTL against the curve library and the Python model, mostly on small fields to be quick."""

import json
import random
import shutil
import subprocess
from functools import partial
from itertools import product

import pytest

from ecmsg.analysis.frame import published, report, results
from ecmsg.analysis.frame.study import Run, WrongResult
from ecmsg.analysis.studies.parallel.dataflow import ADD, DIVIDE, MULTIPLY, plan
from ecmsg.analysis.studies.parallel.processor import (
    AFFINE,
    CURVE,
    GRAPHS,
    PROJECTIVE,
    UNITS,
    FieldUnit,
    Processor,
)
from ecmsg.curves import parse_curve
from ecmsg.curves.binary.field import BinaryField
from ecmsg.errors import InvalidInput
from tests.analysis.answers import answer_of

pytest.importorskip("amaranth", reason="the extra ecmsg[hardware] is not installed")

from ecmsg.analysis.studies.hardware import circuits, fpga, measuring, verilog
from ecmsg.analysis.studies.hardware.cases import Case
from ecmsg.analysis.studies.hardware.core import measuring as cores
from ecmsg.analysis.studies.hardware.core import sections as core_sections
from ecmsg.analysis.studies.hardware.microcode import assemble
from ecmsg.analysis.studies.hardware.simulation import simulate

TINY = BinaryField(4, 1, 0)
TOY = parse_curve("m=11,a=1,b=1,gx=1073,gy=2004,n=991,h=2")
COSTS = {ADD: 1, MULTIPLY: 163, DIVIDE: 11_000}
EVERY_PAIR = [*product(range(16), range(1, 16))]
needs_tools = pytest.mark.skipif(
    not (shutil.which("yosys") and shutil.which("iverilog")), reason="needs Yosys and Icarus"
)


def assert_right(circuit):
    assert circuit.cases
    assert simulate(circuit.build(), circuit.cases) == circuit.cases


def processor(form, units, lock_step=False):
    model = Processor(TOY, form, units, FieldUnit(TOY.field), COSTS, lock_step=lock_step)
    five = model.to_affine(model.multiply(5, model.load(TOY.generator.finite)))
    assert five == (5 * TOY.generator).finite
    return circuits.processor(TOY.field, model, units, {"5G": model.calls})


@pytest.mark.parametrize("serial", [True, False])
def test_a_unit_on_every_pair_of_a_tiny_field(serial):
    operators = [ADD, MULTIPLY, DIVIDE] if serial else [DIVIDE]
    assert_right(circuits.unit(FieldUnit(TINY, serial), operators, EVERY_PAIR))


def test_dividing_by_zero_ends():
    unit = circuits.unit(FieldUnit(TINY), [DIVIDE], [])
    case = Case({"f": 5, "g": 0, "opcode": 2}, {"result": 0}, 5)
    assert simulate(unit.build(), [case]) == [case]


@pytest.mark.parametrize(("digit", "cycles"), [(1, 163), (7, 24), (32, 6)])
def test_multipliers_of_163_bits(digit, cycles):
    ones = CURVE.field_size - 1
    circuit = circuits.multiplier(CURVE.field, digit, [CURVE.generator.finite, (ones, ones)])
    assert {case.cycles for case in circuit.cases} == {cycles}
    assert_right(circuit)


def test_the_divider_of_163_bits():
    assert_right(circuits.unit(FieldUnit(CURVE.field, False), [DIVIDE], [CURVE.generator.finite]))


@pytest.mark.parametrize("design", [(AFFINE, 2), (PROJECTIVE, 1), (PROJECTIVE, 5)], ids=str)
def test_the_processor_gives_the_librarys_points_in_the_models_cycles(design):
    assert_right(processor(*design))


@pytest.mark.parametrize("form", [AFFINE, PROJECTIVE])
def test_equal_and_opposite_points_and_infinity(form):
    model, G = Processor(TOY, form, 2, FieldUnit(TOY.field), COSTS), TOY.generator
    order_two = TOY.point(0, TOY.field.square_root(TOY.b))
    for P, Q in product([G, -G, order_two, TOY.infinity], repeat=2):
        total = model.add(model.load(P.affine or ()), model.load(Q.affine or ()))
        assert model.to_affine(total) == ((P + Q).affine or ())
    assert_right(circuits.processor(TOY.field, model, 2, {"G + G": model.calls[:2]}))
    for k in (0, TOY.order, TOY.order + 2):
        total = model.multiply(k, model.load(G.finite))
        assert model.to_affine(total) == ((k * G).affine or ())


@pytest.mark.parametrize("lock_step", [False, True])
def test_no_register_is_reused_too_soon_whichever_unit_is_slow(lock_step):
    rng = random.Random(1)
    for graph, units, _ in product(GRAPHS.values(), UNITS, range(3)):
        program = assemble(plan(graph, units, COSTS, lock_step=lock_step))
        wanted = [*graph.inputs]
        for operator, left, right in graph.operations.values():
            wanted.append((operator, wanted[left], wanted[right]))
        registers, done = dict(enumerate(graph.inputs)), dict.fromkeys(program.instructions, 0)
        for _ in graph.operations:
            ready = [
                (unit, own[done[unit]])
                for unit, own in program.instructions.items()
                if done[unit] < len(own)
                and all(done[other] >= steps for other, steps in own[done[unit]].after.items())
            ]
            unit, each = rng.choice(ready)
            registers[each.target] = each.operator, registers[each.left], registers[each.right]
            done[unit] += 1
        assert [registers[r] for r in program.outputs] == [wanted[v] for v in graph.outputs]


@pytest.mark.slow
@needs_tools
@pytest.mark.parametrize("language", ["-g2005", "-g2012"])
def test_icarus_checks_the_results_and_the_cycles_of_the_exported_file(language, tmp_path):
    circuit = processor(PROJECTIVE, 2)
    component, (first, second, *rest) = circuit.build(), circuit.cases
    source = verilog.export(component, "chip")
    wrong = first._replace(outputs={"out0": first.outputs["out0"] ^ 1})
    late = second._replace(cycles=second.cycles + 1)
    for cases, passed in ((circuit.cases, 4), ([wrong, late, *rest], 2)):
        bench = verilog.bench_for(component, "chip", source, cases)
        assert verilog.cases_passed(source, bench) == passed
        (tmp_path / "all.v").write_text(source + bench)
        done = subprocess.run(
            f"iverilog {language} -o all all.v && vvp all", shell=True, cwd=tmp_path
        )
        assert done.returncode == (0 if passed == 4 else 1)
    assert ".py" not in source


@pytest.mark.slow
@needs_tools
def test_yosys_counts_a_multipliers_registers():
    source = verilog.export(circuits.multiplier(TOY.field, 1, []).build(), "chip")
    tables, flip_flops = fpga.ice40_area(source, "chip")
    assert flip_flops == 3 * 11 - 1 + 4  # F's top bit is always 0, and a counter goes up to 11.
    assert tables > 2 * 11


@pytest.fixture
def small_study(monkeypatch):
    monkeypatch.setattr(measuring, "CURVE", TOY)
    monkeypatch.setattr(published, "BASOLD_SCALAR_BITS", 3)
    monkeypatch.setattr(measuring, "DIGITS", (1,))
    monkeypatch.setattr(measuring, "PROCESSORS", [(PROJECTIVE, 4, False), (PROJECTIVE, 4, True)])
    for module, name in ((cores, "CURVE"), (cores, "LARGER_CURVE"), (core_sections, "CURVE")):
        monkeypatch.setattr(module, name, TOY)
    monkeypatch.setattr(cores, "SHAPES", [(3, 11)])
    monkeypatch.setattr(shutil, "which", lambda name, path=None: None)


@pytest.mark.slow
def test_the_study_without_the_tools_and_its_report_with_areas(small_study, tmp_path):
    path = results.save(results.measure("hardware", Run(seed=1, samples=4)), tmp_path)
    loaded = results.load(path)
    drawn = report.draw(loaded, tmp_path)
    assert "lacks the clocks" in answer_of(drawn)
    assert "apt-get install iverilog" in drawn.findings[0]
    assert "no OpenSSL" in drawn.findings[0]
    assert "same number of cycles in every case" in drawn.findings[1]
    assert drawn.findings[2].startswith("Cannot tell")
    assert "Areas need Yosys" in drawn.findings[2]
    assert "needs Icarus" in drawn.findings[3]
    assert "needs Yosys" in drawn.findings[-1]
    assert "module projective_4(" in (tmp_path / "hardware-projective_4.v").read_text()
    assert len(drawn.files) == 2 * 8
    assert "// in_ready " in drawn.files[0].read_text()

    for size, built in enumerate(loaded.data.circuits.values(), 1):
        built.area = 100 * size, 10
    loaded.data.circuits["projective_1"] = loaded.data.circuits["projective_4"]
    drawn = report.draw(loaded, tmp_path)
    assert "a field unit 1.33× as large" in drawn.findings[4]
    assert tmp_path / "hardware-area.png" in drawn.figures

    saved = json.loads(path.read_text(encoding="utf-8"))
    saved["data"]["circuits"]["x/../../adder"] = saved["data"]["circuits"]["adder"]
    path.write_text(json.dumps(saved))
    with pytest.raises(InvalidInput, match="does not hold a study's results"):
        results.load(path)


def test_a_model_that_miscounts_stops_the_study(small_study, monkeypatch):
    monkeypatch.setattr(circuits, "FieldUnit", partial(FieldUnit, overhead=1))
    monkeypatch.setattr(cores, "check", lambda run, data: None)
    with pytest.raises(WrongResult, match="adder in simulation"):
        results.measure("hardware", Run(seed=1, quick=True))
