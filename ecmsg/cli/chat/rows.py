"""A message as rows of styled text. What others wrote is only ever placed, never parsed."""

import zlib
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from rich.console import Console
from rich.text import Text

from ecmsg.cli.chat import wording
from ecmsg.cli.chat.live import Live
from ecmsg.cli.shared import render
from ecmsg.cli.shared.output import visible
from ecmsg.client import Message, Progress
from ecmsg.quantities import count_text, size_text

ALARM = "bold reverse red"
MAX_NAME_WIDTH = 12
# Wrapping a megabyte would freeze the screen, and bury the rest of the conversation.
_MAX_CHARACTERS = 20_000
_MAX_LINES = 500
_MAX_TROUBLES = 3
_MAX_MEMBERS_NAMED = 4
_BAR_WIDTH = 12
_NAME_COLOURS = ("green", "magenta", "yellow", "bright_blue", "bright_green", "bright_magenta")
_STATUS_STYLES = {"queued": "yellow", "sent": "dim", "delivered": "dim green", "failed": "bold red"}
_ALARMING = ("key_changed", "copied", "relay_tampered")
_CONSOLE = Console()


def safe(text: str, style: str = "") -> Text:
    return Text(visible(text).expandtabs(4), style, end="")


def wrap(text: Text, width: int) -> list[Text]:
    rows = list(text.wrap(_CONSOLE, max(2, width), overflow="fold"))
    for row in rows:
        row.rstrip()
    return rows


def rule(label: str, width: int, style: str) -> Text:
    row = safe(f" {label} ", style)
    row.align("center", width, "─")
    return row


def day_text(day: date) -> str:
    named = {0: "Today", 1: "Yesterday"}.get((date.today() - day).days)
    return named or f"{day:%A} {day.day} {day:%B %Y}"


@dataclass(frozen=True, slots=True)
class Look:
    """Everything on which a message's rows depend, so that equal looks can share them."""

    message: Message
    width: int
    name_width: int
    picked: bool
    search: str | None = field(repr=False)
    progress: Progress | None = field(repr=False)
    troubles: list[str]
    workings: list[str] = field(repr=False)


def look_of(
    live: Live, message: Message, width: int, name_width: int, picked: bool, search: str | None
) -> Look:
    level = live.preferences.explain
    moving = message.waiting or message.status == "queued"
    return Look(
        *(message, width, name_width, picked, search),
        progress=live.news.transfers().get(message.id) if moving else None,
        troubles=list(wording.troubles(live, message)),
        workings=wording.workings(live, message, level) if level else [],
    )


def message_rows(look: Look) -> list[Text]:
    """Only the first row has a time and a name, and all that was written lies past the bar."""
    message, indent = look.message, len("00:00 ") + look.name_width
    room = look.width - indent - len(" │ ")
    body = [row for line in _body(look) for row in wrap(line, room)]
    if message.outgoing:
        _add_status(body, message, room)
    body += [row for line in _remarks(look) for row in wrap(line, room)]

    head = Text.assemble((f"{render.local_time(message.time):%H:%M}", "dim"), " ", _name(look))
    if look.picked:
        head.stylize("reverse not dim")
    blank = Text(" " * indent)
    if head.cell_len > indent:  # A shortened name could pass for another's.
        return [head, *(Text.assemble(blank, (" │ ", "dim"), row) for row in body)]
    heads = [head] + [blank] * (len(body) - 1)
    return [Text.assemble(h, (" │ ", "dim"), row) for h, row in zip(heads, body, strict=True)]


def _name(look: Look) -> Text:
    message = look.message
    if message.kind == "notice":
        return Text("*".rjust(look.name_width), "dim")
    colour = _NAME_COLOURS[zlib.crc32(message.sender.encode()) % len(_NAME_COLOURS)]
    style = "bold cyan" if message.outgoing else f"bold {colour}"
    return safe(message.sender.rjust(look.name_width), style)


def _shown(text: str) -> str:
    return "\n".join(text[:_MAX_CHARACTERS].split("\n")[:_MAX_LINES])


def _body(look: Look) -> list[Text]:
    message, text = look.message, look.message.text or ""
    if message.kind == "notice":
        style = ALARM if message.event in _ALARMING else "italic dim"
        lines = [safe(wording.with_slashes(text), style)]
    elif message.kind == "file":
        size = f"  {size_text(message.size or 0)}"
        lines = [Text.assemble(("▤ file ", "cyan"), safe(message.name or "", "bold"), size)]
    else:
        lines = [safe(line) for line in _shown(text).replace("\r\n", "\n").split("\n")]
    if look.search:
        for line in lines:
            line.highlight_words([visible(look.search)], "reverse", case_sensitive=False)
    return lines


def _add_status(body: list[Text], message: Message, room: int) -> None:
    """At the right edge, on the last row if it fits."""
    members = message.to.startswith("+") and wording.member_statuses(message, _MAX_MEMBERS_NAMED)
    status = safe(members or message.status, _STATUS_STYLES[message.status])
    last = body.pop() if body[-1].cell_len + 2 + status.cell_len <= room else Text()
    for row in wrap(status, room):
        body.append(Text.assemble(last, " " * (room - last.cell_len - row.cell_len), row))


def _remarks(look: Look) -> list[Text]:
    message, remarks = look.message, []
    if hidden := len(message.text or "") - len(_shown(message.text or "")):
        advice = f"ecmsg history {message.conversation}"
        remarks.append(safe(f"… and {count_text(hidden, 'character')} more: {advice}", "yellow"))
    if look.progress:
        filled = _BAR_WIDTH * look.progress.done // look.progress.total
        bar = "█" * filled + "░" * (_BAR_WIDTH - filled)
        remarks.append(safe(f"{bar} {wording.progress_text(look.progress)}", "cyan"))
    elif message.path:
        remarks.append(safe(f"saved as {_short(message.path)}", "dim"))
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
    home = Path.home()
    return "~" / path.relative_to(home) if path.is_relative_to(home) else path
