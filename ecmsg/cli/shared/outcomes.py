"""How what a command sent has fared, as lines and as its exit status."""

from collections.abc import Iterator
from contextlib import contextmanager

from ecmsg.cli.shared import output, render
from ecmsg.cli.shared.opening import open_account
from ecmsg.cli.shared.watching import Watching
from ecmsg.client import Account, Message
from ecmsg.errors import EcmsgError, TryLater

_QUEUED = "the message is queued, and goes with the next command (or: ecmsg sync)"


@contextmanager
def changing() -> Iterator[Account]:
    """For a change that holds here at once, and that others must hear of."""
    with Watching() as watching, open_account(**watching.hooks) as account:
        yield account
    if watching.away:
        hint = "the change is queued, and the others learn of it with your next command"
        raise TryLater(str(watching.away), hint=hint, code=watching.away.code)


def show(message: Message, as_json: bool) -> None:
    if as_json:
        output.show_json(render.message_json(message))
        return
    what = render.body_lines(message)[0] if message.kind == "file" else "text"
    status = render.status_text(message)
    if message.repeat == "other":
        status = f"{status} earlier, and nothing new went"
    output.show(f"{message.id[:8]} {what} -> {message.to}: {status}")
    for name in message.skipped:
        output.note(f"{render.SKIPPED}: {name}")


def cancelled(message: Message) -> str:
    if message.status == "delivered":
        return f"{message.id[:8]} had been delivered already."
    line = f"{message.id[:8]} is cancelled."
    if message.fetched_by:
        return f"{line} Some or all of it had been fetched by {', '.join(message.fetched_by)}."
    return line


def troubles(message: Message, away: EcmsgError | None, awaited: bool) -> list[EcmsgError]:
    found = [error for error in message.problems().values() if error.code != "gone"]
    statuses = {s for name, s in message.recipients.items() if name not in message.reasons}
    if "queued" in statuses:
        is_file = message.kind == "file"
        stuck = "its upload has stalled" if is_file else "the relay could not take it just now"
        cause = away or TryLater(stuck)
        found.append(TryLater(str(cause), hint=_QUEUED, code=cause.code))
    elif awaited and "sent" in statuses:
        hint = "the relay has it, so do not send it again; `ecmsg outbox` shows how it stands"
        found.append(TryLater("no receipt came in time", hint=hint, code="not_delivered"))
    return found


def gravity(error: EcmsgError) -> int:
    """Rank an error. A changed key matters most, and what merely has to wait matters least."""
    return (TryLater.exit_code, 1, 3).index(error.exit_code)


def raise_worst(errors: list[EcmsgError], as_json: bool) -> None:
    errors = list({str(error): error for error in errors}.values())
    errors.sort(key=gravity)
    for error in errors[:-1]:
        output.report(error, as_json=as_json)
    if errors:
        raise errors[-1]
