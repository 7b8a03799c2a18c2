"""The table of slash commands, and the one way in which an entered line is carried out."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from ecmsg.cli.chat import change_commands as changes
from ecmsg.cli.chat import history_commands as past
from ecmsg.cli.chat import invite_commands as inviting
from ecmsg.cli.chat import message_commands as messages
from ecmsg.cli.chat import people_commands as people
from ecmsg.cli.chat import request_commands as asking
from ecmsg.cli.chat import share_commands as sharing
from ecmsg.cli.chat.command_types import Draft, Place, Reply
from ecmsg.cli.chat.live import os_errors_explained
from ecmsg.cli.shared import output
from ecmsg.errors import InvalidInput


@dataclass(frozen=True, slots=True)
class Command:
    usage: str
    summary: str
    handler: Callable[[Place, str], Reply]
    # What only changes the view, or only reads, need not wait its turn behind the relay.
    runs: Literal["at once", "aside", "in turn"] = "in turn"


_TABLE = (
    Command("/open NAME", "Talk to a person, or to a +group", people.open_conversation, "at once"),
    Command("/file PATH [CAPTION]", "Send a file or a folder; also --exclude X", messages.file),
    Command("/reply TEXT", "Answer the picked or the latest message", changes.reply),
    Command("/edit TEXT", "Replace your picked or latest text", changes.edit),
    Command("/react EMOJI", "React to a message: 👍, +1, :tada: or off", changes.react),
    Command("/delete [--local]", "Withdraw your message, or erase any here", changes.delete),
    Command("/forward NAME", "Pass the picked or the latest message on", past.forward),
    Command("/pin [^N|ID]", "Pin the picked or latest message for everybody", changes.pin),
    Command("/unpin [^N|ID]", "Unpin the picked or the latest pinned message", changes.unpin),
    Command("/pins", "List this conversation's pinned messages", past.pins, "aside"),
    Command("/expire DURATION TEXT", "Send one text that disappears", messages.expire),
    Command("/editor [TEXT]", "Write in $EDITOR", lambda place, typed: Draft(typed), "at once"),
    Command("/search WORDS", "Find messages; also from:NAME, since:3d", past.search, "aside"),
    Command("/find WORDS", "Search this conversation only", past.find, "aside"),
    Command("/files [WORDS]", "List this conversation's files", past.files, "aside"),
    Command("/mentions", "List the messages that mention you", past.mentions, "aside"),
    Command("/export DIR", "Write this conversation as a web page", past.export),
    Command("/backfill NAME", "Give them the past; also --since 30d, --files", past.backfill),
    Command("/explain [N]", "Show how a message was sealed or opened", messages.explain_message),
    Command("/info [N]", "Show a message with each recipient's status", messages.info),
    Command("/timer [DURATION]", "Make messages disappear: 1h, 7d or off", messages.timer),
    Command("/mute [DURATION]", "Only mentions notify you here", changes.mute),
    Command("/unmute", "Have them again", changes.unmute),
    Command("/forget [yes]", "Erase this conversation on your devices", changes.forget),
    Command("/verify [NAME] [NUMBER]", "Show the safety number, or check one", people.verify),
    Command("/trust [NAME] [NUMBER]", "Accept a changed key", people.trust),
    Command("/accept [NAME]", "Stop treating a guest or a group as a stranger", people.accept),
    Command("/block [NAME]", "Drop a sender's messages", people.block),
    Command("/unblock [NAME]", "Accept them again", people.unblock),
    Command("/group [ACTION]", "create, add, remove, admin, rename, leave or list", people.group),
    Command("/invite [NAME...]", "Bring people in, to this group if one is open", inviting.invite),
    Command("/invites [revoke ID]", "List your unused invitations, or end one", inviting.invites),
    Command("/join CODE", "Use an invitation", inviting.join),
    Command(
        "/account [NAME]", "List this home's accounts, or go to one", inviting.account, "at once"
    ),
    Command("/share PATH", "Get a line with which anybody can fetch a file", sharing.share),
    Command("/shares [revoke ID]", "List your shares, or delete one", sharing.shares),
    Command("/request [SIZE]", "Get a line with which anybody can send you files", asking.request),
    Command("/requests [revoke ID]", "List your requests, or end one", asking.requests),
    Command("/fetch [ID]", "Download files that were left waiting", messages.fetch),
    Command("/retry [ID]", "Send failed messages again", messages.retry),
    Command("/cancel [ID]", "Give up the latest queued message", messages.cancel),
    Command("/outbox", "List what is not delivered yet", messages.outbox),
    Command("/read", "Mark this whole conversation read", messages.read),
    Command("/list", "List conversations", people.conversations),
    Command("/contacts", "List contacts, with curve and trust", people.contacts),
    Command("/users", "List who is on the relay", people.users),
    Command("/config [NAME] [VALUE]", "Show or change a setting", changes.config),
    Command("/recovery-code", "Show the way back, if this device is lost", past.recovery_code),
    Command("/help", "List commands and keys", lambda place, typed: "help", "at once"),
    Command("/quit", "Leave", lambda place, typed: "quit", "at once"),
)
COMMANDS = {command.usage.split()[0]: command for command in _TABLE}
_SEND = Command("TEXT", "Send a message", messages.send_text)


def help_lines() -> list[str]:
    return [
        *(f"{command.usage:<25}{command.summary}" for command in _TABLE),
        f"{'//TEXT':<25}Send a text that starts with a slash",
        "After a command on a message, such as /reply, ^N is the Nth from the end.",
    ]


@dataclass(frozen=True, slots=True)
class Entry:
    command: Command
    argument: str = field(repr=False)

    def run(self, place: Place) -> Reply:
        with os_errors_explained():
            return self.command.handler(place, self.argument)


def parse(line: str) -> Entry:
    """Code often starts with slashes. It goes as it is if it has several lines, or starts `// `."""
    name, *rest = re.split(r"\s", line, maxsplit=1)
    command, argument = COMMANDS.get(name.lower()), "".join(rest)
    if not line.startswith("/") or (command is None and "\n" in line):
        return Entry(_SEND, line)
    if line.startswith("//"):
        return Entry(_SEND, line[1:] if line[2:3].isalnum() else line)
    if command is None:
        close = output.likeliest(name.lower(), COMMANDS)
        advice = f"did you mean {close}?" if close else "/help lists them."
        if messages.paths_in(line)[0]:
            advice = "to send that file, put /file before it."
        hint = f"{advice} To send it as text, start with //"
        raise InvalidInput(f"there is no command {name[:40]}", hint=hint)
    argument = (
        argument if command.usage.endswith(" TEXT") and argument.strip() else argument.strip()
    )
    wanted = command.usage.partition(" ")[2]
    if (argument and not wanted) or (not argument and wanted[:1].isalpha()):
        problem = "takes nothing after it" if argument else f"needs its {wanted.split()[0]}"
        raise InvalidInput(f"{name} {problem}", hint=f"write it as: {command.usage}")
    return Entry(command, argument)
