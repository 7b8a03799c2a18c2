"""`ecmsg send`, and the commands about what is on its way."""

import itertools
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import click

from ecmsg.cli.shared import output, render, typed_text
from ecmsg.cli.shared.opening import account_options, complete_conversation, open_account
from ecmsg.cli.shared.options import explain_option, json_option, seconds_option, secrets_option
from ecmsg.cli.shared.watching import Watching
from ecmsg.client import Account, Message
from ecmsg.errors import EcmsgError, InvalidInput, TryLater
from ecmsg.protocol.identity import clean_conversation
from ecmsg.proxies import unused_proxy_note
from ecmsg.quantities import count_text, duration_text, parse_duration
from ecmsg.readable import check_readable

_QUEUED = "the message is queued, and goes with the next command (or: ecmsg sync)"


@click.command()
@click.argument("to", shell_complete=complete_conversation)
@click.argument("words", nargs=-1, metavar="[TEXT]...")
@click.option(
    "--file",
    "paths",
    multiple=True,
    type=click.Path(allow_dash=True, readable=False),
    help="A file or folder, or - for stdin. May be repeated.",
)
@click.option("--name", "file_name", help="The name that the file arrives under.")
@click.option("--lines", is_flag=True, help="Send each line of stdin as a message.")
@click.option("--id", "key", metavar="KEY", help="A repeat with this key sends nothing new.")
@seconds_option("--wait-delivered", help="Wait this long (30, 5m) for the recipient's receipt.")
@explain_option
@secrets_option
@json_option
@account_options
def send(
    to: str,
    words: tuple[str, ...],
    paths: tuple[str, ...],
    file_name: str | None,
    lines: bool,
    key: str | None,
    wait_delivered: float | None,
    explain: int,
    show_secrets: bool,
    as_json: bool,
) -> None:
    """Send text and files to a name or a +group.

    With neither TEXT nor --file, the text is read from stdin. Put -- before a
    text that starts with a dash.
    """
    if words == ("-",) and not paths:
        words = ()
    _catch_paths_as_text(words, paths)
    if lines and (words or paths):
        raise click.UsageError("--lines reads stdin, so it goes with neither TEXT nor --file")
    if file_name and len(paths) != 1:
        raise click.UsageError("--name goes with exactly one --file")
    if "-" in paths and not file_name:
        raise click.UsageError("--file - needs --name, the name that it arrives under")
    for path in paths:
        if path != "-":
            check_readable(Path(path))
    with Watching(explain, show_secrets) as watching, open_account(**watching.hooks) as account:
        sent = _send_all(account, to, words, paths, file_name, lines, _keys(key))
        if wait_delivered is not None:
            sent = _awaited(account, list(sent), wait_delivered)
        trouble: dict[str, EcmsgError] = {}
        for message in sent:
            watching.explain(message)
            _show_sent(message, as_json)
            found = _troubles(message, watching.away, wait_delivered is not None)
            trouble |= {str(error): error for error in found}
    _raise_worst(list(trouble.values()), as_json)


def _catch_paths_as_text(words: tuple[str, ...], paths: tuple[str, ...]) -> None:
    if words and all(map(os.path.isfile, words)):
        if paths:  # What `--file *.jpg` expands to.
            raise click.UsageError("give --file before each file, or send their folder")
        output.note("That is sent as text. To send the file itself, put --file before it.")


def _keys(key: str | None) -> Iterator[str] | None:
    """One for each message of the command."""
    if key is None:
        return None
    key = typed_text.from_argument(key)
    return itertools.chain([key], (f"{key} #{number}" for number in itertools.count(2)))


def _send_all(
    account: Account,
    to: str,
    words: tuple[str, ...],
    paths: tuple[str, ...],
    file_name: str | None,
    lines: bool,
    keys: Iterator[str] | None,
) -> Iterator[Message]:
    if words:
        text = " ".join(map(typed_text.from_argument, words))
        if text or not paths:
            yield from account.send_many(to, [text], ids=keys)
    elif not paths:
        if output.can_prompt():
            output.note("Type the message, then press Ctrl-D on a line of its own.")
        batches = typed_text.stdin_lines() if lines else [[typed_text.whole_stdin()]]
        empty = True
        for batch in batches:
            if any(batch):
                empty = False
                yield from account.send_many(to, batch, ids=keys)
        if empty:
            raise InvalidInput(
                "there is nothing to send: no text was given, and stdin is empty",
                hint="give the text after the name, pipe it in, or use --file",
                code="empty_message",
            )
    try:
        if file_name:
            source = sys.stdin.buffer if paths == ("-",) else paths[0]
            yield account.send_file(to, source, name=file_name, id=next(keys) if keys else None)
        elif paths:
            yield from account.send_files(to, paths, ids=keys)
    except KeyboardInterrupt:
        for stopped in (m for m in account.outbox() if m.kind == "file" and m.status == "queued"):
            output.note(f"{stopped.name} is queued. To go on with it, run: ecmsg sync")
            output.note(f"To give it up, run: ecmsg outbox cancel {stopped.id[:8]}")
        raise


