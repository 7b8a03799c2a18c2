"""Which account a command means, and opening it."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import click

from ecmsg import folders
from ecmsg.cli.shared import given_secrets, output
from ecmsg.cli.shared.given_secrets import (
    PASSPHRASE,
    TOKEN,
    given_passphrase,
    with_given_passphrase,
)
from ecmsg.cli.shared.options import F
from ecmsg.errors import EcmsgError, NoAccount, WrongPassphrase

if TYPE_CHECKING:
    from ecmsg.client import Account, Event

T = TypeVar("T")

_PROMPT_TRIES = 3
# The events that an account tells of as `Warned`, but that call for no alarm.
ADVICE = ("waiting", "one_admin", "not_a_contact")


class Chosen(NamedTuple):
    home: str | None
    name: str | None
    passphrase_file: Path | None
    proxy: str | None

    @property
    def options(self) -> dict[str, Any]:
        return {"home": self.home, "proxy": self.proxy}


def _remember(context: click.Context, parameter: click.Parameter, value: object) -> None:
    if value is not None:
        context.meta[f"ecmsg.{parameter.name}"] = value


def _complete_account(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    from ecmsg.client import Account

    with suppress(EcmsgError, OSError):
        return [
            e.handle for e in Account.entries(chosen(context).home) if e.handle.startswith(start)
        ]
    return []


def account_options(command: F) -> F:
    """These stand before or after the subcommand, so they go to the shared context."""
    shared: dict[str, Any] = {"expose_value": False, "callback": _remember}
    for option in (
        click.option(
            "--proxy",
            metavar="URL",
            help="socks5h://, socks5:// or http://HOST:PORT. [ECMSG_PROXY]",
            **shared,
        ),
        click.option(
            "--passphrase-file",
            type=click.Path(path_type=Path),
            help="Read the passphrase from this file. [ECMSG_PASSPHRASE]",
            **shared,
        ),
        click.option(
            "--as",
            "name",
            metavar="NAME",
            help="The account to use. [ECMSG_AS]",
            shell_complete=_complete_account,
            **shared,
        ),
        click.option(
            "--home", metavar="DIR", help="The folder of accounts. [ECMSG_HOME]", **shared
        ),
    ):
        command = option(command)
    return command


def chosen(context: click.Context | None = None) -> Chosen:
    meta = (context or click.get_current_context()).meta
    name = meta.get("ecmsg.name") or os.environ.get("ECMSG_AS") or None
    given = (meta.get(f"ecmsg.{key}") for key in ("home", "passphrase_file", "proxy"))
    home, passphrase_file, proxy = given
    return Chosen(home, name, passphrase_file, proxy)


def with_passphrase(attempt: Callable[[str | None], T], question: str = "Passphrase") -> T:
    """Try the passphrase that was given, and on a terminal ask if one turns out to be needed."""
    try:
        return with_given_passphrase(attempt, chosen().passphrase_file)
    except WrongPassphrase as error:
        if error.code != "passphrase_needed" or not output.can_prompt():
            raise
    return with_typed_passphrase(attempt, question)


def with_typed_passphrase(attempt: Callable[[str | None], T], question: str) -> T:
    for _ in range(_PROMPT_TRIES - 1):
        with suppress(WrongPassphrase):
            return attempt(output.ask_secret(question))
        output.note("That passphrase is wrong.")
    return attempt(output.ask_secret(question))


def making_account(attempt: Callable[[str | None], T]) -> T:
    """Run `with_passphrase` for a command that may lock a new account with the given one."""
    given_secrets.new_passphrase(chosen().passphrase_file)
    return with_passphrase(attempt)


def handed_down(account: "Account", out: Path | None) -> dict[str, str]:
    """Return the variables that make a child's commands use this account while it is open."""
    choice = chosen()
    variables = {
        "ECMSG_AS": account.handle,
        "ECMSG_HOME": str(folders.home(choice.home)),
        "ECMSG_OUT": out and str(folders.expanded(out)),
        "ECMSG_PROXY": choice.proxy,
        PASSPHRASE: account.temporary_passphrase(),
    }
    return {name: value for name, value in variables.items() if value}


def show_warnings(event: "Event") -> None:
    from ecmsg.client import Warned

    if isinstance(event, Warned):
        output.note(event.text if event.event in ADVICE else f"WARNING: {event.text}")


def open_account(**options: Any) -> "Account":
    from ecmsg.client import Account

    options = {"listener": show_warnings, **chosen().options, **options}
    name = chosen().name
    try:
        return with_passphrase(lambda phrase: Account.open(name, passphrase=phrase, **options))
    except NoAccount as error:
        for variable in given_secrets.variables.keys() & {TOKEN, given_secrets.TOKEN_FILE}:
            error.hint = f"{error.hint} ({variable} counts only for send, without --as)"
        raise


def unwind_on_sigterm() -> None:
    """Have a command that is cancelled remove its temporary files, as Ctrl-C does."""
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))


def register_account(name: str, **keywords: Any) -> "Account":
    from ecmsg.client import Account

    keywords |= chosen().options
    return making_account(lambda phrase: Account.register(name, passphrase=phrase, **keywords))


def join_account(code: str, **keywords: Any) -> "Account":
    from ecmsg.client import Account

    keywords |= chosen().options
    return making_account(lambda phrase: Account.join(code, passphrase=phrase, **keywords))


def complete_conversation(
    context: click.Context, parameter: click.Parameter, start: str
) -> list[str]:
    """Contacts and groups. A locked account, or none, offers nothing."""
    from ecmsg.client import Account

    with suppress(EcmsgError, OSError):
        choice = chosen(context)
        phrase = given_passphrase(choice.passphrase_file)
        with Account.open(choice.name, home=choice.home, passphrase=phrase) as account:
            names = [contact.name for contact in account.contacts()]
            names += [f"+{group.name}" for group in account.groups()]
        return [name for name in names if name.startswith(start.lower())]
    return []
