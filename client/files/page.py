"""Write messages as a web page that runs no script and fetches nothing.

Every value that goes into the page passes through `_text`.
"""

import html
import os
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import quote

from ecmsg import openable, terminal_text
from ecmsg.client.models import Message
from ecmsg.escaping import visible
from ecmsg.quantities import count_text, local_time, size_text

# A browser lays out only the blocks of messages that are in view, so a long page opens quickly.
BLOCK_LENGTH = 100
END = "</main></body></html>\n"

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
_STYLE = """
:root { color-scheme: light dark; --dim: #666; --own: #0a6b7c; --other: #8a3ba0; --bad: #b42318 }
@media (prefers-color-scheme: dark) {
  :root { --dim: #aaa; --own: #5fd0e4; --other: #dba0ec; --bad: #ff9087 } }
body { font: 16px/1.45 system-ui, sans-serif; max-width: 52rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #8886 }
h3 { font-size: .85rem; color: var(--dim); text-align: center; margin: 1.2rem 0 .4rem }
section { content-visibility: auto; contain-intrinsic-size: auto 6000px }
article { padding: .35rem .5rem; overflow-wrap: anywhere }
article:target { background: #fc03 }
b { color: var(--other) }
.own b { color: var(--own) }
time, small, q, .notice { color: var(--dim); font-size: .85rem }
time { margin-left: .3rem }
article p { margin: 0; padding-left: .7rem; border-left: 2px solid #8886; white-space: pre-wrap;
  unicode-bidi: plaintext; overflow: hidden }
small, q { display: block; overflow: hidden }
q { white-space: nowrap; text-overflow: ellipsis; quotes: none }
q a { color: inherit }
em { color: var(--bad); font-style: normal }
.bold { font-weight: bold } .italic { font-style: italic } .underline { text-decoration: underline }
.hue1 { color: #e03c31 } .hue2 { color: #1f9343 } .hue3 { color: #a87900 }
.hue4 { color: #3b7ddd } .hue5 { color: #b84fc4 } .hue6 { color: #128f9e }
@media print { section { content-visibility: visible } }
"""


class Attachment(NamedTuple):
    """How a message's file stands, and where its copy lies, seen from the page."""

    state: Literal["copied", "unchecked", "changed", "unreadable", "missing"]
    copy: Path | None = None
    is_folder: bool = False


def _text(value: str) -> str:
    lines = terminal_text.plain(value).split("\n")
    return html.escape("\n".join(map(visible, lines)))


def _in_colour(text: str) -> str:
    lines = []
    for line in terminal_text.styled_lines(text):
        parts, end = [], 0
        for span in line.spans:
            classes = str(span.style).replace("color(", "hue").replace(")", "")
            before, inside = line.plain[end : span.start], line.plain[span.start : span.end]
            parts.append(f'{_text(before)}<span class="{classes}">{_text(inside)}</span>')
            end = span.end
        lines.append("".join(parts) + _text(line.plain[end:]))
    return "\n".join(lines)


def _stamp(moment: datetime) -> str:
    local = local_time(moment)
    return f"{local:%Y-%m-%d %H:%M} UTC{local.isoformat(timespec='minutes')[16:]}"


def beginning(owner: str, made: datetime, counts: Mapping[str, int], notes: Iterable[str]) -> str:
    """Return the page up to its first conversation. `counts` has each one's number of messages."""
    title = _text(
        f"{owner}'s messages" + (f" with {next(iter(counts))}" if len(counts) == 1 else "")
    )
    zone = local_time(made).tzname()
    about = f"Exported on {_stamp(made)} ({zone}). Each time is by its sender's clock."
    contents = "".join(
        f'<li><a href="#with-{quote(name)}">{_text(name)}</a>: {count_text(count, "message")}</li>'
        for name, count in counts.items()
    )
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{title}</title><style>{_STYLE}</style></head>\n"
        f"<body><h1>{title}</h1>\n<p>{_text(' '.join([about, *notes]))}</p>\n"
        f"<nav><ul>{contents}</ul></nav><main>\n"
    )