def _awaited(account: Account, messages: list[Message], seconds: float) -> Iterator[Message]:
    deadline = time.monotonic() + seconds
    for message in messages:
        yield account.wait_delivered(message, max(0, deadline - time.monotonic()))


def _show_sent(message: Message, as_json: bool) -> None:
    if as_json:
        output.show_json(render.message_json(message))
        return
    what = render.body_lines(message)[0] if message.kind == "file" else "text"
    output.show(f"{message.id[:8]} {what} -> {message.to}: {render.status_text(message)}")
    for name in message.skipped:
        output.note(f"skipped, not a readable file: {name}")


def _troubles(message: Message, away: EcmsgError | None, awaited: bool) -> list[EcmsgError]:
    found = list(message.problems().values())
    statuses = {s for name, s in message.recipients.items() if name not in message.reasons}
    if "queued" in statuses:
        is_file = message.kind == "file"
        stuck = "its upload has stalled" if is_file else "the relay could not take it just now"
        cause, note = away or TryLater(stuck), unused_proxy_note()
        hint = f"{_QUEUED}. {note}" if note and note in (cause.hint or "") else _QUEUED
        found.append(TryLater(str(cause), hint=hint, code=cause.code))
    elif awaited and "sent" in statuses:
        hint = "the relay has it, so do not send it again; `ecmsg outbox` shows how it stands"
        found.append(TryLater("no receipt came in time", hint=hint, code="not_delivered"))
    return found


def _raise_worst(errors: list[EcmsgError], as_json: bool) -> None:
    errors.sort(key=lambda error: (TryLater.exit_code, 1, 3).index(error.exit_code))
    for error in errors[:-1]:
        output.report(error, as_json=as_json)
    if errors:
        raise errors[-1]


@click.command()
@json_option
@account_options
def sync(as_json: bool) -> None:
    """Exchange mail with the relay, marking nothing read."""
    with Watching() as watching, open_account(**watching.hooks) as account:
        account.sync()
        unread = sum(conversation.unread for conversation in account.conversations())
        waiting = account.outbox()
    counts = {
        status: sum(status in message.recipients.values() for message in waiting)
        for status in ("queued", "sent", "failed")
    }
    if as_json:
        output.show_json({"unread": unread, **counts})
    else:
        outgoing = ", ".join(f"{count} {status}" for status, count in counts.items() if count)
        output.show(f"{count_text(unread, 'unread message')}; outbox: {outgoing or 'empty'}")
    stuck = [e for m in waiting if m.status == "queued" for e in m.problems().values()]
    for error in stuck:
        if isinstance(error, TryLater):
            raise error


@click.group(invoke_without_command=True)
@json_option
@account_options
@click.pass_context
def outbox(context: click.Context, as_json: bool) -> None:
    """Show what is not delivered yet; retry or cancel it."""
    if context.invoked_subcommand:
        return
    with open_account() as account:
        messages = account.outbox()
    for message in messages:
        if as_json:
            output.show_json(render.message_json(message))
            continue
        summary = render.body_lines(message)[0][:40]
        output.show(f"{message.id[:8]} -> {message.to} [{render.status_text(message)}]: {summary}")
        for error in message.problems().values():
            output.show(f"{render.CONTINUED}{error}; {error.hint}")
    if not messages and not as_json:
        output.note("The outbox is empty.")


@outbox.command()
@click.argument("message_id", metavar="ID")
@json_option
@account_options
def retry(message_id: str, as_json: bool) -> None:
    """Send a failed message again."""
    with Watching() as watching, open_account(**watching.hooks) as account:
        message = account.retry(message_id)
    _show_sent(message, as_json)
    _raise_worst(_troubles(message, watching.away, awaited=False), as_json)


@outbox.command()
@click.argument("message_id", metavar="ID")
@json_option
@account_options
def cancel(message_id: str, as_json: bool) -> None:
    """Stop trying. What the relay already holds may still arrive."""
    with open_account() as account:
        message = account.cancel(message_id)
    if as_json:
        output.show_json(render.message_json(message))
    else:
        output.show(f"{message.id[:8]} is cancelled.")


@click.command()
@click.argument("conversation", metavar="WITH", shell_complete=complete_conversation)
@click.argument("duration", nargs=-1, metavar="[DURATION]")
@json_option
@account_options
def timer(conversation: str, duration: tuple[str, ...], as_json: bool) -> None:
    """Make later messages disappear on both sides (1h, 7d, off)."""
    name, typed = clean_conversation(conversation), " ".join(duration).strip().lower()
    with open_account() as account:
        if duration:
            account.set_timer(name, 0 if typed in ("off", "0") else parse_duration(typed))
        seconds = next((c.timer for c in account.conversations() if c.name == name), 0)
    if as_json:
        output.show_json({"with": name, "seconds": seconds})
    elif seconds:
        output.show(f"Messages with {name} disappear after {duration_text(seconds)}.")
    else:
        output.show(f"Messages with {name} do not disappear.")
