"""`ecmsg recv`, `fetch` and `history`."""

import os
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import click

from ecmsg.cli.messages.every_mailbox import EveryMailbox
from ecmsg.cli.shared import output, render, typed_text
from ecmsg.cli.shared.every_account import EveryAccount, all_option
from ecmsg.cli.shared.opening import (
    account_options,
    chosen,
    complete_conversation,
    handed_down,
    open_account,
)
from ecmsg.cli.shared.options import (
    explain_option,
    ids_option,
    json_option,
    out_option,
    seconds_option,
    secrets_option,
    since_option,
    until_option,
)
from ecmsg.cli.shared.watching import Watching
from ecmsg.client import Account, Message
from ecmsg.errors import EcmsgError
from ecmsg.protocol.identity import clean_conversation
from ecmsg.quantities import parse_period, parse_size

_PAGE = 32
_CURSOR = click.IntRange(0, 2**53)
_COUNT = click.IntRange(1, 2**53)


@click.command()
@all_option
@seconds_option("--wait", help="Wait this long for a first message.")
@click.option("-f", "--follow", is_flag=True, help="Keep waiting, and reconnect as needed.")
@click.option("--after", type=_CURSOR, metavar="CURSOR", help="All mail past this, read or not.")
@click.option(
    "--from",
    "conversation",
    metavar="WITH",
    shell_complete=complete_conversation,
    help="Only this person's or +group's conversation.",
)
@click.option("--count", type=_COUNT, metavar="N", help="Stop after N. The rest stays unread.")
@click.option("--peek", is_flag=True, help="Mark nothing read, and download nothing.")
@click.option(
    "--exec",
    "command",
    metavar="COMMAND",
    help="Run this for each message, with its JSON on stdin. It is read once that exits 0.",
)
@ids_option
@out_option
@click.option("--max-size", metavar="SIZE", help="Leave larger files waiting. [2G]")
@explain_option
@secrets_option
@json_option
@account_options
def recv(
    every: bool,
    wait: float | None,
    follow: bool,
    after: int | None,
    conversation: str | None,
    count: int | None,
    peek: bool,
    command: str | None,
    ids: bool,
    out: Path | None,
    max_size: str | None,
    explain: int,
    show_secrets: bool,
    as_json: bool,
) -> int:
    """Print unread messages and save their files."""
    if every and after is not None:
        raise click.UsageError("each account has its own cursors, so --after cannot go with --all")
    if command is None:
        output.require_stdout()
    receive = partial(
        Account.receive,
        out=out,
        max_size=None if max_size is None else parse_size(max_size),
        after=after,
        conversation=conversation,
        count=count,
        peek=peek,
    )
    watch = partial(Watching, explain, show_secrets, lasting=follow, bars=not every)

    def hand_over(account: Account, watching: Watching, message: Message) -> None:
        watching.explain(message)
        handle = account.handle if every else None
        if command is None:
            render.show_message(message, as_json=as_json, with_id=ids, account=handle)
        else:
            _hand_to(command, render.message_json(message, handle), handed_down(account, out))
            account.mark_read([] if peek else [message])

    if every:
        mailboxes = EveryMailbox(receive, hand_over, wait or 0, follow, count)
        status = EveryAccount(mailboxes.read, as_json, watch, mailboxes.stop).run()
        if not (mailboxes.handed_over or status or as_json or command):
            output.note("No new messages.")
        return status
    any_shown = False
    with watch() as watching, open_account(**watching.hooks) as account:
        if conversation:
            _note_likely(account, conversation)
        with closing(receive(account, wait=wait or 0, follow=follow)) as mail:
            for message in mail:
                hand_over(account, watching, message)
                any_shown = True
    if not (any_shown or as_json or command):
        output.note("No new messages.")
        if chosen().name is None and len(Account.entries(chosen().home)) > 1:
            output.note(f"That is for {account.handle}. For every account here: ecmsg recv --all")
    return 0


def _hand_to(command: str, message: dict[str, object], variables: dict[str, str]) -> None:
    """The command is the user's own. Nothing of the message is in it, or in its environment."""
    import subprocess

    environment = os.environ | variables
    record = f"{output.json_line(message)}\n".encode()
    if status := subprocess.run(command, shell=True, input=record, env=environment).returncode:
        ending = f"exited with {status}" if status > 0 else f"was ended by signal {-status}"
        raise EcmsgError(
            f"the command {ending} on message {str(message['id'])[:8]}",
            hint="the message stays unread, and comes again with the next recv",
            code="command_failed",
        )


def _note_likely(account: Account, typed: str) -> None:
    name, known = clean_conversation(typed), [each.name for each in account.conversations()]
    if name not in known:
        other_kind = name[1:] if name.startswith("+") else f"+{name}"
        if likely := other_kind if other_kind in known else output.likeliest(name, known):
            output.note(f"There is no conversation with {name}. Did you mean {likely}?")


@click.command()
@click.argument("message_id", metavar="[ID]", required=False)
@click.option("--all", "everything", is_flag=True, help="Every file that waits.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=str),
    envvar="ECMSG_OUT",
    help="The folder to save in, or - for stdout. [ECMSG_OUT]",
)
@json_option
@account_options
def fetch(message_id: str | None, everything: bool, out: str | None, as_json: bool) -> None:
    """Download a file that recv left waiting."""
    if everything == (message_id is not None):
        raise click.UsageError("give either a file's ID or --all")
    if out == "-" and everything:
        raise click.UsageError("--out - takes one file, so give its ID")
    if out == "-" and output.to_terminal():
        raise click.UsageError("--out - would write somebody's file to the terminal; add a pipe")
    with Watching() as watching, open_account(**watching.hooks) as account:
        if out == "-" and message_id:
            account.fetch_into(message_id, sys.stdout.buffer)
            return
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
@click.option("--search", metavar="WORDS", help="Only messages with all of these, in any order.")
@click.option(
    "--from", "sender", metavar="NAME", shell_complete=complete_conversation, help="Only theirs."
)
@since_option
@until_option
@click.option("--files", is_flag=True, help="Only files and folders.")
@click.option("--pinned", is_flag=True, help="Only pinned messages.")
@click.option("--mentions", is_flag=True, help="Only those with your @name, or @all.")
@click.option("-n", "--limit", type=_COUNT, metavar="N", help="Only the newest N.")
@ids_option
@json_option
@account_options
def history(
    conversation: str | None,
    search: str | None,
    sender: str | None,
    since: str | None,
    until: str | None,
    files: bool,
    pinned: bool,
    mentions: bool,
    limit: int | None,
    ids: bool,
    as_json: bool,
) -> None:
    """Print stored messages, oldest first. Works offline."""
    search = search and typed_text.from_argument(search)
    start, end = parse_period(since, until)
    dated = not output.to_terminal()  # A file is still there tomorrow.
    with open_account() as account:
        read = partial(
            account.history,
            conversation,
            search=search,
            sender=sender,
            since=start,
            until=end,
            files=files,
            pinned=pinned,
            mentions=mentions,
            changes=False,
        )
        page = read(after=None if limit else 0, limit=limit or _PAGE)
        if not page and conversation:
            _note_likely(account, conversation)
        if not page and not as_json:
            narrowed = search or sender or since or until or files or pinned or mentions
            output.note("No message matches." if narrowed else "No messages yet.")
        while page:
            for message in page:
                render.show_message(message, as_json=as_json, with_id=ids, dated=dated)
            page = read(after=page[-1], limit=_PAGE)
