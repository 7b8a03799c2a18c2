"""Store how each upload and download stands. `sync/transfers.py` runs them.

    PREOFFERED --offer--> DUE <--retry-- PAUSED
                       |   --pause-->
                       +--leave_to_user--> NEEDS_USER --retry--> DUE

Each can also end. A download is *preoffered* if it began before its offer had come.
A transfer is *running* while some process holds its lock, which no crash can leave behind, so that
is not stored. To end a transfer is only to say so here: whoever runs it sees that at the next
chunk, and its files are removed once nobody holds its lock.
"""

import math
import os
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Any

from msgspec import Struct

from ecmsg.client.store.conversations import number_for
from ecmsg.client.store.database import AMONG, Tables, batch, stored
from ecmsg.client.store.rows import NUMBER_OF
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.files import Offer

_LONGEST_PAUSE = 3600
# A preoffer is given up if its offer has not come by then, and nobody is downloading it.
_PREOFFER_SECONDS = 3600
_NAMED = NUMBER_OF.format("?")
_SELECT = (
    "SELECT state, offer, folder, target, n, blob, t.size, tries, IFNULL(item, 0), "
    "IFNULL(t.cursor, 0), lower(hex(id)), device, owes_notice, target_hash "
    "FROM transfers t LEFT JOIN messages m USING (cursor)"
)
# In both, the first parameter is the time. A pause too far ahead was set by a wrong clock.
_GOES_ON = "state != 'ended' AND COALESCE(expires > ?1, 1)"
_IS_DUE = (
    "state IN ('preoffered', 'due', 'paused') AND COALESCE(expires > ?1, 1) "
    f"AND NOT (state = 'paused' AND until - ?1 BETWEEN 0.001 AND {_LONGEST_PAUSE})"
)


class State(StrEnum):
    PREOFFERED = "preoffered"
    DUE = "due"
    PAUSED = "paused"
    NEEDS_USER = "needs_user"
    ENDED = "ended"


# Each event, with the states in which it counts and the state that follows.
_TRANSITIONS: dict[str, tuple[list[State], State]] = {
    "offer": ([State.PREOFFERED], State.DUE),
    "pause": ([State.DUE, State.PAUSED], State.PAUSED),
    "leave_to_user": ([State.DUE, State.PAUSED], State.NEEDS_USER),
    "retry": ([State.PAUSED, State.NEEDS_USER], State.DUE),
    "end": (list(State), State.ENDED),
}


class Transfer(Struct, frozen=True):
    """An upload, with an item of the outbox, or a download, with an offer."""

    state: State
    offer: Offer | None
    # Where the partial download is, and the name that it is about to take.
    folder: Path | None
    target: Path | None
    number: int
    blob: bytes
    size: int
    # How many tries in a row have got no further.
    tries: int
    item: int
    # A download's message. They are 0 and empty while only a preoffer has come.
    cursor: int
    message_id: str
    # The device that is owed the receipt.
    device: bytes | None
    # Whether a reader was handed the message before its file was saved.
    owes_notice: bool
    target_hash: bytes | None

    @property
    def is_halted(self) -> bool:
        return self.state in _TRANSITIONS["retry"][0]


def _transfer(state: str, offer: bytes, folder: bytes, target: bytes, *plain: Any) -> Transfer:
    return Transfer(
        State(state),
        stored(offer, Offer) if offer else None,
        Path(os.fsdecode(folder)) if folder else None,
        Path(os.fsdecode(target)) if target else None,
        *plain,
    )


