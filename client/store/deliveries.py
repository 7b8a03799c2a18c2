"""A delivery is a content for one name, and is the one place that says how that has fared.

It has an item while the outbox works on it. A message keeps its deliveries after that, and also has
them if another of our devices sent it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from ecmsg.client.store import rows
from ecmsg.client.store.database import AMONG, AMONG_IDS, Tables, batch
from ecmsg.protocol.content import Outcome
from ecmsg.protocol.snapshot import Details, Status

# A delivery's key: its item and its recipient.
Route = tuple[int, str]
# Each name with the fingerprint that it must have, if one is known yet.
Recipients = Mapping[str, bytes | None]

# A command that waits to hear of a message can do so for this long after it has disappeared.
_KEPT_SECONDS = 600
# The outbox comes first, so that no search runs through the deliveries of all history.
_IN_OUTBOX = "outbox CROSS JOIN deliveries USING (item)"
_BY_ITEM = "deliveries INDEXED BY deliveries_by_item"


class Addressing(NamedTuple):
    """Where a delivery is to go."""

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
    # In the outbox

    def add(self, item: int, recipients: Recipients, only_device: bytes | None) -> None:
        self._db.each(
            "INSERT OR REPLACE INTO deliveries "
            "(content_id, item, name, fingerprint, only_device, status, addressed) "
            "SELECT id, item, ?2, ?3, ?4, 'queued', 0 FROM outbox WHERE item = ?1",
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
        sql = f"SELECT item, name FROM {_IN_OUTBOX} WHERE status != 'failed'"
        return self._db.query(sql + "".join(given), *given.values())

    def of_files(self, name: str) -> list[Route]:
        """Return the deliveries of files and preoffers that are on their way to this name alone."""
        return self._db.query(
            f"SELECT item, name FROM {_IN_OUTBOX} WHERE name = ? "
            "AND blob IS NOT NULL AND group_id IS NULL AND status IN ('queued', 'sent')",
            name,
        )

    def queued(self, item: int) -> list[Route]:
        return [(item, name) for name in self.awaiting(item)]

    def awaiting(self, item: int) -> Recipients:
        """Return the recipients for whom the item is still queued."""
        sql = "SELECT name, fingerprint FROM deliveries WHERE item = ? AND status = 'queued'"
        return dict(self._db.query(sql, item))

    def routes_to(self, names: Iterable[str]) -> list[Route]:
        """Return the deliveries to any of these names that have not failed."""
        sql = f"SELECT item, name FROM {_IN_OUTBOX} WHERE status != 'failed' AND name {AMONG}"
        return self._db.query(sql, batch(names))

    def of_groups_to(self, name: str) -> list[Route]:
        """Return the deliveries of groups' mail to this name, unless failed for another cause."""
        return self._db.query(
            f"SELECT item, name FROM {_IN_OUTBOX} WHERE name = ? "
            "AND (status != 'failed' OR reason = 'unknown_recipient') "
            f"AND (group_id NOT NULL OR {rows.NAME_OF.format('outbox.conversation')} LIKE '+%')",
            name,
        )

    def fingerprint_for(self, name: str) -> bytes | None:
        """Return the key that the latest mail in the outbox for this name is meant for."""
        sql = f"SELECT fingerprint FROM {_IN_OUTBOX} WHERE name = ? AND fingerprint NOT NULL"
        found: bytes | None = self._db.value(f"{sql} ORDER BY item DESC LIMIT 1", name)
        return found

    def unsent_messages(self, own_name: str) -> list[int]:
        """Return the cursors of messages that are queued for somebody, or whose change is."""
        return self._db.column(
            f"SELECT DISTINCT COALESCE(cursor, amends) FROM {_IN_OUTBOX} "
            "WHERE status = 'queued' AND name != ? AND COALESCE(cursor, amends)",
            own_name,
        )

    def failed(self, group: bytes, name: str) -> list[Route]:
        sql = f"SELECT item, name FROM {_IN_OUTBOX} WHERE group_id = ? AND name = ?"
        return self._db.query(f"{sql} AND status = 'failed'", group, name)

    def routes_of(self, ids: Iterable[bytes], name: str, fingerprint: bytes) -> list[Route]:
        """Return the deliveries of those of these contents that were sealed for this very card."""
        return self._db.query(
            f"SELECT item, name FROM {_IN_OUTBOX} WHERE id {AMONG_IDS}"
            " AND name = ? AND fingerprint = ? AND (kept_blob IS NOT NULL OR NOT uploading)",
            *(batch(ids), name, fingerprint),
        )

    def unknown_names(self) -> list[str]:
        """Return the recipients to look up: those whose card we lack, and those who were gone."""
        return self._db.column(
            "SELECT DISTINCT name FROM deliveries INDEXED BY deliveries_to_address "
            "WHERE NOT addressed AND status = 'queued' "
            "AND (name NOT IN (SELECT name FROM peers WHERE state = 'pinned') "
            "OR name IN (SELECT name FROM absences WHERE gone))"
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
        sql = "UPDATE deliveries SET addressed = 0 WHERE fingerprint = ? AND item > 0"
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
        self, routes: Iterable[Route], status: Status, reason: str | None
    ) -> list[Route]:
        """Set these deliveries' status, unless they have arrived. Return those that changed."""
        sql = (
            f"UPDATE deliveries SET status = ?1, reason = ?2 WHERE name = ?3 AND item {AMONG} "
            "AND status != 'delivered' AND (status, reason) IS NOT (?1, ?2) RETURNING item, name"
        )
        return [r for group in by_name(routes) for r in self._db.query(sql, status, reason, *group)]

    def delay(self, routes: Iterable[Route], reason: str) -> None:
        """Record why those that are queued are so."""
        self._db.each(
            f"UPDATE {_BY_ITEM} SET reason = ? WHERE status = 'queued' AND name = ? "
            f"AND item {AMONG}",
            ((reason, *group) for group in by_name(routes)),
        )

    def delay_all(self, name: str, reason: str) -> None:
        """Record why all that is queued for the name is so."""
        # Each test is a range of the index, so the rows that have this reason are never read.
        sql = "UPDATE deliveries SET reason = ?1 WHERE status = 'queued' AND name = ?2 AND +item"
        for other in ("reason IS NULL", "reason < ?1", "reason > ?1"):
            self._db.query(f"{sql} AND {other}", reason, name)

    def leave_outbox(self, items: list[int]) -> None:
        """Delete these items' deliveries, except those that a message shows or has just shown."""
        self._db.query(
            "UPDATE deliveries SET item = NULL, addressed = 1, kept_offer = NULL, "
            f"kept_blob = NULL, until = IIF(until, ?, NULL) WHERE item {AMONG} AND {rows.IS_SHOWN} "
            "AND COALESCE(until, (SELECT cursor FROM outbox WHERE item = deliveries.item))",
            *(self._now + _KEPT_SECONDS, batch(items)),
        )
        self._db.query(f"DELETE FROM deliveries WHERE item {AMONG}", batch(items))

    # Of messages

    def of_message(self, id_: bytes) -> Details:
        """Return the recipients of one of our messages, even one that has just disappeared."""
        return rows.details(None, self._db.value(f"SELECT {rows.DELIVERIES_OF.format('?')}", id_))

    def outcomes(self, routes: Iterable[Route]) -> list[Outcome]:
        """Return what our other devices are to hear of these deliveries."""
        sql = (
            "SELECT name, IIF(status = 'queued', 'sent', status), reason, fingerprint, id "
            f"FROM {_IN_OUTBOX} WHERE name = ? AND item {AMONG} AND cursor AND {rows.IS_SHOWN}"
        )
        alike = defaultdict(list)
        for group in by_name(routes):
            for *key, id_ in self._db.query(sql, *group):
                alike[tuple(key)].append(id_)
        return [Outcome(name, status, ids, *more) for (name, status, *more), ids in alike.items()]

    def take_from(self, id_: bytes, details: Details) -> Details:
        """Store a new message's recipients, and return the rest of its details.

        What an outcome has already said of them stands.
        """
        rest = replace(details, recipients={}, fingerprints={}, reasons=dict(details.reasons))
        for name, status in details.recipients.items():
            reason = rest.reasons.pop(name, None) if status != "delivered" else None
            self._db.query(
                "INSERT INTO deliveries (content_id, name, status, reason, fingerprint) "
                "VALUES (?1, ?2, ?3, ?4, ?5) "
                "ON CONFLICT DO UPDATE SET fingerprint = COALESCE(fingerprint, ?5)",
                *(id_, name, status, reason, details.fingerprints.get(name)),
            )
        return rest

    def hear(self, id_: bytes, outcome: Outcome, time: int, until: float | None) -> None:
        """Take another device's word. With `until` it waits so long for its message to come.

        A failure counts unless this device is trying for itself, and a retry if it is the later.
        """
        self._db.query(
            "INSERT INTO deliveries (content_id, name, status, reason, fingerprint, heard, until) "
            "VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO UPDATE SET status = ?3, "
            "reason = ?4, fingerprint = COALESCE(?5, fingerprint), heard = ?6 "
            "WHERE status != 'delivered' "
            "AND (?3 = 'delivered' OR item IS NULL AND (?3 = 'failed' OR ?6 >= heard))",
            *(id_, outcome.recipient, outcome.status, outcome.reason, outcome.fingerprint),
            *(time, until),
        )

    def give_up(self, id_: bytes, statuses: Iterable[Status], reason: str) -> None:
        """Fail a message's deliveries that have these statuses, and are not in the outbox."""
        sql = "UPDATE deliveries SET status = 'failed', reason = ? WHERE content_id = ?"
        self._db.query(f"{sql} AND item IS NULL AND status {AMONG}", reason, id_, batch(statuses))

    def erase_of(self, cursors: Iterable[int]) -> None:
        """Delete those of messages about to be erased, unless a command may yet ask after them."""
        ids, wanted = f"SELECT id FROM messages WHERE cursor {AMONG} AND outgoing", batch(cursors)
        awaited = f"{ids} AND (timer OR EXISTS (SELECT 1 FROM outbox WHERE id = messages.id))"
        sql = f"DELETE FROM deliveries WHERE content_id IN ({ids} EXCEPT {awaited})"
        self._db.query(sql, wanted, wanted)
        sql = f"UPDATE deliveries SET until = ? WHERE content_id IN ({awaited})"
        self._db.query(sql, self._now + _KEPT_SECONDS, wanted)

    def forget_old(self) -> None:
        """Delete the deliveries whose message has gone, or never came."""
        has_message = "EXISTS (SELECT 1 FROM messages WHERE id = content_id AND outgoing)"
        self._db.query(f"UPDATE deliveries SET until = NULL WHERE until NOT NULL AND {has_message}")
        self._db.query("DELETE FROM deliveries WHERE until < ? AND +item IS NULL", self._now)
