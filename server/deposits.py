"""Taking envelopes in. Deposits that arrive together share one transaction and its statements."""

from dataclasses import dataclass, replace

from ecmsg.errors import Refused
from ecmsg.protocol import calls
from ecmsg.protocol.calls import Parcel, RelayRole, Verdict
from ecmsg.server import blobs, logins, prekeys, roles, tokens
from ecmsg.server.database import Row, Transaction, rows_marks, storage_full
from ecmsg.server.group_commit import GroupCommit
from ecmsg.server.limits import Limits
from ecmsg.server.relay import Caller, Relay

# A group holds this many parcels at most, each counted once more for every 4 KiB.
_GROUP_LOAD = 1024
_BYTES_A_LOAD = 4096

_Deposit = tuple[Caller, list[Parcel]]


@dataclass(slots=True)
class _Mailbox:
    """One device's mailbox, as one sender stands towards it."""

    name: str
    fingerprint: bytes
    number: int
    envelopes: int
    size: int

    def admits(self, parcel: Parcel, limits: Limits) -> bool:
        return (
            self.envelopes + parcel.weight <= limits.mailbox_envelopes
            and self.size + len(parcel.envelope) <= limits.mailbox_size
        )


class Deposits:
    def __init__(self, relay: Relay) -> None:
        self._relay = relay
        self._commits = GroupCommit[_Deposit, calls.Verdicts](self._store, _GROUP_LOAD)

    def take(self, caller: Caller, call: calls.Deposit) -> calls.Verdicts:
        """Checks the caller's login too, which spares the busiest call a query of its own."""
        if not call.parcels:
            logins.check_current(self._relay, caller)
            return calls.Verdicts([])
        size = sum([len(parcel.envelope) for parcel in call.parcels])
        load = len(call.parcels) + size // _BYTES_A_LOAD
        return self._commits.submit((caller, call.parcels), load)

    def _store(self, group: list[_Deposit]) -> list[calls.Verdicts | Refused]:
        database, limits, now = self._relay.database, self._relay.limits, self._relay.clock()
        free = database.free_space()
        if free is not None and free < limits.mail_reserve:
            return [storage_full() for _ in group]
        try:
            replies = database.write(lambda tx: _Sorting(tx, group, limits, now).finish())
        except Refused as refusal:
            self._relay.room.note_write(full=refusal.code == "storage_full")
            raise
        self._relay.room.note_write(full=False)
        return replies


def store_within(
    tx: Transaction, relay: Relay, caller: Caller, parcels: list[Parcel]
) -> calls.Verdicts:
    """Take one deposit in a transaction that has more to do."""
    free = relay.database.free_space()
    if free is not None and free < relay.limits.mail_reserve:
        raise storage_full()
    [reply] = _Sorting(tx, [(caller, parcels)], relay.limits, relay.clock()).finish()
    if isinstance(reply, Refused):
        raise reply
    return reply


