"""A message as rows of styled text. What others wrote always lies past the bar."""

import itertools
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from rich.cells import chop_cells
from rich.console import Console
from rich.text import Text

from ecmsg import folders, terminal_text
from ecmsg.cli.chat import markup, wording
from ecmsg.cli.chat.markup import safe as safe
from ecmsg.cli.shared import render
from ecmsg.cli.shared.output import visible
from ecmsg.client import Message, Progress
from ecmsg.quantities import count_text, size_text
from ecmsg.readable import may_exist

ALARM = "bold reverse red"
MAX_NAME_WIDTH = 12
# Wrapping a megabyte would freeze the screen, and bury the rest of the conversation.
_MAX_CHARACTERS = 20_000
_MAX_LINES = 500
_MAX_TROUBLES = 3
_BAR_WIDTH = 12
_NARROWEST = 8
# The first five can be read on a dark and on a light background. Cyan is the user's own.
_NAME_COLOURS = (
    *("green", "magenta", "bright_blue", "red", "yellow"),
    *("bright_magenta", "blue", "bright_red", "bright_green"),
)
_MARKS = {
    "queued": ("◌", "yellow"),
    "sent": ("✓", "dim"),
    "delivered": ("✓✓", "dim"),
    "read": ("✓✓", "bold bright_blue"),
    "failed": ("✗", "bold red"),
}
_MARK_WIDTH = 3
_ALARMING = ("copied", "relay_tampered")
_CONSOLE = Console()


def wrap(text: Text, width: int) -> list[Text]:
    if text.cell_len <= width:
        return [text]
    rows = list(text.wrap(_CONSOLE, max(2, width), overflow="fold"))
    for row in rows:
        row.rstrip()
    return rows


def _chop(text: Text, width: int) -> list[Text]:
    """Wherever the row ends, with every space kept."""
    ends = list(itertools.accumulate(map(len, chop_cells(text.plain, max(2, width)))))
    return list(text.divide(ends[:-1]))


def rule(label: str, width: int, style: str) -> Text:
    row = safe(f" {label} ", style)
    row.align("center", width, "─")
    return row


def day_text(day: date) -> str:
    named = {0: "Today", 1: "Yesterday"}.get((date.today() - day).days)
    return named or f"{day:%A} {day.day} {day:%B %Y}"


def colour_of(name: str, others: Sequence[str]) -> str:
    """By their place among a group's `others`, so that its members differ."""
    place = others.index(name) if name in others else zlib.crc32(name.encode()) % 5
    return _NAME_COLOURS[place % len(_NAME_COLOURS)]


@dataclass(frozen=True, slots=True)
class Look:
    """Everything on which a message's rows depend, so that equal looks can share them."""

    message: Message
    me: str
    width: int
    name_width: int
    colour: str
    picked: bool
    search: str | None = field(repr=False)
    progress: Progress | None = field(repr=False)
    troubles: list[str]
    workings: list[str] = field(repr=False)
    # The time of day, which changes with the system's zone.
    clock: str


def message_rows(look: Look) -> list[Text]:
    """Only one row has a time and a name. A long name, never shortened, pushes the bar aside."""
    message, indent = look.message, len("00:00 ") + look.name_width
    head = Text.assemble((look.clock, "dim"), " ", _name(look))
    if look.picked:
        head.stylize("reverse not dim")
    room, blank = look.width - indent - len(" │ "), Text(" " * indent)
    pushed = head.cell_len - indent
    alone = room - pushed - _MARK_WIDTH < _NARROWEST
    body = _body_rows(look, room - _MARK_WIDTH * message.outgoing, 0 if alone else pushed)
    if message.outgoing and not (message.deleted or message.backfilled_by):
        used = body[-1].cell_len + (pushed if len(body) == 1 and not alone else 0)
        mark = _mark(message)
        body[-1] = Text.assemble(body[-1], " " * (room - used - mark.cell_len), mark)
    body += [row for line in _remarks(look) for row in wrap(line, room)]
    heads = [blank if alone else head] + [blank] * (len(body) - 1)
    rows = [Text.assemble(h, (" │ ", "dim"), row) for h, row in zip(heads, body, strict=True)]
    # These have corners in place of the bar, so that no text can pass for one of them.
    above = [safe(quoted, "dim") for quoted in [render.quote_text(message)] if quoted]
    for quote in above:
        quote.truncate(room, overflow="ellipsis")
    below = wrap(safe(render.reactions_text(message), "dim"), room) if message.reactions else []
    return [
        *(Text.assemble(blank, (" ╭ ", "dim"), row) for row in above),
        *([head] if alone else []),
        *rows,
        *(Text.assemble(blank, (" ╰ ", "dim"), row) for row in below),
    ]


