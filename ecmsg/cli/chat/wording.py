"""Words that the screen and the line mode share."""

import re
from collections.abc import Iterator

from ecmsg.cli.chat.live import Live
from ecmsg.cli.shared import explain
from ecmsg.client import Message, Progress
from ecmsg.errors import EcmsgError, TryLater
from ecmsg.quantities import size_text

WELCOME = "Welcome to ecmsg. First, make an account."
NAME_QUESTION = "Your name, as others will write to you"
RELAY_QUESTION = "The relay's address, as `ecmsg serve` or an invitation gives it"
_HAS_SLASH_COMMAND = re.compile(
    r"\becmsg (?:outbox )?(verify|trust|fetch|retry|users|group|unblock|contacts|outbox)\b"
)


def with_slashes(advice: str) -> str:
    """Our own advice, with the commands that can be typed right here."""
    return _HAS_SLASH_COMMAND.sub(r"/\1", advice).replace("with --file", "with /file")


def error_text(error: EcmsgError) -> str:
    return f"{error}; {with_slashes(error.hint)}" if error.hint else str(error)


def key_alarm(name: str) -> str:
    return (
        f"{name}'s identity key has CHANGED. Nothing goes to {name} until you compare numbers "
        f"(/verify {name}) and accept it (/trust {name})."
    )


def outage_text(error: EcmsgError) -> str:
    if isinstance(error, TryLater):
        return f"{error}. What you write is queued, and goes when the relay is back."
    return error_text(error)


def progress_text(progress: Progress) -> str:
    verb = "sending" if progress.upload else "receiving"
    return f"{verb} {progress.done * 100 // progress.total}% of {size_text(progress.total)}"


def member_statuses(message: Message, most: int | None = None) -> str:
    """Such as `delivered: bob, carol; queued: dave`, with at most `most` names for a status."""
    parts = []
    for status in ("failed", "queued", "sent", "delivered"):
        names = sorted(name for name, has in message.recipients.items() if has == status)
        if most is not None and len(names) > most:
            names[most:] = [f"{len(names) - most} more"]
        if names:
            parts.append(f"{status}: {', '.join(names)}")
    return "; ".join(parts)


def troubles(live: Live, message: Message) -> Iterator[str]:
    """Why the message is stuck, has failed or is not saved."""
    if message.waiting and (unsaved := live.news.unsaved.get(message.id)):
        yield f"not saved: {unsaved}; mend that, then run: /fetch {message.id[:8]}"
    elif message.waiting and not live.will_download(message):
        yield f"it is over the size limit; to download it, run: /fetch {message.id[:8]}"
    elif not message.waiting:
        for error in message.problems().values():
            yield str(error) if isinstance(error, TryLater) else error_text(error)


def workings(live: Live, message: Message, level: int) -> list[str]:
    """The steps of each envelope in which this process sealed or opened the message."""
    lines: list[str] = []
    for trace in live.news.traces(message.id):
        lines += explain.lines(trace, level, live.preferences.show_secrets)
    return lines
