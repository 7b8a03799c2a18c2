"""Text from arguments and stdin: UTF-8 under any locale, and read no further than the limit."""

import codecs
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from io import BufferedReader
from typing import cast

from ecmsg.cli.shared import output
from ecmsg.errors import InvalidInput
from ecmsg.protocol.content import MAX_TEXT_SIZE

_READ_SIZE = 2**16
# Input with no line break in so many characters is not lines at all.
_ENDLESS = 64 * MAX_TEXT_SIZE
_UNDECODED = re.compile("[\udc80-\udcff]")


def from_argument(argument: str) -> str:
    try:
        return os.fsencode(argument).decode()
    except UnicodeError:
        return argument  # Not UTF-8, so the locale's reading of it stands.


def from_arguments(words: Iterable[str]) -> str:
    return " ".join(map(from_argument, words))


def _too_long(what: str = "the text on stdin", fate: str = "") -> InvalidInput:
    return InvalidInput(
        f"{what} is over the limit of 1 MiB{fate}",
        hint="send it as a file: --file - --name NAME",
        code="too_large",
    )


def _read() -> bytes:
    if os.name == "nt":  # `os.read` would give a console's text in its old code page.
        return cast(BufferedReader, sys.stdin.buffer).raw.read(_READ_SIZE) or b""
    return os.read(sys.stdin.fileno(), _READ_SIZE)


def _pieces(*, exactly: bool = False) -> Iterator[str]:
    """What stdin has, as soon as it has it. A byte that is not text becomes a lone surrogate."""
    if sys.stdin is None:
        return
    data = _read()
    if exactly:  # A secret's first bytes may only look like a byte order mark.
        decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    elif data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        decoder = codecs.getincrementaldecoder("utf-16")("replace")
    else:
        decoder = codecs.getincrementaldecoder("utf-8-sig")("surrogateescape")
    while data:
        yield decoder.decode(data)
        data = _read()
    yield decoder.decode(b"", final=True)


def whole_stdin(*, exactly: bool = False) -> str:
    """Read all of stdin. Unless it is wanted `exactly`, drop a BOM and its last line's end."""
    text = ""
    for piece in _pieces(exactly=exactly):
        if _UNDECODED.search(piece):
            raise InvalidInput(
                "stdin is not UTF-8 text",
                hint="convert it with iconv, or send it as a file: --file - --name NAME",
            )
        text += piece
        if len(text) > MAX_TEXT_SIZE + len("\r\n"):
            raise _too_long()
    if exactly:
        return text
    return text.removesuffix("\r\n") if text.endswith("\r\n") else text.removesuffix("\n")


def start_of_stdin() -> str:
    """Read about as much as a text may have, and whatever its encoding, to look for a code."""
    text = ""
    for piece in _pieces():
        if len(text := text + piece) > MAX_TEXT_SIZE:
            break
    return text


def stdin_lines(too_long: Callable[[InvalidInput], None]) -> Iterator[list[str]]:
    """The lines that are not blank, in batches of those that came together.

    One that is over the limit is left out, and `too_long` gets the error.
    """
    unfinished, number, unbroken = "", 0, 0
    for piece in itertools.chain(_pieces(), ["\n"]):
        *lines, unfinished = (unfinished + piece).split("\n")
        if (unbroken := 0 if lines else unbroken + len(piece)) > _ENDLESS:
            raise _too_long(f"line {number + 1}", ", and does not seem to end")
        unfinished, batch = unfinished[: MAX_TEXT_SIZE + len("\r") + 1], []
        for line in lines:
            number += 1
            # One odd byte in a log must not end the alerts.
            text, replaced = _UNDECODED.subn("\ufffd", line.removesuffix("\r"))
            if len(text.encode()) > MAX_TEXT_SIZE:
                too_long(_too_long(f"line {number}", ", and was left out"))
                continue
            if replaced:
                output.note(f"line {number} is not UTF-8; its odd bytes are sent as \ufffd")
            if text.strip():
                batch.append(text)
        if batch:
            yield batch


def emoji(typed: str) -> str:
    """Return an emoji in its standard spelling, given itself or a name: +1, :tada: or heart."""
    from emoji import EMOJI_DATA, emojize
    from rich.emoji import Emoji

    name = ":{}:".format(typed.strip().strip(":").lower().replace(" ", "_"))
    # Rich's names come first, since some that scripts rely on mean something else to the others.
    found = Emoji.replace(name)
    if found == name:
        found = emojize(name, language="alias")
    if found == name:
        found = typed.strip()
    return emojize(EMOJI_DATA[found]["en"]) if found in EMOJI_DATA else found


def names(words: Iterable[str]) -> list[str]:
    """Split names that were given with spaces or commas between them."""
    return " ".join(words).replace(",", " ").split()
