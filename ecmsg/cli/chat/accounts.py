"""The home's other accounts, which stay online behind the chat so that their mail is seen."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ecmsg.client import Account, ConnectionChanged, Conversation, Event
from ecmsg.errors import EcmsgError, WrongPassphrase

_RETRY_SECONDS = 10
_JOIN_SECONDS = 1


class OtherAccount:
    """It takes in mail on a thread of its own. It saves no files, and marks nothing read."""

    def __init__(self, handle: str) -> None:
        self.handle = handle
        # None until it is open.
        self.account: Account | None = None
        # Why its count may be short, in a word.
        self.trouble = ""

    def conversations(self) -> list[Conversation]:
        with suppress(EcmsgError):
            return self.account.conversations() if self.account else []
        return []

    def stay_online(self, options: dict[str, Any], stop: threading.Event) -> None:
        try:
            try:
                self.account = Account.open(self.handle, listener=self._hear, **options)
            except WrongPassphrase:  # It was another account's. The keyring may have this one's.
                options = options | {"passphrase": None}
                self.account = Account.open(self.handle, listener=self._hear, **options)
        except EcmsgError as error:
            self.trouble = "locked" if isinstance(error, WrongPassphrase) else "unreadable"
            return
        with self.account:
            while not stop.is_set():
                try:
                    self.account.stay_online(stop)
                except (EcmsgError, OSError):
                    self.trouble = "refused"
                    stop.wait(_RETRY_SECONDS)

    def _hear(self, event: Event) -> None:
        if isinstance(event, ConnectionChanged):
            self.trouble = "offline" if event.error else ""


class Accounts:
    """The home, and the passphrases that the user has given for it so far."""

    def __init__(self, options: dict[str, Any], given_passphrase: str | None) -> None:
        self._options, self._given = options, given_passphrase
        self._passphrases: dict[str, str | None] = {}
        self.others: list[OtherAccount] = []

    def options_for(self, handle: str) -> dict[str, Any]:
        return self._options | {"passphrase": self._passphrases.get(handle, self._given)}

    def open(self, handle: str | None, passphrase: str | None, **hooks: Any) -> Account:
        passphrase = self._passphrases.get(handle or "", passphrase)
        account = Account.open(handle, passphrase=passphrase, **self._options, **hooks)
        self._passphrases[account.handle] = passphrase
        return account

    def handles(self) -> list[str]:
        return [entry.handle for entry in Account.entries(self._options.get("home"))]

    @contextmanager
    def online_behind(self, shown: Account) -> Iterator[None]:
        """Keep every account but `shown` online during the block."""
        stop, threads = threading.Event(), []
        self.others = [OtherAccount(each) for each in self.handles() if each != shown.handle]
        for other in self.others:
            arguments = self.options_for(other.handle), stop
            threads.append(threading.Thread(target=other.stay_online, args=arguments, daemon=True))
            threads[-1].start()
        try:
            yield
        finally:
            stop.set()
            deadline = time.monotonic() + _JOIN_SECONDS
            for thread in threads:
                thread.join(max(0, deadline - time.monotonic()))
