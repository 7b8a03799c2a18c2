"""What Tab offers: commands, names and paths."""

import os
import re
from dataclasses import dataclass

from ecmsg.cli.chat.commands import COMMANDS
from ecmsg.cli.chat.message_commands import expand_home
from ecmsg.cli.chat.people_commands import GROUP_ACTIONS
from ecmsg.cli.shared.output import visible
from ecmsg.client import Account

_TAKE_A_NAME = ("/open", "/forward", "/verify", "/trust", "/block", "/unblock", "/group")
_CHOICES = {
    "/timer": ("off", "5m", "1h", "1d", "7d"),
    "/expire": ("5m ", "1h ", "1d "),
    "/mute": ("1h", "8h", "1d", "7d"),
    "/react": ("👍", "🎉", "😂", "👀", "🙏", "✅", "😢", "off"),
    "/invites": ("revoke ",),
    "/shares": ("revoke ",),
    "/request": ("100M", "1G", "10G"),
    "/requests": ("revoke ",),
    "/config": ("read-receipts ", "notify ", "proxy ", "out "),
    "/group": tuple(f"{action} " for action in GROUP_ACTIONS),
}


@dataclass(frozen=True, slots=True)
class Completion:
    """Each choice may follow `kept`, in place of the rest of the line."""

    kept: str
    choices: list[str]


def complete(account: Account, conversation: str | None, line: str) -> Completion:
    name, space, argument = line.partition(" ")
    if name in ("/file", "/share") and space:
        folder, slash, start = argument.rpartition("/")
        return Completion(line.removesuffix(start), _entries(folder + slash, start))
    word = re.split(r"\s", line[-200:])[-1]
    offered: list[str] = []
    if line.startswith("/") and not space:
        offered = [key + " " * (key != command.usage) for key, command in COMMANDS.items()]
    elif word.startswith("@"):
        members = [g.members for g in account.groups() if f"+{g.name}" == conversation]
        names = members[0] if members else [contact.name for contact in account.contacts()]
        offered = [f"@{each} " for each in names if each != account.name]
    elif name in _CHOICES and " " not in argument:
        offered = list(_CHOICES[name])
    elif name in _TAKE_A_NAME or (word and not line.startswith("/")):
        offered = [contact.name for contact in account.contacts()]
        if name in ("/open", "/forward", "/group"):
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
