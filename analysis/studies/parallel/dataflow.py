"""Traces a formula into its dependency graph, and schedules that graph on several units."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

ADD, MULTIPLY, DIVIDE = "+", "×", "/"


class Operation(NamedTuple):
    """Values are numbered: first the inputs, then the result of each operation in turn."""

    operator: str
    left: int
    right: int


@dataclass(frozen=True)
class Graph:
    inputs: Sequence[str]
    operations: Mapping[int, Operation]
    outputs: Sequence[int]

    def count(self, operator: str) -> int:
        return sum(operation.operator == operator for operation in self.operations.values())

    def remaining_work(self, costs: Mapping[str, int]) -> dict[int, int]:
        """The longest path from the start of each operation to the end of the formula."""
        after: dict[int, int] = {}
        remaining = {}
        for value, (operator, left, right) in reversed([*self.operations.items()]):
            remaining[value] = costs[operator] + after.get(value, 0)
            for operand in (left, right):
                after[operand] = max(after.get(operand, 0), remaining[value])
        return remaining


@dataclass(frozen=True)
class _Node:
    """Stands in for a field element, and writes down what is done to it."""

    value: int
    record: Callable[[Operation], _Node]

    def __add__(self, other: _Node) -> _Node:
        return self.record(Operation(ADD, self.value, other.value))

    def __mul__(self, other: _Node) -> _Node:
        return self.record(Operation(MULTIPLY, self.value, other.value))

    def __truediv__(self, other: _Node) -> _Node:
        return self.record(Operation(DIVIDE, self.value, other.value))


def trace(formula: Callable[..., Sequence[_Node]]) -> Graph:
    inputs = list(inspect.signature(formula).parameters)
    operations: dict[int, Operation] = {}

    def record(operation: Operation) -> _Node:
        value = len(inputs) + len(operations)
        operations[value] = operation
        return _Node(value, record)

    results = formula(*(_Node(value, record) for value in range(len(inputs))))
    return Graph(inputs, operations, [node.value for node in results])


class Slot(NamedTuple):
    value: int
    unit: int
    start: int
    end: int


def schedule(graph: Graph, units: int, costs: Mapping[str, int]) -> list[Slot]:
    """List scheduling: whatever can start soonest, and of those the most critical.

    It is a heuristic, so the schedule may be longer than the best one.
    """
    remaining = graph.remaining_work(costs)
    ready = dict.fromkeys(range(len(graph.inputs)), 0)
    free, waiting, slots = [0] * units, dict(graph.operations), []
    while waiting:
        start, _, value = min(
            (max(min(free), ready[left], ready[right]), -remaining[value], value)
            for value, (_, left, right) in waiting.items()
            if left in ready and right in ready
        )
        unit = next(unit for unit in range(units) if free[unit] <= start)
        free[unit] = ready[value] = start + costs[waiting.pop(value).operator]
        slots.append(Slot(value, unit, start, ready[value]))
    return slots


def schedule_in_steps(graph: Graph, units: int, costs: Mapping[str, int]) -> list[Slot]:
    """Basold's lock-step: the units start together, and all wait for the slowest.

    Each step takes the operations that have the most steps still to follow.
    """
    remaining = graph.remaining_work(dict.fromkeys(costs, 1))
    waiting, start = dict(graph.operations), 0
    slots: list[Slot] = []
    while waiting:
        ready = [v for v, (_, left, right) in waiting.items() if not {left, right} & waiting.keys()]
        step = sorted(ready, key=lambda value: -remaining[value])[:units]
        ends = [start + costs[waiting.pop(value).operator] for value in step]
        slots += [Slot(value, unit, start, ends[unit]) for unit, value in enumerate(step)]
        start = max(ends)
    return slots


@dataclass(frozen=True)
class Plan:
    """Each unit takes its operations in the order of `slots`, once those in `waits` have ended."""

    graph: Graph
    slots: Sequence[Slot]
    waits: Mapping[int, set[int]]


def plan(graph: Graph, units: int, costs: Mapping[str, int], *, lock_step: bool = False) -> Plan:
    if lock_step:
        slots = schedule_in_steps(graph, units, costs)
        waits = {slot.value: {s.value for s in slots if s.start < slot.start} for slot in slots}
    else:
        slots = schedule(graph, units, costs)
        waits = {
            value: {left, right} & graph.operations.keys()
            for value, (_, left, right) in graph.operations.items()
        }
    return Plan(graph, slots, waits)


def execute(
    planned: Plan, arguments: Sequence[int], compute: Callable[[str, int, int], tuple[int, int]]
) -> tuple[list[int], list[Slot]]:
    """The formula's results, and the slots as they really ran.

    `compute` gives an operation's result and its cycles, which may differ from the plan.
    """
    values = dict(enumerate(arguments))
    ended: dict[int, int] = {}
    free: dict[int, int] = {}
    ran = []
    for value, unit, _, _ in planned.slots:
        operator, left, right = planned.graph.operations[value]
        start = max([free.get(unit, 0), *(ended[other] for other in planned.waits[value])])
        values[value], cycles = compute(operator, values[left], values[right])
        free[unit] = ended[value] = start + cycles
        ran.append(Slot(value, unit, start, ended[value]))
    return [values[output] for output in planned.graph.outputs], ran