class Transfers(Tables):
    # Reading

    def get(self, number: int) -> Transfer | None:
        """Return the transfer, unless it has ended or its message has expired."""
        return next(iter(self._select(f"{_GOES_ON} AND n = ?2", self._now, number)), None)

    def download_of(self, cursor: int) -> Transfer | None:
        return next(iter(self.downloads_of([cursor])), None)

    def downloads_of(self, cursors: Iterable[int]) -> list[Transfer]:
        return self._select(f"t.cursor {AMONG}", batch(cursors))

    def uploads(self) -> list[Transfer]:
        return self._select("n IN (SELECT n FROM transfers WHERE item > 0)")

    def due_uploads(self) -> list[Transfer]:
        return self._select(f"{_IS_DUE} AND offer IS NULL", self._now)

    def due_downloads(self, conversation: str | None) -> list[Transfer]:
        test = (
            f"(?2 IS NULL OR COALESCE(m.conversation, t.conversation) = {NUMBER_OF.format('?2')})"
        )
        return self._select(f"{_IS_DUE} AND offer IS NOT NULL AND {test}", self._now, conversation)

    def halted_for_reader(self, conversation: str | None, after: int | None) -> list[int]:
        """List the downloads that are not due, but that a new reader tries all the same.

        Those are the files of the messages that it will be handed, and files that only lacked a
        folder to be written in.
        """
        handed = "unread" if after is None else "NOT outgoing"
        return self._db.column(
            "SELECT n FROM messages m CROSS JOIN transfers USING (cursor) WHERE state != 'due' "
            f"AND reason IS NOT 'unasked' AND {handed} AND cursor > ?1 "
            f"AND (?2 IS NULL OR m.conversation = {NUMBER_OF.format('?2')}) UNION "
            "SELECT n FROM transfers WHERE state = 'paused' AND reason = 'unwritable'",
            *(after or 0, conversation),
        )

    def seconds_to_next(self) -> float:
        """Return how long the shortest pause still lasts."""
        sql = "SELECT MIN(until) - ?1 FROM transfers WHERE state = 'paused' AND until > ?1"
        return self._db.value(sql, self._now) or math.inf

    def count_preoffers(self, device: bytes) -> int:
        sql = "SELECT COUNT(*) FROM transfers WHERE state = 'preoffered' AND device = ?"
        return int(self._db.value(sql, device))

    def preoffers_in(self, conversation: str) -> list[Transfer]:
        return self._select(f"state = 'preoffered' AND t.conversation = {_NAMED}", conversation)

    def offered_in(self, conversation: str) -> list[Transfer]:
        """List the downloads of what others have sent there."""
        return self._select(f"m.conversation = {_NAMED} AND NOT outgoing", conversation)

    def finished_with(self) -> list[Transfer]:
        """List those that have ended, and the preoffers that no offer has followed in time."""
        numbers = (
            "SELECT n FROM transfers WHERE state = 'ended' UNION ALL "
            "SELECT n FROM transfers WHERE state = 'preoffered' AND until - ? NOT BETWEEN 0 AND ?"
        )
        return self._select(f"n IN ({numbers})", self._now, 2 * _PREOFFER_SECONDS)

    def blobs(self) -> list[bytes]:
        return self._db.column("SELECT blob FROM transfers")

    def _select(self, test: str, *values: object) -> list[Transfer]:
        rows = self._db.query(f"{_SELECT} WHERE {test} ORDER BY +n", *values)
        return [_transfer(*row) for row in rows]

    # Beginning

    def add_upload(self, item: int, offer: Offer) -> None:
        sql = "INSERT INTO transfers (item, blob, size) VALUES (?, ?, ?)"
        self._db.query(sql, item, offer.blob, offer.size)

    def add_preoffer(self, offer: Offer, device: bytes, conversation: str) -> None:
        """An upload that starts again sends its preoffer again, which adds nothing."""
        if self._preoffered(offer, device):
            return
        self._db.query(
            "INSERT INTO transfers (state, offer, blob, size, device, conversation, until) "
            "VALUES ('preoffered', ?, ?, ?, ?, ?, ?)",
            *(encode(offer.as_preoffer()), offer.blob, offer.size, device),
            *(number_for(self._db, conversation), self._now + _PREOFFER_SECONDS),
        )

    def add_download(self, cursor: int, offer: Offer, device: bytes | None) -> None:
        """Begin the download of an offer. If it had a preoffer, that download goes on."""
        preoffers = self._preoffered(offer, device)
        if not self._happen("offer", preoffers, cursor=cursor, offer=encode(offer)):
            sql = "INSERT INTO transfers (cursor, offer, blob, size, device) VALUES (?, ?, ?, ?, ?)"
            self._db.query(sql, cursor, encode(offer), offer.blob, offer.size, device)

    def _preoffered(self, offer: Offer, device: bytes | None) -> list[int]:
        sql = "SELECT n FROM transfers WHERE blob = ? AND offer = ? AND device = ? AND +state = ?"
        return self._db.column(
            sql, offer.blob, encode(offer.as_preoffer()), device, State.PREOFFERED.value
        )

    # Going on

    def _happen(self, event: str, numbers: Iterable[int], **columns: object) -> list[bytes]:
        """Apply the event, with these changes, wherever it counts. Return the blobs of those."""
        before, after = _TRANSITIONS[event]
        changes = ", ".join(f"{column} = ?" for column in ("state", *columns))
        sql = f"UPDATE transfers SET {changes} WHERE n {AMONG} AND +state {AMONG} RETURNING blob"
        return self._db.column(sql, after.value, *columns.values(), batch(numbers), batch(before))

    def set_device(self, number: int, device: bytes) -> None:
        self._db.query("UPDATE transfers SET device = ? WHERE n = ?", device, number)

    def set_folder(self, number: int, folder: Path) -> None:
        sql = "UPDATE transfers SET folder = ?, target = NULL WHERE n = ?"
        self._db.query(sql, os.fsencode(folder), number)

    def set_target(self, number: int, target: Path, hash_: bytes) -> None:
        sql = "UPDATE transfers SET target = ?, target_hash = ? WHERE n = ?"
        self._db.query(sql, os.fsencode(target), hash_, number)

    def owe_notice(self, cursor: int) -> None:
        self._db.query("UPDATE transfers SET owes_notice = 1 WHERE cursor = ?", cursor)

    def make_due(self, numbers: Iterable[int]) -> None:
        self._happen("retry", numbers)

    def pause(self, transfer: Transfer, reason: str | None, *, advanced: bool) -> None:
        """Back off: for a second, and four times as long for each try that got no further."""
        tries = 0 if advanced else transfer.tries + 1
        until = self._now + min(4 ** min(tries, 6), _LONGEST_PAUSE)
        self._happen("pause", [transfer.number], reason=reason, tries=tries, until=until)

    def leave_to_user(self, number: int, reason: str) -> None:
        self._happen("leave_to_user", [number], reason=reason)

    # Ending

    def end_uploads(self, items: Iterable[int]) -> list[bytes]:
        """End the uploads of these items, and return their blobs."""
        numbers = self._db.column(f"SELECT n FROM transfers WHERE item {AMONG}", batch(items))
        return self._happen("end", numbers, item=None) if numbers else []

    def end_download(self, transfer: Transfer) -> None:
        """End it, and keep only what is needed to find its partial file."""
        preoffer = transfer.offer and encode(transfer.offer.as_preoffer())
        self._happen(
            "end", [transfer.number], offer=preoffer, cursor=None, target=None, target_hash=None
        )

    def delete(self, transfers: Iterable[Transfer]) -> None:
        numbers = batch(transfer.number for transfer in transfers)
        self._db.query(f"DELETE FROM transfers WHERE n {AMONG} AND cursor IS NULL", numbers)
