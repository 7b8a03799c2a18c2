"""Run a command for every account of the home, so that none has to wait for another."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import click

from ecmsg.cli.shared import outcomes, output
from ecmsg.cli.shared.given_secrets import with_given_passphrase
from ecmsg.cli.shared.opening import chosen, with_typed_passphrase
from ecmsg.cli.shared.watching import Watching
from ecmsg.client import Account
from ecmsg.errors import EcmsgError, WrongPassphrase
from ecmsg.readable import explaining_os_errors

# Each account has this long before the next begins, so that as a rule they print in order.
_HEAD_START_SECONDS = 0.5
_STOPPING_SECONDS = 2

all_option = click.option("--all", "every", is_flag=True, help="For every account in this home.")


@dataclass
class EveryAccount:
    """`work` runs on a thread for each account. One that fails is reported, and stops no other."""

    work: Callable[[Account, Watching], None]
    as_json: bool
    watch: Callable[[], Watching] = Watching
    # Set on Ctrl-C, for work that would otherwise go on.
    stop: threading.Event = field(default_factory=threading.Event)
    _threads: list[threading.Thread] = field(default_factory=list)
    _errors: list[EcmsgError] = field(default_factory=list)

    def run(self) -> int:
        """Return the exit status of the account that fared worst."""
        entries = Account.entries(chosen().home)
        if not entries:
            Account.open(**chosen().options)  # It says how to make one.
        try:
            for entry in sorted(entries, key=lambda entry: entry.locked):
                self._start(entry.handle)
            for thread in self._threads:
                thread.join()
        finally:
            self.stop.set()
            deadline = time.monotonic() + _STOPPING_SECONDS
            for thread in self._threads:
                thread.join(max(0, deadline - time.monotonic()))
        return max(self._errors, key=outcomes.gravity).exit_code if self._errors else 0

    def _start(self, handle: str) -> None:
        watching = self.watch()
        try:
            account = _open(handle, watching)
        except EcmsgError as error:
            self._report(handle, error)
            return
        arguments = click.get_current_context(), account, watching
        self._threads.append(threading.Thread(target=self._work_on, args=arguments, daemon=True))
        self._threads[-1].start()
        self._threads[-1].join(_HEAD_START_SECONDS)

    def _work_on(self, context: click.Context, account: Account, watching: Watching) -> None:
        try:
            with explaining_os_errors(), context.scope(cleanup=False), watching, account:
                self.work(account, watching)
        except EcmsgError as error:
            self._report(account.handle, error)
        except Exception as fault:  # The thread prints it, and the exit status must show it.
            self._errors.append(EcmsgError(str(fault)))
            raise

    def _report(self, handle: str, error: EcmsgError) -> None:
        self._errors.append(error)
        output.report(error, as_json=self.as_json, account=handle)


def _open(handle: str, watching: Watching) -> Account:
    """Open it with the passphrase that was given. If that is another's, do as if none was."""

    def attempt(passphrase: str | None) -> Account:
        return Account.open(handle, passphrase=passphrase, **chosen().options, **watching.hooks)

    try:
        return with_given_passphrase(attempt, chosen().passphrase_file)
    except WrongPassphrase as error:
        if error.code == "wrong_passphrase":
            with suppress(WrongPassphrase):
                return attempt(None)
        if not output.can_prompt():
            raise
    return with_typed_passphrase(attempt, f"Passphrase of {handle}")
