"""A delivery is an item of the outbox for one name, and says how it has fared."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ecmsg.client.store.database import AMONG, AMONG_IDS, Tables, batch
from ecmsg.protocol.snapshot import Status

# A delivery's key: its item and its recipient.
Route = tuple[int, str]
# Each name with the fingerprint that it must have, if one is known yet.
Recipients = Mapping[str, bytes | None]


class Addressing(NamedTuple):
    """This says where a delivery is to go."""

    name: str
    fingerprint: bytes | None
    only_device: bytes | None
    # False once the delivery has ended, or its content was erased.
    is_open: bool


def by_name(routes: Iterable[Route]) -> list[tuple[str, str]]:
    """Group routes by name, each with a `batch` of its items."""
    groups = defaultdict(list)
    for item, name in routes:
        groups[name].append(item)
    return [(name, batch(items)) for name, items in groups.items()]


class Deliveries(Tables):
    def add(self, item: int, recipients: Recipients, only_device: bytes | None) -> None:
        self._db.each(
            "INSERT INTO deliveries (item, name, fingerprint, only_device) VALUES (?, ?, ?, ?)",
            ((item, name, fingerprint, only_device) for name, fingerprint in recipients.items()),
        )

    def routes(
        self,
        *,
        item: int | None = None,
        name: str | None = None,
        fingerprint: bytes | None = None,
        group: bytes | None = None,
    ) -> list[Route]:
        """Return the deliveries that match all that is given, and have not failed."""
        tests = {"item": item, "name": name, "fingerprint": fingerprint, "group_id": group}
        given = {f" AND {column} = ?": v for column, v in tests.items() if v is not None}
        sql = "SELECT item, name FROM deliveries JOIN outbox USING (item) WHERE status != 'failed'"
        return self._db.query(sql + "".join(given), *given.values())

    def of_files(self, name: str) -> list[Route]:
        """Return the deliveries of files and hints that are on their way to this name alone."""
        return self._db.query(
            "SELECT item, name FROM deliveries JOIN outbox USING (item) WHERE name = ? "
            "AND blob IS NOT NULL AND group_id IS NULL AND status IN ('queued', 'sent')",
            name,
        )

    def queued(self, item: int) -> list[Route]:
        return [(item, name) for name in self.awaiting(item)]

    def awaiting(self, item: int) -> Recipients:
        """Return the recipients for whom the item is still queued."""
        sql = "SELECT name, fingerprint FROM deliveries WHERE item = ? AND status = 'queued'"
        return dict(self._db.query(sql, item))

    def delayed(self, items: Iterable[int], reason: str) -> list[Route]:
        sql = f"SELECT item, name FROM deliveries WHERE item {AMONG} AND status = 'queued'"
        return self._db.query(f"{sql} AND reason = ?", batch(items), reason)

    def routes_to(self, names: Iterable[str]) -> list[Route]:
        """Return the deliveries to any of these names that have not failed."""
        sql = f"SELECT item, name FROM deliveries WHERE status != 'failed' AND name {AMONG}"
        return self._db.query(sql, batch(names))

    def unsent_messages(self, own_name: str) -> list[int]:
        """Return the cursors of messages that are queued for somebody, or whose change is."""
        return self._db.column(
            "SELECT DISTINCT COALESCE(cursor, amends) FROM deliveries JOIN outbox USING (item) "
            "WHERE status = 'queued' AND name != ? AND COALESCE(cursor, amends)",
            own_name,
        )

    def excuse(self, group: bytes, name: str) -> list[int]:
        """Stop counting what failed for a member who has left the group. Return those items."""
        return self._db.column(
            "UPDATE deliveries SET reason = 'removed' WHERE name = ? AND status = 'failed' "
            "AND item IN (SELECT item FROM outbox WHERE group_id = ?) RETURNING item",
            *(name, group),
        )

    def routes_of(self, ids: Iterable[bytes], name: str, fingerprint: bytes) -> list[Route]:
        """Return the deliveries of those of these contents that were sealed for this very card."""
        return self._db.query(
            f"SELECT item, name FROM outbox CROSS JOIN deliveries USING (item) WHERE id {AMONG_IDS}"
            " AND name = ? AND fingerprint = ? AND (kept_blob IS NOT NULL OR NOT uploading)",
            *(batch(ids), name, fingerprint),
        )

    def unknown_names(self) -> list[str]:
        """Return the recipients whose card we have yet to look up."""
        return self._db.column(
            "SELECT DISTINCT name FROM deliveries INDEXED BY deliveries_to_address "
            "WHERE NOT addressed AND status = 'queued' "
            "AND name NOT IN (SELECT name FROM peers WHERE state = 'pinned')"
        )

    def unaddressed(self) -> dict[Addressing, list[int]]:
        """Return the items that have no copies yet, grouped by where they are to go."""
        found = defaultdict(list)
        for item, *key in self._db.query(
            "SELECT item, name, fingerprint, only_device, "
            "status IN ('queued', 'sent') AND content != x'' "
            "FROM deliveries INDEXED BY deliveries_to_address JOIN outbox USING (item) "
            "WHERE NOT addressed AND NOT uploading ORDER BY item"
        ):
            found[Addressing(*key)].append(item)
        return found

    def addressed(self, items: list[int], name: str, fingerprint: bytes | None) -> None:
        sql = (
            f"UPDATE deliveries SET addressed = 1, fingerprint = ? WHERE name = ? AND item {AMONG}"
        )
        self._db.query(sql, fingerprint, name, batch(items))

    def readdress(self, fingerprint: bytes) -> None:
        sql = "UPDATE deliveries SET addressed = 0 WHERE fingerprint = ?"
        self._db.query(sql, fingerprint)

    def readdress_queued(self, item: int) -> list[Route]:
        sql = "UPDATE deliveries SET addressed = 0 WHERE item = ? AND status = 'queued'"
        return self._db.query(f"{sql} RETURNING item, name", item)

    def requeue(self, item: int, recipients: Recipients) -> None:
        """Queue the item for these keys, unless it has left for them."""
        self._db.each(
            "UPDATE deliveries SET status = 'queued', reason = NULL, addressed = 0, "
            "kept_offer = NULL, kept_blob = NULL, fingerprint = ? "
            "WHERE item = ? AND name = ? AND status IN ('failed', 'queued')",
            ((fingerprint, item, name) for name, fingerprint in recipients.items()),
        )

    def keep_offers(self, item: int) -> None:
        """Have those who were sent the item's present offer keep to it, whatever replaces it."""
        self._db.query(
            "UPDATE deliveries SET (kept_offer, kept_blob) = (SELECT content, blob FROM outbox "
            "WHERE item = ?1) WHERE item = ?1 AND status IN ('sent', 'delivered') "
            "AND kept_offer IS NULL",
            item,
        )

    def forget_kept_offers(self, item: int) -> None:
        sql = "UPDATE deliveries SET kept_offer = NULL, kept_blob = NULL WHERE item = ?"
        self._db.query(sql, item)

    def set_status(
        self, routes: Iterable[Route], status: Status, reason: str | None = None
    ) -> None:
        """Set these deliveries' status. One that has arrived stays delivered."""
        self._db.each(
            "UPDATE deliveries SET status = ?, reason = ? "
            f"WHERE name = ? AND item {AMONG} AND status != 'delivered'",
            ((status, reason, *group) for group in by_name(routes)),
        )

    def delay(self, routes: Iterable[Route], reason: str) -> list[int]:
        """Record why those that are queued are so. Return the items that this changed."""
        sql = (
            "UPDATE deliveries SET reason = ?1 WHERE status = 'queued' AND reason IS NOT ?1 "
            f"AND name = ?2 AND item {AMONG} RETURNING item"
        )
        changes = (self._db.column(sql, reason, *group) for group in by_name(routes))
        return [item for items in changes for item in items]
