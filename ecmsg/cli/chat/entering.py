"""Carries out the lines that are entered on the screen, and shows what they answer."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Protocol

from ecmsg.cli.chat import commands, wording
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
from ecmsg.cli.chat.composer import Composer
from ecmsg.cli.chat.drafts import Drafts
from ecmsg.cli.chat.lines import StatusLine
from ecmsg.cli.chat.live import Live
from ecmsg.cli.chat.overview import Overview
from ecmsg.cli.chat.transcript import Transcript
from ecmsg.errors import EcmsgError

_ABOUT_A_MESSAGE = "/reply", "/edit", "/react", "/delete", "/forward", "/pin", "/unpin"


def is_about_a_message(line: str) -> bool:
    return any(word.lower() in _ABOUT_A_MESSAGE for word in line.split(maxsplit=1)[:1])


class Screen(Protocol):
    """The parts of the chat screen that an answer can change."""

    live: Live
    overview: Overview
    conversation: str | None
    transcript: Transcript
    composer: Composer
    drafts: Drafts
    status: StatusLine

    def switch_to(self, conversation: str | None) -> None: ...
    def show_sheet(self, sheet: Sheet | None) -> None: ...
    def go_to_account(self, handle: str) -> None: ...
    def copy_to_clipboard(self, text: str) -> None: ...
    def action_edit_draft(self) -> None: ...
    def action_help(self) -> None: ...
    def exit(self) -> None: ...


class Entering:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        # How many lines the worker threads have yet to answer.
        self.unfinished = 0
        # What worker threads hand back, to be run on the screen's own.
        self._results: deque[Callable[[], None]] = deque()

    def enter(self, line: str) -> None:
        screen = self._screen
        screen.status.clear()
        timed = bool(screen.overview.timer(screen.conversation))
        if wording.may_remember(line, timed):
            screen.composer.remember(line)
        place = Place(screen.live, screen.conversation, screen.transcript.picked)
        if not line.startswith("/") or is_about_a_message(line):
            screen.transcript.picked = None
        try:
            entry = commands.parse(line)
            if entry.command.runs == "at once":
                self._answer(place, entry.run(place))
            else:
                self.unfinished += 1
                jobs = screen.live.local if entry.command.runs == "aside" else screen.live.typed
                jobs.put(partial(self._carry_out, entry, place, line))
        except EcmsgError as error:
            self._refuse(place, line, error)

    def look_up(self, name: str) -> None:
        """Have the relay asked whether the opened conversation's person exists."""
        self._screen.live.lookups.put(partial(self._look_up, name))

    def show_results(self) -> bool:
        """Show what the worker threads have finished, and say whether there was anything."""
        if not self._results:
            return False
        while self._results:
            self._results.popleft()()
        return True

    # On a worker thread

    def _carry_out(self, entry: commands.Entry, place: Place, line: str) -> None:
        try:
            self._results.append(partial(self._answer, place, entry.run(place)))
        except EcmsgError as error:
            self._results.append(partial(self._refuse, place, line, error))
        self._results.append(self._finish)

    def _look_up(self, name: str) -> None:
        try:
            if name == self._screen.conversation:
                self._screen.live.look_up(name)
        except EcmsgError as error:
            # Any other trouble shows as the connection's state.
            if error.code == "unknown_recipient":
                self._results.append(partial(self._turn_back, name, error))

    # On the screen's thread

    def _finish(self) -> None:
        self.unfinished -= 1

    def _answer(self, place: Place, reply: Reply) -> None:
        screen, transcript = self._screen, self._screen.transcript
        match reply:
            case Say(passing=True):
                pass
            case Say(text):
                screen.show_sheet(None)
                screen.status.say(text)
            case Sheet():
                screen.show_sheet(reply)
                if reply.copied:
                    screen.copy_to_clipboard(reply.copied)
                    screen.status.say("Copied, if your terminal allows that.")
            case Switch(handle):
                screen.go_to_account(handle)
            case Queued() if place.conversation == screen.conversation:
                screen.show_sheet(None)
                # The user may have gone on to pick the next message.
                if transcript.listed or not transcript.picked:
                    transcript.close_listing()
                    transcript.follow()
            case Draft(text):
                screen.composer.put(text)
                screen.action_edit_draft()
            case Open(conversation):
                screen.switch_to(conversation)
            case Listing():
                transcript.show_listing(reply)
                screen.show_sheet(None)
            case "help":
                screen.action_help()
            case "quit":
                screen.exit()

    def _refuse(self, place: Place, line: str, error: EcmsgError) -> None:
        screen = self._screen
        screen.status.report(error)
        screen.drafts.give_back(place.conversation, line)
        if place.conversation == screen.conversation:
            screen.transcript.picked = place.picked

    def _turn_back(self, name: str, error: EcmsgError) -> None:
        screen = self._screen
        # Whatever is being written was meant for `name`, and must not land in another chat.
        if screen.conversation == name and not (screen.composer.text or screen.transcript.owners):
            screen.switch_to(None)
            screen.composer.put(f"/open {name}")
        screen.status.report(error)
