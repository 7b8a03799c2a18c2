"""An account that is kept online, with the threads that spare a front end from waiting."""

import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ecmsg.cli.chat.accounts import Accounts
from ecmsg.cli.chat.news import News
from ecmsg.client import Account, ConnectionChanged, Message, Warned
from ecmsg.defaults import timeout
from ecmsg.errors import EcmsgError, TryLater
from ecmsg.readable import explained

POLL_SECONDS = 0.1
_RETRY_SECONDS = 3
_JOIN_SECONDS = 3
_HANGUP_STATUS = 129
_PASSING = (None, "downloading", "offered_again", "stalled")

Job = Callable[[], None]


@contextmanager
def os_errors_explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise explained(error) from None


@dataclass(frozen=True, slots=True)
class Preferences:
    out: Path | None = None
    explain: int = 0
    show_secrets: bool = False
    bell: bool = False
    on_terminal: bool = False


class Live:
    """Takes over `account`, and closes it at the end of the `with` block."""

    def __init__(
        self,
        account: Account,
        news: News,
        preferences: Preferences,
        accounts: Accounts | None = None,
    ) -> None:
        self.account = account
        self.accounts = accounts or Accounts({}, None)
        self.news = news
        self.preferences = preferences
        # What the user typed runs in order. Nothing that was typed waits for a look-up.
        self.typed: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self.lookups: queue.SimpleQueue[Job] = queue.SimpleQueue()
        # What only needs the store, but may have to wait for it.
        self.local: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self._fetches: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self._stop = threading.Event()
        tasks: dict[str, Job] = {
            "online": self._stay_online,
            "fetches": lambda: self._work(self._fetches),
            "typed": lambda: self._work(self.typed),
            "lookups": lambda: self._work(self.lookups),
            "local": lambda: self._work(self.local),
            "terminal": self._watch_terminal,
        }
        self._threads = [threading.Thread(None, task, n, daemon=True) for n, task in tasks.items()]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        self.account.interrupt()
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        # Dialling a silent host cannot be interrupted. The store survives an exit without `close`.
        if not any(thread.is_alive() for thread in self._threads):
            self.account.close()

    @property
    def hung_up(self) -> bool:
        """Whether the terminal is gone. No signal need say so."""
        return self.preferences.on_terminal and not os.isatty(0)

    def message(self, cursor: int) -> Message | None:
        found = self.account.history(through=cursor, limit=1)
        return next((message for message in found if message.cursor == cursor), None)

    def ask_for(self, message: Message) -> None:
        """Download this file, whatever its size and whatever stopped it before."""

        def fetch() -> None:
            try:
                with os_errors_explained():
                    self.account.fetch(message.id, out=self.preferences.out)
            except EcmsgError as error:
                self.news.hear(Warned("file_not_saved", f"{message.name} is not saved: {error}"))

        self._fetches.put(fetch)

    def will_download(self, message: Message) -> bool:
        """Whether the message's file is to be expected without the user's help."""
        return message.waiting and message.reasons.get(message.sender) in _PASSING

    def queued(self) -> list[Message]:
        return [message for message in self.account.outbox() if message.status == "queued"]

    def look_up(self, conversation: str) -> None:
        """Catch a typo, or a changed key, before anything is written. Offline it passes."""
        if conversation[0] != "+" and conversation != self.account.name:
            with suppress(TryLater):
                self.account.contact(conversation)

    def finish_texts(self) -> None:
        """Give what was entered last a moment to leave. Transfers resume another time."""
        done = threading.Event()
        self.typed.put(done.set)
        done.wait(_JOIN_SECONDS)
        self._wait_while(lambda: any(m.kind == "text" for m in self._leaving()), _JOIN_SECONDS)

    def finish_transfers(self) -> None:
        """Return when all that can be sent or downloaded has been."""
        try:
            self.account.sync()
        except EcmsgError as error:
            self.news.hear(ConnectionChanged(error))
        fetched = threading.Event()
        self._fetches.put(fetched.set)
        self._wait_while(
            lambda: bool(not fetched.is_set() or self._leaving() or self._downloadable()), timeout()
        )

    def _leaving(self) -> list[Message]:
        return [message for message in self.queued() if not message.reasons]

    def _downloadable(self) -> list[Message]:
        return list(filter(self.will_download, self.account.waiting_files()))

    def _wait_while(self, busy: Callable[[], bool], patience: float) -> None:
        """Gives up when the relay is away, or nothing has been heard for `patience` seconds."""
        heard, since = self.news.count, time.monotonic()
        while busy() and not self.news.outage and time.monotonic() - since < patience:
            time.sleep(POLL_SECONDS / 4)
            if heard != self.news.count:
                heard, since = self.news.count, time.monotonic()

    def _work(self, jobs: queue.SimpleQueue[Job]) -> None:
        while not (self._stop.is_set() and jobs.empty()):
            try:
                job = jobs.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            job()

    def _watch_terminal(self) -> None:
        while self.preferences.on_terminal and not self._stop.wait(POLL_SECONDS):
            if self.hung_up:
                self.finish_texts()
                os._exit(_HANGUP_STATUS)  # The front end may be stuck in writing to it.

    def _stay_online(self) -> None:
        """The account outlasts an absent relay by itself, but not a refusal or a wrong pin."""
        failed = False
        while not self._stop.wait(_RETRY_SECONDS if failed else 0):
            try:
                with os_errors_explained():
                    if failed:
                        self.account.sync()
                        self.news.hear(ConnectionChanged(None))
                    self.account.stay_online(self._stop, download=True, out=self.preferences.out)
            except EcmsgError as error:
                failed = True
                if not self._stop.is_set():
                    self.news.hear(ConnectionChanged(error))
