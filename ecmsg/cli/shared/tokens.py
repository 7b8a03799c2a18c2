"""Whether `send` is to use a token, and where that comes from."""

from pathlib import Path

import click

from ecmsg.cli.shared import pasted_code
from ecmsg.cli.shared.given_secrets import TOKEN, read_text, refuse_placeholder, variables
from ecmsg.errors import InvalidInput
from ecmsg.protocol.tokens import TokenCode

# Room for the longest token in UTF-16.
_MAX_FILE_SIZE = 16384


def given(file: str | None) -> str | None:
    """Return the token in `file`, or else the environment's, unless `--as` names an account."""
    names_account = bool(click.get_current_context().meta.get("ecmsg.name"))
    if file is not None and names_account:
        raise click.UsageError("--token-file and --as each say who sends; give one of them")
    if file is not None:
        return _read(file)
    token = None if names_account else variables.get(TOKEN)
    if token is not None and not token.strip():
        # A job that was denied its secret must not go on as whoever has a home here.
        hint = "check the job's secret. To send from an account, unset it or give --as"
        raise InvalidInput(f"{TOKEN} is empty", hint=hint, code="invalid_token")
    refuse_placeholder(token, TOKEN, "invalid_token")
    return token


def _read(file: str) -> str:
    if file == "-":
        return pasted_code.given([file], TokenCode)
    try:
        return read_text(Path(file), _MAX_FILE_SIZE)
    except OSError as error:  # The path is left out, since it may be the token itself.
        raise InvalidInput(
            f"cannot read the --token-file: {error.strerror}",
            hint=f"give the path of a file that holds the token, or put the token in {TOKEN}",
            code="unreadable_file",
        ) from None
