"""Store which envelopes and contents have come before, and the contents that must wait."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from ecmsg.client.store.database import AMONG, AMONG_IDS, Database, Tables, batch, stored
from ecmsg.protocol.amendments import version_of
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Content, Kind, Ref
from ecmsg.protocol.encoding import ID_SIZE, encode

# For each card. What does not fit gets no receipt, so its sender keeps it.
_MAX_QUARANTINED = 10_000
_MAX_AWAITING_ROSTER = 200
_MAX_HELD_BYTES = 64 * 2**20
# So many erased messages are named in a backup, and to a new device.
_MAX_ERASURES = 20_000


class Seen(Tables):
    def envelopes(self, ids: Iterable[bytes]) -> dict[bytes, list[bytes]]:
        """Return those that were opened before, each with the ids of its contents."""
        sql = f"SELECT id, IFNULL(content, x'') FROM seen_envelopes WHERE id {AMONG_IDS}"
        return {
            id_: [joined[start : start + ID_SIZE] for start in range(0, len(joined), ID_SIZE)]
            for id_, joined in self._db.query(sql, batch(ids))
        }

    def add_envelope(self, envelope: bytes, contents: list[bytes]) -> None:
        sql = "INSERT INTO seen_envelopes VALUES (?, ?, ?)"
        self._db.query(sql, envelope, b"".join(contents), self._now)

    def has(self, author: bytes, id_: bytes) -> bool:
        """Say whether the content has come before."""
        return bool(self._db.value("SELECT 1 FROM seen WHERE peer = ? AND id = ?", author, id_))

    def answer(self, author: bytes, id_: bytes) -> Answer | None:
        """Return the answer that the content got. A file that waits has none yet."""
        sql = "SELECT answer FROM seen WHERE peer = ? AND id = ?"
        answer: Answer | None = self._db.value(sql, author, id_)
        return answer

    def add_content(self, author: bytes, id_: bytes, answer: Answer | None) -> None:
        self._db.query("INSERT OR REPLACE INTO seen VALUES (?, ?, ?)", author, id_, answer)

    def remove_content(self, content: Ref) -> None:
        self._db.query("DELETE FROM seen WHERE peer = ? AND id = ?", content.author, content.id)

    def add_erased(self, messages: list[Ref]) -> None:
        """Record that the user has erased these messages, so that none is ever stored again."""
        rows = [(message.author, message.id) for message in messages]
        self._db.each("INSERT OR IGNORE INTO seen VALUES (?, ?, 'receipt')", rows)
        self._db.each("INSERT OR IGNORE INTO erasures VALUES (NULL, ?, ?)", rows[-_MAX_ERASURES:])
        sql = "DELETE FROM erasures WHERE n <= (SELECT MAX(n) FROM erasures) - ?"
        self._db.query(sql, _MAX_ERASURES)

    def erased(self) -> list[Ref]:
        return [Ref(*row) for row in self._db.query("SELECT author, id FROM erasures ORDER BY n")]

    def forget(self, before: float) -> None:
        self._db.query("DELETE FROM seen_envelopes WHERE time < ?", before)


class Held(Tables):
    """Mail that waits for trust in its sender or, with a group, for a roster."""

    def __init__(self, db: Database, now: float) -> None:
        super().__init__(db, now)
        self._loads: dict[bytes, tuple[int, int]] = {}
        self._woken: set[int] = set()

    def add(self, peer: bytes, device: bytes, content: Content, group: bytes | None) -> bool:
        """Keep a content, but only the latest version of a message. Return whether one was erased.

        What is not kept gets no receipt, so its sender sends it again, as it then stands.
        """
        message, version = version_of(content)
        sql = "SELECT COUNT(*), TOTAL(length(content)) FROM held WHERE peer = ?"
        count, size = self._loads.get(peer) or self._db.query(sql, peer)[0]
        same_message = "FROM held WHERE peer = ? AND message = ? AND version"
        content = self._share_secret(peer, message, content)
        sql = f"DELETE {same_message} < ? RETURNING length(content)"
        erased = self._db.column(sql, peer, message, version)
        count, size = count - len(erased), size - sum(erased)
        outdated = self._db.value(f"SELECT 1 {same_message} > ?", peer, message, version)
        limit = _MAX_AWAITING_ROSTER if group else _MAX_QUARANTINED
        if not outdated and count < limit and size < _MAX_HELD_BYTES:
            sql = "INSERT OR IGNORE INTO held VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING 1"
            encoded = encode(content)
            row = peer, content.id, device, group, self._now, encoded, message, version
            if self._db.value(sql, *row):
                count, size = count + 1, size + len(encoded)
        self._loads[peer] = count, size
        return bool(erased)

    def _share_secret(self, peer: bytes, message: bytes, content: Content) -> Content:
        """Give a text's secret to the edit that is kept in its place, whichever came first."""
        sql = "SELECT n, content FROM held WHERE peer = ? AND message = ?"
        for n, encoded in self._db.query(sql, peer, message):
            other = stored(encoded, Content)
            if content.kind == Kind.EDIT and other.secret:
                content = replace(content, secret=other.secret)
            elif other.kind == Kind.EDIT and content.secret:
                shared = encode(replace(other, secret=content.secret))
                self._db.query("UPDATE held SET content = ? WHERE n = ?", shared, n)
        return content

    def quarantined(self, name: str) -> int:
        sql = "SELECT COUNT(*) FROM held JOIN peers ON peer = fingerprint WHERE name = ?"
        return int(self._db.value(f"{sql} AND group_id IS NULL", name))

    def waits_for(self, group: bytes) -> bool:
        return bool(self._db.value("SELECT 1 FROM held WHERE group_id = ?", group))

    def wake(self, *, peer: bytes | None = None, group: bytes | None = None) -> None:
        """Have `take_woken` give this card's mail, or this group's."""
        sql = "SELECT n FROM held WHERE peer = ? UNION ALL SELECT n FROM held WHERE group_id = ?"
        self._woken.update(self._db.column(sql, peer, group))

    def take_woken(self) -> Iterator[tuple[bytes, bytes, Content]]:
        """Remove and yield the woken mail in order of arrival, then what is woken meanwhile."""
        while self._woken:
            woken, self._woken = batch(self._woken), set()
            for n in self._db.column(f"SELECT n FROM held WHERE n {AMONG} ORDER BY n", woken):
                sql = "DELETE FROM held WHERE n = ? RETURNING peer, device, content"
                [(peer, device, encoded)] = self._db.query(sql, n)
                if peer in self._loads:
                    count, size = self._loads[peer]
                    self._loads[peer] = count - 1, size - len(encoded)
                yield peer, device, stored(encoded, Content)

    def forget(self, before: float) -> None:
        self._db.query("DELETE FROM held WHERE group_id IS NOT NULL AND time < ?", before)
