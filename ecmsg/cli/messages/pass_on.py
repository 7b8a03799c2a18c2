"""`ecmsg export`, `forward` and `backfill`."""

from dataclasses import asdict
from pathlib import Path

import click

from ecmsg.cli.shared import outcomes, output, render
from ecmsg.cli.shared.opening import account_options, complete_conversation, open_account
from ecmsg.cli.shared.options import json_option, since_option, until_option
from ecmsg.cli.shared.watching import Watching
from ecmsg.protocol.identity import clean_name
from ecmsg.quantities import parse_period, parse_start


@click.command()
@click.argument(
    "conversation", metavar="[WITH]", required=False, shell_complete=complete_conversation
)
@click.option(
    "--out",
    required=True,
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="A new or empty folder.",
)
@since_option
@until_option
@json_option
@account_options
def export(
    conversation: str | None, out: Path, since: str | None, until: str | None, as_json: bool
) -> None:
    """Write messages and their files as a web page, and as JSON.

    The export is not encrypted. Disappearing messages are left out.
    """
    start, end = parse_period(since, until)
    with open_account() as account:
        made = account.export(conversation, out=out, since=start, until=end)
    if as_json:
        output.show_json(asdict(made) | {"page": str(made.page)})
    else:
        for line in render.export_lines(made):
            output.show(line)


@click.command()
@click.argument("message_id", metavar="ID")
@click.argument("to", shell_complete=complete_conversation)
@json_option
@account_options
def forward(message_id: str, to: str, as_json: bool) -> None:
    """Pass a text or a file on to a name or a +group.

    It goes as your own message, marked as forwarded. `history --ids` shows each ID.
    """
    with Watching() as watching, open_account(**watching.hooks) as account:
        message = account.forward(message_id, to)
    outcomes.show(message, as_json)
    outcomes.raise_worst(outcomes.troubles(message, watching.away, awaited=False), as_json)


@click.command()
@click.argument("holder", metavar="NAME", shell_complete=complete_conversation)
@click.option(
    "--in",
    "conversation",
    metavar="WITH",
    shell_complete=complete_conversation,
    help="Only this +group, or with NAME only what you two wrote.",
)
@since_option
@click.option("--files", is_flag=True, help="Also the files that are still on this device.")
@json_option
@account_options
def backfill(
    holder: str, conversation: str | None, since: str | None, files: bool, as_json: bool
) -> None:
    """Give past messages to a newcomer, or to a new device.

    NAME gets your conversation with them, and the groups that you share. Only an admin can give
    more than they were once sent. With your own name, your other devices get everything.
    """
    start = parse_start(since)
    with outcomes.changing() as account:
        given = account.backfill(holder, conversation=conversation, since=start, files=files)
        if as_json:
            for each in given:
                output.show_json(asdict(each))
        else:
            for line in render.backfill_lines(given, clean_name(holder)):
                output.show(line)
