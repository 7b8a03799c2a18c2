"""Exports a circuit as Verilog, and gives that file to Icarus and Yosys where they exist."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from amaranth.back import verilog
from amaranth.lib.wiring import Component, In

from ecmsg.analysis.studies.hardware.cases import Case
from ecmsg.errors import EcmsgError

_TOOL_SECONDS = 900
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
  end
endmodule
"""


def export(circuit: Component, name: str) -> str:
    try:
        text: str = verilog.convert(circuit, name=name, emit_src=False, strip_internal_attrs=True)
    except verilog.YosysError as error:
        raise EcmsgError(
            f"Amaranth could not write Verilog: {str(error)[:200]}",
            hint="install its own Yosys with: pip install 'ecmsg[hardware]'",
        ) from None
    return text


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


def cases_passed(source: str, bench: str) -> int | None:
    """None without Icarus."""
    if not (shutil.which("iverilog") and shutil.which("vvp")):
        return None
    files = {"circuit.v": source, "bench.v": bench}
    printed = _run(files, ["iverilog", "-o", "bench", *files], ["vvp", "bench"])
    return int(printed.split()[0])


def area(source: str, name: str) -> tuple[int, int] | None:
    """The four-input look-up tables and the flip-flops of an iCE40 FPGA. None without Yosys."""
    if not shutil.which("yosys"):
        return None
    # The last stage only names and checks the cells, and takes as long as all the rest.
    script = f"synth_ice40 -nobram -top {name} -run :check; tee -q -o /dev/stdout stat -json"
    printed = _run({"circuit.v": source}, ["yosys", "-qq", "-p", script, "circuit.v"])
    cells: dict[str, int] = json.loads(printed)["design"]["num_cells_by_type"]
    return cells["SB_LUT4"], sum(count for kind, count in cells.items() if "SB_DFF" in kind)


def _run(files: dict[str, str], *commands: list[str]) -> str:
    """What the last command prints, in a folder of these files."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        for command in commands:
            hint = f"check that {command[0]} works, or take it off the PATH to run without it"
            try:
                done = subprocess.run(
                    command, cwd=folder, capture_output=True, text=True, timeout=_TOOL_SECONDS
                )
            except subprocess.TimeoutExpired:
                raise EcmsgError(f"{command[0]} did not finish", hint=hint) from None
            if done.returncode:
                raise EcmsgError(f"{command[0]} failed: {done.stderr.strip()[-200:]}", hint=hint)
    return done.stdout
