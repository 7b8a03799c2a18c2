"""Find words and @names in a text, in any script.

The libraries for this are slow to import, so they load with the first text that needs them.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

from ecmsg import terminal_text

if TYPE_CHECKING:
    import regex

# Many scripts put no space around a name, so only a Latin letter makes it part of a longer word.
_IN_A_WORD = r"[\p{Latin}\p{Block=Combining_Diacritical_Marks}0-9_@]"
# A name ends before the full stop that may end the sentence, and before ... or --.
_NAME = "[A-Za-z0-9](?:[.-]?[A-Za-z0-9_])*+"
_NAME_ENDS = f"(?![.-]?[A-Za-z0-9_]|{_IN_A_WORD})"
EVERYBODY = "all"
_CODE = r"```(?s:.*?)(?:```|\Z)|(``?)[^`\n]++\1"
# People leave out the marks of these scripts. In others, such as kana and Thai, a mark makes
# another word, as the breve does in й.
_ACCENTS = (
    r"(?<=[\p{Latin}\p{Greek}\p{Hebrew}\p{Arabic}])\p{Mn}+|(?<=\p{Cyrillic})[\p{Mn}--\u0306]+"
)
_INVISIBLE = r"\p{Default_Ignorable_Code_Point}"
# What is typed as its ASCII likeness, such as ł, ø, ’ and –.
_HAS_LIKENESS = r"[[\p{Latin}\p{Punctuation}\u02bc]--\p{ASCII}]"


@cache
def _compiled(pattern: str) -> "regex.Pattern[str]":
    import regex

    return regex.compile(pattern, regex.VERSION1)


def mention_spans(text: str, name: str = "") -> Iterator[tuple[int, int]]:
    """Yield where each @name starts and ends. After a slash it is a path, unless as in @a/@b.

    The reader's own `name` is found whole even if it has .. or -- in it.
    """
    own = f"(?i:{re.escape(name.rstrip('.-'))})|" if name else ""
    previous_end = None
    for match in _compiled(f"(?<!{_IN_A_WORD})[@＠](?:{own}{_NAME}){_NAME_ENDS}").finditer(text):
        start = match.start()
        if text[start - 1 : start] != "/" or previous_end == start - 1:
            previous_end = match.end()
            yield match.span()


def is_mention_of(mention: str, name: str) -> bool:
    return mention[1:].lower() == name.rstrip(".-")


def mentions(text: str, name: str, *, or_everybody: bool = False) -> bool:
    """Say whether the text has this @name, or with `or_everybody` an @all outside code."""
    if "@" not in text and "＠" not in text:
        return False
    shown = terminal_text.plain(text)
    return _has_mention(shown, name) or (
        or_everybody and _has_mention(_compiled(_CODE).sub(" ", shown), EVERYBODY)
    )


def _has_mention(text: str, name: str) -> bool:
    return any(is_mention_of(text[start:end], name) for start, end in mention_spans(text, name))


def folded(text: str) -> str:
    """Return the text as a search compares it: without case, accents and typographic forms."""
    if text.isascii():
        return text.lower()
    from anyascii import anyascii

    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    bare = _compiled(f"{_ACCENTS}|{_INVISIBLE}").sub("", decomposed)
    plain = _compiled(_HAS_LIKENESS).sub(lambda match: anyascii(match[0]).lower(), bare)
    # Composed again, so that か is no part of が, nor 하 of 한.
    return unicodedata.normalize("NFC", plain)
