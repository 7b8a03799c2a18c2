"""Make what a program wrote for a terminal readable, without obeying any of it.

Colours become styles that cannot hide a word, and a line that was written over stays in view,
unless only its progress changed. Every other control is left for `visible` to spell out.
"""

import re
from functools import lru_cache
from typing import TYPE_CHECKING

from ecmsg.escaping import visible

if TYPE_CHECKING:
    from rich.style import Style
    from rich.text import Text

_COLOUR = re.compile(r"(\x1b\[[0-9;:]{0,64}m)")
_TO_MARGIN = re.compile(r"\x1b\[[01]?G")
# Erasing a line, going up or down, hiding the cursor, and the character set that `tput` resets.
_REDRAWING = re.compile(r"\x1b\[[0-9]{0,3}[ABEFK]|\x1b\[0?J|\x1b\[\?25[hl]|\x1b\(B")
# Bold and underlining as `man` writes them.
_OVERSTRUCK = re.compile(r"(.)\x08(?=\1)|_\x08")
_LINK = re.compile(
    r"\x1b\]8;;([!-~]{1,2000})(?:\x07|\x1b\\)((?:(?!\x1b\]).){0,2000})\x1b\]8;;(?:\x07|\x1b\\)"
)
_PERCENTAGE = re.compile(r"[0-9] ?%")
_WORD = re.compile(r"[^\W\d_]+")
# Red, green, yellow, blue, magenta and cyan. Black, white or grey may be the reader's background.
_HUES = range(1, 7)
# Styling is slow, so a longer text is shown without colours.
_MAX_COLOURED_LENGTH = 100_000


def settled(text: str) -> str:
    """Return the text with its colours, in the lines that are to be shown."""
    if "\x08" in text:
        text = _OVERSTRUCK.sub("", text)
    if "\x1b" in text:
        text = _REDRAWING.sub("", _TO_MARGIN.sub("\r", _LINK.sub(r"\2 (\1)", text)))
    return "\n".join(map(_unfolded, text.split("\n"))) if "\r" in text else text


def plain(text: str) -> str:
    """Return the text as it is shown, without colours."""
    return _COLOUR.sub("", settled(text))


def has_colours(text: str) -> bool:
    return len(text) <= _MAX_COLOURED_LENGTH and bool(_COLOUR.search(text))


def styled_lines(text: str) -> list["Text"]:
    """Return the lines of `plain`, safe to print and in colour. This loads Rich."""
    from rich.style import Style
    from rich.text import Text

    lines, asked = [], Style.null()
    for line in settled(text).split("\n"):
        lines.append(styled := Text(end=""))
        for place, part in enumerate(_COLOUR.split(line)):
            if place % 2:
                asked = _changed(asked, part)
            else:
                styled.append(visible(part), _harmless(asked))
    return lines


def _unfolded(line: str) -> str:
    """Give each writing of a line its own line, but for blank ones and outdated progress."""
    kept: list[str] = []
    earlier = colours = ""
    for writing in line.split("\r"):
        words = _COLOUR.sub("", writing)
        if not words.strip():
            colours += "".join(_COLOUR.findall(writing))
            continue
        if _is_progress(earlier, words):
            colours = "".join(_COLOUR.findall(kept.pop())[-8:]) + colours
        kept.append(colours + writing)
        earlier, colours = words, ""
    return "\n".join(kept) + colours


def _is_progress(earlier: str, later: str) -> bool:
    """Say whether both give a percentage, and no word is lost if only the later is shown."""
    if not (_PERCENTAGE.search(earlier) and _PERCENTAGE.search(later)):
        return False
    return set(_WORD.findall(earlier)) <= set(_WORD.findall(later))


@lru_cache(maxsize=1024)
def _changed(style: "Style", escape: str) -> "Style":
    from rich.ansi import AnsiDecoder

    decoder = AnsiDecoder()
    decoder.style = style
    decoder.decode_line(escape)
    return decoder.style


@lru_cache(maxsize=1024)
def _harmless(asked: "Style") -> "Style":
    """Keep emphasis and a hue. No background, reversal, blinking or concealment is taken."""
    from rich.color import Color, ColorSystem
    from rich.style import Style

    number = asked.color.downgrade(ColorSystem.STANDARD).number if asked.color else None
    hue = (number or 0) % 8
    return Style(
        color=Color.from_ansi(hue) if hue in _HUES else None,
        bold=asked.bold or None,
        italic=asked.italic or None,
        underline=asked.underline or None,
    )
