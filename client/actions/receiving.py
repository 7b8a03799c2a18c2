"""Hand over mail as it comes. A message is read once its reader has asked for the next.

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
from ecmsg.client.mail.messages import file
from ecmsg.client.models import Message
from ecmsg.client.store import State, Transfer
from ecmsg.client.sync import loop, posting, transfers
from ecmsg.client.sync.downloads import Saving
from ecmsg.client.sync.scheduler import Scheduler
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import InvalidInput, TryLater
from ecmsg.folders import Downloads

# Small enough that a page of the longest texts still fits in little memory.
_PAGE = 32
# An older page is read anew, since a message in it may have expired.
_PAGE_SECONDS = 0.5
# Each account's folder with the thread that is handing over its unread mail.
_turns: set[tuple[Path, int]] = set()


class Wanted(Struct, frozen=True):
    after: int | None
    conversation: str | None
    count: int | None
    peek: bool


class Reader:
    def __init__(
        self, uplink: Uplink, wanted: Wanted, folder: Downloads, max_size: int | None
    ) -> None:
        if wanted.count is not None and wanted.count < 1:
            raise InvalidInput("the count is below 1", hint="give a larger one, or none")
        self._uplink, self._store, self._wanted = uplink, uplink.store, wanted
        self._position = wanted.after or 0
        self._left = wanted.count or math.inf
        self._saving = Saving(folder, max_size, news=True)
        self._scheduler = Scheduler(uplink)
        # When it stops waiting for more mail.
        self._deadline = 0.0
        self._follow = False
        self._away: TryLater | None = None
        # Why the next message, a file with nothing behind it, is not saved.
        self._stuck: Exception | None = None

    def receive(
        self, wait: float, follow: bool, stop: threading.Event | None
    ) -> Generator[Message, None, None]:
        self._follow, self._deadline = follow, math.inf if follow else time.monotonic() + wait
        scheduler, wanted = self._scheduler, self._wanted
        if not wanted.peek:
            halted = self._store.read().transfers.halted_for_reader(
                wanted.conversation, wanted.after
            )
            scheduler.make_due(halted)
        with closing(loop.rounds(self._uplink, self._deadline, stop, scheduler)) as rounds:
            for round_ in rounds:
                self._away = round_.away
                try:
                    yield from self._hand_over(round_.settled)
                    if round_.settled and not self._away:
                        posting.flush(self._uplink)  # That they were read.
                except TryLater as error:
                    self._away = error
                if not self._left or (isinstance(self._stuck, OSError) and not follow):
                    self._deadline = 0
                round_.enough = not self._deadline
                if not self._left:
                    scheduler.wait_for_downloads()  # For their receipts.
                    scheduler.stop_downloads()
        if (trouble := self._stuck or self._away) and self._left and not follow:
            raise trouble

    def _hand_over(self, settled: bool) -> Iterator[Message]:
        while self._left:
            self._start_downloads()
            self._stuck = None
            if self._page(1):
                with self._turn():
                    yield from self._stored()
            if not (settled and self._scheduler.wait_for_downloads()):
                return

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Keep other readers from the unread mail. A thread need not wait for itself."""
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
                    is_coming = message.waiting and not (message.stranger or self._wanted.peek)
                    if is_coming and not self._may_go(message):
                        return
                    if ready := self._as_it_stands(message):
                        self._left -= 1
                        self._deadline = self._deadline if self._follow else 0
                        yield ready
                    read.append(message)
                    self._position = message.cursor
                    if self._store.clock() - loaded > _PAGE_SECONDS:
                        break
            finally:
                if not (self._uplink.closing.is_set() or self._wanted.peek):
                    reading.mark_read(self._uplink, read, self._patience)

    def _as_it_stands(self, message: Message) -> Message | None:
        """Load a file's message again, since it may have been saved, deleted or erased by now."""
        if message.kind != "file":
            return message
        present = self._store.read().messages.get(message.cursor)
        return None if present is None or present.deleted else present

    # Files

    def _start_downloads(self) -> None:
        self._scheduler.reap()
        wanted, last = self._wanted, None
        if self._away or wanted.peek:
            return
        if wanted.count:
            messages, unread = self._store.read().messages, wanted.after is None
            last = messages.nth_incoming(
                wanted.conversation, self._position, int(self._left), unread
            )
        self._scheduler.start_downloads(
            self._saving,
            wanted.conversation,
            last or math.inf,
            staying=time.monotonic() < self._deadline,
            patience=self._patience,
        )

    def _unsaved(self, cursor: int) -> Transfer | None:
        """Return the message's download, if it is still to be expected without the user's help."""
        download = self._store.read().transfers.download_of(cursor)
        return download if download and download.state != State.NEEDS_USER else None

    def _may_go(self, message: Message) -> bool:
        """Wait a moment for the message's file. Return False if it is better to go on waiting."""
        cursor, scheduler = message.cursor, self._scheduler
        while (download := self._unsaved(cursor)) and scheduler.wait_for(download):
            if scheduler.any_ended:
                self._start_downloads()
        if not (download := self._unsaved(cursor)):
            return True
        error, wanted = scheduler.errors.get(download.number) or self._away, self._wanted
        behind = self._store.read().messages.kinds_behind(
            wanted.conversation, cursor, unread=wanted.after is None
        )
        hopeless = self._follow and isinstance(error, OSError)
        if not ("text" in behind or (error and behind) or hopeless):
            self._stuck = error
            return False
        with self._store.write() as tx:
            file.announce(tx, cursor, transfers.passing_reason(error) if error else "downloading")
        return True
