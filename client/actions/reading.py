"""Handing over stored mail. A message is read once its reader has asked for the next."""

import math
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ecmsg.client.records import Message
from ecmsg.client.store import Transaction
from ecmsg.client.sync import chores, downloads, loop, posting
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import InvalidInput, TryLater

# Small enough that a page of the longest texts still fits in little memory.
_PAGE = 32
# An older page is read anew, since a message in it may have expired.
_PAGE_SECONDS = 0.5
# Each account's folder with the thread that is handing over its unread mail.
_turns: set[tuple[Path, int]] = set()


def current(uplink: Uplink) -> Transaction:
    chores.erase_expired(uplink.store)
    return uplink.store.read()


def find(
    tx: Transaction, typed_id: str, fits: Callable[[Message], bool], what: str, hint: str
) -> list[Message]:
    """The messages that fit, and whose id begins as typed."""
    prefix = typed_id.strip().lower()
    begun = tx.messages.with_id_prefix(prefix) if re.fullmatch("[0-9a-f]{4,32}", prefix) else []
    found = list(filter(fits, begun))
    if not found:
        raise InvalidInput(f"no {what} has the id {typed_id!r}", hint=hint, code="unknown_id")
    if len({message.id for message in found}) > 1:
        raise InvalidInput(f"several ids begin with {typed_id}", hint="give more of the id")
    return found


def mark_read(uplink: Uplink, messages: list[Message], seconds: float | None = None) -> None:
    if cursors := [message.cursor for message in messages if message.unread]:
        with uplink.store.write(durable=False, seconds=seconds) as tx:
            tx.messages.mark_read(cursors)


def fetch(uplink: Uplink, typed_id: str | None, folder: Path) -> list[Message]:
    loop.take_in(uplink)
    tx, hint = current(uplink), "`ecmsg fetch --all` downloads all that wait"
    if typed_id is None:
        waiting = tx.messages.waiting_files()
    else:
        waiting = find(tx, typed_id, lambda message: message.waiting, "waiting file", hint)
    for message in waiting:
        downloads.fetch(uplink, message, folder, None)
    loop.send_out(uplink, drained=False)
    return [uplink.store.read().messages.get(message.cursor) or message for message in waiting]


class Reader:
    def __init__(self, uplink: Uplink, after: int | None, folder: Path, max_size: int) -> None:
        self._uplink, self._store = uplink, uplink.store
        self._after, self._folder, self._max_size = after, folder, max_size
        self._handed_over = False
        self._own_files_tried = 0

    def receive(self, wait: float, follow: bool) -> Iterator[Message]:
        deadline, away = math.inf if follow else time.monotonic() + wait, None
        with closing(loop.rounds(self._uplink, deadline)) as rounds:
            for round_ in rounds:
                away = round_.away
                try:
                    if self._page(1):
                        with self._turn(math.inf if follow else None):
                            yield from self._stored(away is None, math.inf if follow else None)
                    if round_.settled and away is None:
                        self._fetch_own_files()
                        posting.flush(self._uplink)  # The receipts for files saved just now.
                except TryLater as error:
                    away = error
                if round_.settled and self._handed_over and not follow:
                    break
        if away and not follow:
            raise away

    @contextmanager
    def _turn(self, seconds: float | None) -> Iterator[None]:
        """One reader at a time has the unread mail. A thread need not wait for itself."""
        turn = self._store.folder, threading.get_ident()
        if self._after is not None or turn in _turns:
            yield
            return
        with self._store.locks.holding("reading", "reading this account's new mail", seconds):
            _turns.add(turn)
            try:
                yield
            finally:
                _turns.remove(turn)

    def _page(self, length: int) -> list[Message]:
        messages = self._store.read().messages
        if self._after is None:  # From the start, since a file offered again keeps its cursor.
            return messages.unread(None, 0, length)
        return messages.incoming(self._after, length)

    def _stored(self, online: bool, patience: float | None) -> Iterator[Message]:
        while not self._uplink.closing.is_set() and (page := self._page(_PAGE)):
            read, loaded = [], self._store.clock()
            try:
                for message in page:
                    if message.waiting and not online:
                        return  # Later mail waits too, so that order and cursors hold.
                    if ready := self._with_file(message):
                        self._handed_over = True
                        yield ready
                    read.append(message)
                    self._after = None if self._after is None else message.cursor
                    if self._store.clock() - loaded > _PAGE_SECONDS:
                        break
            finally:
                if not self._uplink.closing.is_set():
                    mark_read(self._uplink, read, patience)

    def _with_file(self, message: Message) -> Message | None:
        if not message.waiting:
            return message
        self._uplink.fetch(limit=0)  # A long download should not leave mail unacknowledged.
        downloads.fetch(self._uplink, message, self._folder, self._max_size)
        return self._store.read().messages.get(message.cursor)

    def _fetch_own_files(self) -> None:
        """What our other devices sent is saved here too, though it is not news."""
        for message in self._store.read().messages.waiting_files(self._own_files_tried):
            if message.outgoing:
                self._with_file(message)
                self._own_files_tried = message.cursor
