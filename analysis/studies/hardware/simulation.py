"""Runs a circuit cycle by cycle in Amaranth's simulator."""

from collections.abc import Iterable

from amaranth import ClockDomain, Module
from amaranth.lib.wiring import Component
from amaranth.sim import Simulator, SimulatorContext

from ecmsg.analysis.studies.hardware.cases import Case


def simulate(circuit: Component, cases: Iterable[Case]) -> list[Case]:
    """Each case with the outputs and the cycles that the circuit really gave, back to back."""
    top, found = Module(), []
    top.domains.sync = ClockDomain()  # The adder has no clock of its own.
    top.submodules.circuit = circuit

    async def bench(context: SimulatorContext) -> None:
        for case in cases:
            for port, value in (case.inputs | {"start": 1}).items():
                context.set(getattr(circuit, port), value)
            watched = [getattr(circuit, port) for port in case.outputs]
            cycles = 0
            async for _, _, done, *values in context.tick().sample(circuit.done, *watched):
                cycles += 1
                if cycles == 1:
                    context.set(circuit.start, 0)
                if done or cycles == case.patience:
                    outputs = dict(zip(case.outputs, values, strict=True))
                    found.append(Case(case.inputs, outputs, cycles))
                    break

    simulator = Simulator(top)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()
    return found
