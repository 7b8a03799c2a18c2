"""Handing stored mail to a reader. A message is read once the reader has asked for the next."""

import math
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

from ecmsg.client import courier, downloads, exchange, history
from ecmsg.client.records import Message
from ecmsg.client.uplink import Uplink
from ecmsg.errors import TryLater

# Small enough that a page of the longest texts still fits in little memory.
_PAGE = 32


class Reader:
    def __init__(self, uplink: Uplink, after: int | None, folder: Path, max_size: int) -> None:
        self._uplink = uplink
        self._local = uplink.local
        self._only_unread = after is None
        self._cursor = after or 0
        self._folder = folder
        self._max_size = max_size
        self._handed_over = False
        self._own_files_tried = 0

    def receive(self, wait: float, follow: bool) -> Iterator[Message]:
        deadline = math.inf if follow else time.monotonic() + wait
        away = None
        with closing(exchange.rounds(self._uplink, deadline)) as rounds:
            for round_ in rounds:
                away = round_.away
                try:
                    yield from self._stored(online=away is None)
                    if round_.settled and away is None:
                        self._fetch_own_files()
                        courier.flush(self._uplink)  # The receipts for files saved just now.
                except TryLater as error:
                    away = error
                if round_.settled and self._handed_over and not follow:
                    break
        if away and not follow:
            raise away

    def _stored(self, online: bool) -> Generator[Message, None, None]:
        which = "unread" if self._only_unread else "NOT outgoing"
        index = "INDEXED BY messages_unread" if self._only_unread else ""
        clause = f"{index} WHERE {which} AND cursor > ? ORDER BY cursor LIMIT {_PAGE}"
        if self._only_unread:
            self._cursor = 0  # A file that is offered again is unread under its old cursor.
        while page := history.select(self._local, clause, self._cursor):
            read: list[int] = []
            try:
                for message in page:
                    if message.waiting and not online:
                        return  # Later mail waits too, so that order and cursors hold.
                    if ready := self._with_file(message):
                        self._handed_over = True
                        yield ready
                    read.append(message.cursor)
                    self._cursor = message.cursor
            finally:
                if not self._local.closing.is_set():
                    history.mark_read(self._local, read)

    def _with_file(self, message: Message) -> Message | None:
        if not message.waiting:
            return message
        self._uplink.fetch(limit=0)  # A long download should not leave mail unacknowledged.
        downloads.fetch(self._uplink, message, self._folder, self._max_size)
        return history.get(self._local, message.cursor)

    def _fetch_own_files(self) -> None:
        """What our other devices sent is saved here too, though it is not news."""
        clause = "WHERE cursor IN (SELECT cursor FROM offers WHERE cursor > ?) AND outgoing"
        for message in history.select(self._local, clause, self._own_files_tried):
            self._with_file(message)
            self._own_files_tried = message.cursor
