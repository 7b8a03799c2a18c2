"""A copy is an item of the outbox for one device, from its sealing to its receipt."""

from collections.abc import Container, Iterable, Mapping

from msgspec import Struct

from ecmsg.client.store import contents
from ecmsg.client.store.database import AMONG, AMONG_IDS, LIMIT, Tables, batch
from ecmsg.client.store.deliveries import Route, by_name
from ecmsg.protocol import calls
from ecmsg.protocol.channel import GRACE_SECONDS, MAX_RESENDS, SealedCopy

# A copy is spare if its recipient has the content on another device. That is so for ourselves,
# whose name is the first parameter, unless it is a message to nobody else.
_SPARE = (
    "(d.status = 'delivered' OR (d.name = ?1 AND (cursor IS NULL OR "
    "EXISTS (SELECT 1 FROM deliveries WHERE item = d.item AND name != ?1))))"
)
MAX_SPARE_COPIES = 1000
_LONGEST_PAUSE = 3600
# Enough that each member of the largest group gets dozens of contents in one envelope.
_MOST_AT_ONCE = 4096
# The undeposited copies of the device that is the first parameter.
_WAITING = "copies INDEXED BY copies_waiting"
_WAITS = "check_at IS NULL AND device = ?1"


class Copy(Struct):
    """A copy is what one device is to get. One without an item is a bare packet."""

    n: int
    item: int | None
    device: bytes
    sequence: int | None
    session: bytes | None
    envelope_id: bytes | None
    # Only the first copy in an envelope has its bytes, and says how many copies it holds.
    wire: bytes | None
    weight: int
    content_id: bytes | None
    content: bytes | None
    blob: bytes | None


class Overdue(Struct, frozen=True):
    n: int
    device: bytes
    envelope_id: bytes
    blob: bytes | None
    attempts: int
    # Whether its message has disappeared.
    erased: bool
    deposited: float | None