def _name(look: Look) -> Text:
    message = look.message
    if message.kind == "notice":
        return Text("*".rjust(look.name_width), "dim")
    colour = "cyan" if message.sender == look.me else look.colour
    return safe(message.sender.rjust(look.name_width), f"bold {colour}")


def _shown(text: str) -> tuple[str, int]:
    """Return the start of a text, and how many characters follow it."""
    whole = terminal_text.settled(text)
    start = "\n".join(whole[:_MAX_CHARACTERS].split("\n")[:_MAX_LINES])
    return start, len(whole) - len(start)


def _body_rows(look: Look, room: int, pushed: int) -> list[Text]:
    rows: list[Text] = []
    for line, fenced in _body(look):
        if look.search:
            line.highlight_words(visible(look.search).split(), "reverse", case_sensitive=False)
        split = _chop if fenced else wrap
        if pushed and not rows:
            rows.append(first := split(line, room - pushed)[0])
            line = line[len(line) - len(line.plain[len(first) :].lstrip()) :]
            rows += split(line, room) if line else []
        else:
            rows += split(line, room)
    return rows


def _body(look: Look) -> list[tuple[Text, bool]]:
    message = look.message
    if message.deleted:
        line = Text("deleted", "italic dim")
    elif message.backfilled_by and message.text == "":
        line = Text(render.OUTDATED, "italic dim")
    elif message.kind == "notice":
        line = safe(
            wording.notice_text(message), ALARM if message.event in _ALARMING else "italic dim"
        )
    elif message.kind == "file":
        size = f"  {size_text(message.size or 0)}"
        line = Text.assemble(("▤ file ", "cyan"), safe(message.name or "", "bold"), size)
    else:
        lines = markup.lines(_shown(message.text or "")[0], look.me)
        if message.edited:
            lines[-1][0].append(" (edited)", "dim")
        return lines
    return [(line, False)]


def _mark(message: Message) -> Text:
    read = message.read_by and len(message.read_by) == len(message.recipients)
    return Text(*_MARKS["read" if read else message.status])


def _remarks(look: Look) -> list[Text]:
    message, remarks = look.message, []
    if hidden := _shown(message.text or "")[1]:
        advice = f"ecmsg history {message.conversation}"
        remarks.append(safe(f"… and {count_text(hidden, 'character')} more: {advice}", "yellow"))
    if message.request and message.kind != "notice":
        remarks.append(safe("from nobody known, by your request", "bold yellow"))
    if message.stranger:
        remarks.append(safe("from a stranger", "bold yellow"))
    if message.backfilled_by:
        remarks.append(safe(f"backfilled by {message.backfilled_by}", "italic dim"))
    if labels := render.labels_text(message):
        remarks.append(safe(labels, "italic dim"))
    if look.progress:
        filled = _BAR_WIDTH * look.progress.done // look.progress.total
        bar = "█" * filled + "░" * (_BAR_WIDTH - filled)
        remarks.append(safe(f"{bar} {wording.progress_text(look.progress)}", "cyan"))
    elif message.path:
        where = f"saved as {_short(message.path)}"
        if message.path_until:
            where += f" until {render.time_text(message.path_until)}"
        remarks.append(safe(where if may_exist(message.path) else render.NOT_HERE, "dim"))
    elif message.waiting and not look.troubles:
        remarks.append(safe("waiting to download", "dim"))
    if message.skipped:
        left_out = count_text(len(message.skipped), "item")
        remarks.append(safe(f"{left_out} left out; /info lists them", "yellow"))
    style = "yellow" if message.status == "queued" or message.waiting else "red"
    remarks += [safe(trouble, style) for trouble in look.troubles[:_MAX_TROUBLES]]
    if look.search:
        remarks.append(
            safe(f"{'in' if message.to[0] == '+' else 'with'} {message.conversation}", "dim")
        )
    return remarks + [safe(line, "dim cyan") for line in look.workings]


def _short(path: Path) -> Path:
    with suppress(folders.Homeless, ValueError):
        return "~" / path.relative_to(folders.expanded("~"))
    return path
