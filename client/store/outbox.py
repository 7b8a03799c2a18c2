"""What is on its way. An item is one content, a delivery is it for a name, a copy for a device."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TypeVar

from msgspec import Struct

from ecmsg.client.store.database import AMONG, AMONG_IDS, LIMIT, RESTED, Tables, batch, stored
from ecmsg.protocol import calls
from ecmsg.protocol.channel import GRACE_SECONDS, MAX_RESENDS, SealedCopy, grace
from ecmsg.protocol.content import Content, Kind
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.files import Offer
from ecmsg.protocol.ratchet import Secret
from ecmsg.protocol.snapshot import Status

K = TypeVar("K")
# A delivery's key: its item and its recipient.
Route = tuple[int, str]
# Each name with the fingerprint that it must have, if one is known yet.
Recipients = Mapping[str, bytes | None]

# A copy is spare if its recipient has the content on another device. That is so for ourselves,
# whose name is the first parameter, unless it is a message to nobody else.
_SPARE = (
    "(d.status = 'delivered' OR (d.name = ?1 AND (cursor IS NULL OR "
    "EXISTS (SELECT 1 FROM deliveries WHERE item = d.item AND name != ?1))))"
)
MAX_SPARE_COPIES = 1000
_LONGEST_PAUSE = 3600


class Upload(Secret, frozen=True):
    """Until a spool or the upload has hashed the stream, the offer's hash is empty."""

    offer: Offer
    path: bytes | None
    stamp: bytes
    # What was in it when it was queued.
    source: bytes = b""


class Item(Struct):
    id: bytes
    cursor: int | None
    # Whether we hold a claim on its blob.
    claimed: bool
    # For a notice, if it fails and has no message to show that.
    conversation: str | None
    about: str | None
    copies: int
    undeposited: int
    # Each recipient's status, and the reason if it is stuck or has failed.
    deliveries: dict[str, tuple[Status, str | None]] = {}

    def shown(self, own_name: str) -> dict[str, tuple[Status, str | None]]:
        """Our own devices count only when they are the sole recipient."""
        return {
            n: state for n, state in self.deliveries.items() if n != own_name
        } or self.deliveries


class Copy(Struct):
    """Without an item it is a bare packet."""

    n: int
    item: int | None
    device: bytes
    sequence: int | None
    session: bytes | None
    envelope_id: bytes | None
    wire: bytes | None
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


def _grouped(pairs: Iterable[tuple[int, K]]) -> list[tuple[K, str]]:
    groups = defaultdict(list)
    for item, key in pairs:
        groups[key].append(item)
    return [(key, batch(items)) for key, items in groups.items()]


