"""`ecmsg chat`. The screen and the line mode share their commands and their threads."""

import os
import sys
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

from ecmsg import folders
from ecmsg.cli.chat import wording
from ecmsg.cli.chat.alerts import borrowed_terminal
from ecmsg.cli.chat.live import Live, Preferences
from ecmsg.cli.chat.news import News
from ecmsg.cli.chat.people_commands import conversation_named
from ecmsg.cli.chat.plain import LineChat
from ecmsg.cli.shared import opening, output
from ecmsg.cli.shared.options import explain_option, out_option, secrets_option
from ecmsg.client import Account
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
    on_terminal = output.can_prompt() and sys.stdout.isatty()
    smart = on_terminal and os.environ.get("TERM") != "dumb"
    plain = plain or not smart
    news = News()
    hooks: dict[str, Any] = {"listener": news.hear, "observer": news.observe}
    try:
        account = opening.open_account(**hooks)
    except NoAccount:
        if not on_terminal:
            raise
        account = _welcome(plain, hooks)
    status = 0
    # One thread checks signatures while another answers keys, which must not wait long for it.
    sys.setswitchinterval(_SWITCH_SECONDS)
    preferences = Preferences(out, explain, show_secrets, bell, on_terminal)
    with Live(account, news, preferences) as live, borrowed_terminal() if smart else nullcontext():
        name = None if conversation is None else conversation_named(account, conversation)
        if plain:
            status = LineChat(live).run(name)
        else:
            from ecmsg.cli.chat.screen import ChatScreen

            ChatScreen(live, name).run_or_raise()
            live.finish_texts()
        if queued := live.queued():
            count = count_text(len(queued), "message")
            output.note(f"{count} queued, to go with the next command (or: ecmsg sync)")
    return status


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
        return opening.register_account(name, relay=relay, **hooks)
