"""Read and search the messages in history's order, which is that of their places."""

from collections.abc import Iterator
from datetime import MAXYEAR, MINYEAR, UTC, datetime

from msgspec import Struct

from ecmsg import words
from ecmsg.client.models import Message
from ecmsg.client.store import order, rows
from ecmsg.client.store.database import AMONG, LIMIT, Database, Tables, batch
from ecmsg.client.store.messages import Messages
from ecmsg.protocol.encoding import MAX_COUNT
from ecmsg.protocol.snapshot import PastMessage

_RECENT_MESSAGES = 2000
_RECENT_BYTES = 16 * 2**20
_MAX_SEARCH_WORDS = 50
# SQLite folds plain ASCII by itself, far faster.
_SAID = "COALESCE(text, name)"
_BYTES = f"CAST({_SAID} AS BLOB)"
_IS_ASCII = f"length({_SAID}) = length({_BYTES})"
_HAS_WORD = f"instr(IIF({_IS_ASCII} IS NOT 0, lower({_SAID}), folded({_BYTES})), ?)"


class Search(Struct, frozen=True):
    conversation: str | None = None
    words: str | None = None
    sender: str | None = None
    since: datetime | None = None
    # Whether to include the notices of changes to other messages.
    changes: bool = True
    until: datetime | None = None
    # Whether to include nothing but files.
    files: bool = False
    pinned: bool = False
    mentions: bool = False


def milliseconds(moment: datetime) -> float:
    """Convert a moment. The system cannot do that for local times near the calendar's ends."""
    if not MINYEAR < moment.year < MAXYEAR:
        moment = moment.replace(tzinfo=UTC)
    return moment.timestamp() * 1000


class History(Tables):
    def __init__(self, db: Database, now: float) -> None:
        super().__init__(db, now)
        self._messages = Messages(db, now)

    def page(
        self,
        search: Search,
        after: Message | int | None,
        before: Message | int | None,
        limit: int | None,
        through: Message | int | None = None,
    ) -> list[Message]:
        """Return the matching messages, oldest first.

        A `limit` keeps the newest, unless it counts on from `after`.
        """
        wanted = sorted(set(words.folded(search.words or "").split()), key=len, reverse=True)
        tests = [
            (rows.IN_CONVERSATION, search.conversation),
            ("sender = ? AND kind != 'notice'", search.sender),
            ("time >= ?", search.since and milliseconds(search.since)),
            ("time < ?", search.until and milliseconds(search.until)),
            ("kind = 'file' AND NOT deleted AND ?", search.files or None),
            (f"cursor IN ({rows.WITH_PINS}) AND {rows.IS_PINNED} AND ?", search.pinned or None),
            ("mentioned AND ?", search.mentions or None),
            ("about IS NULL AND ?", True if wanted or not search.changes else None),
            ("place > ?", self._place_of(after)),
            ("place < ?", self._place_of(before)),
            ("place <= ?", self._place_of(through)),
            *((_HAS_WORD, word) for word in wanted[:_MAX_SEARCH_WORDS]),
        ]
        given = [(test, value) for test, value in tests if value is not None]
        where, way = " AND ".join(t for t, _ in given) or 1, "DESC" if after is None else "ASC"
        values = *(value for _, value in given), -1 if limit is None else limit
        index = "INDEXED BY messages_mentioning" if search.mentions else ""
        index = "NOT INDEXED" if search.pinned else index  # The few pins lead to their cursors.
        found = self._messages.select(f"{where} ORDER BY place {way} {LIMIT}", *values, index=index)
        return found[::-1] if after is None else found

    def _place_of(self, bound: Message | int | None) -> str | None:
        if bound is None or isinstance(bound, Message):
            return bound.place if bound else None
        cursor = int(max(0, min(bound, 2 * MAX_COUNT)))
        place = self._db.value("SELECT place FROM messages WHERE cursor = ?", cursor)
        return place or f"{cursor:014x}~"

    def cursors_after(self, conversation: str, times: list[int]) -> list[int]:
        """Return for each time the cursor before which a backfilled message of then stands."""
        now, end = int(self._now * 1000), self._messages.last_cursor() + 1
        return order.cursors_after(self._db, conversation, times, now, end) if times else []

    def start_of_recent(self) -> str:
        """Return the place after which lies as much history as a new device gets."""
        sql = (
            "SELECT MAX(place) FROM (SELECT place, TOTAL(size) OVER newest AS total, "
            "row_number() OVER newest AS number FROM (SELECT place, length(CAST(text AS BLOB)) "
            "AS size FROM messages ORDER BY place DESC LIMIT 1 + ?1) "
            "WINDOW newest AS (ORDER BY place DESC)) WHERE number > ?1 OR total > ?2"
        )
        return self._db.value(sql, _RECENT_MESSAGES, _RECENT_BYTES) or ""

    def lasting(self, after: str = "") -> Iterator[PastMessage]:
        """Yield all but the disappearing messages, since a copy would outlive their timer."""
        sql = "SELECT cursor, place FROM messages WHERE place > ? AND NOT timer AND about IS NULL"
        while page := self._db.query(f"{sql} ORDER BY place LIMIT 20", after):
            cursors, after = batch(cursor for cursor, _ in page), page[-1][1]
            yield from rows.past_messages(self._db, f"cursor {AMONG} ORDER BY place", cursors)
