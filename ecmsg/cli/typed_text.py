"""Text from arguments and stdin: UTF-8 under any locale, and read no further than the limit."""

import codecs
import os
import sys
from collections.abc import Iterator

from ecmsg.errors import InvalidInput
from ecmsg.protocol.content import MAX_TEXT_SIZE

_READ_SIZE = 2**16


def from_argument(argument: str) -> str:
    try:
        return os.fsencode(argument).decode()
    except UnicodeError:
        return argument  # Not UTF-8, so the locale's reading of it stands.


def _too_long() -> InvalidInput:
    return InvalidInput(
        "the text on stdin is over the limit of 1 MiB",
        hint="send it as a file: --file - --name NAME",
        code="too_large",
    )


def _pieces() -> Iterator[str]:
    """What stdin has, as soon as it has it."""
    if sys.stdin is None:
        return
    data = os.read(sys.stdin.fileno(), _READ_SIZE)
    utf16 = data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    decoder = codecs.getincrementaldecoder("utf-16" if utf16 else "utf-8-sig")()
    try:
        while data:
            yield decoder.decode(data)
            data = os.read(sys.stdin.fileno(), _READ_SIZE)
        yield decoder.decode(b"", final=True)
    except UnicodeError:
        raise InvalidInput(
            "stdin is not UTF-8 text",
            hint="convert it with iconv, or send it as a file: --file - --name NAME",
        ) from None


def whole_stdin() -> str:
    text = ""
    for piece in _pieces():
        text += piece
        if len(text) > MAX_TEXT_SIZE + len("\r\n"):
            raise _too_long()
    return text.removesuffix("\r\n") if text.endswith("\r\n") else text.removesuffix("\n")


def stdin_lines() -> Iterator[list[str]]:
    """The lines that are not empty, in batches of those that came together."""
    unfinished = ""
    for piece in _pieces():
        *lines, unfinished = (unfinished + piece).split("\n")
        if batch := [text for line in lines if (text := line.removesuffix("\r"))]:
            yield batch
        if len(unfinished) > MAX_TEXT_SIZE + len("\r"):
            raise _too_long()
    if last := unfinished.removesuffix("\r"):
        yield [last]
