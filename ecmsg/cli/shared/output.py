"""The only way to the terminal: results on stdout, everything else on stderr."""

import io
import itertools
import os
import stat
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO, TypeVar

import click

from ecmsg.durable import sync_open_file
from ecmsg.errors import EcmsgError, InvalidInput
from ecmsg.escaping import json_line as json_line
from ecmsg.escaping import visible as visible

if TYPE_CHECKING:
    from rich.text import Text

T = TypeVar("T")


def require_stdout() -> None:
    """Refuse a closed stdout, to which `print` writes nothing and raises nothing."""
    if sys.stdout is None:
        raise EcmsgError("stdout is closed", hint="run this with it open", code="os_error")


def to_terminal() -> bool:
    """Say whether results go to a terminal. Raise if they can go nowhere."""
    require_stdout()
    return sys.stdout.isatty()


def raw_stdout() -> BinaryIO:
    """Return stdout without a buffer, in which bytes that failed would wait for the exit."""
    require_stdout()
    return open(sys.stdout.fileno(), "wb", buffering=0, closefd=False)


def sync_stdout() -> None:
    """If stdout is a file, put it on disk. A full disk may show only now."""
    with suppress(io.UnsupportedOperation):  # A program that embeds us may give no descriptor.
        if stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
            sync_open_file(raw_stdout())


@contextmanager
def showing_once(revoke: Callable[[], object]) -> Iterator[None]:
    """Wrap the printing of codes that cannot be shown again, and `revoke` them if that fails."""
    try:
        yield
        sync_stdout()
    except OSError:
        with suppress(EcmsgError):
            revoke()
            note("What could not be printed whole is revoked.")
        raise


def show(line: str = "") -> None:
    """Print one line of a result."""
    print(visible(line), flush=True)


def show_white_on_black(line: str) -> None:
    """Print one line of a picture, in two colours that no terminal's theme changes."""
    click.echo(f"    {click.style(visible(line), fg=231, bg=16)}")


def note(line: str = "") -> None:
    """Print one line of progress or advice."""
    print(visible(line), file=sys.stderr, flush=True)


def show_json(record: Mapping[str, object]) -> None:
    print(json_line(record), flush=True)


def width_of(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)


def _breaks(line: str, indent: str, columns: int) -> list[int]:
    """Say where a line's further rows begin.

    It is broken by us, so that padding cannot make the terminal start a row with chosen text.
    """
    starts = [0]
    used = space = 0
    for at, char in enumerate(line):
        used += width_of(char)
        if used > columns - (len(indent) if starts[-1] else 0):
            starts.append(space if space > starts[-1] + columns // 2 else at)
            used = width_of(line[starts[-1] : at + 1])
        if char == " ":
            space = at + 1
    return starts[1:]


def wrapped(line: str, indent: str, columns: int) -> list[str]:
    line = visible(line).expandtabs(4)
    edges = [0, *_breaks(line, indent, columns), len(line)]
    first, *rest = (line[start:end] for start, end in itertools.pairwise(edges))
    return [first, *(indent + part for part in rest)]


def show_styled(lines: Iterable["Text"], indent: str | None = None, columns: int = 0) -> None:
    """Print safe lines in colour. With an `indent`, they are broken as by `wrapped`."""
    from rich.console import Console
    from rich.text import Text

    console = Console(soft_wrap=True)
    for line in lines:
        line.expand_tabs(4)
        first, *rest = line.divide([] if indent is None else _breaks(line.plain, indent, columns))
        console.print(Text("\n" + (indent or "")).join([first, *rest]))


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [list(header), *([visible(str(cell)) for cell in row] for row in rows)]
    widths = [max(width_of(line[column]) for line in lines) for column in range(len(header))]
    for line in lines:
        cells = zip(line, widths, strict=True)
        show("  ".join(cell + " " * (width - width_of(cell)) for cell, width in cells).rstrip())


def show_list(
    found: Sequence[T],
    as_json: bool,
    *,
    record: Callable[[T], Mapping[str, object]],
    header: Sequence[str],
    cells: Callable[[T], Sequence[object]],
    if_none: str = "",
) -> None:
    """Print each thing's JSON `record`, or a table of their `cells`."""
    if as_json:
        for each in found:
            show_json(record(each))
    elif found:
        show_table(header, map(cells, found))
    else:
        note(if_none)


def report(error: EcmsgError, *, as_json: bool, account: str | None = None) -> None:
    if as_json:
        record = {"code": error.code, "error": str(error), "hint": error.hint}
        record |= {"account": account} if account else {}
        print(json_line(record), file=sys.stderr, flush=True)
        return
    note(f"error: [{account}] {error}" if account else f"error: {error}")
    if error.hint:
        note(f"hint: {error.hint}")


def can_prompt() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def confirm(question: str, yes: bool) -> None:
    """Before something that cannot be undone."""
    if yes:
        return
    if not can_prompt():
        raise InvalidInput(
            "this cannot be undone, and there is no terminal to ask on",
            hint="if you are sure, add --yes",
            code="confirmation_needed",
        )
    if not click.confirm(visible(question), err=True):
        raise EcmsgError("nothing was changed", code="cancelled")


def likeliest(typed: str, known: Iterable[str]) -> str | None:
    """What was meant, if it is close: the same letters, or most of them in order."""
    from difflib import get_close_matches

    known = list(known)
    swapped = [word for word in known if sorted(word) == sorted(typed)]
    return next(iter(swapped or get_close_matches(typed[:40], known, n=1, cutoff=0.75)), None)


def ask_secret(question: str, *, confirm: bool = False) -> str:
    return str(click.prompt(question, hide_input=True, confirmation_prompt=confirm, err=True))
