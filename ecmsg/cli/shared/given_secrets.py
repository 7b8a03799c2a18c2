"""Read the secrets that a command is given in a file or a variable."""

import os
from collections import ChainMap
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TypeVar

from ecmsg import placeholders
from ecmsg.errors import InvalidInput, WrongPassphrase

T = TypeVar("T")

PASSPHRASE, NEW_PASSPHRASE, TOKEN = "ECMSG_PASSPHRASE", "ECMSG_NEW_PASSPHRASE", "ECMSG_TOKEN"
TOKEN_FILE = "ECMSG_TOKEN_FILE"
_MAX_PASSPHRASE_FILE = 4096

_hidden: dict[str, str] = {}
variables = ChainMap(_hidden, os.environ)


def hide_from_children() -> None:
    """Take them out of the environment, which a hook, an editor or a viewer would inherit."""
    for name in os.environ.keys() & {PASSPHRASE, NEW_PASSPHRASE, TOKEN, TOKEN_FILE}:
        _hidden[name] = os.environ.pop(name)


def given_passphrase(file: Path | None, variable: str = PASSPHRASE) -> str | None:
    """Return the first line of `file`, else that of the variable, else None."""
    if file is not None:
        return _first_line(file)
    if not (value := variables.get(variable)):
        return None
    if line := next(filter(None, value.removeprefix("\ufeff").splitlines()), None):
        return line
    raise InvalidInput(f"{variable} holds no passphrase", hint="check the job's secret")


def with_given_passphrase(unlock: Callable[[str | None], T], file: Path | None) -> T:
    """Unlock with the given passphrase. Release 1 locked with all the lines of the variable."""
    line, whole = given_passphrase(file), variables.get(PASSPHRASE)
    try:
        return unlock(line)
    except WrongPassphrase:
        if file is not None or not whole or whole == line:
            raise
    return unlock(whole)


def new_passphrase(file: Path | None, variable: str = PASSPHRASE) -> str | None:
    """Return the passphrase that is given, to lock something with."""
    passphrase = given_passphrase(file, variable)
    refuse_placeholder(passphrase, str(file or variable))
    return passphrase


def refuse_placeholder(secret: str | None, source: str, code: str | None = None) -> None:
    if secret and placeholders.is_placeholder(secret):
        cause = f"{source} holds the name of a variable, and not its value"
        raise InvalidInput(cause, hint=placeholders.HINT, code=code)


def read_text(file: Path, most: int) -> str:
    """Return the start of a file that holds a secret, as editors and shells save it."""
    with file.open("rb") as stream:
        raw = stream.read(most)
    encoding = "utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    try:
        return raw.decode(encoding)
    except UnicodeDecodeError:
        raise InvalidInput(f"{file} is not UTF-8 text", hint="save it as UTF-8") from None


@cache
def _first_line(file: Path) -> str:
    """Kept, since a pipe can be read only once."""
    lines = read_text(file, _MAX_PASSPHRASE_FILE).splitlines()
    if not lines or not lines[0]:
        raise InvalidInput(f"{file} holds no passphrase", hint="put it on the first line")
    return lines[0]
