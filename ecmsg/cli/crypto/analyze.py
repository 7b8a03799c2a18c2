"""`ecmsg analyze`: runs the studies, or draws their saved results again."""

import secrets
import sys
import textwrap
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ecmsg.analysis.frame.registry import SUMMARIES, TARGET_STUDY, load_study, require_study
from ecmsg.cli.shared import output
from ecmsg.cli.shared.options import json_option, seconds_option
from ecmsg.defaults import TARGET_TIMEOUT_SECONDS
from ecmsg.errors import InvalidInput, MissingExtra
from ecmsg.installation import require_extras
from ecmsg.readable import exists

if TYPE_CHECKING:
    from ecmsg.analysis.frame.report import Drawn
    from ecmsg.analysis.frame.results import Results
    from ecmsg.analysis.frame.study import Progress, Run

_DEFAULT_FOLDER = Path("ecmsg-results")
_SECONDS_BETWEEN_LOG_LINES = 15
_INTERRUPTED = 130
_LONGEST_TIMEOUT_SECONDS = 86_400
_PARAGRAPH = textwrap.TextWrapper(79, break_on_hyphens=False)
_BULLET = textwrap.TextWrapper(79, "- ", subsequent_indent="  ", break_on_hyphens=False)


@click.command()
@click.argument("study", required=False)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help=f"Folder for the results.  [default: {_DEFAULT_FOLDER}/STUDY]",
)
@click.option("--quick", is_flag=True, help="Fewer samples: about a minute a study.")
@click.option(
    "--curve", metavar="NAME", help="Measure on this curve, where the study has a choice."
)
@click.option(
    "--samples", type=click.IntRange(4, 100_000), metavar="N", help="Samples of each measurement."
)
@click.option(
    "--seed", type=click.IntRange(0, 2**63 - 1), metavar="N", help="Repeat a run's keys and order."
)
@click.option(
    "--target", metavar="MODULE:FUNCTION", help="For leak: your function of one secret integer."
)
@seconds_option(
    "--timeout", f"For leak: how long the target may hang.  [default: {TARGET_TIMEOUT_SECONDS}]"
)
@click.option(
    "--from",
    "source",
    type=click.Path(exists=True, path_type=Path),
    metavar="FILE",
    help="Measure nothing: draw a saved STUDY.json, or a folder of them, again.",
)
@click.option(
    "--format",
    "file_format",
    type=click.Choice(["png", "svg", "pdf"], case_sensitive=False),
    default="png",
    help="Of the figure files.  [default: png]",
)
@json_option
def analyze(
    study: str | None,
    out: Path | None,
    quick: bool,
    curve: str | None,
    samples: int | None,
    seed: int | None,
    target: str | None,
    timeout: float | None,
    source: Path | None,
    file_format: str,
    as_json: bool,
) -> None:
    """Measure timing leaks and speed, with figures and a report.

    STUDY is a name from `ecmsg analyze list`, or `all`. Each writes STUDY.json, its figures and
    report.html. Ctrl-C keeps what was measured so far.

    `leak` reads the wall clock and the CPU clock. It exits with 0 if it detects no leak, 4 if it
    finds one, and 5 if it cannot tell.

    \b
      ecmsg analyze timing --quick
      ecmsg analyze leak --target mine:multiply --curve P-256
      ecmsg analyze --from ecmsg-results/timing/timing.json --format pdf
    """
    default = "all" if source else TARGET_STUDY if target else "list"
    name = (study or default).strip().lower().replace("_", "-")
    if name == "list":
        _list_studies(as_json)
        return
    names = list(SUMMARIES) if name == "all" else [name]
    if source:
        if quick or curve or samples or target or seed is not None:
            raise click.UsageError(
                "--from takes no --quick, --curve, --samples, --seed or --target"
            )
        require_extras("drawing results", "analysis")
        saved = _load(source, names)
        folder = _make_folder(out, saved[0].study if len(saved) == 1 else "all")
        sys.exit(_report(saved, folder, file_format, as_json))
    _check_target(name, target, timeout)
    _check_options(name, curve, samples)
    names = [each for each in _installed(names) if target or each != TARGET_STUDY]
    folder = _make_folder(out, name)

    from ecmsg.analysis.frame.study import Run

    new_run = partial(
        Run,
        seed=secrets.randbits(32) if seed is None else seed,
        quick=quick,
        samples=samples,
        curve=curve,
        target=target,
        timeout=timeout or TARGET_TIMEOUT_SECONDS,
    )
    measured = list(_measure(names, folder, new_run))
    status = _report(measured, folder, file_format, as_json)
    sys.exit(status if measured[-1].complete else _INTERRUPTED)


def _list_studies(as_json: bool) -> None:
    if as_json:
        for name, summary in SUMMARIES.items():
            output.show_json({"study": name, "summary": summary})
        return
    output.show_table(["STUDY", "WHAT IT SHOWS"], SUMMARIES.items())
    output.note("Run one, or all: ecmsg analyze STUDY --quick")


