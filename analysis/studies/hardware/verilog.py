"""Exports a circuit as Verilog, with a test bench, and runs both in Icarus where it exists."""

import re
import shutil
from collections.abc import Sequence

from amaranth.back import verilog
from amaranth.lib.wiring import Component, In

from ecmsg.analysis.frame.tools import folder_of, run_tool
from ecmsg.analysis.studies.hardware.cases import Case
from ecmsg.errors import EcmsgError
from ecmsg.installation import Installation

# Yosys wakes each `always @*` at time 0 by giving this register its first value. SystemVerilog
# sets a declared value before any process listens, so that has to be a statement instead.
_WAKING_REGISTER = re.compile(r"reg (\\\$auto\$verilog_backend\S+) += 0;")
_BENCH = """\
// Checks each result of {name}, and the cycle in which it comes.
module bench;
  reg clk = 0, rst = 0;
  integer cycles, passed = 0;
{declarations}
  {name} circuit({connections});

  task tick;
    begin #1 clk = 1; #1 clk = 0; end
  endtask

  // Ends in the cycle of done, before the clock's edge.
  task work(input integer patience);
    begin
      start = 1; cycles = 1; #1;
      while (done !== 1 && cycles < patience) begin
        tick; start = 0; cycles = cycles + 1; #1;
      end
    end
  endtask

  initial begin
    #1 rst = 1; tick; rst = 0;
{cases}
    $display("%0d of {count} passed", passed);
    if (passed != {count}) $fatal(1, "the bench failed");
    $finish;
  end
endmodule
"""


def export(circuit: Component, name: str) -> str:
    try:
        text: str = verilog.convert(circuit, name=name, emit_src=False, strip_internal_attrs=True)
    except verilog.YosysError as error:
        raise EcmsgError(
            f"Amaranth could not write Verilog: {str(error)[:200]}",
            hint=f"for its own Yosys, {Installation.current().how_to_add('hardware')}",
        ) from None
    return _WAKING_REGISTER.sub(r"reg \1 ; initial \1 = 0;", text)


def bench_for(circuit: Component, name: str, source: str, cases: Sequence[Case]) -> str:
    members = circuit.signature.members
    widths = {port: len(getattr(circuit, port)) for port in members}
    declarations = (
        f"  reg [{width - 1}:0] {port} = 0;"
        if members[port].flow == In
        else f"  wire [{width - 1}:0] {port};"
        for port, width in widths.items()
    )
    ports = [*widths, *(("clk", "rst") if "input clk;" in source else ())]
    lines = []
    for case in cases:
        lines += [f"{port} = {widths[port]}'h{value:x};" for port, value in case.inputs.items()]
        checks = (f"{port} === {widths[port]}'h{value:x}" for port, value in case.outputs.items())
        lines.append(f"work({case.patience});")
        lines.append(f"if (cycles == {case.cycles} && {' && '.join(checks)}) passed = passed + 1;")
        lines.append("tick;")
    return _BENCH.format(
        name=name,
        declarations="\n".join(declarations),
        connections=", ".join(f".{port}({port})" for port in ports),
        cases="\n".join(f"    {line}" for line in lines),
        count=len(cases),
    )


def run_bench(source: str, bench: str) -> str | None:
    """Run a bench in Icarus, and return what it prints, pass or fail. None without Icarus."""
    if not (shutil.which("iverilog") and shutil.which("vvp")):
        return None
    files = {"circuit.v": source, "bench.v": bench}
    with folder_of(files) as folder:
        run_tool(["iverilog", "-o", "bench", *files], folder)
        return run_tool(["vvp", "bench"], folder, exits=(0, 1))


def cases_passed(source: str, bench: str) -> int | None:
    """Count the cases that a bench passes. None without Icarus."""
    printed = run_bench(source, bench)
    if printed is None:
        return None
    total = re.search(r"^(\d+) of \d+ passed", printed, re.MULTILINE)
    return int(total[1]) if total else 0
