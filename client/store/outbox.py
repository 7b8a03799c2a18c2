"""Store what is on its way. An item is one content, with a delivery for each recipient."""

from collections.abc import Iterable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ecmsg.client.files.excluding import Rules
from ecmsg.client.files.sources import Identity
from ecmsg.client.store import contents
from ecmsg.client.store.conversations import number_for
from ecmsg.client.store.copies import Copies
from ecmsg.client.store.database import AMONG, Database, Tables, batch, stored
from ecmsg.client.store.deliveries import Deliveries, Recipients, Route, by_name
from ecmsg.client.store.rows import NAME_OF
from ecmsg.client.store.transfers import Transfers
from ecmsg.protocol.backfill import Page
from ecmsg.protocol.channel import grace
from ecmsg.protocol.content import Content, Kind
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.files import Offer
from ecmsg.protocol.ratchet import Secret
from ecmsg.protocol.snapshot import Status


class Upload(Secret, frozen=True):
    """What to upload. The offer's hash is empty until the stream has been read."""

    offer: Offer
    path: bytes | None
    stamp: bytes
    # What was in it when it was queued.
    source: bytes = b""
    # Which of a folder's entries are left out.
    exclude: Rules = ()
    # ecmsg 1 did not compress, so nobody has agreed to that for what it queued.
    compress: bool = False
    # What the source must be, if it is passed on from another message.
    identity: Identity | None = None

    @property
    def is_spooled(self) -> bool:
        return bool(self.offer.hash)


class OutgoingFile(Struct, frozen=True):
    upload: Upload
    content: Content
    cursor: int

    @property
    def offered(self) -> Offer | None:
        """Return the offer of its last whole upload, which settles what the message's file is."""
        if self.content.body and self.content.kind == Kind.BACKFILL:
            return stored(self.content.body, Page).offer
        return stored(self.content.body, Offer) if self.content.body else None


class Item(Struct):
    id: bytes
    cursor: int | None
    # For a notice, if it fails and has no message to show that.
    conversation: str | None
    about: str | None
    copies: int
    undeposited: int
    # Each recipient's status, and the reason if it is stuck or has failed.
    deliveries: dict[str, tuple[Status, str | None]] = {}

    def shown(self, own_name: str) -> dict[str, tuple[Status, str | None]]:
        """Return the deliveries that the user sees: our own only if there is no other."""
        return {
            n: state for n, state in self.deliveries.items() if n != own_name
        } or self.deliveries