class Copies(Tables):
    def add(self, copies: Iterable[tuple[int, str, bytes]]) -> None:
        self._db.each("INSERT OR IGNORE INTO copies (item, name, device) VALUES (?, ?, ?)", copies)

    def add_bare_packet(self, device: bytes) -> None:
        """Queue a packet for what the device is owed, unless a content is coming to carry that."""
        if not self.has_undeposited(device):
            self._db.query("INSERT INTO copies (device) VALUES (?)", device)

    def has_undeposited(self, device: bytes) -> bool:
        return bool(self._db.value(f"SELECT 1 FROM {_WAITING} WHERE {_WAITS} LIMIT 1", device))

    def waiting_devices(self) -> set[bytes]:
        """Return the devices that have undeposited copies, in one step of the index for each."""
        sql = f"SELECT MIN(device) FROM {_WAITING} WHERE check_at IS NULL AND device > ?"
        found, device = set(), b""
        while device := self._db.value(sql, device):
            found.add(device)
        return found

    def next_batch(self, skipping: Iterable[bytes], on_trial: Container[bytes] = ()) -> list[Copy]:
        """Return each device's oldest copies that are not deposited, as much as one call takes.

        A device on trial gets only those of its first envelope.
        """
        devices, oldest = self.waiting_devices().difference(skipping), []
        for device in devices:
            oldest += self._db.query(
                f"SELECT n, item, COALESCE(length(wire), {contents.SIZE}, 0) FROM {_WAITING} "
                f"LEFT JOIN outbox USING (item) WHERE {_WAITS} ORDER BY n LIMIT "
                f"MAX(?2, (SELECT weight FROM {_WAITING} WHERE {_WAITS} ORDER BY n LIMIT 1))",
                *(device, 1 if device in on_trial else _MOST_AT_ONCE // len(devices)),
            )
        chosen, total = {}, 0
        for n, item, size in sorted(oldest):
            if total < calls.BATCH_BYTES:
                chosen[n] = item
                total += size
        if not chosen:
            return []
        current = contents.current(self._db, filter(None, set(chosen.values())))
        sql = (
            "SELECT n, item, device, sequence, session, envelope_id, wire, weight, id, "
            "kept_offer, COALESCE(kept_blob, blob) FROM copies LEFT JOIN outbox USING (item) "
            f"LEFT JOIN deliveries USING (item, name) WHERE n {AMONG} ORDER BY n"
        )
        copies = [Copy(*row) for row in self._db.query(sql, batch(chosen))]
        for copy in copies:
            copy.content = copy.content or current.get(copy.item or 0)
        return copies

    def oldest_sequence(self, device: bytes) -> int | None:
        return self._db.value("SELECT MIN(sequence) FROM copies WHERE device = ?", device) or None

    def sealed(self, copies: list[Copy]) -> None:
        self._db.each(
            "UPDATE copies SET sequence = ?, session = ?, envelope_id = ?, wire = ?, weight = ? "
            "WHERE n = ?",
            [(c.sequence, c.session, c.envelope_id, c.wire, c.weight, c.n) for c in copies],
        )

    def deposited(self, copies: list[Copy]) -> list[Route]:
        """Record that the relay has these copies, and return their deliveries.

        A copy that another process has had sealed anew meanwhile is left as it is.
        """
        self.delete(copy.n for copy in copies if copy.item is None)
        return self._db.query(
            "UPDATE copies SET wire = NULL, since = ?1, check_at = ?1 + "
            "((SELECT grace FROM outbox WHERE item = copies.item) << attempts) "
            f"WHERE n {AMONG} AND envelope_id {AMONG_IDS} RETURNING item, name",
            *(self._now, batch(copy.n for copy in copies)),
            batch({copy.envelope_id or b"" for copy in copies}),
        )

    def sealed_for(self, device: bytes) -> dict[int, SealedCopy]:
        rows = self._db.query(
            "SELECT n, sequence, session, check_at IS NOT NULL FROM copies "
            "WHERE device = ? AND item IS NOT NULL AND envelope_id IS NOT NULL",
            device,
        )
        return {n: SealedCopy(*values) for n, *values in rows}

    def unseal(self, copies: Iterable[int]) -> list[int]:
        """Have these copies sealed anew. Return those that were sent too often, or are erased."""
        spent = self._db.column(
            "UPDATE copies SET attempts = attempts + 1, session = NULL, envelope_id = NULL, "
            f"wire = NULL, check_at = NULL, since = NULL WHERE n {AMONG} RETURNING IIF(attempts > ?"
            " OR (SELECT content = x'' FROM outbox WHERE item = copies.item), n, 0)",
            *(batch(copies), MAX_RESENDS),
        )
        return list(filter(None, spent))

    def discard_envelopes(self, items: Iterable[int]) -> None:
        """Discard those of the items' sealed envelopes that the relay does not have yet."""
        sql = "UPDATE copies SET session = NULL, envelope_id = NULL, wire = NULL"
        self._db.query(f"{sql} WHERE item {AMONG} AND check_at IS NULL", batch(items))

    def stall(self, devices: Iterable[bytes], give_up_before: float) -> list[int]:
        """Note that these devices' copies cannot go. Return those that have waited too long."""
        overdue = []
        for device in devices:
            self._db.query(
                "INSERT INTO stalls SELECT device, ?2, ?2 FROM channels WHERE device = ?1 "
                "ON CONFLICT DO UPDATE SET tried = ?2",
                *(device, self._now),
            )
            for undated in ("since IS NULL", "since > ?2"):
                sql = f"UPDATE copies SET since = ?2 WHERE {_WAITS} AND {undated}"
                self._db.query(sql, device, self._now)
            sql = f"SELECT n FROM copies WHERE {_WAITS} AND since < ?2"
            overdue += self._db.column(sql, device, give_up_before)
        return overdue

    def stalls(self) -> dict[bytes, bool]:
        """Return the devices whose copies could not go, each with whether its pause still lasts."""
        sql = "SELECT device, abs(? - tried) < MIN(abs(tried - since) / 2, ?) FROM stalls"
        return dict(self._db.query(sql, self._now, _LONGEST_PAUSE))

    def end_stalls(self, devices: Iterable[bytes]) -> None:
        self._db.query(f"DELETE FROM stalls WHERE device {AMONG_IDS}", batch(devices))

    def end_pauses(self, devices: Iterable[bytes] | None = None) -> None:
        sql = f"UPDATE stalls SET tried = since WHERE tried != since AND (? OR device {AMONG_IDS})"
        self._db.query(sql, devices is None, batch(devices or ()))

    @staticmethod
    def is_worth_trimming(changes: int) -> bool:
        """Say whether to call `spare`, which reads the whole outbox, after so many changes."""
        return changes >= MAX_SPARE_COPIES // 10

    def count(self) -> int:
        return int(self._db.value("SELECT COUNT(*) FROM copies"))

    def spare(self, own_name: str) -> dict[bytes, dict[int, bool]]:
        """Return the oldest spare copies of each device that has too many.

        Each comes with whether it has been given its sequence number.
        """
        spare: dict[bytes, dict[int, bool]] = {}
        sql = "SELECT device FROM copies GROUP BY device HAVING COUNT(*) > ?"
        for device in self._db.column(sql, MAX_SPARE_COPIES):
            rows = self._db.query(
                "SELECT n, sequence IS NOT NULL FROM copies c JOIN deliveries d USING (item, name) "
                f"JOIN outbox USING (item) WHERE {_SPARE} AND device = ?2 AND blob IS NULL "
                "AND c.since IS NOT NULL ORDER BY n",
                *(own_name, device),
            )
            if len(rows) > MAX_SPARE_COPIES:
                spare[device] = dict(rows[: -MAX_SPARE_COPIES // 2])
        return spare

    def spare_files(self, own_name: str) -> dict[int, bytes]:
        """Return the items, with their blobs, that every recipient has on some device."""
        sql = (
            "SELECT item, blob FROM outbox WHERE blob IS NOT NULL "
            "AND blob NOT IN (SELECT blob FROM transfers WHERE item) AND NOT EXISTS "
            f"(SELECT 1 FROM deliveries d WHERE item = outbox.item AND NOT {_SPARE})"
        )
        return dict(self._db.query(sql, own_name))

    def overdue(self) -> list[Overdue]:
        """Return copies that should have a receipt by now."""
        # A date too far ahead was set by a clock that has been corrected since.
        rows = self._db.query(
            "SELECT n, device, envelope_id, COALESCE(kept_blob, blob), attempts, content = x'', "
            "c.since FROM copies c JOIN outbox USING (item) LEFT JOIN deliveries "
            "USING (item, name) WHERE n IN (SELECT n FROM copies WHERE check_at <= ? "
            f"UNION ALL SELECT n FROM copies WHERE check_at > ? {LIMIT}) ORDER BY n",
            *(self._now, self._now + (2 * GRACE_SECONDS << MAX_RESENDS), calls.MAX_BATCH),
        )
        return [Overdue(*row) for row in rows]

    def check_at(self, when: float, copies: Mapping[int, bytes]) -> list[int]:
        """Set the next check of the copies that still wait in these envelopes, and return them."""
        return self._db.column(
            "UPDATE copies SET since = MIN(COALESCE(since, ?1), ?1), check_at = ?2 "
            f"WHERE n {AMONG} AND envelope_id {AMONG_IDS} AND check_at IS NOT NULL RETURNING n",
            *(self._now, when, batch(copies), batch(copies.values())),
        )

    def postpone(self, device: bytes, when: float) -> None:
        sql = "UPDATE copies SET check_at = ? WHERE +device = ? AND check_at <= ?"
        self._db.query(sql, when, device, self._now)

    def check_all_now(self) -> None:
        self._db.query("UPDATE copies SET check_at = 0 WHERE check_at IS NOT NULL")

    def of(self, routes: Iterable[Route], device: bytes | None = None) -> list[int]:
        sql = (
            f"SELECT n FROM copies WHERE (?1 IS NULL OR device = ?1) AND name = ?2 AND item {AMONG}"
        )
        return [n for group in by_name(routes) for n in self._db.column(sql, device, *group)]

    def delete(self, copies: Iterable[int]) -> list[Route]:
        """Delete these copies, and return the deliveries that are left without one."""
        if not (copies := list(copies)):
            return []
        sql = f"DELETE FROM copies WHERE n {AMONG} RETURNING item, name"
        routes = {(item, name) for item, name in self._db.query(sql, batch(copies)) if item}
        if not routes:
            return []
        sql = f"SELECT item, name FROM copies WHERE item {AMONG}"
        return list(routes - set(self._db.query(sql, batch(item for item, _ in routes))))

    def delete_for(self, devices: Iterable[bytes]) -> list[Route]:
        """Delete these devices' copies. Return the deliveries left with no copy and no content."""
        sql = f"SELECT n FROM copies WHERE device {AMONG_IDS}"
        routes = self.delete(self._db.column(sql, batch(devices)))
        sql = f"SELECT item FROM outbox WHERE item {AMONG} AND content = x''"
        erased = set(self._db.column(sql, batch(item for item, _ in routes)))
        return [(item, name) for item, name in routes if item in erased]

    def clear(self) -> None:
        self._db.query("DELETE FROM copies")
