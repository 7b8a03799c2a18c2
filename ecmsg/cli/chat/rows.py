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

from ecmsg import folders, terminal_text, words
from ecmsg.cli.chat import folding, markup, wording
from ecmsg.cli.chat.markup import safe as safe
from ecmsg.cli.shared import render
from ecmsg.cli.shared.output import visible
from ecmsg.client import Message, Progress
from ecmsg.quantities import count_text, size_text
from ecmsg.readable import may_exist

ALARM = "bold reverse red"
MAX_NAME_WIDTH = 12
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
    # Of a message in a list: the words that were searched for, if any.
    search: str | None = field(repr=False)
    progress: Progress | None = field(repr=False)
    troubles: list[str]
    workings: list[str] = field(repr=False)
    # The time of day, which changes with the system's zone.
    clock: str
    # Whether the user has opened it, if it is long.
    opened: bool = False

    @property
    def to_all(self) -> bool:
        """Whether an @all in it means the reader."""
        message = self.message
        return message.mentioned and message.to.startswith("+") and not message.forwarded


class FoldRow(Text):
    """Stands where a long text is folded, or at its end once it is opened."""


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
        body[-1] = type(body[-1]).assemble(body[-1], " " * (room - used - mark.cell_len), mark)
    body += [row for line in _remarks(look) for row in wrap(line, room)]
    heads = [blank if alone else head] + [blank] * (len(body) - 1)
    rows = list(itertools.starmap(_past_the_bar, zip(heads, body, strict=True)))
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


def _past_the_bar(head: Text, row: Text) -> Text:
    if isinstance(row, FoldRow):  # Its bar is dotted, so that no text can pass for it.
        return FoldRow.assemble(head, (" ┊ ", "yellow"), row)
    return Text.assemble(head, (" │ ", "dim"), row)


def _name(look: Look) -> Text:
    message = look.message
    if message.kind == "notice":
        return Text("*".rjust(look.name_width), "dim")
    colour = "cyan" if message.sender == look.me else look.colour
    return safe(message.sender.rjust(look.name_width), f"bold {colour}")


def _body_rows(look: Look, room: int, pushed: int) -> list[Text]:
    message = look.message
    if message.deleted or message.kind != "text" or (message.backfilled_by and not message.text):
        return _wrapped(look, [(_description(message), False)], room, pushed)
    text = terminal_text.settled(message.text or "")
    start = folding.start(text, look.opened)
    rows = _wrapped(look, _text_lines(look, start, is_end=start == text), room, pushed)
    if start == text and len(rows) <= folding.MAX_WHOLE_ROWS:
        return rows
    if look.opened:
        label = folding.opened_label(len(text) - len(start), message.conversation)
        return rows + _fold_rows(safe(label, "yellow"), room)
    before, end = folding.end(text)
    head = rows[: folding.HEAD_ROWS]
    tail = _wrapped(look, _text_lines(look, end, is_end=True, after=before), room, 0)
    tail = tail[-folding.TAIL_ROWS :]
    label = folding.folded_label(text)
    fold = _fold_rows(safe(label, "yellow"), room)
    return head + _hidden_match(look, text, head + tail, room) + fold + tail


def _fold_rows(label: Text, room: int) -> list[Text]:
    return [FoldRow.assemble(row) for row in wrap(label, room)]


def _hidden_match(look: Look, text: str, in_view: list[Text], room: int) -> list[Text]:
    """Return a row with the search's word or the reader's @name, if that is folded away."""
    names = [look.me] * look.message.mentioned + [words.EVERYBODY] * look.to_all
    shown = "\n".join(row.plain for row in in_view)
    if (excerpt := folding.excerpt(text, shown, look.search, names)) is None:
        return []
    row = _text_lines(look, excerpt, is_end=False)[0][0]
    _highlight(look, row)
    row.truncate(max(2, room), overflow="ellipsis")
    return [FoldRow.assemble(row)]


def _text_lines(look: Look, part: str, is_end: bool, after: str = "") -> list[tuple[Text, bool]]:
    lines = markup.lines(part, look.me, look.to_all, after)
    if is_end and look.message.edited:
        lines[-1][0].append(" (edited)", "dim")
    return lines


def _highlight(look: Look, line: Text) -> None:
    if look.search:
        line.highlight_words(visible(look.search).split(), "reverse", case_sensitive=False)


def _wrapped(look: Look, lines: list[tuple[Text, bool]], room: int, pushed: int) -> list[Text]:
    rows: list[Text] = []
    for line, fenced in lines:
        _highlight(look, line)
        split = _chop if fenced else wrap
        if pushed and not rows:
            rows.append(first := split(line, room - pushed)[0])
            line = line[len(line) - len(line.plain[len(first) :].lstrip()) :]
            rows += split(line, room) if line else []
        else:
            rows += split(line, room)
    return rows


def _description(message: Message) -> Text:
    """Return the one line of a message that has no text to show."""
    if message.deleted:
        return Text("deleted", "italic dim")
    if message.kind == "text":  # It was backfilled, and has changed since.
        return Text(render.OUTDATED, "italic dim")
    if message.kind == "notice":
        style = ALARM if message.event in _ALARMING else "italic dim"
        return safe(wording.notice_text(message), style)
    size = f"  {size_text(message.size or 0)}"
    return Text.assemble(("▤ file ", "cyan"), safe(message.name or "", "bold"), size)


def _mark(message: Message) -> Text:
    read = message.read_by and len(message.read_by) == len(message.recipients)
    return Text(*_MARKS["read" if read else message.status])


def _remarks(look: Look) -> list[Text]:
    message, remarks = look.message, []
    if message.pinned:
        remarks.append(Text("⚑ pinned", "bold magenta"))
    if message.request and message.kind != "notice":
        remarks.append(safe("from nobody known, by your request", "bold yellow"))
    if message.token_of and message.kind != "notice":
        remarks.append(safe(f"token of {message.token_of}", "italic dim"))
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
    if look.search is not None:
        remarks.append(
            safe(f"{'in' if message.to[0] == '+' else 'with'} {message.conversation}", "dim")
        )
    return remarks + [safe(line, "dim cyan") for line in look.workings]


def _short(path: Path) -> Path:
    with suppress(folders.Homeless, ValueError):
        return "~" / path.relative_to(folders.expanded("~"))
    return path
