"""`ecmsg chat`. The screen and the line mode share their commands and their threads."""

import os
import sys
from collections import defaultdict
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

from ecmsg import folders
from ecmsg.cli.chat import wording
from ecmsg.cli.chat.accounts import Accounts
from ecmsg.cli.chat.alerts import borrowed_terminal
from ecmsg.cli.chat.command_types import Switch
from ecmsg.cli.chat.live import Live, Preferences
from ecmsg.cli.chat.news import News
from ecmsg.cli.chat.people_commands import await_group, conversation_named
from ecmsg.cli.chat.plain import LineChat
from ecmsg.cli.shared import opening, output
from ecmsg.cli.shared.given_secrets import given_passphrase
from ecmsg.cli.shared.options import explain_option, out_option, secrets_option
from ecmsg.client import Account, Warned
from ecmsg.errors import EcmsgError, NoAccount
from ecmsg.quantities import count_text

_SWITCH_SECONDS = 0.0002


@click.command()
@click.argument(
    "conversation", metavar="[WITH]", required=False, shell_complete=opening.complete_conversation
)
@click.option("--plain", is_flag=True, help="A line at a time, for screen readers and pipes.")
@click.option("--bell", is_flag=True, help="Ring the terminal's bell for new mail.")
@out_option
@explain_option
@secrets_option
@opening.account_options
def chat(
    conversation: str | None,
    plain: bool,
    bell: bool,
    out: Path | None,
    explain: int,
    show_secrets: bool,
) -> int:
    """Open the chat screen, or without a terminal chat line by line."""
    on_terminal = output.to_terminal() and output.can_prompt()
    smart = on_terminal and os.environ.get("TERM") != "dumb"
    plain = plain or not smart
    chosen, news = opening.chosen(), News()
    accounts = Accounts(chosen.options, given_passphrase(chosen.passphrase_file))
    try:
        account = _open(accounts, chosen.name, news)
    except NoAccount:
        if not on_terminal:
            raise
        account = _welcome(plain, _hooks(news))
    # One thread checks signatures while another answers keys, which must not wait long for it.
    sys.setswitchinterval(_SWITCH_SECONDS)
    preferences = Preferences(out, explain, show_secrets, bell, on_terminal)
    drafts: dict[str, dict[str | None, str]] = defaultdict(dict)
    while True:
        with (
            Live(account, news, preferences, accounts) as live,
            accounts.online_behind(account) if on_terminal else nullcontext(),
            borrowed_terminal() if smart else nullcontext(),
        ):
            if conversation is not None:
                await_group(account, conversation)
                conversation = conversation_named(account, conversation)
            status, switch = _converse(live, conversation, plain, drafts[account.handle])
        if switch is None:
            return status
        conversation, news = None, News()
        try:
            account = _open(accounts, switch.handle, news)
        except (EcmsgError, click.Abort) as error:
            account = _open(accounts, account.handle, news)
            cause = str(error) or "no passphrase was given"
            news.hear(Warned("not_opened", f"{switch.handle} was not opened: {cause}"))


def _hooks(news: News) -> dict[str, Any]:
    return {"listener": news.hear, "observer": news.observe}


def _open(accounts: Accounts, handle: str | None, news: News) -> Account:
    question = f"Passphrase of {handle}" if handle else "Passphrase"
    return opening.with_passphrase(partial(accounts.open, handle, **_hooks(news)), question)


def _converse(
    live: Live, conversation: str | None, plain: bool, drafts: dict[str | None, str]
) -> tuple[int, Switch | None]:
    """Chat as one account. Return the exit status, and the account to go on with."""
    if plain:
        line_chat = LineChat(live)
        status, switch = line_chat.run(conversation), line_chat.switch
    else:
        from ecmsg.cli.chat.screen import ChatScreen

        status, switch = 0, ChatScreen(live, conversation, drafts).run_or_raise()
        live.finish_texts()
    if switch is None and (queued := live.queued()):
        count = count_text(len(queued), "message")
        output.note(f"{count} queued, to go with the next command (or: ecmsg sync)")
    return status, switch


def _welcome(plain: bool, hooks: dict[str, Any]) -> Account:
    name, relay = opening.chosen().name or "", ""
    with suppress(OSError, folders.Homeless):
        relay = output.visible(folders.last_relay_file().read_text("utf-8", "replace").strip())
    register = partial(_register, click.get_current_context(), hooks)
    if not plain:
        from ecmsg.cli.chat.welcome import WelcomeScreen

        if account := WelcomeScreen(register, name, relay).run_or_raise():
            return account
        raise click.Abort
    output.note(wording.WELCOME)
    while True:
        name = click.prompt(wording.NAME_QUESTION, name or None, err=True)
        if invitation := wording.invitation_in(name):
            name, relay = invitation
            name = name or click.prompt(wording.NAME_QUESTION, err=True)
        else:
            relay = click.prompt(wording.RELAY_QUESTION, relay or None, err=True)
        try:
            return register(name, relay)
        except EcmsgError as error:
            output.report(error, as_json=False)


def _register(context: click.Context, hooks: dict[str, Any], name: str, relay: str) -> Account:
    """The screen calls this on a worker thread, where click has no context of its own."""
    with context.scope(cleanup=False):
        if (invitation := wording.invitation_in(relay)) and invitation[1].startswith(wording.JOIN):
            return opening.join_account(invitation[1], name=name, **hooks)
        return opening.register_account(name, relay=relay, **hooks)