def _check_target(name: str, target: str | None, timeout: float | None) -> None:
    if name == TARGET_STUDY and not target:
        raise click.UsageError(f"{name} needs your function: --target MODULE:FUNCTION")
    if name != TARGET_STUDY and (target or timeout is not None):
        raise click.UsageError(f"only {TARGET_STUDY} takes --target and --timeout")
    if timeout is not None and not 0 < timeout <= _LONGEST_TIMEOUT_SECONDS:
        raise click.UsageError("--timeout must be above 0, and a day at most")


def _check_options(name: str, curve: str | None, samples: int | None) -> None:
    from ecmsg.analysis.frame.study import prime_curve
    from ecmsg.curves import get_curve

    if curve and name == TARGET_STUDY:
        get_curve(curve)
    elif curve:
        prime_curve(curve)  # A slip should show now, not several studies later.
    if name == "all" or name in SUMMARIES:
        require_study(name)
    if name == "all":
        return
    study = load_study(name)
    if curve and not study.takes_curve:
        raise click.UsageError(f"{name} works on fixed curves; leave out --curve")
    if samples and not study.takes_samples:
        raise click.UsageError(f"{name} takes no samples; leave out --samples")


def _installed(names: Sequence[str]) -> Iterator[str]:
    """Leave out of `all` a study that lacks an extra of its own."""
    for name in names:
        try:
            require_study(name)
        except MissingExtra as missing:
            output.note(f"Leaving out one study: {missing}; {missing.hint}")
        else:
            yield name


def _make_folder(out: Path | None, name: str) -> Path:
    folder = out or _DEFAULT_FOLDER / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _load(source: Path, names: Sequence[str]) -> "list[Results[Any]]":
    from ecmsg.analysis.frame import results

    paths = [source / f"{name}.json" for name in names] if source.is_dir() else [source]
    saved = [results.load(path) for path in paths if exists(path)]
    if not saved:
        wanted = f"{names[0]}.json" if len(names) == 1 else "STUDY.json"
        raise InvalidInput(f"{source} holds no {wanted}", hint="give the --out folder of a run")
    if saved[0].study not in names:
        raise InvalidInput(
            f"{source} holds results of {saved[0].study}, not of {names[0]}",
            hint="leave out the study's name; the file says which it is",
        )
    return saved


def _measure(
    names: Sequence[str], folder: Path, new_run: "Callable[..., Run]"
) -> "Iterator[Results[Any]]":
    from ecmsg.analysis.frame import results

    for name in names:
        with _progress(name) as progress:
            measured = results.measure(name, new_run(progress=progress))
        path = results.save(measured, folder)
        yield measured
        if not measured.complete:
            output.note(f"Interrupted. What was measured is in {path}; drawing it now.")
            return


@contextmanager
def _progress(name: str) -> "Iterator[Progress]":
    """A bar on a terminal, else a line now and then. No thread draws it: that would skew times."""
    from rich.console import Console
    from rich.progress import Progress as Bar

    on_terminal = sys.stderr.isatty()
    pause = 0.2 if on_terminal else _SECONDS_BETWEEN_LOG_LINES
    bar = Bar(console=Console(stderr=True), auto_refresh=False, transient=True)
    task = bar.add_task(name)
    shown_step, shown_at = "", 0.0

    def show(step: str, done: int, total: int) -> None:
        nonlocal shown_step, shown_at
        if step == shown_step and time.monotonic() - shown_at < pause:
            return
        if on_terminal:
            if step != shown_step:
                bar.reset(task, description=f"{name}: {step}")
            bar.update(task, completed=done, total=total, refresh=True)
        else:
            output.note(f"{name}: {step} ({done:,} of {total:,})")
        shown_step, shown_at = step, time.monotonic()

    if on_terminal:
        with bar:
            yield show
    else:
        yield show


def _report(
    measured: "Sequence[Results[Any]]", folder: Path, file_format: str, as_json: bool
) -> int:
    """Draw the results and print their findings. Return the exit status that they call for."""
    from ecmsg.analysis.frame import report

    parts = [report.draw(results, folder, file_format) for results in measured]
    page = report.write_report(parts, folder)
    status = 0
    for results, part in zip(measured, parts, strict=True):
        conclude = load_study(results.study).outcome
        outcome = conclude(results.data) if conclude and results.complete else None
        status = max(status, outcome.exit_code if outcome else 0)
        if as_json:
            output.show_json(
                {
                    "study": part.study,
                    "complete": results.complete,
                    "seed": results.seed,
                    "findings": [*part.headlines, *part.findings],
                    "figures": [str(path) for path in part.figures],
                    "files": [str(path) for path in part.files],
                    "report": str(page),
                    **(outcome.facts if outcome else {}),
                }
            )
            continue
        _show_summary(part)
    if not as_json:
        output.show(f"Report: {page}")
    return status


def _show_summary(part: "Drawn") -> None:
    output.show(part.title)
    for headline in part.headlines:
        for line in _PARAGRAPH.wrap(headline):
            output.show(line)
        output.show()
    for table in part.overviews:
        output.show_table([name.upper() for name in table.header], table.rows)
        output.show()
    for finding in part.findings:
        for line in _BULLET.wrap(finding):
            output.show(line)
    output.show()
