"""Messages, and what was done with them, as lines or JSON. Every line is safe to print."""

import os
import shutil
from datetime import datetime
from pathlib import Path

from ecmsg import terminal_text
from ecmsg.cli.shared import output
from ecmsg.client import (
    Backfill,
    Export,
    Message,
)
from ecmsg.protocol.snapshot import DEPARTED
from ecmsg.quantities import count_text, duration_text, local_time, size_text
from ecmsg.readable import may_exist

# No first line of a message begins like this, so text cannot pose as another message.
CONTINUED = "    | "
_STRANGER = " (stranger)"
_MAX_LISTED = 20
_QUOTED = 60
# The notices that quote their message, and how.
_QUOTING = {"reacted": "in reaction to ", "pinned": "", "unpinned": ""}
# Room for the colours and the progress that may stand before a text's first words.
_EXCERPTED = 20_000
SKIPPED = "skipped, not a readable file or part of an ecmsg home"
NOT_HERE = "not here any more: it was moved or deleted, or lies on another device"
OUTDATED = "[its author has changed it; another backfill brings the new text]"


def path_text(path: Path) -> str:
    """As UTF-8 even where the locale is not."""
    return os.fsencode(path).decode(errors="surrogateescape")


def message_json(message: Message, account: str | None = None) -> dict[str, object]:
    return message.to_json() | ({"account": account} if account else {})


def moment_json(moment: datetime | None) -> str | None:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ") if moment else None


def time_text(moment: datetime, dated: bool = False) -> str:
    """Today's date is left out, unless it is to be `dated`."""
    local = local_time(moment)
    is_today = local.date() == datetime.now().date()
    return local.strftime("%H:%M" if is_today and not dated else "%Y-%m-%d %H:%M")


def _listed(label: str, entries: list[str]) -> list[str]:
    more = len(entries) - _MAX_LISTED
    lines = [f"{label}: {entry}" for entry in entries[:_MAX_LISTED]]
    return lines + ([f"{label}: {more:,} more, which --json lists"] if more > 0 else [])


def renamed_lines(renamed: dict[str, str]) -> list[str]:
    return _listed("renamed", [f"{old} -> {new}" for old, new in renamed.items()])


def excerpt(text: str, length: int) -> str:
    start = terminal_text.plain(text[:_EXCERPTED])
    words = " ".join(start[: 4 * length].split())
    return words if len(words) <= length else f"{words[:length]}…"


def quote_text(message: Message) -> str | None:
    """What a reply answers, or a reaction or a pin is for."""
    if not (message.reply_to or (message.about and message.event in _QUOTING)):
        return None
    if (quote := message.quote) is None:
        return "a message that is not here"
    giver = f" (backfilled by {quote.backfilled_by})" if quote.backfilled_by else ""
    return (
        f"{quote.sender}{giver}: {'[deleted]' if quote.deleted else excerpt(quote.text, _QUOTED)}"
    )


def reactions_text(message: Message) -> str:
    return "  ".join(f"{emoji} {', '.join(names)}" for emoji, names in message.reactions.items())


def labels_text(message: Message) -> str:
    """Say what is special about a message: that it was forwarded, or has a timer of its own."""
    labels = ["forwarded"] if message.forwarded else []
    if message.own_timer:
        labels.append(f"disappears after {duration_text(message.timer)}")
    return "" if message.deleted else ", ".join(labels)


def body_lines(message: Message) -> list[str]:
    if message.deleted:
        lines = ["[deleted]"]
    elif message.text == "" and message.backfilled_by:
        lines = [OUTDATED]
    elif message.kind == "file":
        lines = [f"[file] {message.name} ({size_text(message.size or 0)})"]
        if message.path and may_exist(message.path):
            lines.append(f"saved to {path_text(message.path)}")
            if message.path_until:
                lines.append(f"it disappears from there at {time_text(message.path_until)}")
        elif message.path:
            lines.append(NOT_HERE)
        elif message.waiting and not message.reasons:
            lines.append(f"not downloaded yet; run: ecmsg fetch {message.id[:8]}")
        lines += _listed(SKIPPED, message.skipped)
        lines += renamed_lines(message.renamed)
    else:
        lines = terminal_text.plain(message.text or "").split("\n")
    if message.edited:
        lines[-1] += " (edited)"
    if message.pinned:
        lines.append("(pinned)")
    if labels := labels_text(message):
        lines.append(f"({labels})")
    if quoted := quote_text(message):
        lines.append(f"({_QUOTING.get(message.event or '', 'in answer to ')}{quoted})")
    if message.reactions:
        lines.append(f"(reactions: {reactions_text(message)})")
    for name, error in message.problems().items():
        state = message.recipients.get(name, "not saved")
        lines.append(f"{state}: {error}; {error.hint}")
    return [output.visible(line) for line in lines]


