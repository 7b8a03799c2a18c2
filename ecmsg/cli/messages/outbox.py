"""`ecmsg sync` and `ecmsg outbox`: the commands about what is on its way."""

import signal
import threading
from collections.abc import Callable

import click

from ecmsg.cli.shared import outcomes, output, render
from ecmsg.cli.shared.opening import account_options, open_account
from ecmsg.cli.shared.options import json_option
from ecmsg.cli.shared.watching import Watching
from ecmsg.client import Account, Message
from ecmsg.errors import EcmsgError, TryLater
from ecmsg.quantities import count_text

_ids_argument = click.argument("ids", metavar="ID...", nargs=-1)


@click.command()
@click.option("-f", "--follow", is_flag=True, help="Keep at it, and reconnect as needed.")
@json_option
@account_options
def sync(follow: bool, as_json: bool) -> None:
    """Exchange mail with the relay, marking nothing read."""
    if follow:
        _stay_online()
        return
    with Watching() as watching, open_account(**watching.hooks) as account:
        account.sync()
        unread = sum(conversation.unread for conversation in account.conversations())
        waiting = account.outbox()
    counts = {
        status: sum(status in message.statuses for message in waiting)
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


def _stay_online() -> None:
    """Run until SIGTERM, which is how a service is stopped, and so no failure."""
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda number, frame: stop.set())
    with Watching(lasting=True) as watching, open_account(**watching.hooks) as account:
        account.stay_online(stop)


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


def _each(account: Account, ids: tuple[str, ...], everything: bool, failed_only: bool) -> list[str]:
    if everything == bool(ids):
        raise click.UsageError("give either the IDs or --all")
    fitting = (m.id for m in account.outbox() if "failed" in m.statuses or not failed_only)
    chosen = list(fitting if everything else dict.fromkeys(ids))
    if not chosen:
        output.note("Nothing has failed." if failed_only else "The outbox is empty.")
    return chosen


def _attempt(act: Callable[[str], Message], id_: str, errors: list[EcmsgError]) -> Message | None:
    """One that cannot be done does not keep the others back."""
    try:
        return act(id_)
    except EcmsgError as error:
        errors.append(error)
        return None


@outbox.command()
@_ids_argument
@click.option("--all", "everything", is_flag=True, help="Every message that has failed.")
@json_option
@account_options
def retry(ids: tuple[str, ...], everything: bool, as_json: bool) -> None:
    """Send failed messages again, to those for whom they failed.

    A file that has changed since never goes as the same message.
    """
    errors: list[EcmsgError] = []
    with Watching() as watching, open_account(**watching.hooks) as account:
        for id_ in _each(account, ids, everything, failed_only=True):
            if message := _attempt(account.retry, id_, errors):
                outcomes.show(message, as_json)
                errors += outcomes.troubles(message, watching.away, awaited=False)
    outcomes.raise_worst(errors, as_json)


@outbox.command()
@_ids_argument
@click.option("--all", "everything", is_flag=True, help="Everything in the outbox.")
@json_option
@account_options
def cancel(ids: tuple[str, ...], everything: bool, as_json: bool) -> None:
    """Stop trying to send messages.

    Whoever has not fetched one yet does not get it. You are told who had some of a file.
    """
    errors: list[EcmsgError] = []
    with open_account() as account:
        for id_ in _each(account, ids, everything, failed_only=False):
            message = _attempt(account.cancel, id_, errors)
            if message and as_json:
                output.show_json(render.message_json(message))
            elif message:
                output.show(outcomes.cancelled(message))
    outcomes.raise_worst(errors, as_json)
