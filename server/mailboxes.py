"""Envelopes, kept unread for one device until it acknowledges them."""

import time
from collections import Counter
from dataclasses import dataclass

from ecmsg.protocol import calls
from ecmsg.protocol.calls import Parcel, Verdict
from ecmsg.server import blobs, logins
from ecmsg.server.database import Row, Transaction, marks, storage_full
from ecmsg.server.limits import Limits
from ecmsg.server.relay import Caller, Relay

_EXPIRY_BATCH = 1000


@dataclass(slots=True)
class _Mailbox:
    """One device's mailbox, as one sender stands towards it."""

    name: str
    fingerprint: bytes
    number: int
    envelopes: int
    size: int
    full: bool = False

    def admits(self, size: int, limits: Limits) -> bool:
        # After one refusal the rest are refused too, or a smaller envelope would overtake.
        self.full = (
            self.full
            or self.envelopes >= limits.mailbox_envelopes
            or self.size + size > limits.mailbox_size
        )
        if not self.full:
            self.envelopes += 1
            self.size += size
        return not self.full


def deposit(relay: Relay, caller: Caller, call: calls.Deposit) -> calls.Verdicts:
    if not call.parcels:
        return calls.Verdicts([])
    free = relay.database.free_space()
    if free is not None and free < relay.limits.disk_reserve // 8:
        raise storage_full()
    now = relay.clock()
    return relay.database.write(lambda tx: _deposit(tx, caller, call.parcels, relay.limits, now))


def _deposit(
    tx: Transaction, caller: Caller, parcels: list[Parcel], limits: Limits, now: float
) -> calls.Verdicts:
    devices = list({parcel.device for parcel in parcels})
    tx.lock(*devices, *(parcel.blob for parcel in parcels if parcel.blob))
    mailboxes = {
        device: _Mailbox(*rest)
        for device, *rest in tx.query(
            "SELECT d.id, a.name, a.fingerprint, a.number, COALESCE(w.envelopes, 0), "
            "COALESCE(w.size, 0) FROM devices d JOIN accounts a ON a.name = d.name "
            "LEFT JOIN waiting w ON w.device = d.id AND w.sender = ? "
            f"WHERE d.id IN ({marks(devices)})",
            *(caller.name, *devices),
        )
    }
    held = _held(tx, caller, parcels, [d for d, box in mailboxes.items() if box.envelopes])
    verdicts, profiles, rows = [], {}, []
    for parcel in parcels:
        box, size = mailboxes.get(parcel.device), len(parcel.envelope)
        if box is None or not _is_current(parcel, box.name, box.fingerprint, box.number):
            profile = _newer_profile(tx, parcel)
            if profile:
                profiles[parcel.name] = profile
            verdicts.append(Verdict.STALE if profile else Verdict.UNKNOWN)
        elif (parcel.device, parcel.id) in held:
            verdicts.append(Verdict.STORED)
        elif box.admits(size, limits):
            held.add((parcel.device, parcel.id))
            rows.append((parcel.device, caller.name, parcel.id, size, now, parcel.envelope))
            if parcel.blob:
                blobs.grant(tx, caller, parcel.blob, parcel.device)
            verdicts.append(Verdict.STORED)
        else:
            verdicts.append(Verdict.FULL)
    tx.insert("envelopes (device, sender, id, size, created, body)", rows)
    changed = {row[0] for row in rows}
    for device in changed:
        tx.query(
            "INSERT INTO waiting VALUES (?, ?, ?, ?) ON CONFLICT (device, sender) "
            "DO UPDATE SET envelopes = excluded.envelopes, size = excluded.size",
            *(device, caller.name, mailboxes[device].envelopes, mailboxes[device].size),
        )
    tx.wake(changed)
    return calls.Verdicts(verdicts, list(profiles.values()))


def _is_current(parcel: Parcel, name: str, fingerprint: bytes, number: int) -> bool:
    # A sender can be ahead of a relay that was restored from a backup.
    return (parcel.name, parcel.fingerprint) == (name, fingerprint) and parcel.number >= number


def _newer_profile(tx: Transaction, parcel: Parcel) -> bytes | None:
    sql = "SELECT fingerprint, number, profile FROM accounts WHERE name = ?"
    for fingerprint, number, profile in tx.query(sql, parcel.name):
        if not _is_current(parcel, parcel.name, fingerprint, number):
            return bytes(profile)
    return None


def _held(tx: Transaction, caller: Caller, parcels: list[Parcel], devices: list[bytes]) -> set[Row]:
    held = set()
    for device in devices:
        ids = [parcel.id for parcel in parcels if parcel.device == device]
        sql = "SELECT device, id FROM envelopes WHERE device = ? AND sender = ? AND id IN "
        held.update(tx.query(f"{sql}({marks(ids)})", device, caller.name, *ids))
    return held


def fetch(relay: Relay, caller: Caller, call: calls.Fetch) -> calls.Mail:
    if call.acknowledge:
        relay.database.write(lambda tx: _delete(tx, caller.device, call.acknowledge))
    if not call.limit:
        return calls.Mail([])
    oldest = relay.database.query(
        "SELECT position, size FROM envelopes WHERE device = ? ORDER BY position LIMIT ?",
        *(caller.device, call.limit),
    )
    last, total = None, 0
    for position, size in oldest:
        if total >= calls.BATCH_BYTES:
            break
        last, total = position, total + size
    if last is None:
        return calls.Mail([])
    rows = relay.database.query(
        "SELECT position, sender, body FROM envelopes WHERE device = ? AND position <= ? "
        "ORDER BY position",
        *(caller.device, last),
    )
    return calls.Mail([calls.Letter(*row) for row in rows])


def _delete(tx: Transaction, device: bytes, positions: list[int]) -> None:
    tx.lock(device)
    counts, sizes = Counter[str](), Counter[str]()
    for sender, size in tx.query(
        f"DELETE FROM envelopes WHERE device = ? AND position IN ({marks(positions)}) "
        "RETURNING sender, size",
        *(device, *positions),
    ):
        counts[sender] += 1
        sizes[sender] += size
    for sender, count in counts.items():
        tx.query(
            "UPDATE waiting SET envelopes = envelopes - ?, size = size - ? "
            "WHERE device = ? AND sender = ?",
            *(count, sizes[sender], device, sender),
        )


def wait(relay: Relay, caller: Caller, call: calls.Wait) -> calls.Woken:
    deadline = time.monotonic() + call.seconds
    sql = "SELECT 1 FROM envelopes WHERE device = ? LIMIT 1"
    with relay.waiters.watching(caller.device) as woken:
        while not relay.database.query(sql, caller.device):
            logins.check_current(relay, caller)
            left = deadline - time.monotonic()
            if left <= 0 or relay.waiters.closed:
                return calls.Woken(False)
            woken.wait(left)
            woken.clear()
    return calls.Woken(True)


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
    cutoff, total = relay.clock() - relay.limits.retention, 0
    sql = "SELECT device, position FROM envelopes WHERE created < ? LIMIT ?"
    while rows := relay.database.query(sql, cutoff, _EXPIRY_BATCH):
        by_device: dict[bytes, list[int]] = {}
        for device, position in rows:
            by_device.setdefault(device, []).append(position)

        def work(tx: Transaction, expired: dict[bytes, list[int]] = by_device) -> None:
            tx.lock(*expired)
            for device, positions in expired.items():
                _delete(tx, device, positions)

        relay.database.write(work)
        total += len(rows)
    relay.database.write(lambda tx: tx.query("DELETE FROM waiting WHERE envelopes = 0"))
    return total
