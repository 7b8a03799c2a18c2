"""What Tab offers: commands, names and paths."""

import os
from dataclasses import dataclass

from ecmsg.cli.chat.commands import COMMANDS
from ecmsg.cli.chat.message_commands import expand_home
from ecmsg.cli.chat.people_commands import GROUP_ACTIONS
from ecmsg.cli.shared.output import visible
from ecmsg.client import Account

_TAKE_A_NAME = ("/open", "/verify", "/trust", "/block", "/unblock", "/group")
_DURATIONS = ("off", "5m", "1h", "1d", "7d")


@dataclass(frozen=True, slots=True)
class Completion:
    """Each choice may follow `kept`, in place of the rest of the line."""

    kept: str
    choices: list[str]


def complete(account: Account, line: str) -> Completion:
    name, space, argument = line.partition(" ")
    if name == "/file" and space:
        folder, slash, start = argument.rpartition("/")
        return Completion(line.removesuffix(start), _entries(folder + slash, start))
    word = line.rpartition(" ")[2]
    offered: list[str] = []
    if line.startswith("/") and not space:
        offered = [key + " " * (key != command.usage) for key, command in COMMANDS.items()]
    elif name == "/timer":
        offered = list(_DURATIONS)
    elif name == "/group" and " " not in argument:
        offered = [f"{action} " for action in GROUP_ACTIONS]
    elif name in _TAKE_A_NAME or (word and not line.startswith("/")):
        offered = [contact.name for contact in account.contacts()]
        if name in ("/open", "/group"):
            offered += [f"+{group.name}" for group in account.groups()]
    start = word.lower()
    choices = [each for each in offered if each.startswith((start, f"+{start}"))]
    return Completion(line.removesuffix(word), choices)


def _entries(folder: str, start: str) -> list[str]:
    try:
        with os.scandir(expand_home(folder) or ".") as entries:
            return sorted(
                entry.name + "/" * entry.is_dir()
                for entry in entries
                if entry.name.startswith(start)
                and (start or not entry.name.startswith("."))
                # A downloaded file's name was chosen by its sender.
                and visible(entry.name) == entry.name
            )
    except (OSError, ValueError):
        return []