def heading(conversation: str) -> str:
    return f'<h2 id="with-{_text(conversation)}">{_text(conversation)}</h2>\n'


def between(previous: Message | None, message: Message, place: int) -> str:
    """Return what stands before a conversation's message at `place`: a new block, a new day."""
    day = local_time(message.time).date()
    block = "" if place % BLOCK_LENGTH else "</section><section>" if place else "<section>"
    if previous and local_time(previous.time).date() == day:
        return block
    return f"{block}<h3>{day:%A}, {day.day} {day:%B %Y}</h3>\n"


END_OF_CONVERSATION = "</section>\n"


def entry(message: Message, attachment: Attachment | None) -> str:
    """Return one message."""
    time = f"<time>{_stamp(message.time)}</time>"
    if message.kind == "notice":
        return f'<article class="notice">{_text(message.text or "")} {time}</article>\n'
    own = ' class="own"' * message.outgoing
    token = f" (token of {_text(message.token_of)})" if message.token_of else ""
    marks = token + " (stranger)" * message.stranger + " (nobody known)" * bool(message.request)
    marks += _giver(message.backfilled_by)
    return (
        f'<article id="m{message.id}"{own}><b>{_text(message.sender)}</b>{marks} {time}'
        f"{_quote(message)}<p>{_body(message, attachment)}</p>{_remarks(message)}</article>\n"
    )


def _giver(name: str | None) -> str:
    return f" (backfilled by {_text(name)})" if name else ""


def _quote(message: Message) -> str:
    if message.reply_to is None:
        return ""
    if (quoted := message.quote) is None:
        return "<q>in answer to a message that is not here</q>"
    said = "deleted" if quoted.deleted else " ".join(terminal_text.plain(quoted.text).split())
    link = (
        f'<a href="#m{message.reply_to}">{_text(quoted.sender)}</a>{_giver(quoted.backfilled_by)}'
    )
    return f"<q>in answer to {link}: <bdi>{_text(said)}</bdi></q>"


def _body(message: Message, attachment: Attachment | None) -> str:
    if message.deleted:
        return "<i>deleted</i>"
    if message.text == "" and message.backfilled_by:
        return "<i>changed since by its author</i>"
    if attachment is None:
        text = message.text or ""
        return _in_colour(text) if terminal_text.has_colours(text) else _text(text)
    name, size = f"<bdi>{_text(visible(message.name or ''))}</bdi>", size_text(message.size or 0)
    if attachment.copy is None:
        if attachment.state == "changed":
            return f"File: {name} ({size}) <em>changed: it is no longer what was sent</em>"
        if attachment.state == "unreadable":
            return f"File: {name} ({size}) <em>unreadable: its permissions forbid a copy</em>"
        why = "it was not downloaded" if message.waiting else "it is not on this device"
        return f"File: {name} ({size}) <em>missing: {why}</em>"
    place = os.fsencode(attachment.copy.as_posix())
    if openable.is_harmless(attachment.copy.name) and not attachment.is_folder:
        shown = f'File: <a href="{quote(place)}">{name}</a> ({size})'
    else:  # A browser might run it, or something in it.
        shown = f"File: {name} ({size}), in <bdi>{_text(visible(place.decode()))}</bdi>"
    unchecked = " <em>unchecked: it was saved with no hash, and may have changed</em>"
    return shown + unchecked * (attachment.state == "unchecked")


def _remarks(message: Message) -> str:
    remarks = ["forwarded"] * message.forwarded + ["edited"] * message.edited
    remarks += ["pinned"] * message.pinned
    for status, words in (("queued", "not sent yet"), ("failed", "not delivered")):
        if names := [name for name, each in message.recipients.items() if each == status]:
            remarks.append(f"{words} to {', '.join(names)}")
    remarks += [f"{emoji} {', '.join(names)}" for emoji, names in message.reactions.items()]
    return f"<small>{_text(' · '.join(remarks))}</small>" if remarks else ""
