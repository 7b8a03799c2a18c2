"""Options that many commands share."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from ecmsg.errors import InvalidInput
from ecmsg.quantities import parse_duration

F = TypeVar("F", bound=Callable[..., Any])


def _anywhere(context: click.Context, parameter: click.Parameter, given: bool) -> bool:
    context.meta["ecmsg.json"] = wanted = given or bool(context.meta.get("ecmsg.json"))
    return wanted


def refuse_dash(
    context: click.Context, parameter: click.Parameter, path: Path | None
) -> Path | None:
    """Refuse `-` where no pipe will do. Its user does not want a file of that name."""
    if path == Path("-"):
        raise click.BadParameter("it cannot be a pipe. For the name -, give a full path")
    return path


json_option = click.option(
    "--json", "as_json", is_flag=True, callback=_anywhere, help="Print one JSON object a line."
)
ids_option = click.option(
    "--ids", is_flag=True, help="Show each message's id, for edit and its kin."
)
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
explain_option = click.option(
    "-x", "--explain", count=True, help="Show the steps in words; twice for the numbers."
)
out_option = click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    envvar="ECMSG_OUT",
    callback=refuse_dash,
    help="Where files are saved. Default: see `ecmsg config out`. [ECMSG_OUT]",
)
compress_option = click.option(
    "--no-compress",
    "compress",
    flag_value=False,
    default=True,
    help="Hide how well a file compresses.",
)
since_option = click.option(
    "--since", metavar="WHEN", help="Only from then on: yesterday, 3d, 2026-05-01."
)
history_option = click.option(
    "--history", metavar="WHEN", help="Give them the past since then: 30d, 2026-05-01, or all."
)
until_option = click.option("--until", metavar="WHEN", help="Only up to then. A day counts whole.")
secrets_option = click.option(
    "--show-secrets", is_flag=True, help="With -xx, print the secret numbers too."
)


def seconds_option(name: str, help: str) -> Callable[[F], F]:
    """A number of seconds, or a duration such as 5m."""

    def seconds(typed: str) -> float:
        plain = re.fullmatch(r"[0-9]{1,12}(\.[0-9]*)?|\.[0-9]+", typed.strip())
        try:
            return float(typed) if plain else parse_duration(typed)
        except InvalidInput as error:
            raise ValueError(f"{error}; {error.hint}") from None

    return click.option(name, type=seconds, metavar="SECONDS", help=help)
