"""What waits to be sent or receipted, and how each recipient stands. All within transactions."""

import secrets
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from ecmsg.client import history, peers
from ecmsg.client.local import Local
from ecmsg.protocol.content import MAX_RECEIPTS, Content, Kind, Outcome
from ecmsg.protocol.encoding import ID_SIZE, encode

# How often one copy is sent again before its message is called failed.
MAX_RESENDS = 8

# Each name with the fingerprint that it must have, if one is known yet.
Recipients = Mapping[str, bytes | None]


def new_content(local: Local, kind: Kind, body: bytes, **fields: Any) -> Content:
    silent = kind not in (Kind.TEXT, Kind.FILE)
    content_id, now = secrets.token_bytes(ID_SIZE), history.milliseconds(local)
    return Content(content_id, kind, now, body, silent=silent, **fields)


def enqueue(
    local: Local,
    content: Content,
    recipients: Recipients,
    *,
    cursor: int | None = None,
    only_device: bytes | None = None,
) -> int:
    """Queue `content` for the recipients and for this account's other devices."""
    store, profile = local.store, local.me.profile
    # A roster is also for those whom it removes; nothing else of a group is.
    group = None if content.kind in (Kind.ROSTER, Kind.LEAVE) else content.group
    item: int = store.value(
        "INSERT INTO outbox (id, cursor, group_id, content) VALUES (?, ?, ?, ?) RETURNING item",
        *(content.id, cursor, group, encode(content)),
    )
    everyone = dict(recipients)
    if len(profile.devices) > 1 or not everyone:
        everyone[local.name] = profile.card.fingerprint
    for name, fingerprint in everyone.items():
        store.query(
            "INSERT INTO deliveries (item, name, fingerprint, only_device) VALUES (?, ?, ?, ?)",
            *(item, name, fingerprint, only_device),
        )
    return item


def tell_own_devices(local: Local, kind: Kind, body: object) -> None:
    if len(local.me.profile.devices) > 1:
        enqueue(local, new_content(local, kind, encode(body)), {})


def unknown_names(local: Local) -> list[str]:
    """Recipients whose card we have yet to look up."""
    return local.store.column(
        "SELECT DISTINCT name FROM deliveries INDEXED BY deliveries_to_address WHERE NOT addressed "
        "AND status = 'queued' AND name NOT IN (SELECT name FROM peers WHERE state = 'pinned')"
    )


def address(local: Local) -> None:
    """Give each open delivery a copy for every device of its recipient."""
    store = local.store
    sql = (
        "SELECT item, name, fingerprint, only_device, status FROM deliveries INDEXED BY "
        "deliveries_to_address JOIN outbox USING (item) WHERE NOT addressed AND NOT uploading "
        "ORDER BY item"
    )
    if not store.value(f"{sql} LIMIT 1"):
        return
    with store.transaction(durable=False):
        own_device, known, to_settle = local.me.id, {}, set()
        for item, name, fingerprint, only_device, status in store.query(sql):
            if name not in known:
                known[name] = peers.pinned(local, name)
            peer, devices = known[name], []
            if status in ("queued", "sent"):
                if peer is None:
                    continue
                if fingerprint not in (None, peer.fingerprint):
                    replaced = peers.select(
                        local, "WHERE fingerprint = ? AND replaced", fingerprint
                    )
                    fail(local, item, name, "old_key" if replaced else "key_changed")
                elif peer.needs_consent:
                    fail(local, item, name, "weak_curve")
                else:
                    fingerprint = peer.fingerprint
                    devices = [
                        d
                        for d in peer.profile.devices
                        if d != own_device and only_device in (None, d)
                    ]
                    if not devices:
                        set_status(local, item, name, "delivered")
            for device in devices:
                sql = "INSERT OR IGNORE INTO copies (item, name, device) VALUES (?, ?, ?)"
                store.query(sql, item, name, device)
            if not devices:
                to_settle.add(item)
            store.query(
                "UPDATE deliveries SET addressed = 1, fingerprint = ? WHERE item = ? AND name = ?",
                *(fingerprint, item, name),
            )
        settle(local, to_settle)


def set_status(local: Local, item: int, name: str, status: str, reason: str | None = None) -> None:
    local.store.query(
        "UPDATE deliveries SET status = ?, reason = ? "
        "WHERE item = ? AND name = ? AND status != 'delivered'",
        *(status, reason, item, name),
    )


def fail(local: Local, item: int, name: str, reason: str) -> None:
    local.store.query("DELETE FROM copies WHERE item = ? AND name = ?", item, name)
    set_status(local, item, name, "failed", reason)


