"""`ecmsg send`."""

import itertools
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import click

from ecmsg.cli.shared import outcomes, output, stray_names, tokens, typed_text
from ecmsg.cli.shared.file_options import FileCommand, Files, Source, file_options, paths_option
from ecmsg.cli.shared.given_secrets import given_passphrase
from ecmsg.cli.shared.opening import (
    account_options,
    chosen,
    complete_conversation,
    open_account,
    unwind_on_sigterm,
)
from ecmsg.cli.shared.options import (
    compress_option,
    explain_option,
    json_option,
    seconds_option,
    secrets_option,
)
from ecmsg.cli.shared.watching import Watching
from ecmsg.client import Account, Message, TokenSender
from ecmsg.errors import EcmsgError, InvalidInput
from ecmsg.protocol.identity import clean_conversation
from ecmsg.quantities import parse_duration

_FOR_SEVERAL = "Send to each in turn, or make a group: ecmsg group create GROUP NAME NAME"


@click.command(cls=FileCommand)
@click.argument("to", shell_complete=complete_conversation)
@click.argument("words", nargs=-1, metavar="[TEXT]...")
@paths_option(several=True)
@file_options
@click.option("--lines", is_flag=True, help="Send each line of stdin as a message.")
@click.option("--id", "key", metavar="KEY", help="A repeat with this key sends nothing new.")
@click.option("--reply", metavar="ID", help="Answer that message, which is shown quoted.")
@click.option("--expire", metavar="DURATION", help="Make this disappear after 5m, 1h or 7d.")
@compress_option
@click.option(
    "--token-file",
    metavar="FILE",
    help="Send with this token, and no account. [ECMSG_TOKEN_FILE, ECMSG_TOKEN]",
)
@click.option("-q", "--quiet", is_flag=True, help="Print nothing unless something is wrong.")
@seconds_option("--wait-delivered", help="Wait this long (30, 5m) for the recipient's receipt.")
@explain_option
@secrets_option
@json_option
@account_options
def send(
    to: str,
    words: tuple[str, ...],
    paths: tuple[str, ...],
    commands: tuple[str, ...],
    file_name: str | None,
    exclude: tuple[str, ...],
    exclude_from: tuple[str, ...],
    lines: bool,
    key: str | None,
    reply: str | None,
    expire: str | None,
    compress: bool,
    token_file: str | None,
    quiet: bool,
    wait_delivered: float | None,
    explain: int,
    show_secrets: bool,
    as_json: bool,
) -> None:
    """Send text and files to a name or a +group.

    With neither TEXT nor a file, the text is read from stdin. Put -- before a
    text that starts with a dash, or with another contact's name.
    """
    files = Files(paths, commands, file_name, exclude, exclude_from)
    if words == ("-",) and not files.count_given:
        words = ()
    files.check(words)
    if "," in to:
        raise click.UsageError(f"a message has one recipient. {_FOR_SEVERAL}")
    _catch_paths_as_text(words, paths)
    if lines and (words or files.count_given):
        raise click.UsageError("--lines reads stdin, so it goes with neither TEXT nor --file")
    if "-" in paths and not file_name:
        raise click.UsageError("--file - needs --name, the name that it arrives under")
    seconds = None if expire is None else parse_duration(expire)
    if tokens.file_is_stdin(token_file) and ("-" in paths or not (words or files.count_given)):
        raise click.UsageError("--token-file - reads stdin, so the message cannot come from there")
    token = tokens.given(token_file)
    if token is not None and (reply is not None or wait_delivered is not None):
        raise click.UsageError("a token gets no mail, so it cannot --reply or --wait-delivered")
    keywords: dict[str, Any] = {"expire": seconds} | ({"reply": reply} if reply is not None else {})
    sources = files.sources()
    errors: list[EcmsgError] = []
    with (
        Watching(explain, show_secrets, quiet=quiet) as watching,
        _open_sender(token, watching) as account,
    ):
        _catch_second_recipient(account, to, words, bool(sources))
        if isinstance(account, Account):
            files.lend_to_commands(account)
        keys = _keys(key)
        sent: Iterable[Message]
        if sources:
            keywords |= {
                "text": typed_text.from_arguments(words) or None,
                "compress": compress,
                "ids": keys,
            }
            sent = _send_files(account, to, sources, name=file_name, **files.exclusions, **keywords)
            files.warn_if_empty(sent[-1].size)
        else:
            sent = (
                message
                for batch in _texts(words, lines, errors)
                for message in account.send_many(to, batch, ids=keys, **keywords)
            )
        if wait_delivered is not None and isinstance(account, Account):
            sent = _awaited(account, list(sent), wait_delivered)
        trouble: dict[str, EcmsgError] = {}
        for message in sent:
            watching.explain(message)
            found = outcomes.troubles(message, watching.away, wait_delivered is not None)
            trouble |= {str(error): error for error in found}
            if found or message.skipped or not quiet:
                outcomes.show(message, as_json)
        outcomes.raise_worst([*trouble.values(), *errors, *watching.incomplete], as_json)


