"""The circuits to build, each with cases from the curve library and the Python model."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import add, mul, truediv
from typing import NamedTuple

from amaranth.lib.wiring import Component

from ecmsg.analysis.studies.hardware.cases import Case
from ecmsg.analysis.studies.hardware.microcode import assemble
from ecmsg.analysis.studies.hardware.processor import HANDSHAKE_CYCLES, PointProcessor
from ecmsg.analysis.studies.hardware.units import OPCODES, Adder, ArithmeticUnit, Multiplier
from ecmsg.analysis.studies.parallel.dataflow import ADD, DIVIDE, MULTIPLY
from ecmsg.analysis.studies.parallel.processor import FORMULAS, Call, FieldUnit, Processor
from ecmsg.curves.binary.field import BinaryField

Pairs = Sequence[tuple[int, int]]
_IN_THE_LIBRARY = {ADD: add, MULTIPLY: mul, DIVIDE: truediv}


class Circuit(NamedTuple):
    build: Callable[[], Component]
    tasks: dict[str, list[Case]]
    handshake_cycles: int = 0
    """Those of each case that the Python model does not count."""

    @property
    def cases(self) -> list[Case]:
        return [case for cases in self.tasks.values() for case in cases]


def _field_cases(model: FieldUnit, operator: str, pairs: Pairs, **inputs: int) -> list[Case]:
    return [
        Case(
            {"f": f, "g": g} | inputs,
            {"result": _IN_THE_LIBRARY[operator](model.field(f), model.field(g)).bits},
            model.compute(operator, f, g)[1],
        )
        for f, g in pairs
    ]


def adder(field: BinaryField, pairs: Pairs) -> Circuit:
    return Circuit(partial(Adder, field), {ADD: _field_cases(FieldUnit(field), ADD, pairs)})


def multiplier(field: BinaryField, digit: int, pairs: Pairs) -> Circuit:
    cases = _field_cases(FieldUnit(field, digit=digit), MULTIPLY, pairs)
    return Circuit(partial(Multiplier, field, digit), {MULTIPLY: cases})


def unit(model: FieldUnit, operators: Sequence[str], pairs: Pairs) -> Circuit:
    build = partial(
        ArithmeticUnit,
        model.field,
        divides=DIVIDE in operators,
        serial_comparison=model.serial_comparison,
    )
    tasks = {each: _field_cases(model, each, pairs, opcode=OPCODES[each]) for each in operators}
    return Circuit(build, tasks)


def processor(
    field: BinaryField, model: Processor, units: int, tasks: dict[str, list[Call]]
) -> Circuit:
    """Each call that the model made becomes a case."""

    def numbered(prefix: str, values: Iterable[int]) -> dict[str, int]:
        return {f"{prefix}{place}": value for place, value in enumerate(values)}

    def case(call: Call) -> Case:
        results = FORMULAS[call.formula](*map(field, call.arguments))
        return Case(
            {"formula": [*model.plans].index(call.formula)} | numbered("in", call.arguments),
            numbered("out", (result.bits for result in results)),
            call.cycles + HANDSHAKE_CYCLES,
        )

    programs = [assemble(plan) for plan in model.plans.values()]
    cases = {task: [*map(case, calls)] for task, calls in tasks.items()}
    return Circuit(partial(PointProcessor, field, programs, units), cases, HANDSHAKE_CYCLES)
