"""Read what `--exclude` was given: patterns as in `.gitignore`, and names and paths as typed."""

import codecs
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from ecmsg.client.files.excluding import Exclusion, Rule, Rules, comparable
from ecmsg.client.files.homes import HomeFiles
from ecmsg.client.files.sources import text_name
from ecmsg.errors import InvalidInput
from ecmsg.folders import checked
from ecmsg.quantities import size_text
from ecmsg.readable import unreadable

_MAX_FILE_SIZE = 16 * 2**20
_GLOB_SIGNS = re.compile(r"[*?[\\]")
_SEPARATORS = re.compile(r"(?<!\\)[,;|]")


class Pattern(NamedTuple):
    text: str
    from_file: bool = False


def typed(text: str) -> Pattern:
    if not isinstance(text, str):
        raise InvalidInput("a pattern is not a str", hint="give each as text, such as '*.log'")
    checked(text)
    return Pattern(text)


def read(path: Path) -> list[Pattern]:
    """Return the patterns in a file, one a line, without its comments and empty lines."""
    try:
        HomeFiles().refuse(path, path.stat())
        with path.open("rb") as file:
            raw = file.read(_MAX_FILE_SIZE + 1)
    except OSError as error:
        raise unreadable(error) from None
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = raw.decode("utf-16", "replace")
    else:
        text = raw.decode("utf-8-sig", "surrogateescape")
    if len(raw) > _MAX_FILE_SIZE or "\0" in text:
        raise InvalidInput(
            f"{path} is not a text of up to {size_text(_MAX_FILE_SIZE)}",
            hint="give a file with one pattern on each line, saved as UTF-8",
        )
    # As the system would spell these names, since a pattern is also read as a path.
    spelled = text.replace("\ufeff", "").encode(errors="surrogateescape")
    lines = re.split(r"[\r\n]", spelled.decode(sys.getfilesystemencoding(), "surrogateescape"))
    return [Pattern(line, True) for line in lines if line.strip() and not line.startswith("#")]


def rules(patterns: Sequence[Pattern], root: Path) -> Rules:
    """Return every reading of these patterns, for the folder at `root`."""
    if not patterns:
        return ()
    spellings, found = _spellings(root), list[Rule]()
    for number, pattern in enumerate(patterns):
        text = pattern.text.replace(os.sep, "/")
        # In the `.gitignore` of `app`, which holds another `app`, `app/*.c` means the inner one.
        first = text.removeprefix("!").partition("/")[0]
        is_inner = pattern.from_file and bool(first.strip(".")) and os.path.isdir(root / first)
        found += _readings(number, text, [] if is_inner else spellings)
    return tuple(dict.fromkeys(found))


def _spellings(root: Path) -> list[list[str]]:
    """Return the ways to write the folder at the start of a path, each split into its parts."""
    # A shell's PWD keeps the links that the user came through.
    starts = [os.curdir, os.environ.get("PWD", os.curdir)]
    wholes = [os.path.abspath(os.path.join(start, root)) for start in starts]
    real = os.path.realpath(root)
    ways = [os.path.basename(wholes[0]), os.fspath(root), real]
    ways += [whole for whole in wholes if os.path.realpath(whole) == real]
    return [_parts(way) for way in dict.fromkeys(ways) if way != os.curdir]


def _parts(path: str) -> list[str]:
    return comparable(os.path.normpath(path)).rstrip(os.sep).split(os.sep)


def _readings(number: int, text: str, spellings: list[list[str]]) -> Iterator[Rule]:
    def rule(place: str, is_glob: bool, keeps: bool, written: str) -> Rule:
        encoded = place.encode(errors="surrogateescape")
        return Rule(number, encoded, is_glob, written.endswith("/"), keeps)

    keeps, glob = text.startswith("!"), re.sub(r"(?<!\\) +$", "", text.removeprefix("!"))
    for place in _places(glob, spellings):
        yield rule(place, False, keeps, glob)
        if _GLOB_SIGNS.search(place):
            yield rule(place, True, keeps, glob)
    if glob != text:  # A name may itself begin with `!`, or end in a space.
        yield from (rule(place, False, False, text) for place in _places(text, spellings))


def _places(text: str, spellings: list[list[str]]) -> Iterator[str]:
    """Yield a name, or each path from the folder's top that the text may stand for."""
    if "/" not in (text := text.rstrip("/")):
        yield text
        return
    yield "/" + "/".join(part for part in text.split("/") if part not in ("", "."))
    # `*/build` means what it does in Git, and not also `build` in a folder of any name.
    if text.lstrip("/").startswith(("*", "?")):
        return
    path = os.path.expanduser(text)
    parent, name = os.path.split(os.path.abspath(path))
    ways = path, os.path.join(parent, name), os.path.join(os.path.realpath(parent), name)
    for parts in map(_parts, dict.fromkeys(ways)):
        for spelling in spellings:
            yield from (f"/{'/'.join(rest)}" for rest in _after(spelling, parts))


def _after(start: list[str], parts: list[str]) -> Iterator[list[str]]:
    """Yield what is left of a path's parts once they have matched `start`."""
    if parts and not start:
        yield parts
    elif parts[:1] == ["**"]:
        yield from _after(start, parts[1:])
        yield from _after(start[1:], parts)
    elif parts and (parts[0] == start[0] or fnmatch(start[0], parts[0])):
        yield from _after(start[1:], parts[1:])


def refuse_slips(patterns: Sequence[Pattern], root: Path, scanned: Exclusion) -> None:
    """Raise if a pattern matched nothing, and was plainly meant for something that would go."""
    for number, pattern in enumerate(patterns):
        if number in scanned.matched or not (meant := _likely_meant(pattern)):
            continue
        trial = Exclusion(root, rules([Pattern(each) for each in meant], root))
        for inside, is_folder in scanned.kept:
            if trial.leaves_out(inside, is_folder):
                options = " ".join(f"--exclude {shlex.quote(each)}" for each in meant)
                raise InvalidInput(
                    f"the pattern {shown(pattern)} matches nothing, "
                    f"so {text_name(inside)} would not be left out",
                    hint="put each pattern alone on its line, and save the file as UTF-8"
                    if pattern.from_file
                    else f"give each pattern alone, as in: {options}",
                    code="unclear_pattern",
                )


def _likely_meant(pattern: Pattern) -> list[str]:
    """Return the patterns in what looks like a list, or is quoted, indented or wrongly encoded."""
    if pattern.text.startswith(("!", "#")):
        return []
    text = whole = comparable(pattern.text)
    if pattern.from_file:
        text = re.sub("[\udc80-\udcff]", "?", text)
    if braces := re.fullmatch(r"([^{]*)\{([^}]*,[^}]*)\}(.*)", text):
        pieces = [braces[1] + choice.strip() + braces[3] for choice in braces[2].split(",")]
    else:
        pieces = _SEPARATORS.split(text)
    pieces = [piece.strip().strip("'\"") for piece in pieces]
    # Many a `.gitignore` has a line such as `*.py,cover`, which is no list.
    if pattern.from_file and len(pieces) > 1 and not all(map(_is_dotted, pieces)):
        return []
    # Spaces are common in names, so only some words count as a pattern of their own.
    words = [word for piece in pieces for word in piece.split() if _is_dotted(word)]
    meant = dict.fromkeys([*pieces, *words])
    return [each for each in meant if each.strip("*") and each != whole]


def _is_dotted(text: str) -> bool:
    return text.startswith((".", "*."))


def shown(pattern: Pattern) -> str:
    return f"'{text_name(pattern.text)}'"