class Outbox(Tables):
    def __init__(self, db: Database, now: float) -> None:
        super().__init__(db, now)
        self.deliveries, self.copies = Deliveries(db, now), Copies(db, now)
        self.transfers = Transfers(db, now)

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
        self.deliveries.add(item, recipients, only_device)
        return item

    def add_history(self, page: Content, recipients: Recipients, device: bytes) -> None:
        """Queue a snapshot for a new device. Its messages are read again when it is sealed."""
        rest, listed = contents.without_messages(self._db, page)
        item = self.add(rest, recipients, None, None, device)
        self._db.query("UPDATE outbox SET history = ? WHERE item = ?", listed, item)

    def list_messages(self, item: int, cursors: Iterable[int], size: int | None = None) -> None:
        """Have a page of a backfill hold these messages, as they stand when it is sealed."""
        listed = msgspec.json.encode(dict.fromkeys(cursors, "")).decode()
        sql = "UPDATE outbox SET history = ?, page_size = ? WHERE item = ?"
        self._db.query(sql, listed, size, item)

    def items_of(self, cursors: Iterable[int]) -> list[int]:
        return self._db.column(f"SELECT item FROM outbox WHERE cursor {AMONG}", batch(cursors))

    def items(self, numbers: Iterable[int]) -> dict[int, Item]:
        wanted = batch(numbers)
        rows = self._db.query(
            f"SELECT item, id, cursor, {NAME_OF.format('conversation')}, about, COUNT(n), "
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
        self._db.query(sql, number_for(self._db, conversation), about, item)

    def set_amends(self, item: int, cursor: int) -> None:
        self._db.query("UPDATE outbox SET amends = ? WHERE item = ?", cursor, item)

    def void_edits(self, cursor: int) -> None:
        """Have a message's queued edits go as voids, and tell nobody of their fate."""
        self.discard_envelopes([cursor])
        self._db.query("UPDATE outbox SET amends = 0, about = NULL WHERE amends = ?", cursor)

    def described(self) -> list[Content]:
        """List the contents of whose failure the user would be told by a notice."""
        items = self._db.column("SELECT item FROM outbox WHERE about IS NOT NULL")
        return [
            stored(data, Content) for data in contents.current(self._db, items).values() if data
        ]

    def edits_of(self, cursors: Iterable[int]) -> list[int]:
        sql = "SELECT item FROM outbox JOIN messages m ON m.cursor = amends WHERE NOT deleted"
        return self._db.column(f"{sql} AND amends {AMONG}", batch(cursors))

    def edits_behind(self, routes: Iterable[Route]) -> list[Route]:
        """Return the deliveries of edits to those of these messages that have not arrived."""
        sql = (
            "SELECT cursor FROM outbox CROSS JOIN deliveries USING (item) "
            f"WHERE status != 'delivered' AND name = ? AND item {AMONG} AND cursor"
        )
        return [
            (edit, name)
            for name, items in by_name(routes)
            for edit in self.edits_of(self._db.column(sql, name, items))
        ]

    def discard_envelopes(self, cursors: Iterable[int]) -> None:
        """Have all that was sealed from these messages, and is not deposited, sealed anew."""
        changed = "IN (SELECT value FROM json_each(?1))"
        sql = (
            f"SELECT item FROM outbox WHERE cursor {changed} UNION ALL "
            f"SELECT item FROM outbox WHERE amends {changed} UNION ALL "
            "SELECT item FROM outbox, json_each(history) page "
            f"WHERE history NOT NULL AND CAST(page.key AS INTEGER) {changed}"
        )
        self.copies.discard_envelopes(self._db.column(sql, batch(cursors)))

    def forget_file(self, item: int) -> None:
        """Erase the item's upload, offer or preoffer. It keeps its place, so that no gap opens."""
        sql = "SELECT content FROM outbox WHERE item = ? AND blob NOT NULL AND content != x''"
        for data in self._db.column(sql, item):
            self._db.query(
                "UPDATE outbox SET content = ?, upload = NULL, blob = NULL, uploading = 0, "
                "claimed = 0 WHERE item = ?",
                *(encode(replace(stored(data, Content), body=b"")), item),
            )
            self.deliveries.forget_kept_offers(item)
            self.copies.discard_envelopes([item])
            self._end_uploads([item])

    def erase_content(self, item: int) -> list[int]:
        """Keep only what is needed to wait for the item's receipts. Return its unsent copies."""
        sql = "UPDATE outbox SET cursor = NULL, upload = NULL, content = x'' WHERE item = ?"
        self._db.query(sql, item)
        self.deliveries.forget_kept_offers(item)
        return self._db.column("SELECT n FROM copies WHERE item = ? AND +check_at IS NULL", item)

    def delete(self, items: list[int]) -> None:
        if items:
            self.deliveries.leave_outbox(items)
            self._db.query(f"DELETE FROM outbox WHERE item {AMONG}", batch(items))

    def has_work(self, skipping: Iterable[bytes]) -> bool:
        sql = (
            "SELECT 1 FROM deliveries INDEXED BY deliveries_to_address JOIN outbox USING (item) "
            "WHERE NOT addressed AND NOT uploading UNION ALL SELECT 1 FROM releases UNION ALL "
            "SELECT 1 FROM bars LIMIT 1"
        )
        return bool(self._db.value(sql) or self.copies.waiting_devices().difference(skipping))

    def has_group_mail(self) -> bool:
        """Say whether anything for a group has yet to be deposited."""
        sql = (
            "SELECT 1 FROM deliveries INDEXED BY deliveries_to_address JOIN outbox USING (item) "
            "WHERE NOT addressed AND group_id IS NOT NULL UNION ALL "
            "SELECT 1 FROM copies JOIN outbox USING (item) "
            "WHERE check_at IS NULL AND group_id IS NOT NULL LIMIT 1"
        )
        return bool(self._db.value(sql))

    def clear_unshown(self) -> None:
        """Delete every copy, and every item that does not stand for a message."""
        self.copies.clear()
        self.delete(self._db.column("SELECT item FROM outbox WHERE cursor IS NULL"))

    # Uploads

    def attach(self, item: int, upload: Upload) -> None:
        """Make the item wait for this upload. Whoever was sent an earlier offer keeps to that."""
        self._end_uploads([item])
        self.deliveries.keep_offers(item)
        sql = "UPDATE outbox SET uploading = 1, claimed = 1, since = NULL, blob = ?, upload = ?"
        self._db.query(f"{sql} WHERE item = ?", upload.offer.blob, encode(upload), item)
        self.transfers.add_upload(item, upload.offer)
        self.copies.delete(self.copies.of(self.deliveries.readdress_queued(item)))

    def add_preoffer(self, content: Content, file_item: int) -> None:
        """Queue a preoffer for those who wait for a file. Its parcels name the file's blob."""
        item = self.add(content, self.deliveries.awaiting(file_item), None, content.group, None)
        sql = "UPDATE outbox SET blob = (SELECT blob FROM outbox WHERE item = ?) WHERE item = ?"
        self._db.query(sql, file_item, item)

    def file(self, item: int) -> OutgoingFile | None:
        sql = "SELECT upload, content, cursor FROM outbox WHERE item = ? AND upload IS NOT NULL"
        for upload, content, cursor in self._db.query(sql, item):
            return OutgoingFile(stored(upload, Upload), stored(content, Content), cursor)
        return None

    def is_uploading(self, item: int) -> bool:
        return bool(self._db.value("SELECT uploading FROM outbox WHERE item = ?", item))

    def set_content(self, item: int, content: Content) -> None:
        """Change what an item will say. No copy of it may have been sealed yet."""
        sql = "UPDATE outbox SET content = ?, grace = ? WHERE item = ?"
        self._db.query(sql, encode(content), grace(content), item)

    def uploaded(self, item: int, offer: Offer) -> None:
        """Let the item go, with this offer of its file."""
        if file := self.file(item):
            body = Page(offer=offer) if file.content.kind == Kind.BACKFILL else offer
            self.set_content(item, replace(file.content, body=encode(body)))
        self._db.query("UPDATE outbox SET uploading = 0 WHERE item = ?", item)
        self._end_uploads([item])

    def upload_waited(self, item: int) -> float:
        """Return the seconds since the item's upload was first delayed."""
        sql = "UPDATE outbox SET since = MIN(COALESCE(since, ?1), ?1) WHERE item = ?2"
        return self._db.value(f"{sql} RETURNING ?1 - since", self._now, item) or 0

    def unclaim(self, items: Iterable[int]) -> list[bytes]:
        """End the items' uploads and claims. Return the blobs that were claimed."""
        sql = f"UPDATE outbox SET claimed = 0, uploading = 0 WHERE claimed AND item {AMONG}"
        blobs: dict[int, bytes] = dict(self._db.query(f"{sql} RETURNING item, blob", batch(items)))
        self._end_uploads(list(blobs))
        return list(blobs.values())

    def _end_uploads(self, items: list[int]) -> None:
        """End their transfers, and empty their preoffers, which hold the files' keys."""
        for blob in self.transfers.end_uploads(items) if items else []:
            sql = "SELECT item FROM outbox WHERE blob = ? AND upload IS NULL"
            for preoffer in self._db.column(sql, blob):
                self.forget_file(preoffer)
