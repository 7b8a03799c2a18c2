"""Turns a schedule into a list of instructions for each field unit, over few registers."""

from itertools import count
from typing import NamedTuple

from ecmsg.analysis.studies.parallel.dataflow import Plan


class Instruction(NamedTuple):
    operator: str
    left: int
    right: int
    target: int
    after: dict[int, int]
    """How many instructions each other unit must have finished first."""


class Program(NamedTuple):
    """The arguments lie in the first registers. `outputs` names those that end with the results."""

    instructions: dict[int, list[Instruction]]
    arguments: int
    outputs: list[int]
    registers: int


def _surely_ended_before(plan: Plan) -> dict[int, set[int]]:
    """For each operation, those that end before it starts, however long a division takes."""
    before: dict[int, set[int]] = {}
    last_on: dict[int, set[int]] = {}
    for value, unit, _, _ in plan.slots:
        direct = plan.waits[value] | last_on.get(unit, set())
        before[value] = direct.union(*(before[other] for other in direct))
        last_on[unit] = {value}
    return before


def _allocate(plan: Plan) -> dict[int, int]:
    """Each value's register: the first whose last value is sure to have been read by then."""
    graph, before = plan.graph, _surely_ended_before(plan)
    register = {value: value for value in range(len(graph.inputs))}
    holds = dict(register)

    def is_spent(old: int, new: int) -> bool:
        readers = {v for v, (_, *operands) in graph.operations.items() if old in operands}
        return old not in graph.outputs and readers <= before[new] | {new}

    for value, _, _, _ in plan.slots:
        register[value] = next(r for r in count() if r not in holds or is_spent(holds[r], value))
        holds[register[value]] = value
    return register


def assemble(plan: Plan) -> Program:
    graph, register = plan.graph, _allocate(plan)
    instructions: dict[int, list[Instruction]] = {}
    place: dict[int, tuple[int, int]] = {}
    for value, unit, _, _ in plan.slots:
        operator, left, right = graph.operations[value]
        after = dict(sorted(place[other] for other in plan.waits[value]))  # The latest stays.
        after.pop(unit, None)
        own = instructions.setdefault(unit, [])
        own.append(Instruction(operator, register[left], register[right], register[value], after))
        place[value] = unit, len(own)
    outputs = [register[value] for value in graph.outputs]
    return Program(instructions, len(graph.inputs), outputs, 1 + max(register.values()))
