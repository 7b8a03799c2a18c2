"""Writes the Verilog of one core and of its test bench, without running the study."""

import random
from pathlib import Path
from typing import cast

import click

from ecmsg.analysis.studies.hardware.core.ports import documented_verilog
from ecmsg.curves import get_curve
from ecmsg.curves.binary.curve import BinaryCurve
from ecmsg.errors import EcmsgError
from ecmsg.installation import require_extras

_RANDOM_CASES = 2


@click.command()
@click.option(
    "--curve",
    type=click.Choice(["B-163", "B-233", "B-283"], case_sensitive=False),
    default="B-163",
    show_default=True,
)
@click.option("--units", type=click.IntRange(1, 3), default=1, help="Field multipliers.")
@click.option("--digit", type=click.IntRange(1, 64), default=16, help="Bits a cycle, in each.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default=".")
def export(curve: str, units: int, digit: int, out: Path) -> None:
    """Write a scalar multiplier as Verilog, with a test bench. Its ports are listed at its head."""
    try:
        _write(cast(BinaryCurve, get_curve(curve)), units, digit, out)
    except EcmsgError as error:
        raise click.ClickException(f"{error}; {error.hint}") from None
    except OSError as error:
        raise click.ClickException(f"{error}; choose another --out") from None


def _write(curve: BinaryCurve, units: int, digit: int, out: Path) -> None:
    require_extras("writing Verilog", "hardware")
    from ecmsg.analysis.studies.hardware.core.cases import edge_questions, random_questions
    from ecmsg.analysis.studies.hardware.core.circuit import ScalarMultiplier
    from ecmsg.analysis.studies.hardware.core.measuring import exported

    out.mkdir(parents=True, exist_ok=True)
    rng, circuit = random.Random(1), ScalarMultiplier(curve, units, digit)
    questions = edge_questions(curve, rng) | random_questions(curve, rng, _RANDOM_CASES)
    core = exported(circuit, questions)
    source, bench = out / f"{core.name}.v", out / f"{core.name}-bench.v"
    source.write_text(documented_verilog(core), encoding="utf-8")
    bench.write_text(core.bench, encoding="utf-8")
    click.echo(f"Wrote {source}, which takes {circuit.program.cycles:,} cycles, and {bench}.")


if __name__ == "__main__":
    export()
