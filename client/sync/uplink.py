"""Give each thread a connection to the relay, dialled and logged in when it is first needed."""

import os
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from ecmsg import proxies
from ecmsg.client.models import ConnectionChanged
from ecmsg.client.store import Store
from ecmsg.client.sync.connection import RelayConnection
from ecmsg.client.sync.login import log_in
from ecmsg.client.sync.scrubber import Scrubber
from ecmsg.errors import EcmsgError, RelayAway
from ecmsg.protocol import calls
from ecmsg.protocol.address import Address
from ecmsg.proxies import Proxy
from ecmsg.trace import Trace

R = TypeVar("R")

# Logging in anew shows the relay our marker, which is how it notices a copy of this folder.
_LOGIN_LIFETIME = 600
# One batch can come again after a lost connection, but for ever would be a loop.
_MAX_REPEATS = 3
_JOIN_SECONDS = 0.3


class Stopper:
    """Lets one thread stop another that works in the background."""

    def __init__(self) -> None:
        self.stopped = False
        self.connection: RelayConnection | None = None

    def stop(self) -> None:
        self.stopped = True
        if self.connection:
            self.connection.interrupt()


class _ThreadState(threading.local):
    connection: RelayConnection | None = None
    stopper: Stopper | None = None
    # The first letter of the last batch, and how often it has come again.
    last_stored: tuple[calls.Letter | None, int] = None, 0


class Uplink:
    def __init__(
        self, store: Store, observer: Callable[[Trace], None] | None, proxy: str | None
    ) -> None:
        self.store, self.observer, self._given_proxy = store, observer, proxy
        self.tell, self.closing = store.locks.tell, store.locks.closing
        self.device = store.read().settings.device_id
        # The head of the account's record, as the relay last gave it.
        self.record_head = store.read().record.head
        # They get a moment to end before the store closes.
        self.background: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self._scrubber = Scrubber(store)
        self._thread = _ThreadState()
        self._connections: weakref.WeakSet[RelayConnection] = weakref.WeakSet()
        self._online: bool | None = None

    @property
    def proxy(self) -> Proxy | None:
        return self.proxy_to(Address.parse(self.store.read().settings.relay))

    def proxy_to(self, relay: Address) -> Proxy | None:
        setting = self.store.read().preferences.proxy
        return proxies.choose(relay.host, relay.port, self._given_proxy, setting)

    def report(self, traces: list[Trace]) -> None:
        while traces and self.observer:
            self.observer(traces.pop(0))

    def call(self, request: calls.Call[R]) -> R:
        return self._on_connection(lambda connection: connection.call(request))

    def fetch(self) -> tuple[RelayConnection, list[calls.Letter]]:
        """Acknowledge what was marked as stored, and get the next letters."""
        early: dict[RelayConnection, Callable[[], calls.Mail]] = {}

        def with_login(connection: RelayConnection) -> None:
            early[connection], connection.stock = (
                connection.start(calls.Fetch()),
                connection.start(calls.Restock()),
            )

        def fetch(connection: RelayConnection) -> tuple[RelayConnection, list[calls.Letter]]:
            mail = (
                early.get(connection) or connection.start(calls.Fetch(connection.unacknowledged))
            )()
            connection.unacknowledged, connection.has_letters_out = [], bool(mail.letters)
            self.record_head = mail.record
            return connection, mail.letters

        return self._on_connection(fetch, with_login)

    def stored(
        self, connection: RelayConnection, letters: list[calls.Letter], *, last: bool
    ) -> None:
        """Acknowledge these, which are safely on disk: with the next fetch, if there is one."""
        first, repeats = self._thread.last_stored
        repeats = repeats + 1 if first == letters[0] else 0
        self._thread.last_stored = letters[0], repeats
        positions, connection.has_letters_out = [letter.position for letter in letters], False
        if last:
            connection.acknowledging = connection.start(calls.Fetch(positions, limit=0))
        else:
            connection.unacknowledged = positions
        if repeats >= _MAX_REPEATS:
            raise RelayAway(
                "the relay keeps failing to delete fetched mail", hint="try again later"
            )

    def await_acknowledgement(self) -> None:
        if (connection := self._thread.connection) and connection.process == os.getpid():
            reply, connection.acknowledging = connection.acknowledging, None
            positions, connection.unacknowledged = connection.unacknowledged, []
            # Mail that was not deleted comes again, and is known as a repeat.
            with suppress(RelayAway):
                if reply:
                    reply()
                if positions:
                    connection.call(calls.Fetch(positions, limit=0))

    def connection(self) -> RelayConnection:
        """Return this thread's present connection, or a new one."""
        return self._on_connection(lambda connection: connection)

    def work_in_background(self, stopper: Stopper) -> None:
        """Let `stopper` stop this thread, and report nothing of its connection."""
        self._thread.stopper = stopper

    @property
    def is_stopping(self) -> bool:
        return self.closing.is_set() or bool(self._thread.stopper and self._thread.stopper.stopped)

    def check_running(self) -> None:
        if self.is_stopping:
            closing = self.closing.is_set()
            raise RelayAway("the account is closing" if closing else "the transfer was stopped")

    def hang_up(self) -> None:
        """Close this thread's connection."""
        connection, self._thread.connection = self._thread.connection, None
        if connection:
            connection.close()

    def interrupt(self) -> None:
        """Cut every thread's connection."""
        for connection in list(self._connections):
            connection.interrupt()

    def close(self) -> None:
        self.closing.set()
        self.interrupt()
        # Dialling a silent host cannot be interrupted. Such a thread finds the store closed.
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in list(self.background):
            thread.join(max(0, deadline - time.monotonic()))
        self.hang_up()
        self._scrubber.finish()
        self.store.close()

    def _on_connection(
        self,
        use: Callable[[RelayConnection], R],
        with_login: Callable[[RelayConnection], None] = lambda connection: None,
    ) -> R:
        connection = self._thread.connection
        # Letters can be acknowledged only on the connection that fetched them, however old.
        is_needed = connection and (connection.has_letters_out or connection.unacknowledged)
        fresh = connection and (is_needed or time.monotonic() - connection.opened < _LOGIN_LIFETIME)
        if connection and fresh and connection.process == os.getpid():
            try:
                return use(connection)
            except RelayAway:
                pass  # It may only have gone stale, and every call can be repeated.
        self.hang_up()
        self.check_running()
        try:
            connection = self._thread.connection = self._connect(with_login)
            self._note_state(None)
            return use(connection)
        except RelayAway as error:
            self.hang_up()
            self._note_state(error)
            raise

    def _note_state(self, error: EcmsgError | None) -> None:
        if self._online != (error is None) and not (self.closing.is_set() or self._thread.stopper):
            self._online = error is None
            self.tell(ConnectionChanged(error))

    def _enter(self, connection: RelayConnection, behind: Callable[[], None]) -> None:
        log_in(self.store, connection, self.store.read().settings.invite, behind)

    def _connect(self, with_login: Callable[[RelayConnection], None]) -> RelayConnection:
        settings = self.store.read().settings
        connection = RelayConnection(Address.parse(settings.relay), self.proxy)
        self._connections.add(connection)
        if self._thread.stopper:
            self._thread.stopper.connection = connection
        try:
            self.check_running()
            self._enter(connection, lambda: with_login(connection))
        except BaseException:
            connection.close()
            raise
        return connection
