from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ecmsg.analysis.frame import report, results
from ecmsg.analysis.frame.study import Run
from ecmsg.analysis.studies.parallel.dataflow import (
    ADD,
    DIVIDE,
    MULTIPLY,
    execute,
    plan,
    schedule,
    trace,
)
from ecmsg.analysis.studies.parallel.processor import (
    AFFINE,
    CURVE,
    GRAPHS,
    PROJECTIVE,
    FieldUnit,
    Processor,
)
from ecmsg.analysis.studies.parallel.study import STUDY
from ecmsg.curves.binary.field import BinaryField
from tests.analysis.answers import answer_of

COSTS = {ADD: 1, MULTIPLY: 163, DIVIDE: 11_000}


def test_a_small_formula_is_traced_scheduled_and_run():
    graph = trace(lambda x, y: [x * x + y * y])
    assert (graph.count(MULTIPLY), graph.count(ADD)) == (2, 1)
    unit = FieldUnit(BinaryField(5, 2, 0))
    for units, cycles in ((1, 11), (2, 6), (3, 6)):
        values, ran = execute(plan(graph, units, COSTS), [0b10, 0b11], unit.compute)
        assert (values, ran[-1].end) == ([1], cycles)


@given(st.sampled_from(list(GRAPHS.values())), st.integers(1, 5), st.integers(1, 500))
def test_schedules_respect_dependencies_and_units(graph, units, multiplication):
    costs = COSTS | {MULTIPLY: multiplication}
    slots = schedule(graph, units, costs)
    ends = {slot.value: slot.end for slot in slots}
    assert sorted(slot.value for slot in slots) == list(graph.operations)
    for slot in slots:
        _, left, right = graph.operations[slot.value]
        assert slot.start >= max(ends.get(left, 0), ends.get(right, 0))
        assert slot.unit < units
    for unit in range(units):
        assert all(a.end <= b.start for a, b in pairwise(s for s in slots if s.unit == unit))
    critical, work = max(graph.remaining_work(costs).values()), sum(s.end - s.start for s in slots)
    assert critical <= max(ends.values()) <= work / units + critical  # Graham's bound.


def test_lock_step_gives_his_projective_addition_and_five_units_save_one_step():
    def run(units):
        unit = FieldUnit(CURVE.field, overhead=5)
        processor = Processor(CURVE, PROJECTIVE, units, unit, COSTS, lock_step=True)
        G = CURVE.generator
        total = processor.add(processor.load(G.finite), processor.load((G + G).finite))
        assert processor.to_affine(total) == (3 * G).finite
        return processor.calls[0].cycles, len({slot.start for slot in processor.calls[0].slots})

    assert run(4) == (1194, 10)
    assert run(5)[1] == 9


def test_the_divider_counts_its_states_and_scans():
    # Inverting z + 1 modulo z³ + z + 1: load, add, halve three times, add, halve. Then multiply.
    field = BinaryField(3, 1, 0)
    assert FieldUnit(field, serial_comparison=False).compute(DIVIDE, 1, 0b11) == (0b110, 7 + 3)
    assert FieldUnit(field).compute(DIVIDE, 1, 0b11) == (0b110, 7 + 3 + 1 + 3)


@pytest.mark.parametrize("form", [AFFINE, PROJECTIVE])
@given(scalar=st.integers(1, 2**10), units=st.integers(1, 5))
def test_the_processor_equals_double_and_add(form, scalar, units):
    processor = Processor(CURVE, form, units, FieldUnit(CURVE.field), COSTS)
    product = processor.multiply(scalar, processor.load(CURVE.generator.finite))
    assert processor.to_affine(product) == (scalar * CURVE.generator).finite


@pytest.mark.slow
def test_the_study_from_measuring_to_its_report(tmp_path):
    measured = results.measure("parallel", Run(seed=1, quick=True))
    assert measured.data.cycles("ECMQV", AFFINE, 1) == pytest.approx(14_037_000, rel=0.1)
    drawn = report.draw(results.load(results.save(measured, tmp_path)), tmp_path)
    assert len(drawn.figures) == 5
    assert "speed ECMQV up" in answer_of(drawn)
    assert "reproduces" in drawn.findings[0]
    assert "below lock-step's" in drawn.findings[1]

    # As release 1.0.0 saved it.
    measured.data.counts = [count for count in measured.data.counts if not count.lock_step]
    for title in ("Beside table 4.2", "Beside table 4.3"):
        assert "below dataflow's" in str([*STUDY.sections[title](measured.data)])
