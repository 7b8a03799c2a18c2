"""The little that is made of a text: colours, links, code and @names. No word of it is hidden."""

import re

import regex
from linkify_it import LinkifyIt
from rich.style import Style
from rich.text import Text

from ecmsg import terminal_text, words
from ecmsg.cli.shared.output import visible

# The word in which linkify looks for a link's end. By itself it needs spaces around a link, which
# Chinese and Japanese do not write. So a sign outside ASCII ends the word, unless it is a narrow
# one between letters, like the dash in a page's title.
_LINK_WORD = regex.compile(
    r"""(?<![a-z0-9])https?://(?:
        [[!-~]--[<>"`\\]] | [\p{L}\p{M}\p{N}] | [[\p{P}\p{S}]--[\p{ASCII}\p{ea=W}\p{ea=F}]](?=\w)
    )++""",
    regex.VERSION1 | regex.IGNORECASE | regex.VERBOSE,
)
_LINKIFY = LinkifyIt()
_LONGEST_LINK = 4000
_CODE = re.compile(r"(?<!`)(`{1,3})([^`]+)\1(?!`)")
_FENCE = re.compile(r" {0,3}```[^`]*")
CODE_STYLE = "cyan"


def safe(text: str, style: str = "") -> Text:
    return Text(visible(text).expandtabs(4), style, end="")


def links(text: str) -> list[tuple[int, str]]:
    """Each with its place. A terminal's links are ASCII, and the target must be the text."""
    found, position = [], 0
    while word := _LINK_WORD.search(text, position):
        trimmed = word[0].rstrip(".,;:!?'*")
        match = _LINKIFY.match_at_start(trimmed) if len(trimmed) <= _LONGEST_LINK else None
        if match and match.raw.isascii():
            found.append((word.start(), match.raw))
        position = word.start() + len(match.raw) if match else word.end()
    return found


def lines(text: str, me: str, to_all: bool = False, after: str = "") -> list[tuple[Text, bool]]:
    """Each with whether it is in a fence, where spaces count and only links are marked.

    With `to_all`, @all means the reader too. `after` is the text before, which may open a fence.
    """
    found, fenced = [], False
    for raw in after.split("\n") if "```" in after else ():
        fenced ^= _is_fence(raw, fenced)
    for line in terminal_text.styled_lines(text):
        raw = line.plain
        if _is_fence(raw, fenced):
            fenced = not fenced
            found.append((safe(raw, "dim"), False))
            continue
        line.expand_tabs(4)
        if fenced:
            line.stylize_before(CODE_STYLE)
        else:
            _mark(line, me, to_all)
        for start, link in links(line.plain):
            line.stylize(Style(link=link, underline=True), start, start + len(link))
        found.append((line, fenced))
    return found


def _is_fence(line: str, fenced: bool) -> bool:
    return bool(_FENCE.fullmatch(line)) and not (fenced and line.strip() != "```")


def _mark(line: Text, me: str, to_all: bool) -> None:
    for start, end in words.mention_spans(line.plain, me):
        mention = line.plain[start:end]
        is_me = words.is_mention_of(mention, me) or (
            to_all and words.is_mention_of(mention, words.EVERYBODY)
        )
        line.stylize("bold reverse" if is_me else "bold", start, end)
    for match in _CODE.finditer(line.plain):
        line.stylize("dim", *match.span())
        line.stylize(f"not dim {CODE_STYLE}", *match.span(2))
