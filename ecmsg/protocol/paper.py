"""A code on paper: printed in groups, and typed back with look-alikes, line numbers and slips."""

import itertools
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from ecmsg.protocol.codes import CodeKind

_GROUP_SIZE = 4
_LETTERS = "abcdefghijklmnopqrstuvwxyz234567"
_AS_DIGITS = str.maketrans(_LETTERS, "0123456789abcdefghijklmnopqrstuv")
# Base32 has none of these digits, so each stands for a letter that looks like it.
_LOOK_ALIKES = {"0": "o", "1": "li", "8": "b", "9": "gq"}
_LINE_NUMBER = re.compile(r"(?<!\S)\(?[0-9]{1,2}[.):]|^[ \t]*[0-9]{1,2}[ \t]", re.MULTILINE)
# No code that is meant for paper is shorter or longer.
_LENGTHS = range(100, 700)
# About a second's work, and enough for eighteen letters that were each typed as 1.
_MAX_GUESSES = 2**18


class _Group(NamedTuple):
    place: str
    letters: str


def grouped(code: str) -> str:
    """Return a code in groups. It stays one word, so that it is copied and pasted as one."""
    return "-".join(code[at : at + _GROUP_SIZE] for at in range(0, len(code), _GROUP_SIZE))


def readings(typed: str, kind: CodeKind) -> Iterator[str]:
    """Yield what may have been meant, the likeliest first."""
    for text in (typed, _LINE_NUMBER.sub("", typed)):
        yield from _uniform_readings(text)
    letters = "".join(group.letters for group in _groups(typed))
    if len(letters) in _LENGTHS:
        guesses = map("".join, itertools.product(*(_LOOK_ALIKES.get(c, c) for c in letters)))
        yield from (each for each in itertools.islice(guesses, _MAX_GUESSES) if _holds(each, kind))


def slip(typed: str, kind: CodeKind) -> str | None:
    """Say where a code is mistyped, if a group has the wrong length or one change would mend it."""
    groups = _groups(typed)
    letters = "".join(group.letters for group in groups)
    if len(letters) not in _LENGTHS:
        return None
    odd = [group for group in groups[:-1] if len(group.letters) != _GROUP_SIZE]
    if odd and len(odd) < len(groups) // 4:
        return f"{odd[0].place} has {len(odd[0].letters)} characters, and not {_GROUP_SIZE}"
    places = [
        group.place if len(group.letters) <= _GROUP_SIZE else f"{group.place}, character {at + 1}"
        for group in groups
        for at in range(len(group.letters))
    ]
    for reading in _uniform_readings(letters):
        for at, place in enumerate(places):
            if any(_holds(each, kind) for each in _changed_at(reading, at)):
                return f"look at {place}"
    return None


def _uniform_readings(text: str) -> Iterator[str]:
    """Yield the readings in which a digit stands for the same letter throughout."""
    choices = itertools.product(*_LOOK_ALIKES.values())
    tables = (str.maketrans("".join(_LOOK_ALIKES), "".join(choice)) for choice in choices)
    yield from dict.fromkeys(text.translate(table) for table in tables)


def _groups(typed: str) -> list[_Group]:
    text = _LINE_NUMBER.sub("", unicodedata.normalize("NFKC", typed[: 10 * _LENGTHS.stop]).lower())
    lines = filter(None, (re.findall("[a-z0-9]+", line) for line in text.splitlines()))
    return [
        _Group(f"line {line}, group {number}", letters)
        for line, words in enumerate(lines, 1)
        for number, letters in enumerate(words, 1)
    ]


def _changed_at(letters: str, at: int) -> Iterator[str]:
    """Yield it with that letter left out, swapped with the next, replaced, or behind a new one."""
    before, letter, after = letters[:at], letters[at], letters[at + 1 :]
    yield before + after
    yield before + after[:1] + letter + after[1:]
    for other in _LETTERS:
        yield before + other + after
        yield before + other + letter + after


def _holds(letters: str, kind: CodeKind) -> bool:
    """Check the checksum. It goes by a number, since `base64` is too slow for so many guesses."""
    size, spare_bits = divmod(len(letters) * 5, 8)
    return kind.is_whole((int(letters.translate(_AS_DIGITS), 32) >> spare_bits).to_bytes(size))