class Outbox(Tables):
    # Items

    def add(
        self,
        content: Content,
        recipients: Recipients,
        cursor: int | None,
        group: bytes | None,
        only_device: bytes | None,
    ) -> int:
        sql = "INSERT INTO outbox (id, cursor, group_id, grace, content) VALUES (?, ?, ?, ?, ?)"
        item = self._db.insert(sql, content.id, cursor, group, grace(content), encode(content))
        self._db.each(
            "INSERT INTO deliveries (item, name, fingerprint, only_device) VALUES (?, ?, ?, ?)",
            ((item, name, fingerprint, only_device) for name, fingerprint in recipients.items()),
        )
        return item

    def items_of(self, cursors: Iterable[int]) -> list[int]:
        return self._db.column(f"SELECT item FROM outbox WHERE cursor {AMONG}", batch(cursors))

    def items(self, numbers: Iterable[int]) -> dict[int, Item]:
        wanted = batch(numbers)
        rows = self._db.query(
            "SELECT item, id, cursor, claimed, conversation, about, COUNT(n), "
            "COUNT(n) - COUNT(check_at) FROM outbox LEFT JOIN copies USING (item) "
            f"WHERE item {AMONG} GROUP BY item ORDER BY item",
            wanted,
        )
        items = {item: Item(*values) for item, *values in rows}
        sql = f"SELECT item, name, status, reason FROM deliveries WHERE item {AMONG}"
        for item, name, status, reason in self._db.query(sql, wanted):
            items[item].deliveries[name] = status, reason
        return items

    def describe(self, item: int, conversation: str, about: str) -> None:
        sql = "UPDATE outbox SET conversation = ?, about = ? WHERE item = ?"
        self._db.query(sql, conversation, about, item)

    def rename_conversation(self, old: str, new: str) -> None:
        self._db.query("UPDATE outbox SET conversation = ? WHERE conversation = ?", new, old)

    def set_amends(self, item: int, cursor: int) -> None:
        self._db.query("UPDATE outbox SET amends = ? WHERE item = ?", cursor, item)

    def amended(self) -> list[int]:
        return self._db.column("SELECT amends FROM outbox WHERE amends IS NOT NULL")

    def amendments_among(self, items: Iterable[int]) -> list[tuple[str, str]]:
        """Each one's conversation, and what it is."""
        sql = f"SELECT conversation, about FROM outbox WHERE item {AMONG} AND amends"
        return self._db.query(sql, batch(items))

    def edits_behind(self, routes: Iterable[Route]) -> list[Route]:
        """The deliveries of edits to those of these messages that have not arrived."""
        sql = (
            "SELECT e.item, name, e.content FROM deliveries d JOIN outbox m USING (item) "
            "JOIN outbox e ON e.amends = m.cursor WHERE status != 'delivered' "
            f"AND e.content != x'' AND name = ? AND d.item {AMONG}"
        )
        found = (row for group in _grouped(routes) for row in self._db.query(sql, *group))
        return [(n, name) for n, name, data in found if stored(data, Content).kind == Kind.EDIT]

    def contents_of(self, cursor: int) -> dict[int, Content]:
        """The message itself and its amendments, as far as they are still here."""
        sql = "SELECT item, content FROM outbox WHERE cursor = ?1 OR amends = ?1"
        return {item: stored(data, Content) for item, data in self._db.query(sql, cursor) if data}

    def for_single_devices(self, name: str) -> dict[int, Content]:
        sql = "SELECT item, content FROM deliveries JOIN outbox USING (item) WHERE name = ?"
        rows = self._db.query(f"{sql} AND only_device IS NOT NULL", name)
        return {item: stored(data, Content) for item, data in rows}

    def overwrite(self, item: int, content: Content) -> bytes | None:
        """It keeps its numbers, so that no gap opens. The result is the blob that it offered."""
        blob: bytes | None = self._db.value("SELECT blob FROM outbox WHERE item = ?", item)
        self._db.query(
            "UPDATE outbox SET content = ?, upload = NULL, blob = NULL, uploading = 0, claimed = 0 "
            "WHERE item = ?",
            *(encode(content), item),
        )
        sql = "UPDATE copies SET session = NULL, envelope_id = NULL, wire = NULL"
        self._db.query(f"{sql} WHERE item = ? AND wire IS NOT NULL", item)
        return blob

    def erase_content(self, item: int) -> list[int]:
        """Keep only what is needed to wait for its receipts. The result is the unsent copies."""
        sql = "UPDATE outbox SET cursor = NULL, upload = NULL, content = x'' WHERE item = ?"
        self._db.query(sql, item)
        return self._db.column("SELECT n FROM copies WHERE item = ? AND +check_at IS NULL", item)

    def delete(self, items: Iterable[int]) -> None:
        self._db.query(f"DELETE FROM outbox WHERE item {AMONG}", batch(items))

    def has_work(self, skipping: Iterable[bytes]) -> bool:
        sql = (
            "SELECT 1 FROM deliveries INDEXED BY deliveries_to_address JOIN outbox USING (item) "
            "WHERE NOT addressed AND NOT uploading UNION ALL SELECT 1 FROM releases UNION ALL "
            f"SELECT 1 FROM copies WHERE check_at IS NULL AND device NOT {AMONG_IDS} LIMIT 1"
        )
        return bool(self._db.value(sql, batch(skipping)))

    def clear_unshown(self) -> None:
        """Everything but the items that stand for a message."""
        self._db.query("DELETE FROM copies")
        self._db.query("DELETE FROM outbox WHERE cursor IS NULL")

    # Uploads

    def attach(self, item: int, upload: Upload) -> None:
        """Copies of an earlier offer name a blob that is being replaced, so they go."""
        sql = "UPDATE outbox SET uploading = 1, claimed = 1, since = NULL, blob = ?, upload = ?"
        self._db.query(f"{sql} WHERE item = ?", upload.offer.blob, encode(upload), item)
        self._db.query("DELETE FROM copies WHERE item = ?", item)
        self._db.query("UPDATE deliveries SET addressed = 0 WHERE item = ?", item)

    def uploading(self) -> list[int]:
        return self._db.column("SELECT item FROM outbox WHERE uploading ORDER BY item")

    def uploads_due(self) -> list[int]:
        sql = f"SELECT item FROM outbox WHERE uploading AND {RESTED} ORDER BY item"
        return self._db.column(sql, self._now)

    def upload_tried(self, item: int, *, in_vain: bool) -> None:
        sql = "UPDATE outbox SET tries = IIF(?, tries + 1, 0), tried = ? WHERE item = ?"
        self._db.query(sql, in_vain, self._now, item)

    def upload(self, item: int, *, unfinished: bool) -> tuple[Upload, Content, int] | None:
        """With its content and its message's cursor."""
        sql = "SELECT upload, content, cursor FROM outbox WHERE item = ? AND uploading >= ?"
        for upload, content, cursor in self._db.query(sql, item, unfinished):
            return stored(upload, Upload), stored(content, Content), cursor
        return None

    def uploaded(self, item: int, blob: bytes, content: Content) -> None:
        sql = "UPDATE outbox SET uploading = 0, content = ? WHERE item = ? AND blob = ?"
        self._db.query(sql, encode(content), item, blob)

    def upload_waited(self, item: int) -> float:
        """The seconds since it was first held up."""
        sql = "UPDATE outbox SET since = MIN(COALESCE(since, ?1), ?1) WHERE item = ?2"
        return self._db.value(f"{sql} RETURNING ?1 - since", self._now, item) or 0

    def blobs(self) -> dict[int, bytes]:
        return dict(self._db.query("SELECT item, blob FROM outbox WHERE blob IS NOT NULL"))

    def unclaim(self, items: Iterable[int]) -> list[bytes]:
        """The blobs that were claimed."""
        sql = f"UPDATE outbox SET claimed = 0, uploading = 0 WHERE claimed AND item {AMONG}"
        return self._db.column(f"{sql} RETURNING blob", batch(items))

    # Deliveries

    def routes(
        self,
        *,
        item: int | None = None,
        name: str | None = None,
        fingerprint: bytes | None = None,
        group: bytes | None = None,
    ) -> list[Route]:
        """Those that match all that is given, and have not failed."""
        tests = {"item": item, "name": name, "fingerprint": fingerprint, "group_id": group}
        given = {f" AND {column} = ?": v for column, v in tests.items() if v is not None}
        sql = "SELECT item, name FROM deliveries JOIN outbox USING (item) WHERE status != 'failed'"
        return self._db.query(sql + "".join(given), *given.values())

    def excuse(self, group: bytes, name: str) -> list[int]:
        """What failed for a member no longer counts once they have left. Gives those items."""
        return self._db.column(
            "UPDATE deliveries SET reason = 'removed' WHERE name = ? AND status = 'failed' "
            "AND item IN (SELECT item FROM outbox WHERE group_id = ?) RETURNING item",
            *(name, group),
        )

    def routes_of(self, ids: Iterable[bytes], name: str, fingerprint: bytes) -> list[Route]:
        """For those of the contents that were sealed for this very card."""
        return self._db.query(
            f"SELECT item, name FROM outbox CROSS JOIN deliveries USING (item) WHERE id {AMONG_IDS}"
            " AND name = ? AND fingerprint = ? AND NOT uploading",
            *(batch(ids), name, fingerprint),
        )

    def unknown_names(self) -> list[str]:
        """Recipients whose card we have yet to look up."""
        return self._db.column(
            "SELECT DISTINCT name FROM deliveries INDEXED BY deliveries_to_address "
            "WHERE NOT addressed AND status = 'queued' "
            "AND name NOT IN (SELECT name FROM peers WHERE state = 'pinned')"
        )

    def unaddressed(self) -> dict[tuple[str, bytes | None, bytes | None, bool], list[int]]:
        """Items by name, fingerprint, sole device and whether the delivery is still open."""
        found = defaultdict(list)
        for item, *key in self._db.query(
            "SELECT item, name, fingerprint, only_device, "
            "status IN ('queued', 'sent') AND content != x'' "
            "FROM deliveries INDEXED BY deliveries_to_address JOIN outbox USING (item) "
            "WHERE NOT addressed AND NOT uploading ORDER BY item"
        ):
            found[tuple(key)].append(item)
        return found

    def addressed(self, items: list[int], name: str, fingerprint: bytes | None) -> None:
        sql = (
            f"UPDATE deliveries SET addressed = 1, fingerprint = ? WHERE name = ? AND item {AMONG}"
        )
        self._db.query(sql, fingerprint, name, batch(items))

    def readdress(self, fingerprint: bytes) -> None:
        sql = "UPDATE deliveries SET addressed = 0 WHERE fingerprint = ?"
        self._db.query(sql, fingerprint)

    def requeue(self, item: int, recipients: Recipients) -> None:
        self._db.each(
            "UPDATE deliveries SET status = 'queued', reason = NULL, addressed = 0, "
            "fingerprint = ? WHERE item = ? AND name = ? AND status = 'failed'",
            ((fingerprint, item, name) for name, fingerprint in recipients.items()),
        )

    def set_status(
        self, routes: Iterable[Route], status: Status, reason: str | None = None
    ) -> None:
        """One that has arrived stays delivered."""
        self._db.each(
            "UPDATE deliveries SET status = ?, reason = ? "
            f"WHERE name = ? AND item {AMONG} AND status != 'delivered'",
            ((status, reason, *group) for group in _grouped(routes)),
        )

    def hold_up(self, routes: Iterable[Route], reason: str) -> list[int]:
        """Record why those that are queued are so. The result is the items that this changed."""
        sql = (
            "UPDATE deliveries SET reason = ?1 WHERE status = 'queued' AND reason IS NOT ?1 "
            f"AND name = ?2 AND item {AMONG} RETURNING item"
        )
        changes = (self._db.column(sql, reason, *group) for group in _grouped(routes))
        return [item for items in changes for item in items]

    # Copies

    def add_copies(self, copies: Iterable[tuple[int, str, bytes]]) -> None:
        self._db.each("INSERT OR IGNORE INTO copies (item, name, device) VALUES (?, ?, ?)", copies)

    def add_bare_packet(self, device: bytes) -> None:
        """Unless a content is coming that can carry what the device is owed."""
        if not self.has_undeposited(device):
            self._db.query("INSERT INTO copies (device) VALUES (?)", device)

    def has_undeposited(self, device: bytes) -> bool:
        sql = (
            "SELECT 1 FROM copies INDEXED BY copies_by_check WHERE check_at IS NULL AND device = ?"
        )
        return bool(self._db.value(f"{sql} LIMIT 1", device))

    def next_batch(self, skipping: Iterable[bytes]) -> list[Copy]:
        """The oldest that are not deposited, as many as one call takes."""
        chosen, total = [], 0
        for n, size in self._db.query(
            "SELECT n, COALESCE(length(wire), length(content), 0) FROM copies LEFT JOIN outbox "
            f"USING (item) WHERE check_at IS NULL AND device NOT {AMONG_IDS} ORDER BY n {LIMIT}",
            *(batch(skipping), calls.MAX_BATCH),
        ):
            if total < calls.BATCH_BYTES:
                chosen.append(n)
                total += size
        sql = (
            "SELECT n, item, device, sequence, session, envelope_id, wire, id, content, blob "
            f"FROM copies LEFT JOIN outbox USING (item) WHERE n {AMONG} ORDER BY n"
        )
        return [Copy(*row) for row in self._db.query(sql, batch(chosen))] if chosen else []

    def oldest_sequence(self, device: bytes) -> int | None:
        return self._db.value("SELECT MIN(sequence) FROM copies WHERE device = ?", device) or None

    def sealed(self, copy: Copy) -> None:
        sql = "UPDATE copies SET sequence = ?, session = ?, envelope_id = ?, wire = ? WHERE n = ?"
        self._db.query(sql, copy.sequence, copy.session, copy.envelope_id, copy.wire, copy.n)

    def deposited(self, copies: list[Copy]) -> list[Route]:
        """Those of them that nobody has had sealed anew meanwhile."""
        self.delete_copies(copy.n for copy in copies if copy.item is None)
        return self._db.query(
            "UPDATE copies SET wire = NULL, since = ?1, check_at = ?1 + "
            "((SELECT grace FROM outbox WHERE item = copies.item) << attempts) "
            f"WHERE n {AMONG} AND envelope_id {AMONG_IDS} RETURNING item, name",
            *(self._now, batch(copy.n for copy in copies)),
            batch(copy.envelope_id or b"" for copy in copies),
        )

    def sealed_for(self, device: bytes) -> dict[int, SealedCopy]:
        rows = self._db.query(
            "SELECT n, sequence, session, wire IS NULL FROM copies "
            "WHERE device = ? AND item IS NOT NULL AND envelope_id IS NOT NULL",
            device,
        )
        return {n: SealedCopy(*values) for n, *values in rows}

    def unseal(self, copies: Iterable[int]) -> list[int]:
        """Have them sealed anew. The result is those that were sent too often, or are erased."""
        spent = self._db.column(
            "UPDATE copies SET attempts = attempts + 1, session = NULL, envelope_id = NULL, "
            f"wire = NULL, check_at = NULL, since = NULL WHERE n {AMONG} RETURNING IIF(attempts > ?"
            " OR (SELECT content = x'' FROM outbox WHERE item = copies.item), n, 0)",
            *(batch(copies), MAX_RESENDS),
        )
        return list(filter(None, spent))

    def held_up_since(self, device: bytes, before: float) -> list[int]:
        """Note that the device's copies cannot go. The result is those held up since then."""
        waiting = "+device = ?2 AND check_at IS NULL"
        sql = f"UPDATE copies SET since = ?1 WHERE {waiting} AND COALESCE(since > ?1, 1)"
        self._db.query(sql, self._now, device)
        return self._db.column(
            f"SELECT n FROM copies WHERE since < ?1 AND {waiting}", before, device
        )

    def stall(self, device: bytes) -> None:
        self._db.query(
            "INSERT INTO stalls SELECT device, ?1, ?1 FROM channels WHERE device = ?2 "
            "ON CONFLICT DO UPDATE SET tried = ?1",
            *(self._now, device),
        )

    def stalls(self) -> dict[bytes, bool]:
        """Devices whose copies could not go, each with whether it is to be left alone for now."""
        sql = "SELECT device, abs(? - tried) < MIN(abs(tried - since) / 2, ?) FROM stalls"
        return dict(self._db.query(sql, self._now, _LONGEST_PAUSE))

    def end_stalls(self, devices: Iterable[bytes]) -> None:
        self._db.query(f"DELETE FROM stalls WHERE device {AMONG_IDS}", batch(devices))

    def end_pauses(self, devices: Iterable[bytes] | None = None) -> None:
        sql = f"UPDATE stalls SET tried = since WHERE tried != since AND (? OR device {AMONG_IDS})"
        self._db.query(sql, devices is None, batch(devices or ()))

    def spare_copies(self, own_name: str) -> dict[bytes, dict[int, bool]]:
        """For each device with too many of them, the oldest, and whether each has its number."""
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
        """Items, with their blobs, that every recipient has on some device."""
        sql = (
            "SELECT item, blob FROM outbox WHERE blob IS NOT NULL AND NOT uploading AND NOT EXISTS "
            f"(SELECT 1 FROM deliveries d WHERE item = outbox.item AND NOT {_SPARE})"
        )
        return dict(self._db.query(sql, own_name))

    def overdue(self) -> list[Overdue]:
        """Copies that should have a receipt by now."""
        # A date too far ahead was set by a clock that has been corrected since.
        rows = self._db.query(
            "SELECT n, device, envelope_id, blob, attempts, content = x'', c.since FROM copies c "
            "JOIN outbox USING (item) WHERE n IN (SELECT n FROM copies WHERE check_at <= ? "
            f"UNION ALL SELECT n FROM copies WHERE check_at > ? {LIMIT}) ORDER BY n",
            *(self._now, self._now + (2 * GRACE_SECONDS << MAX_RESENDS), calls.MAX_BATCH),
        )
        return [Overdue(*row) for row in rows]

    def check_at(self, when: float, copies: Mapping[int, bytes]) -> list[int]:
        """For those of the copies that still wait in these envelopes, which are the result."""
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

    def copies_of(self, routes: Iterable[Route], device: bytes | None = None) -> list[int]:
        sql = (
            f"SELECT n FROM copies WHERE (?1 IS NULL OR device = ?1) AND name = ?2 AND item {AMONG}"
        )
        return [n for group in _grouped(routes) for n in self._db.column(sql, device, *group)]

    def delete_copies(self, copies: Iterable[int]) -> list[Route]:
        """The result is the deliveries that this leaves without a copy."""
        if not (copies := list(copies)):
            return []
        sql = f"DELETE FROM copies WHERE n {AMONG} RETURNING item, name"
        routes = {route for route in self._db.query(sql, batch(copies)) if route[0]}
        sql = f"SELECT item, name FROM copies WHERE item {AMONG}"
        return list(routes and routes - set(self._db.query(sql, batch(r[0] for r in routes))))

    def delete_copies_for(self, devices: Iterable[bytes]) -> list[Route]:
        """The result is the deliveries that are left with neither a copy nor a content."""
        sql = f"SELECT n FROM copies WHERE device {AMONG_IDS}"
        routes = self.delete_copies(self._db.column(sql, batch(devices)))
        sql = f"SELECT item FROM outbox WHERE item {AMONG} AND content = x''"
        erased = set(self._db.column(sql, batch(item for item, _ in routes)))
        return [route for route in routes if route[0] in erased]
