"""Decide which of a folder's entries are left out, by rules that `patterns.py` has made."""

import os
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

from ecmsg.folders import of_any_length
from ecmsg.protocol.encoding import Record

# pathspec does not know these, and Git does.
_CLASSES = {
    "[:alnum:]": "a-zA-Z0-9",
    "[:alpha:]": "a-zA-Z",
    "[:blank:]": " \t",
    "[:digit:]": "0-9",
    "[:lower:]": "a-z",
    "[:space:]": " \t\n\r",
    "[:upper:]": "A-Z",
    "[:xdigit:]": "0-9a-fA-F",
}


class Rule(Record, frozen=True):
    """One reading of a pattern. It does not depend on the working folder, so it can be stored."""

    # The number of the pattern that it came from.
    pattern: int
    # A name at any depth, or after a slash a path from the top. Bytes, as it may not be UTF-8.
    text: bytes
    is_glob: bool
    folders_only: bool
    # Whether it brings back what an earlier rule has left out.
    keeps: bool


# A string is a pattern as ecmsg 1 stored it.
Rules = tuple[Rule | str, ...]


def comparable(text: str) -> str:
    """Spell a name alike whatever the locale, the form of its accents or, on Windows, its case."""
    if not text.isascii():
        text = text.encode(errors="surrogateescape").decode(errors="surrogateescape")
        text = unicodedata.normalize("NFC", text)
    return text.lower() if os.name == "nt" else text


class Exclusion:
    """Judges the entries of one folder, and remembers what it has seen.

    It is not asked about what lies in a folder that it has left out. So, as in Git, no rule
    brings that back.
    """

    def __init__(self, root: Path, rules: Rules) -> None:
        self._root = of_any_length(root)
        self._released = [rule for rule in rules if isinstance(rule, str)]
        self._rules = [rule for rule in rules if isinstance(rule, Rule)]
        self._literals: dict[str, list[int]] = defaultdict(list)
        name_globs, path_globs = _Globs(), _Globs()
        for place, rule in enumerate(self._rules):
            text = comparable(rule.text.decode(errors="surrogateescape"))
            if not rule.is_glob:
                self._literals[text].append(place)
            elif text.startswith("/"):
                path_globs.add(place, text[1:])
            else:
                name_globs.add(place, text)
        self._name_globs, self._path_globs = name_globs.joined(), path_globs.joined()
        # The numbers of the patterns that have matched something.
        self.matched: set[int] = set()
        self.has_left_out = False
        self.kept: list[tuple[str, bool]] = []

    def leaves_out(self, inside: str, is_folder: bool) -> bool:
        """Judge the entry at this path from the top, whose parts are joined by slashes."""
        path = comparable(inside)
        name = path.rpartition("/")[2]
        places = [
            *self._literals.get(name, ()),
            *self._literals.get(f"/{path}", ()),
            *self._name_globs.matching(name),
            *self._path_globs.matching(path),
        ]
        is_left_out = any(self._matched_in_release_1(old, inside) for old in self._released)
        for place in sorted(places):
            if is_folder or not self._rules[place].folders_only:
                self.matched.add(self._rules[place].pattern)
                is_left_out = not self._rules[place].keeps
        if is_left_out:
            self.has_left_out = True
        else:
            self.kept.append((inside, is_folder))
        return is_left_out

    def _matched_in_release_1(self, pattern: str, inside: str) -> bool:
        """There `*` also matched slashes. A retry must not send what its message left out."""
        pattern, path, top = pattern.replace(os.sep, "/"), self._root / inside, self._root.name
        if pattern.endswith("/") and not path.is_dir():
            return False
        if "/" not in (pattern := pattern.rstrip("/")):
            return fnmatch(path.name, pattern)
        whole = os.path.normpath(of_any_length(Path(pattern).absolute())) == os.path.normpath(path)
        starts = "", "./", "/", f"{top}/", f"./{top}/"
        return whole or any(fnmatch(start + inside, pattern) for start in starts)


class _Globs:
    """Most entries match none of them, which one joined expression tells at once."""

    def __init__(self) -> None:
        self._each: dict[int, re.Pattern[str]] = {}
        self._any = re.compile("(?!)")

    def add(self, place: int, glob: str) -> None:
        if expression := _expression(glob):
            self._each[place] = expression

    def joined(self) -> "_Globs":
        if self._each:
            self._any = _compiled("|".join(each.pattern for each in self._each.values()))
        return self

    def matching(self, text: str) -> Sequence[int]:
        if not self._any.fullmatch(text):
            return ()
        return [place for place, each in self._each.items() if each.fullmatch(text)]


def _expression(glob: str) -> re.Pattern[str] | None:
    """Translate a glob that starts at the top. As in Git, a malformed one matches nothing."""
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern  # It would slow every start.

    for name, members in _CLASSES.items():
        glob = glob.replace(name, members)
    # For these endings pathspec matches only the start of a path, and here all of it must match.
    glob = re.sub(r"(^|/)\*\*$", r"\1**/?*", glob)
    glob = re.sub(r"(^|/)\*$", r"\1?*", glob)
    try:
        expression, _ = GitIgnoreSpecPattern.pattern_to_regex(f"/{glob}")
        # Its groups lose their names, which could not be repeated in a joined expression.
        return _compiled(re.sub(r"\(\?P<\w+>", "(?:", expression)) if expression else None
    except (ValueError, re.error):
        return None


def _compiled(expression: str) -> re.Pattern[str]:
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # Of `[[]`.
        return re.compile(expression, re.DOTALL)
