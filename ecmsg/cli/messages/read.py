"""`ecmsg recv`, `fetch` and `history`."""

from pathlib import Path

import click

from ecmsg.cli.shared import output, render, typed_text
from ecmsg.cli.shared.opening import account_options, complete_conversation, open_account
from ecmsg.cli.shared.options import (
    explain_option,
    json_option,
    out_option,
    seconds_option,
    secrets_option,
)
from ecmsg.cli.shared.watching import Watching
from ecmsg.quantities import parse_size

_PAGE = 32
_CURSOR = click.IntRange(0, 2**53)


@click.command()
@seconds_option("--wait", help="Wait this long for a first message.")
@click.option("--follow", is_flag=True, help="Keep waiting, and reconnect as needed.")
@click.option("--after", type=_CURSOR, metavar="CURSOR", help="All mail past this, read or not.")
@out_option
@click.option("--max-size", default="2GiB", metavar="SIZE", help="Leave larger files waiting.")
@explain_option
@secrets_option
@json_option
@account_options
def recv(
    wait: float | None,
    follow: bool,
    after: int | None,
    out: Path | None,
    max_size: str,
    explain: int,
    show_secrets: bool,
    as_json: bool,
) -> None:
    """Print unread messages and save their files."""
    limit, any_shown = parse_size(max_size), False
    with (
        Watching(explain, show_secrets, lasting=follow) as watching,
        open_account(**watching.hooks) as account,
    ):
        for message in account.receive(
            wait=wait or 0, after=after, follow=follow, out=out, max_size=limit
        ):
            watching.explain(message)
            render.show_message(message, as_json=as_json)
            any_shown = True
    if not any_shown and not as_json:
        output.note("No new messages.")


@click.command()
@click.argument("message_id", metavar="[ID]", required=False)
@click.option("--all", "everything", is_flag=True, help="Every file that waits.")
@out_option
@json_option
@account_options
def fetch(message_id: str | None, everything: bool, out: Path | None, as_json: bool) -> None:
    """Download a file that recv left waiting."""
    if everything == (message_id is not None):
        raise click.UsageError("give either a file's ID or --all")
    with Watching() as watching, open_account(**watching.hooks) as account:
        messages = account.fetch(message_id, out=out)
    for message in messages:
        render.show_message(message, as_json=as_json)
    if not messages and not as_json:
        output.note("No file is waiting.")
    for message in messages:
        if message.path is None:
            for error in message.problems().values():
                raise error


@click.command()
@click.argument(
    "conversation", metavar="[WITH]", required=False, shell_complete=complete_conversation
)
@click.option("--search", metavar="TEXT", help="Only messages that hold this, in any case.")
@click.option("--limit", type=click.IntRange(1, 2**53), metavar="N", help="Only the newest N.")
@json_option
@account_options
def history(conversation: str | None, search: str | None, limit: int | None, as_json: bool) -> None:
    """Print stored messages, oldest first. Works offline."""
    search = search and typed_text.from_argument(search)
    with open_account() as account:
        after = None if limit else 0
        page = account.history(conversation, search=search, after=after, limit=limit or _PAGE)
        if not page and not as_json:
            output.note("No message matches." if search else "No messages yet.")
        while page:
            for message in page:
                render.show_message(message, as_json=as_json)
            page = account.history(conversation, search=search, after=page[-1].cursor, limit=_PAGE)
