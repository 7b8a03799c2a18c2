"""The table of slash commands, and the one way in which an entered line is carried out."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass, field

from ecmsg.cli.chat import message_commands as messages
from ecmsg.cli.chat import people_commands as people
from ecmsg.cli.chat.live import os_errors_explained
from ecmsg.cli.chat.requests import Place, Reply
from ecmsg.errors import InvalidInput


@dataclass(frozen=True, slots=True)
class Command:
    usage: str
    summary: str
    handler: Callable[[Place, str], Reply]
    # Whether it only changes the view, and so need not wait its turn behind the relay.
    instant: bool = False


_TABLE = (
    Command("/open NAME", "Talk to a person, or to a +group", people.open_conversation, True),
    Command("/file PATH", "Send a file or a folder", messages.file),
    Command("/search TEXT", "Find messages in every conversation", messages.search, True),
    Command("/explain [N]", "Show how a message was sealed or opened", messages.explain_message),
    Command("/info [N]", "Show a message with each recipient's status", messages.info),
    Command("/timer [DURATION]", "Make messages disappear: 1h, 7d or off", messages.timer),
    Command("/verify [NAME] [NUMBER]", "Show the safety number, or check one", people.verify),
    Command("/trust [NAME] [NUMBER]", "Accept a changed key", people.trust),
    Command("/block [NAME]", "Drop a sender's messages", people.block),
    Command("/unblock [NAME]", "Accept them again", people.unblock),
    Command("/group [ACTION]", "create, add, remove, admin, leave or list", people.group),
    Command("/fetch [ID]", "Download files that were left waiting", messages.fetch),
    Command("/retry [ID]", "Send failed messages again", messages.retry),
    Command("/cancel [ID]", "Give up the latest queued message", messages.cancel),
    Command("/outbox", "List what is not delivered yet", messages.outbox),
    Command("/read", "Mark this whole conversation read", messages.read),
    Command("/list", "List conversations", people.conversations),
    Command("/contacts", "List contacts, with curve and trust", people.contacts),
    Command("/users", "List who is on the relay", people.users),
    Command("/help", "List commands and keys", lambda place, typed: "help", True),
    Command("/quit", "Leave", lambda place, typed: "quit", True),
)
COMMANDS = {command.usage.split()[0]: command for command in _TABLE}
_SEND = Command("TEXT", "Send a message", messages.send_text)


def help_lines() -> list[str]:
    return [
        *(f"{command.usage:<25}{command.summary}" for command in _TABLE),
        f"{'//TEXT':<25}Send a text that starts with a slash",
    ]


@dataclass(frozen=True, slots=True)
class Entry:
    command: Command
    argument: str = field(repr=False)

    def run(self, place: Place) -> Reply:
        with os_errors_explained():
            return self.command.handler(place, self.argument)


def parse(line: str) -> Entry:
    if not line.startswith("/") or line.startswith("//"):
        return Entry(_SEND, line.removeprefix("/"))
    name, *rest = line.split(maxsplit=1)
    command, argument = COMMANDS.get(name.lower()), "".join(rest).strip()
    if command is None:
        close = difflib.get_close_matches(name[:40].lower(), COMMANDS, n=1)
        advice = f"did you mean {close[0]}?" if close else "/help lists them."
        hint = f"{advice} To send it as text, start with //"
        raise InvalidInput(f"there is no command {name[:40]}", hint=hint)
    wanted = command.usage.partition(" ")[2]
    if (argument and not wanted) or (not argument and wanted[:1].isalpha()):
        problem = "takes nothing after it" if argument else f"needs a {wanted}"
        raise InvalidInput(f"{name} {problem}", hint=f"write it as: {command.usage}")
    return Entry(command, argument)
