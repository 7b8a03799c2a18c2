"""The line mode, for screen readers and pipes: mail on stdout, everything else on stderr."""

import threading
from contextlib import nullcontext

from ecmsg.cli.chat import commands, completion, editor, wording
from ecmsg.cli.chat.announcer import Announcer
from ecmsg.cli.chat.command_types import (
    Draft,
    Listing,
    Open,
    Place,
    Queued,
    Reply,
    Say,
    Sheet,
    Switch,
)
from ecmsg.cli.chat.live import POLL_SECONDS, Live
from ecmsg.cli.chat.overview import Overview
from ecmsg.cli.chat.people_commands import await_group
from ecmsg.cli.chat.terminal import Terminal
from ecmsg.cli.shared import output, render
from ecmsg.client import Message
from ecmsg.errors import EcmsgError, InvalidInput, TryLater

_RECENT = 10
_MOST_LISTED = 100


class LineChat:
    def __init__(self, live: Live) -> None:
        self._live = live
        self._conversation: str | None = None
        self._terminal = Terminal(
            lambda line: completion.complete(live.account, self._conversation, line)
        )
        self._announcer = Announcer(live, self._terminal, lambda: self._conversation)
        self._announcing = threading.Lock()
        self._done = threading.Event()
        self._broken: EcmsgError | OSError | None = None
        self._sent: set[int] = set()
        self._refusals: list[EcmsgError] = []
        # The account to go on with, if that is why it has ended.
        self.switch: Switch | None = None

    def run(self, conversation: str | None) -> int:
        """The exit status, which tells a script whether every line went."""
        if conversation:
            self._open(conversation)
        elif self._terminal.interactive:
            output.note("Open a conversation with /open NAME. /help lists the commands.")
        if self._terminal.interactive and self._live.account.needs_way_back():
            output.note(wording.RECOVERY_REMINDER)
        announcing = threading.Thread(target=self._announce, name="announce", daemon=True)
        announcing.start()
        try:
            self._converse()
            self._live.finish_transfers()
        finally:
            self._done.set()
            announcing.join()
        if self._broken:
            raise self._broken
        self._announcer.catch_up()
        return self._exit_status()

    def _announce(self) -> None:
        seen = None
        try:
            while not self._done.wait(POLL_SECONDS):
                state = self._live.account.revision(), self._live.news.count
                if state != seen:
                    seen = state
                    with self._announcing:
                        self._announcer.catch_up()
        except (EcmsgError, OSError) as error:
            self._broken = error
            if isinstance(error, EcmsgError):  # Or nobody would know until the next line.
                self._refuse(error)

    def _converse(self) -> None:
        for line in self._terminal.lines(self._prompt, self._may_remember, self._refuse):
            if self._broken:
                return
            try:
                words = line.lower().split()
                if words[:1] == ["/open"]:
                    self._conversation = None  # After a typo, no line may go to the wrong person.
                    if len(words) == 2:
                        await_group(self._live.account, words[1])
                reply = commands.parse(line).run(Place(self._live, self._conversation))
                if reply == "quit":
                    return
                if isinstance(reply, Switch):
                    if self._terminal.interactive:
                        self.switch = reply
                        return
                    self._conversation = None  # No further line may go from the wrong account.
                    hint = f"run: ecmsg --as {reply.handle} chat"
                    raise InvalidInput("a chat in a pipe stays with its account", hint=hint)
                self._answer(reply)
            except EcmsgError as error:
                self._refuse(error)

    def _refuse(self, error: EcmsgError) -> None:
        self._refusals.append(error)
        with self._terminal.printing():
            output.note(f"error: {wording.error_text(error)}")

    def _prompt(self) -> str:
        return f"{self._conversation or ''}> "

    def _may_remember(self, line: str) -> bool:
        conversations = self._live.account.conversations()
        timed = any(c.timer for c in conversations if c.name == self._conversation)
        return wording.may_remember(line, timed)

    def _answer(self, reply: Reply) -> None:
        match reply:
            case Say(text):
                self._show([text])
            case Sheet():  # Without the QR code, which a screen reader would spell out.
                with output.showing_once(reply.revoke) if reply.revoke else nullcontext():
                    self._show([f"{reply.title}:", *reply.lines])
            case Queued(messages):
                with self._announcing:
                    for message in messages:
                        self._sent.add(message.cursor)
                        self._announcer.watch(message)
                self._live.news.touch()
            case Draft(text):
                self._send_from_editor(text)
            case Open(conversation):
                self._open(conversation)
            case Listing():
                listed = list(reply.messages[-_MOST_LISTED:])
                self._show_messages(listed, reply.if_none, reply.with_ids)
            case "help":
                self._show(commands.help_lines())

    def _send_from_editor(self, draft: str) -> None:
        """Send what the user saves, since a line here cannot hold it for another look."""
        to = Place(self._live, self._conversation).here
        if not self._terminal.interactive:
            raise InvalidInput("/editor needs a terminal", hint="pipe the text to: ecmsg send NAME")
        with self._announcing:  # No mail is printed over the editor.
            text = editor.written(draft)
        if text and text.strip():
            self._answer(Queued([self._live.account.send(to, text, flush=False)]))
        else:
            self._show(["Nothing was saved, so nothing is sent."])

    def _open(self, conversation: str) -> None:
        self._live.look_up(conversation)
        self._conversation = conversation
        if self._terminal.interactive:
            recent = self._live.account.history(conversation, limit=_RECENT, changes=False)
            self._show_messages([message for message in recent if not message.unread], "")
            closed = Overview.of(self._live.account).why_closed(conversation)
            self._show([f"{closed or f'Writing to {conversation}'}. /help lists the commands."])

    def _show(self, lines: list[str]) -> None:
        with self._terminal.printing():
            for line in lines:
                output.show(line)

    def _show_messages(self, messages: list[Message], if_none: str, with_ids: bool = False) -> None:
        with self._terminal.printing():
            for message in messages:
                render.show_message(message, as_json=False, with_id=with_ids)
            if if_none and not messages:
                output.note(if_none)

    def _exit_status(self) -> int:
        errors = [] if self._terminal.interactive else list(self._refusals)
        for message in self._live.account.outbox():
            if message.cursor in self._sent:
                errors += [e for e in message.problems().values() if e.code != "cancelled"]
                if message.status == "queued":
                    errors.append(self._live.news.outage or TryLater("it is queued"))
        # A changed key matters most, and what merely has to wait matters least.
        statuses = {error.exit_code for error in errors}
        return next((status for status in (3, 1, TryLater.exit_code) if status in statuses), 0)
