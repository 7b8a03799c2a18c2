"""Builds each circuit, simulates it, exports it, and checks the exported file."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from statistics import fmean
from typing import NamedTuple

from ecmsg.analysis.frame import published
from ecmsg.analysis.frame.study import Run, expect
from ecmsg.analysis.studies.hardware import circuits, fpga, results, verilog
from ecmsg.analysis.studies.hardware.circuits import Circuit
from ecmsg.analysis.studies.hardware.core import measuring as cores
from ecmsg.analysis.studies.hardware.results import Built, Data, Task
from ecmsg.analysis.studies.hardware.simulation import simulate
from ecmsg.analysis.studies.parallel.dataflow import ADD, DIVIDE, MULTIPLY
from ecmsg.analysis.studies.parallel.processor import (
    AFFINE,
    CURVE,
    PROJECTIVE,
    UNITS,
    Call,
    FieldUnit,
    Processor,
)
from ecmsg.curves.multiply import multiply_generator, multiply_public_scalar

DIGITS, QUICK_DIGITS = (1, 2, 4, 8, 16, 32), (1, 2, 4)
# Form, units and lock-step.
PROCESSORS = [(form, n, False) for form in (PROJECTIVE, AFFINE) for n in UNITS]
PROCESSORS += [(PROJECTIVE, 4, True)]
_IN_HIS_TABLE = {(AFFINE, 1), (AFFINE, 2), (PROJECTIVE, 1), (PROJECTIVE, 4)}


class _Job(NamedTuple):
    name: str
    title: str
    circuit: Circuit
    synthesise: bool = True


def measure(run: Run, data: Data) -> None:
    cores.check(run, data.scalar)
    _measure_his_circuits(run, data)
    cores.fit(run, data.scalar)  # The slowest part comes last, so that Ctrl-C loses the least.


def _measure_his_circuits(run: Run, data: Data) -> None:
    jobs = [*_field_jobs(run), *_processor_jobs(run)]
    for name, title, circuit, _ in run.each("simulating", jobs):
        found = simulate(circuit.build(), circuit.cases)
        expect(f"{name} in simulation", found, circuit.cases)
        counted = (case.cycles - circuit.handshake_cycles for case in found)
        tasks = {
            task: Task(
                [*islice(counted, len(cases))],
                [case.cycles - circuit.handshake_cycles for case in cases],
            )
            for task, cases in circuit.tasks.items()
        }
        data.circuits[name] = Built(title, tasks)
    for name, _, circuit, _ in run.each("exporting and running the Verilog", jobs):
        built, component = data.circuits[name], circuit.build()
        built.verilog = verilog.export(component, name)
        built.bench = verilog.bench_for(component, name, built.verilog, circuit.cases)
        built.passed_in_icarus = verilog.cases_passed(built.verilog, built.bench)
        if built.passed_in_icarus is not None:
            expect(f"{name} in Icarus", built.passed_in_icarus, built.cases)
    for name in run.each("synthesising", [job.name for job in jobs if job.synthesise]):
        data.circuits[name].area = fpga.ice40_area(data.circuits[name].verilog, name)


def _field_jobs(run: Run) -> Iterator[_Job]:
    field, size = CURVE.field, CURVE.field_size
    count = run.samples(20, quick=2)
    pairs = [(run.random.randrange(size), run.random.randrange(1, size)) for _ in range(count)]
    x = pairs[0][1]
    special = [(0, 1), (1, 1), (1, x), (0, x), (x, 1)]  # His table 4.1.

    def with_special(build: "partial[Circuit]") -> Circuit:
        """They are checked, but kept out of the means."""
        circuit = build(pairs)
        circuit.tasks["special cases"] = build(special).cases
        return circuit

    yield _Job("adder", "Adder", with_special(partial(circuits.adder, field)))
    for digit in QUICK_DIGITS if run.quick else DIGITS:
        title = "Bit-serial multiplier" if digit == 1 else f"Multiplier, {digit} bits a cycle"
        circuit = with_special(partial(circuits.multiplier, field, digit))
        yield _Job(results.multiplier_name(digit), title, circuit)
    for name, title, serial, operators in (
        (results.PLAIN_UNIT, "Field unit without division", True, [ADD, MULTIPLY]),
        (results.DIVIDING_UNIT, "Field unit with Stein's divider", True, [ADD, MULTIPLY, DIVIDE]),
        (results.QUICK_UNIT, "… that compares degrees at once", False, [ADD, MULTIPLY, DIVIDE]),
    ):
        circuit = with_special(partial(circuits.unit, FieldUnit(field, serial), operators))
        yield _Job(name, title, circuit, synthesise=serial or not run.quick)


def _processor_jobs(run: Run) -> Iterator[_Job]:
    unit, k = FieldUnit(CURVE.field), run.scalar(published.BASOLD_SCALAR_BITS)
    P, Q = (multiply_generator(CURVE, run.random.randrange(1, CURVE.order)) for _ in range(2))
    costs = {
        operator: round(fmean(unit.compute(operator, *each.finite)[1] for each in (P, Q)))
        for operator in (ADD, MULTIPLY, DIVIDE)
    }
    for form, units, lock_step in PROCESSORS:
        if run.quick and form == AFFINE and (form, units) not in _IN_HIS_TABLE:
            continue
        model = Processor(CURVE, form, units, unit, costs, lock_step=lock_step)
        first, second = model.load(P.finite), model.load(Q.finite)
        work = {
            "addition": (partial(model.add, first, second), P + Q),
            "doubling": (partial(model.double, first), P + P),
        }
        if (form, units) in _IN_HIS_TABLE and not run.quick:
            work["multiplication"] = partial(model.multiply, k, first), multiply_public_scalar(k, P)
        tasks: dict[str, list[Call]] = {}
        for task, (compute, expected) in work.items():
            model.calls = tasks[task] = []
            result = compute()
            model.calls = []
            expect(f"{form} {task} on {units} units", model.to_affine(result), expected.finite)
            if model.calls and task != "doubling":
                tasks[f"conversion after {task}"] = model.calls
        title = f"Processor, {form}, {units} unit{'s' * (units > 1)}" + ", lock-step" * lock_step
        yield _Job(
            results.processor_name(form, units, lock_step),
            title,
            circuits.processor(CURVE.field, model, units, tasks),
            synthesise=not (run.quick or lock_step) and (form == PROJECTIVE or units <= 2),
        )