def _open_sender(token: str | None, watching: Watching) -> Account | TokenSender:
    if token is None:
        return open_account(**watching.hooks)
    unwind_on_sigterm()
    passphrase = given_passphrase(chosen().passphrase_file)
    return TokenSender(token, passphrase=passphrase, **chosen().options, **watching.hooks)


def _catch_paths_as_text(words: tuple[str, ...], paths: tuple[str, ...]) -> None:
    if words and all(map(os.path.isfile, words)):
        if paths:  # What `--file *.jpg` or `--exclude *.log` expands to.
            raise click.UsageError(
                "give --file before each file, or send their folder; put a pattern in quotes"
            )
        output.note("That is sent as text. To send the file itself, put --file before it.")


def _catch_second_recipient(
    sender: Account | TokenSender, to: str, words: tuple[str, ...], has_files: bool
) -> None:
    is_whole_message = len(words) == 1 and not has_files and not stray_names.is_piped()
    if not words or is_whole_message or (to.startswith("+") and words[0].startswith("@")):
        return
    name = stray_names.leading(words, sender)
    if name and name != clean_conversation(to):
        raise click.UsageError(
            f"{name} would get nothing, and {to} would read that name as text. {_FOR_SEVERAL}. "
            f"If it is text, write: ecmsg send {to} -- {name} ..."
        )


def _keys(key: str | None) -> Iterator[str] | None:
    """One for each message of the command."""
    if key is None:
        return None
    key = typed_text.from_argument(key)
    return itertools.chain([key], (f"{key} #{number}" for number in itertools.count(2)))


def _texts(words: tuple[str, ...], lines: bool, errors: list[EcmsgError]) -> Iterator[list[str]]:
    """In batches. A line that is left out is reported at once, and ends up in `errors`."""

    def leave_out(error: InvalidInput) -> None:
        output.note(f"{error}; the later lines are sent")
        errors[:] = [error]

    if words:
        yield [typed_text.from_arguments(words)]
    else:
        if output.can_prompt():
            output.note("Type the message, then press Ctrl-D on a line of its own.")
        empty = True
        for batch in typed_text.stdin_lines(leave_out) if lines else [[typed_text.whole_stdin()]]:
            if any(batch):
                empty = False
                yield batch
        if empty and not errors:
            raise InvalidInput(
                "there is nothing to send: no text was given, and stdin is empty",
                hint="give the text after the name, pipe it in, or use --file",
                code="empty_message",
            )


def _send_files(
    account: Account | TokenSender, to: str, sources: Sequence[Source], **keywords: Any
) -> list[Message]:
    try:
        return account.send_files(to, sources, **keywords)
    except KeyboardInterrupt:
        outbox = account.outbox() if isinstance(account, Account) else []
        for stopped in (m for m in outbox if m.kind == "file" and m.status == "queued"):
            output.note(f"{stopped.name} is queued. To go on with it, run: ecmsg sync")
            output.note(f"To give it up, run: ecmsg outbox cancel {stopped.id[:8]}")
        raise


def _awaited(account: Account, messages: list[Message], seconds: float) -> Iterator[Message]:
    deadline = time.monotonic() + seconds
    for message in messages:
        yield account.wait_delivered(message, max(0, deadline - time.monotonic()))
