"""Whether `send` is to use a token, and where that comes from."""

from pathlib import Path

import click

from ecmsg.cli.shared import pasted_code
from ecmsg.cli.shared.given_secrets import (
    TOKEN,
    TOKEN_FILE,
    read_text,
    refuse_placeholder,
    variables,
)
from ecmsg.errors import InvalidInput
from ecmsg.protocol.tokens import TokenCode

# Room for the longest token in UTF-16.
_MAX_FILE_SIZE = 16384


def given(file: str | None) -> str | None:
    """Return the token in `file`, or else the environment's, unless `--as` names an account."""
    names_account = _names_account()
    if file is not None and names_account:
        raise click.UsageError("--token-file and --as each say who sends; give one of them")
    if file is not None:
        return _read(file, "--token-file")
    if not names_account and TOKEN_FILE in variables:
        return _read_named_file()
    token = None if names_account else variables.get(TOKEN)
    if token is not None and not token.strip():
        raise _empty(TOKEN)
    refuse_placeholder(token, TOKEN, "invalid_token")
    return token


def file_is_stdin(file: str | None) -> bool:
    return (variables.get(TOKEN_FILE) if file is None and not _names_account() else file) == "-"


def _names_account() -> bool:
    return bool(click.get_current_context().meta.get("ecmsg.name"))


def _read_named_file() -> str:
    if not (file := variables[TOKEN_FILE].strip()):
        raise _empty(TOKEN_FILE)
    refuse_placeholder(file, TOKEN_FILE, "invalid_token")
    return _read(file, TOKEN_FILE)


def _empty(variable: str) -> InvalidInput:
    """A job that was denied its secret must not go on as whoever has a home here."""
    hint = "check the job's secret. To send from an account, unset it or give --as"
    return InvalidInput(f"{variable} is empty", hint=hint, code="invalid_token")


def _read(file: str, source: str) -> str:
    if file == "-":
        return pasted_code.given([file], TokenCode)
    try:
        return read_text(Path(file), _MAX_FILE_SIZE)
    except OSError as error:  # The path is left out, since it may be the token itself.
        raise InvalidInput(
            f"cannot read the file that {source} names: {error.strerror}",
            hint=f"give the path of a file that holds the token, or put the token in {TOKEN}",
            code="unreadable_file",
        ) from None
