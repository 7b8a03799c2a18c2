"""The little that is made of a text: links, code and @names. No character of it is hidden."""

import re

from rich.style import Style
from rich.text import Text

from ecmsg.cli.shared.output import visible
from ecmsg.words import MENTION

_LINK = re.compile(r"\bhttps?://[^\s<>\"`\\]+", re.IGNORECASE)
_CODE = re.compile(r"(?<!`)(`{1,3})([^`]+)\1(?!`)")
_FENCE = re.compile(r" {0,3}```[^`]*")
_CLOSERS = {")": "(", "]": "[", "}": "{"}
CODE_STYLE = "cyan"


def safe(text: str, style: str = "") -> Text:
    return Text(visible(text).expandtabs(4), style, end="")


def links(text: str) -> list[tuple[int, str]]:
    """Each with its place. A terminal's links are ASCII, and the target must be the text."""
    found = []
    for match in _LINK.finditer(text):
        link = match[0].rstrip(".,;:!?'*")
        if (opener := _CLOSERS.get(link[-1])) and link.count(opener) < link.count(link[-1]):
            link = link[:-1].rstrip(".,;:!?'*")
        if link.isascii() and link.isprintable() and not link.endswith("//"):
            found.append((match.start(), link))
    return found


def lines(text: str, me: str) -> list[tuple[Text, bool]]:
    """Each with whether it is in a fence, where spaces count and only links are marked."""
    found, fenced = [], False
    for raw in text.replace("\r\n", "\n").split("\n"):
        if _FENCE.fullmatch(raw) and not (fenced and raw.strip() != "```"):
            fenced = not fenced
            found.append((safe(raw, "dim"), False))
            continue
        line = safe(raw, CODE_STYLE if fenced else "")
        if not fenced:
            _mark(line, me)
        for start, link in links(line.plain):
            line.stylize(Style(link=link, underline=True), start, start + len(link))
        found.append((line, fenced))
    return found


def _mark(line: Text, me: str) -> None:
    for match in MENTION.finditer(line.plain):
        is_me = match[1].lower() == me.rstrip(".-")
        line.stylize("bold reverse" if is_me else "bold", *match.span())
    for match in _CODE.finditer(line.plain):
        line.stylize("dim", *match.span())
        line.stylize(f"not dim {CODE_STYLE}", *match.span(2))