def status_text(message: Message) -> str:
    each = {n: "read" if n in message.read_by else s for n, s in message.recipients.items()}
    each = {n: s for n, s in each.items() if message.reasons.get(n) not in DEPARTED}
    each = each or {n: "gone" for n, reason in message.reasons.items() if reason == "gone"}
    if len(set(each.values())) <= 1:
        return next(iter(each.values()), message.status)
    return ", ".join(f"{name} {status}" for name, status in each.items())


def sender_text(message: Message) -> str:
    """Mark a stranger and a request, and tell a token from an account with such a name."""
    if message.request:
        return f"{message.sender} (nobody known)"
    token = f" (token of {message.token_of})" if message.token_of else ""
    return f"{message.sender}{token}{_STRANGER * message.stranger}"


def _heading(message: Message, dated: bool) -> str:
    if message.kind == "notice":
        who = f"*** {message.to}" if message.to.startswith("+") else "***"
        who += _STRANGER * message.stranger
    elif message.backfilled_by:  # In the heading, where no text can push it from view.
        who = f"{message.sender} -> {message.to} (backfilled by {message.backfilled_by}):"
    elif message.outgoing:
        who = f"{message.sender} -> {message.to} [{status_text(message)}]:"
    elif message.to.startswith("+"):
        who = f"{sender_text(message)} -> {message.to}:"
    else:
        who = f"{sender_text(message)}:"
    return f"{time_text(message.time, dated)} {who} "


def message_lines(message: Message, dated: bool = False) -> list[str]:
    first, *rest = body_lines(message)
    return [_heading(message, dated) + first, *(CONTINUED + line for line in rest)]


def show_message(
    message: Message,
    *,
    as_json: bool,
    with_id: bool = False,
    account: str | None = None,
    dated: bool = False,
) -> None:
    output.require_stdout()  # Its caller may go on to mark it read.
    if as_json:
        output.show_json(message_json(message, account))
        return
    label = (f"[{account}] " if account else "") + (f"{message.id[:8]} " if with_id else "")
    lines = message_lines(message, dated)
    lines[0] = label + lines[0]
    if output.to_terminal():
        columns = max(20, shutil.get_terminal_size().columns)
        if terminal_text.has_colours(message.text or ""):
            _show_in_colour(lines, label + _heading(message, dated), message.text or "", columns)
            return
        lines = [part for line in lines for part in output.wrapped(line, CONTINUED, columns)]
    for line in lines:
        output.show(line)


def _show_in_colour(lines: list[str], heading: str, text: str, columns: int) -> None:
    """Print a message's lines, and colour only what its sender wrote."""
    from rich.text import Text

    rows = [Text(output.visible(line)) for line in lines]
    for number, said in enumerate(terminal_text.styled_lines(text)):
        start = len(CONTINUED if number else output.visible(heading))
        rows[number].spans = [span.move(start) for span in said.spans]
    output.show_styled(rows, CONTINUED, columns)


def export_lines(made: Export) -> list[str]:
    contents = f"{count_text(made.messages, 'message')} and {count_text(made.files, 'file')}"
    lines = [f"Exported {contents}, unencrypted. Open {path_text(made.page)}"]
    if made.disappearing:
        lines.append(f"Left out {count_text(made.disappearing, 'disappearing message')}.")
    listed = {"changed": made.changed, "unreadable": made.unreadable}
    listed = {"missing": made.missing - sum(listed.values()), **listed}
    for state, count in (listed | {"unchecked": made.unchecked}).items():
        if count:
            lines.append(f"Listed {count_text(count, 'file')} as {state}.")
    return lines


def backfill_lines(given: list[Backfill], name: str) -> list[str]:
    lines = []
    for each in given:
        line = f"{each.conversation}: {count_text(each.messages, 'message')}"
        line += f" and {count_text(each.files, 'file')}" if each.files else ""
        lines.append(f"{line} {'sent' if each.sent else 'queued'} to {name}.")
        if each.missing:
            lines.append(f"  Left out {count_text(each.missing, 'file')}: not here, or changed.")
        if each.withheld:
            why = "that may have been for an earlier key of theirs"
            if each.conversation.startswith("+"):
                why = "from before they joined: ask an admin"
            lines.append(f"  Left out {count_text(each.withheld, 'message')} {why}.")
    if not all(each.sent for each in given):
        lines.append("The rest goes as they make room, with `ecmsg sync` or an open chat.")
    return lines or [f"You have no such messages to give {name}."]


def mute_text(conversation: str, seconds: int | None) -> str:
    if seconds == 0:
        return f"{conversation} is not muted."
    length = f" for {duration_text(seconds)}" if seconds else ""
    return f"{conversation} is muted{length}. A mention still notifies you."
