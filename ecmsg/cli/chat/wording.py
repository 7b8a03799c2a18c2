"""Words that the screen and the line mode share."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from ecmsg import terminal_text
from ecmsg.cli.chat.live import Live
from ecmsg.cli.shared import explain
from ecmsg.client import Message, Progress
from ecmsg.errors import EcmsgError, InvalidInput, TryLater
from ecmsg.protocol.address import Address, as_pasted
from ecmsg.protocol.codes import CodeKind
from ecmsg.protocol.invitation import InvitationCode
from ecmsg.protocol.snapshot import DEPARTED
from ecmsg.quantities import size_text

WELCOME = "Welcome to ecmsg. First, make an account."
NAME_QUESTION = "Your name, as others will write to you"
RELAY_QUESTION = "Your invitation, or the relay's address as `ecmsg serve` gives it"
RECOVERY_REMINDER = "To keep the account if this device is lost: /recovery-code"
JOIN = "ecmsg join "
_HAS_SLASH_COMMAND = re.compile(
    r"\becmsg (?:outbox )?"
    r"(verify|trust|accept|fetch|retry|delete|users|group|unblock|contacts|outbox|invites?)\b"
)


def invitation_in(pasted: str) -> tuple[str, str] | None:
    """Return an invitation's name, if it has one, and its address or its `ecmsg join` line."""
    with suppress(InvalidInput):
        code = InvitationCode.parse(pasted)
        return code.name or "", f"{JOIN}{code.export()}"
    if CodeKind.INVITATION.start in as_pasted(pasted):  # Using it will say what is wrong with it.
        return "", JOIN + as_pasted(pasted).partition(CodeKind.INVITATION.start)[2]
    with suppress(InvalidInput):
        if "ecmsg://" in pasted.lower() and (address := _address_in(pasted)).pin:
            name = re.search(r"\bregister\s+(?!NAME\b)([\w.]\S*)", pasted)
            return name[1] if name else "", address.with_invitation()
    return None


def _address_in(pasted: str) -> Address:
    """Read an address that was broken over lines, or else one that other words follow."""
    with suppress(InvalidInput):
        return Address.parse(pasted)
    return Address.parse(re.findall(r"(?i)ecmsg://\S*", pasted)[-1])


def with_slashes(advice: str) -> str:
    """Our own advice, with the commands that can be typed right here."""
    return _HAS_SLASH_COMMAND.sub(r"/\1", advice).replace("with --file", "with /file")


def error_text(error: EcmsgError) -> str:
    return f"{error}; {with_slashes(error.hint)}" if error.hint else str(error)


def notice_text(message: Message) -> str:
    """Advice on a changed key stands in the banner, which goes when it has been followed."""
    if message.event == "key_changed":
        return f"{message.sender}'s identity key changed."
    return with_slashes(terminal_text.plain(message.text or ""))


def may_remember(line: str, timed: bool) -> bool:
    """The input's history would keep a text after it has disappeared."""
    if line.lower().startswith("/expire"):
        return False
    return not timed or bool(re.match(r"/(?!/|reply|edit|file)[^\n]*\Z", line, re.IGNORECASE))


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


def member_statuses(message: Message) -> list[str]:
    """Such as `delivered: bob, carol`, for each status that somebody has."""
    names: dict[str, list[str]] = defaultdict(list)
    for name, status in sorted(message.recipients.items()):
        left = message.reasons.get(name) in DEPARTED
        names["read" if name in message.read_by else "left" if left else status].append(name)
    order = "failed", "queued", "sent", "delivered", "read", "left"
    return [f"{status}: {', '.join(names[status])}" for status in order if status in names]


def troubles(live: Live, message: Message, brief: bool = False) -> Iterator[str]:
    """Why the message is stuck, has failed or is not saved."""
    if message.waiting and message.reasons.get(message.sender) == "over_max_size":
        yield f"it is over the size limit; to download it, run: /fetch {message.id[:8]}"
    elif message.waiting and message.reasons.get(message.sender) in ("stranger", "unasked"):
        yield f"not saved: {error_text(message.problems()[message.sender])}"
    elif message.waiting and not live.will_download(message):
        cause = message.problems()[message.sender]
        yield f"not saved: {cause}; mend that, then run: /fetch {message.id[:8]}"
    elif not message.waiting:
        for name, error in message.problems().items():
            if brief and message.reasons[name] in ("key_changed", "old_key"):
                yield f"not sent to {name}"  # The next step is said once, elsewhere.
            else:
                yield str(error) if isinstance(error, TryLater) else error_text(error)


def workings(live: Live, message: Message, level: int) -> list[str]:
    """The steps of each envelope in which this process sealed or opened the message."""
    lines: list[str] = []
    for trace in live.news.traces(message.id):
        lines += explain.lines(trace, level, live.preferences.show_secrets)
    return lines