class _Sorting:
    """One group in one transaction: read what bears on it, judge each parcel, write once."""

    def __init__(self, tx: Transaction, group: list[_Deposit], limits: Limits, now: float) -> None:
        self._tx = tx
        self._group = group
        self._limits = limits
        self._now = now
        self._generations: dict[bytes, int] = {}
        self._mailboxes: dict[tuple[bytes, str], _Mailbox] = {}
        # By device and owner, the mailboxes as an owner's tokens stand towards them together.
        self._shared: dict[tuple[bytes, str], _Mailbox] = {}
        self._rows: list[Row] = []
        self._read_mailboxes()
        self._held = self._read_held()

    def finish(self) -> list[calls.Verdicts | Refused]:
        replies = [self._judge(caller, parcels) for caller, parcels in self._group]
        if self._rows:
            columns = "device, sender, id, size, created, body, weight"
            self._tx.insert(f"envelopes ({columns})", self._rows)
            changed = {row[:2]: self._mailboxes[row[:2]] for row in self._rows}
            self._tx.query(
                f"INSERT INTO waiting VALUES {rows_marks(len(changed), 4)} "
                "ON CONFLICT (device, sender) "
                "DO UPDATE SET envelopes = excluded.envelopes, size = excluded.size",
                *[v for key, box in changed.items() for v in (*key, box.envelopes, box.size)],
            )
            self._tx.wake(device for device, _ in changed)
        return replies

    def _read_mailboxes(self) -> None:
        routes = {(c.device, c.name, p.device) for c, parcels in self._group for p in parcels}
        files = {p.blob for _, parcels in self._group for p in parcels if p.blob}
        self._tx.lock(*(device for _, _, device in routes), *files)
        for source, generation, device, sender, *box in self._tx.query(
            f"WITH r (source, sender, device) AS (VALUES {rows_marks(len(routes), 3)}) "
            "SELECT s.id, s.generation, d.id, r.sender, a.name, a.fingerprint, a.number, "
            "COALESCE(w.envelopes, 0), COALESCE(w.size, 0) "
            "FROM r LEFT JOIN devices s ON s.id = r.source "
            "LEFT JOIN devices d ON d.id = r.device LEFT JOIN accounts a ON a.name = d.name "
            "LEFT JOIN waiting w ON w.device = r.device AND w.sender = r.sender",
            *[value for route in routes for value in route],
        ):
            self._generations[source] = generation
            if device is not None:
                self._mailboxes[device, sender] = _Mailbox(*box)

    def _read_held(self) -> set[Row]:
        """Which parcels are here already, because an answer was lost."""
        busy = {key for key, box in self._mailboxes.items() if box.envelopes}
        values = [
            value
            for caller, parcels in self._group
            for parcel in parcels
            if (parcel.device, caller.name) in busy
            for value in (parcel.device, caller.name, parcel.id)
        ]
        if not values:
            return set()
        # A subquery, since a join would let a planner read a whole table that it believes small.
        sql = (
            f"WITH p (device, sender, id) AS (VALUES {rows_marks(len(values) // 3, 3)}) "
            "SELECT * FROM p WHERE (SELECT 1 FROM envelopes e "
            "WHERE e.device = p.device AND e.sender = p.sender AND e.id = p.id) = 1"
        )
        return set(self._tx.query(sql, *values))

    def _judge(self, caller: Caller, parcels: list[Parcel]) -> calls.Verdicts | Refused:
        if self._generations.get(caller.device) != caller.generation:
            return logins.logged_out()
        verdicts, profiles, full = [], {}, set()
        for parcel in parcels:
            box, size = self._mailboxes.get((parcel.device, caller.name)), len(parcel.envelope)
            key = (parcel.device, caller.name, parcel.id)
            if box is None or not _is_current(parcel, box.name, box.fingerprint, box.number):
                profile = _newer_profile(self._tx, caller, parcel)
                if profile:
                    profiles[parcel.name] = profile
                    verdicts.append(Verdict.STALE)
                elif tokens.is_addressee(self._tx, parcel):
                    # Dropped. A store from 1.1.0 may owe a token receipts, and would keep them.
                    verdicts.append(Verdict.STORED)
                else:
                    verdicts.append(Verdict.UNKNOWN)
            elif key in self._held:
                verdicts.append(Verdict.STORED)
            elif caller.token and prekeys.is_withdrawn(self._tx, parcel):
                # An account sends again what cannot be opened. A run can only do that now.
                verdicts.append(Verdict.STALE)
            elif parcel.device in full or not self._take_room(caller, parcel, box):
                # The rest are refused too, or a smaller envelope would overtake this one.
                full.add(parcel.device)
                verdicts.append(Verdict.FULL)
            else:
                self._held.add(key)
                self._rows.append((*key, size, self._now, parcel.envelope, parcel.weight))
                if parcel.blob:
                    blobs.grant(self._tx, caller, parcel.blob, parcel.device, self._now)
                verdicts.append(Verdict.STORED)
        return calls.Verdicts(verdicts, list(profiles.values()))

    def _take_room(self, caller: Caller, parcel: Parcel, box: _Mailbox) -> bool:
        """Count the parcel if it fits. A token's must fit beside its owner's and fellow tokens'."""
        boxes = [box]
        if caller.token:
            key = parcel.device, caller.account
            if key not in self._shared:
                envelopes, total = tokens.waiting_beside(self._tx, caller, parcel.device)
                self._shared[key] = replace(box, envelopes=envelopes, size=total)
            boxes.append(self._shared[key])
        if not all(each.admits(parcel, self._limits) for each in boxes):
            return False
        for each in boxes:
            each.envelopes += parcel.weight
            each.size += len(parcel.envelope)
        return True


def _is_current(parcel: Parcel, name: str, fingerprint: bytes, number: int) -> bool:
    # A sender can be ahead of a relay that was restored from a backup.
    return parcel.name == name and parcel.fingerprint == fingerprint and parcel.number >= number


def _newer_profile(tx: Transaction, caller: Caller, parcel: Parcel) -> bytes | None:
    sql = "SELECT fingerprint, number, profile FROM accounts WHERE name = ?"
    for fingerprint, number, profile in tx.query(sql, parcel.name):
        # A guest could guess names this way. It hears of a new key by `LookUp`, which is limited.
        is_other_key = fingerprint != parcel.fingerprint
        if is_other_key and roles.role_of(tx, caller.account) == RelayRole.GUEST:
            return None
        if not _is_current(parcel, parcel.name, fingerprint, number):
            return bytes(profile)
    return None
