"""Envelopes, kept unread for one device until it acknowledges them."""

import time

from ecmsg.protocol import calls
from ecmsg.protocol.reports import Loss
from ecmsg.server import blobs, logins, losses, record, roles
from ecmsg.server.database import Transaction, marks
from ecmsg.server.relay import Caller, Relay

_BATCH = 1000
# A whole batch of such envelopes fits a reply. A larger one is read only once it is known to fit.
_SMALL = calls.BATCH_BYTES // calls.MAX_BATCH


def fetch(relay: Relay, caller: Caller, call: calls.Fetch) -> calls.Mail:
    if call.acknowledge:
        relay.database.write(lambda tx: _acknowledge(tx, caller, call.acknowledge))
    if not call.limit:
        return calls.Mail([])
    rows = relay.database.query(
        "SELECT position, sender, CASE WHEN size <= ? THEN body END, size, weight FROM envelopes "
        # With `=`, PostgreSQL may walk everybody's mail in order of position instead.
        "WHERE device BETWEEN ? AND ? ORDER BY device, position LIMIT ?",
        *(_SMALL, caller.device, caller.device, call.limit),
    )
    guests = roles.are_guests(relay.database, list({row[1] for row in rows}))
    letters, total_size, total_weight = [], 0, 0
    for position, sender, body, size, weight in rows:
        if total_size >= calls.BATCH_BYTES or total_weight >= calls.MAX_BATCH:
            break
        if body is None:
            found = relay.database.query("SELECT body FROM envelopes WHERE position = ?", position)
            if not found:
                # Another connection has acknowledged it. A short batch would pass for the last.
                return fetch(relay, caller, calls.Fetch(limit=call.limit))
            [(body,)] = found
        letters.append(calls.Letter(position, sender, body, weight, guests.get(sender)))
        total_size += size
        total_weight += weight
    # Read after the letters, so that it has whatever was decided before they were sent.
    return calls.Mail(letters, record.head_of(relay.database, caller.name))


def _acknowledge(tx: Transaction, caller: Caller, positions: list[int]) -> None:
    tx.lock(caller.device)
    losses.note_fetched(tx, caller.name, caller.device, positions)
    _delete(tx, caller.device, positions)


def _delete(tx: Transaction, device: bytes, positions: list[int]) -> None:
    """The caller holds the device's lock."""
    # IS TRUE keeps the planner from walking the whole mailbox by an index on `device`.
    chosen = f"FROM envelopes WHERE (device = ?) IS TRUE AND position IN ({marks(positions)})"
    tx.query(
        "UPDATE waiting SET envelopes = envelopes - gone.count, size = size - gone.bytes FROM "
        f"(SELECT sender, SUM(weight) AS count, SUM(size) AS bytes {chosen} GROUP BY sender) "
        "AS gone WHERE device = ? AND waiting.sender = gone.sender",
        *(device, *positions, device),
    )
    tx.query(f"DELETE {chosen}", device, *positions)


def wait(relay: Relay, caller: Caller, call: calls.Wait) -> calls.Woken:
    deadline = time.monotonic() + call.seconds
    sql = (
        "SELECT EXISTS (SELECT 1 FROM envelopes WHERE device = d.id) FROM devices d "
        "WHERE id = ? AND generation = ?"
    )
    with relay.waiters.watching(caller.device) as woken:
        while rows := relay.database.query(sql, caller.device, caller.generation):
            mail = bool(rows[0][0]) or record.head_of(relay.database, caller.name) != call.record
            left = deadline - time.monotonic()
            if mail or left <= 0 or relay.waiters.closed:
                return calls.Woken(mail)
            woken.wait(left)
            woken.clear()
            if relay.waiters.closed:
                return calls.Woken(False)
    raise logins.logged_out()


def wake_the_missed(relay: Relay) -> None:
    """Wake whoever has mail or was removed. Waking thousands at once would stall the node."""
    devices = relay.waiters.devices()
    for start in range(0, len(devices), _BATCH):
        some = devices[start : start + _BATCH]
        undisturbed = relay.database.query(
            f"SELECT id FROM devices d WHERE id IN ({marks(some)}) "
            "AND NOT EXISTS (SELECT 1 FROM envelopes WHERE device = d.id)",
            *some,
        )
        for device in set(some) - {device for (device,) in undisturbed}:
            relay.waiters.wake(device)


def still_held(relay: Relay, caller: Caller, call: calls.StillHeld) -> calls.Holding:
    sql = (
        "SELECT 1 FROM envelopes WHERE device = ? AND sender = ? AND id = ? UNION ALL "
        "SELECT 1 FROM claims JOIN blobs ON id = blob WHERE blob = ? AND device = ? AND owner = ?"
    )
    return calls.Holding(
        [
            bool(
                relay.database.query(sql, device, caller.name, envelope, blob, device, caller.name)
            )
            for device, envelope, blob in call.deposits
        ]
    )


def usage(relay: Relay, caller: Caller, call: calls.GetUsage) -> calls.Usage:
    sql = "SELECT COALESCE(SUM(envelopes), 0) FROM waiting WHERE device = ?"
    waiting = int(relay.database.query(sql, caller.device)[0][0])
    return calls.Usage(waiting, blobs.used(relay.database, caller.name), relay.limits.blob_quota)


def expire(relay: Relay) -> int:
    """Delete mail that outstayed the retention, in short transactions."""
    now = relay.clock()
    cutoff, total = now - relay.limits.retention, 0
    # Positions rise with time, so the oldest mail is found without an index by age.
    sql = (
        "SELECT device, position FROM (SELECT device, position, created FROM envelopes "
        "ORDER BY position LIMIT ?) AS oldest WHERE created < ?"
    )
    while rows := relay.database.query(sql, _BATCH, cutoff):
        by_device: dict[bytes, list[int]] = {}
        for device, position in rows:
            by_device.setdefault(device, []).append(position)

        def work(tx: Transaction, expired: dict[bytes, list[int]] = by_device) -> None:
            tx.lock(*expired)
            for device, positions in expired.items():
                _drop_expired(tx, device, positions, now)

        relay.database.write(work)
        total += len(rows)
    relay.database.write(lambda tx: tx.query("DELETE FROM waiting WHERE envelopes = 0"))
    relay.database.write(lambda tx: losses.forget_fetches(tx, cutoff))
    return total


def _drop_expired(tx: Transaction, device: bytes, positions: list[int], now: float) -> None:
    dropped = losses.about_to_drop(tx, f"position IN ({marks(positions)})", *positions)
    _delete(tx, device, positions)
    if any(dropped):
        sql = "SELECT name, fingerprint FROM devices JOIN accounts USING (name) WHERE id = ?"
        for reader in tx.query(sql, device):
            losses.tell(tx, dropped, Loss.EXPIRED, reader=reader, heir=device, now=now)
