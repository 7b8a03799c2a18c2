"""Which parts of a long text are shown, and the words that stand for the rest."""

import re
from collections.abc import Collection

from ecmsg import terminal_text, words
from ecmsg.quantities import count_text

KEY = "Ctrl+R"
# A text that fits a terminal of 24 lines stays whole.
MAX_WHOLE_ROWS = 18
# Its end is shown too, since a traceback's cause and a log's result are there.
HEAD_ROWS, TAIL_ROWS = 11, 3
# Wrapping a megabyte would freeze the screen, so a text is cut before it is set.
_FOLDED_CHARACTERS = 10_000
_OPENED_CHARACTERS = 100_000
_OPENED_LINES = 2_000
_BEFORE_A_MATCH = 20
_LONGEST_EXCERPT = 500


def start(text: str, opened: bool) -> str:
    """Return as much as is shown when opened, or else enough to tell whether it must be folded."""
    characters = _OPENED_CHARACTERS if opened else _FOLDED_CHARACTERS
    lines = _OPENED_LINES if opened else MAX_WHOLE_ROWS + 1
    return "\n".join(text[:characters].split("\n")[:lines])


def end(text: str) -> tuple[str, str]:
    """Split a text before its last lines. A final line break would only waste a row."""
    text = text.removesuffix("\n")
    last = "\n".join(text[-_FOLDED_CHARACTERS:].split("\n")[-TAIL_ROWS:])
    return text.removesuffix(last), last


def folded_label(text: str) -> str:
    lines = text.removesuffix("\n").count("\n") + 1
    size = (lines, "line") if lines > MAX_WHOLE_ROWS else (len(text), "character")
    return f"{count_text(*size)} in all · {KEY} opens"


def opened_label(left_out: int, conversation: str) -> str:
    if not left_out:
        return f"{KEY} folds"
    return f"… and {count_text(left_out, 'character')} more: ecmsg history {conversation}"


def excerpt(text: str, in_view: str, search: str | None, names: Collection[str]) -> str | None:
    """Return the line with a searched word or one of these @names, if the fold hides it."""
    if not (search or names):
        return None
    text = terminal_text.plain(text)
    place = _first_match(text, search, names)
    if place is None or _first_match(in_view, search, names) is not None:
        return None
    line_start = text.rfind("\n", 0, place) + 1
    begin = max(line_start, place - _BEFORE_A_MATCH)
    return "…" * (begin > line_start) + text[begin : place + _LONGEST_EXCERPT].partition("\n")[0]


def _first_match(text: str, search: str | None, names: Collection[str]) -> int | None:
    if search and (sought := "|".join(map(re.escape, search.split()))):
        match = re.search(sought, text, re.IGNORECASE)
        return match.start() if match else None
    for name in names:
        for begin, finish in words.mention_spans(text, name):
            if words.is_mention_of(text[begin:finish], name):
                return begin
    return None
