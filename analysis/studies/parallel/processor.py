"""Basold's hardware, stepped cycle by cycle: field units that run the library's point formulas."""

from collections.abc import Mapping
from dataclasses import dataclass

from ecmsg.analysis.studies.parallel.dataflow import (
    ADD,
    MULTIPLY,
    Slot,
    execute,
    schedule,
    trace,
)
from ecmsg.curves.binary import formulas
from ecmsg.curves.binary.curve import BinaryCurve
from ecmsg.curves.binary.field import BinaryField

AFFINE, PROJECTIVE = "affine", "López-Dahab"
CONVERSION = "conversion to affine"
GRAPHS = {
    f"{AFFINE} addition": trace(formulas.affine_add),
    f"{AFFINE} doubling": trace(formulas.affine_double),
    f"{PROJECTIVE} addition": trace(formulas.lopez_dahab_add),
    f"{PROJECTIVE} doubling": trace(formulas.lopez_dahab_double),
    CONVERSION: trace(formulas.lopez_dahab_to_affine),
}
CONSTANTS = ("a", "b", "one")

Registers = tuple[int, ...]


@dataclass(frozen=True)
class FieldUnit:
    """Adds in one cycle, and multiplies and divides one bit a cycle."""

    field: BinaryField
    serial_comparison: bool = True
    """Whether comparing two degrees scans the bits (algorithm 2.8), or takes no extra cycle."""

    def compute(self, operator: str, f: int, g: int) -> tuple[int, int]:
        """The result, and the cycles that it took."""
        if operator == ADD:
            return f ^ g, 1
        if operator == MULTIPLY:
            return self._multiply(f, g)
        inverse, inverting = self._invert(g)
        quotient, multiplying = self._multiply(f, inverse)
        return quotient, inverting + multiplying

    def _multiply(self, f: int, g: int) -> tuple[int, int]:
        """Algorithms 2.2 and 2.3."""
        m, polynomial = self.field.m, self.field.polynomial
        product = cycles = 0
        while cycles < m:
            if f >> cycles & 1:
                product ^= g
            g <<= 1
            if g >> m:
                g ^= polynomial
            cycles += 1
        return product, cycles

    def _invert(self, f: int) -> tuple[int, int]:
        states = list(self.field.stein_states(f))
        # Before each addition, the scan runs from bit m down to the first bit set in a or b.
        scans = sum(
            self.field.m + 2 - (a | b).bit_length() for a, b, _, _ in states[:-1] if a & b & 1
        )
        return states[-1][2], len(states) + (scans if self.serial_comparison else 0)


class Processor:
    """Point operations, one after another, each spread over `units` field units.

    `costs` are the cycles that the schedules plan with; `cycles` counts those really taken. Like
    the formulas, it does not add points with equal x, which random scalars never ask for.
    """

    def __init__(
        self,
        curve: BinaryCurve,
        coordinates: str,
        units: int,
        unit: FieldUnit,
        costs: Mapping[str, int],
    ) -> None:
        self._coordinates, self._unit = coordinates, unit
        self._constants = dict(zip(CONSTANTS, (curve.a, curve.b, 1), strict=True))
        self._plans = {name: schedule(graph, units, costs) for name, graph in GRAPHS.items()}
        self.cycles = 0
        self.last_run: list[Slot] = []

    def _run(self, name: str, registers: Registers) -> Registers:
        graph = GRAPHS[name]
        constants = [self._constants[constant] for constant in graph.inputs[len(registers) :]]
        arguments = [*registers, *constants]
        results, self.last_run = execute(graph, self._plans[name], arguments, self._unit.compute)
        self.cycles += max(slot.end for slot in self.last_run)
        return tuple(results)

    def load(self, point: Registers) -> Registers:
        return point if self._coordinates == AFFINE else (*point, 1)

    def to_affine(self, point: Registers) -> Registers:
        return point if self._coordinates == AFFINE else self._run(CONVERSION, point)

    def add(self, first: Registers, second: Registers) -> Registers:
        return self._run(f"{self._coordinates} addition", first + second)

    def double(self, point: Registers) -> Registers:
        return self._run(f"{self._coordinates} doubling", point)

    def multiply(self, scalar: int, point: Registers) -> Registers:
        """Algorithm 2.13, from the lowest bit up, for a positive scalar."""
        total: Registers = ()
        while scalar:
            if scalar & 1:
                total = self.add(total, point) if total else point
            if scalar := scalar >> 1:
                point = self.double(point)
        return total
