"""Handing over mail as it comes. A message is read once its reader has asked for the next.

A file is handed over once it is saved. Only if that would hold back other mail is it handed over
as waiting, and a notice follows when it is saved.
"""

import math
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec import Struct

from ecmsg.client.actions import reading
from ecmsg.client.mail.kinds import file as offers
from ecmsg.client.records import Message
from ecmsg.client.sync import downloads, loop, posting
from ecmsg.client.sync.errands import Errands
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import EcmsgError, InvalidInput, TryLater

# Small enough that a page of the longest texts still fits in little memory.
_PAGE = 32
# An older page is read anew, since a message in it may have expired.
_PAGE_SECONDS = 0.5
_LOOK_SECONDS = 0.05
_RETRY_SECONDS = 5
# A file that waits for one of these is downloaded without being asked for.
_PASSING = {"downloading", "stalled", "unwritable", "offered_again"}
# Each account's folder with the thread that is handing over its unread mail.
_turns: set[tuple[Path, int]] = set()


class Wanted(Struct, frozen=True):
    after: int | None
    conversation: str | None
    count: int | None
    peek: bool


class Reader:
    def __init__(self, uplink: Uplink, wanted: Wanted, folder: Path, max_size: int) -> None:
        if wanted.count is not None and wanted.count < 1:
            raise InvalidInput("the count is below 1", hint="give a larger one, or none")
        self._uplink, self._store, self._wanted = uplink, uplink.store, wanted
        self._position = wanted.after or 0
        self._left = wanted.count or math.inf
        self._handed_over = False
        self._downloader = downloads.Downloader(uplink, folder, max_size, news=True)
        self._errands = Errands(uplink, self._download)
        self._retried = time.monotonic()
        self._follow = False
        self._away: TryLater | None = None
        # Why the next message, a file with nothing behind it, is not saved.
        self._stuck: Exception | None = None

    def receive(
        self, wait: float, follow: bool, stop: threading.Event | None
    ) -> Generator[Message, None, None]:
        self._follow, deadline = follow, math.inf if follow else time.monotonic() + wait
        rounds = loop.rounds(self._uplink, deadline, stop, self._errands)
        with closing(self._errands), closing(rounds):
            for round_ in rounds:
                self._away = round_.away
                if time.monotonic() < deadline:
                    self._retry_stalled()
                try:
                    yield from self._hand_over(round_.settled)
                    if round_.settled and not self._away:
                        posting.flush(self._uplink)  # That they were read.
                except TryLater as error:
                    self._away = error
                ended = not follow and (self._handed_over or isinstance(self._stuck, OSError))
                round_.enough = ended or not self._left
                if not self._left:
                    self._errands.wait(loop.HEAD_START_SECONDS)  # For the receipts.
                    self._errands.close()
        if (trouble := self._stuck or self._away) and self._left and not follow:
            raise trouble

    def _hand_over(self, settled: bool) -> Iterator[Message]:
        while self._left:
            self._errands.start(self._due_files)
            self._stuck = None
            if self._page(1):
                with self._turn():
                    yield from self._stored()
            if not (settled and self._errands.wait(loop.HEAD_START_SECONDS)):
                return

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """One reader at a time has the unread mail. A thread need not wait for itself."""
        turn = self._store.folder, threading.get_ident()
        if self._wanted.after is not None or self._wanted.peek or turn in _turns:
            yield
            return
        with self._store.locks.holding(
            "reading", "reading this account's new mail", self._patience
        ):
            _turns.add(turn)
            try:
                yield
            finally:
                _turns.remove(turn)

    @property
    def _patience(self) -> float | None:
        return math.inf if self._follow else None

    def _page(self, length: int) -> list[Message]:
        messages, wanted = self._store.read().messages, self._wanted
        select = messages.unread if wanted.after is None else messages.incoming
        return select(wanted.conversation, self._position, int(min(length, self._left)))

    def _stored(self) -> Iterator[Message]:
        while self._left and not self._uplink.closing.is_set() and (page := self._page(_PAGE)):
            read, loaded = [], self._store.clock()
            try:
                for message in page:
                    if message.waiting and not self._wanted.peek and not self._may_go(message):
                        return
                    is_file = message.kind == "file"
                    if (
                        ready := self._store.read().messages.get(message.cursor)
                        if is_file
                        else message
                    ):
                        self._handed_over, self._left = True, self._left - 1
                        yield ready
                    read.append(message)
                    self._position = message.cursor
                    if self._store.clock() - loaded > _PAGE_SECONDS:
                        break
            finally:
                if not (self._uplink.closing.is_set() or self._wanted.peek):
                    reading.mark_read(self._uplink, read, self._patience)

    # Files

    def _may_go(self, message: Message) -> bool:
        """Wait a moment for the file. False if it is better to go on waiting."""
        cursor, outcomes = message.cursor, self._downloader.outcomes
        while cursor not in outcomes and self._errands.has(cursor):
            going = self._errands.wait(loop.HEAD_START_SECONDS, _LOOK_SECONDS)
            self._errands.start(self._due_files if self._errands.any_ended else list)
            if not going:
                break
        if cursor in outcomes and outcomes[cursor] is None:
            return True
        error, wanted = outcomes.get(cursor) or self._away, self._wanted
        behind = self._store.read().messages.kinds_behind(
            wanted.conversation, cursor, unread=wanted.after is None
        )
        hopeless = self._follow and isinstance(error, OSError)
        if not ("text" in behind or (error and behind) or hopeless):
            self._stuck = error
            return False
        with self._store.write() as tx:
            if tx.offers.get(cursor):
                offers.explain(
                    tx, cursor, downloads.passing_reason(error) if error else "downloading"
                )
        return True

    def _due_files(self) -> list[int]:
        tx, wanted = self._store.read(), self._wanted
        if self._away or wanted.peek or not tx.offers.cursors():
            return []
        rested, due, news = set(tx.offers.rested()), [], 0
        for message in tx.messages.waiting_files():
            if wanted.conversation not in (None, message.conversation):
                continue
            cursor, reason = message.cursor, message.reasons.get(message.sender)
            # What our other devices sent or read is saved here too, though it is not news.
            resumed = cursor in rested and (reason in _PASSING or not reason)
            is_news = not message.outgoing and cursor > self._position
            is_news = is_news and (message.unread or wanted.after is not None)
            news += is_news
            if reason == "offered_again" and not self._errands.has(cursor):
                self._forget_success(cursor)
            if (
                news <= self._left if is_news else resumed
            ) and cursor not in self._downloader.outcomes:
                due.append(cursor)
        return due

    def _forget_success(self, cursor: int) -> None:
        if self._downloader.outcomes.get(cursor, self) is None:
            del self._downloader.outcomes[cursor]

    def _retry_stalled(self) -> None:
        if time.monotonic() - self._retried >= _RETRY_SECONDS:
            self._retried, outcomes = time.monotonic(), self._downloader.outcomes
            for cursor in [cursor for cursor, error in list(outcomes.items()) if error]:
                del outcomes[cursor]

    def _download(self, cursors: list[int]) -> None:
        try:
            self._downloader.fetch(cursors, self._patience)
        except (EcmsgError, OSError) as error:
            for cursor in cursors:
                self._downloader.outcomes.setdefault(cursor, error)
        posting.flush(self._uplink)  # The receipts for files saved just now.