def fail_where(local: Local, reason: str, condition: str, *values: object) -> None:
    """End every delivery that meets `condition`. One that has arrived stays delivered."""
    rows = local.store.query(
        "SELECT item, name FROM deliveries JOIN outbox USING (item) "
        f"WHERE status != 'failed' AND {condition}",
        *values,
    )
    for item, name in rows:
        fail(local, item, name, reason)
    settle(local, {item for item, _ in rows})


def fail_for_card(local: Local, replaced: peers.Peer) -> None:
    """Nothing that was meant for a card goes to its successor."""
    fail_where(local, "key_changed", "fingerprint = ?", replaced.fingerprint)


def hold_up(local: Local, reason: str, condition: str, *values: object) -> None:
    """Record why the deliveries that meet `condition` are still queued."""
    items = local.store.column(
        "UPDATE deliveries SET reason = ?1 WHERE status = 'queued' AND reason IS NOT ?1 "
        f"AND {condition} RETURNING item",
        *(reason, *values),
    )
    settle(local, items)


def answered(local: Local, peer: peers.Peer, device: bytes, ids: list[bytes], ok: bool) -> None:
    """Receipts or refusals, which count only for what was sealed for this very card."""
    items = []
    for content_id in ids:
        item = local.store.value(
            "SELECT item FROM outbox JOIN deliveries USING (item) "
            "WHERE id = ? AND name = ? AND fingerprint = ? AND NOT uploading",
            *(content_id, peer.name, peer.fingerprint),
        )
        if item is not None:
            items.append(item)
            if ok:
                set_status(local, item, peer.name, "delivered")
            _drop_copy(local, item, peer.name, device, "refused")
    settle(local, items)


def send_again(local: Local, device: bytes, condition: str, *values: object) -> None:
    """Have the device's sealed copies that meet `condition` sealed anew."""
    rows = local.store.query(
        "UPDATE copies SET attempts = attempts + 1, session = NULL, envelope_id = NULL, "
        "wire = NULL, check_at = NULL WHERE device = ? AND item IS NOT NULL "
        f"AND envelope_id IS NOT NULL AND {condition} RETURNING item, name, attempts",
        *(device, *values),
    )
    spent = [(item, name) for item, name, attempts in rows if attempts > MAX_RESENDS]
    for item, name in spent:
        _drop_copy(local, item, name, device, "no_receipt")
    settle(local, (item for item, _ in spent))


def _drop_copy(local: Local, item: int, name: str, device: bytes, reason: str) -> None:
    store = local.store
    if store.value("DELETE FROM copies WHERE item = ? AND device = ? RETURNING 1", item, device):
        sql = "SELECT 1 FROM copies WHERE item = ? AND name = ?"
        if not store.value(sql, item, name):
            set_status(local, item, name, "failed", reason)


def settle(local: Local, items: Iterable[int]) -> None:
    """Bring each item's message up to date, and drop what is no longer needed."""
    store = local.store
    outcomes: dict[tuple[str, Literal["delivered", "failed"]], list[bytes]] = {}
    for item in sorted(set(items)):
        sql = "SELECT id, cursor, claimed FROM outbox WHERE item = ?"
        for content_id, cursor, claimed in store.query(sql, item):
            rows = store.query("SELECT name, status, reason FROM deliveries WHERE item = ?", item)
            statuses = {status for _, status, _ in rows}
            # Our own devices count only when they are the sole recipient.
            shown = [row for row in rows if row[0] != local.name] or rows
            if cursor is not None:
                details = history.details_of(local, cursor)
                for name, status, _ in shown:
                    if status in ("delivered", "failed") and details.recipients.get(name) != status:
                        outcomes.setdefault((name, status), []).append(content_id)
                details.recipients = {name: status for name, status, _ in shown}
                details.reasons = {name: reason for name, _, reason in shown if reason}
                history.set_details(local, cursor, details)
            if "queued" in statuses:
                continue
            copies = store.column("SELECT check_at FROM copies WHERE item = ?", item)
            if claimed and None not in copies:
                release_blob(local, item)
            may_retry = cursor is not None and any(row[1] == "failed" for row in shown)
            if not copies and "sent" not in statuses and not may_retry:
                drop(local, item)
    for (name, status), ids in outcomes.items():
        for start in range(0, len(ids), MAX_RECEIPTS):
            outcome = Outcome(name, status, ids[start : start + MAX_RECEIPTS])
            tell_own_devices(local, Kind.OUTCOME, outcome)


def release_blob(local: Local, item: int) -> None:
    """Give up our own claim, which kept the blob while its recipients were being named."""
    sql = "INSERT OR IGNORE INTO releases SELECT blob FROM outbox WHERE item = ? AND claimed"
    local.store.query(sql, item)
    local.store.query("UPDATE outbox SET claimed = 0, uploading = 0 WHERE item = ?", item)


def drop(local: Local, item: int) -> None:
    release_blob(local, item)
    local.store.query("DELETE FROM outbox WHERE item = ?", item)
