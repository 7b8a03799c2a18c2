"""Requests, as their owner and the operator see them. `sendings.py` serves their holders.

A request's row stays for a while after its end, to say why it no longer works.
"""

import logging
from typing import NamedTuple

from ecmsg.errors import Refused
from ecmsg.protocol import calls, requests
from ecmsg.protocol.identity import Profile
from ecmsg.server import blobs, reports, roles
from ecmsg.server.database import Reader, Transaction
from ecmsg.server.relay import Caller, Relay

log = logging.getLogger("ecmsg.relay")

_ACTIVE = "ending IS NULL AND expires > ?"
_NO_MAIL_WAITS = "NOT EXISTS (SELECT 1 FROM waiting WHERE sender = requests.name AND envelopes > 0)"


class Request(NamedTuple):
    name: str
    owner: str
    proof_hash: bytes
    profile: bytes
    terms: bytes
    max_size: int
    created: float
    expires: float
    # "used" or "revoked".
    ending: str | None
    # The device of the sending that has used it.
    filled_by: bytes | None

    def state_at(self, now: float) -> str:
        return self.ending or ("expired" if self.expires <= now else "active")

    def described(self, now: float) -> calls.RequestState:
        id_, times = requests.id_of(self.proof_hash), (int(self.created), int(self.expires))
        return calls.RequestState(id_, self.state_at(now), *times, self.max_size)


def select(reader: Reader, test: str, *values: object) -> list[Request]:
    sql = f"SELECT {', '.join(Request._fields)} FROM requests WHERE {test}"
    return [Request(*row) for row in reader.query(sql, *values)]


def check_allowed(relay: Relay, reader: Reader, owner: str) -> None:
    if not relay.limits.requests:
        raise Refused("its operator has switched requests off", code="requests_off")
    roles.refuse_guest(reader, owner, "have requests")


def usable_ids(reader: Reader, owner: str, now: float) -> list[bytes]:
    active = select(reader, f"owner = ? AND {_ACTIVE}", owner, now)
    return [requests.id_of(request.proof_hash) for request in active]


# The owner's calls


def create(relay: Relay, caller: Caller, call: calls.CreateRequest) -> calls.RequestState:
    name, now = requests.name_of(requests.id_of(call.proof_hash)), relay.clock()
    if Profile.verify(call.profile).card.name != name:
        raise Refused("the card is not that of this request", code="forbidden")

    def work(tx: Transaction) -> Request:
        tx.lock(caller.name.encode(), name.encode())
        check_allowed(relay, tx, caller.name)
        if repeated := select(tx, "name = ? AND owner = ?", name, caller.name):
            return repeated[0]
        if select(tx, "name = ?", name) or tx.query("SELECT 1 FROM accounts WHERE name = ?", name):
            raise Refused(f"the name {name} is taken", code="name_taken")
        _make_room(relay, tx, caller.name)
        given = call.proof_hash, call.profile, call.terms, call.max_size
        request = Request(name, caller.name, *given, now, now + call.lifetime, None, None)
        tx.insert(f"requests ({', '.join(Request._fields)})", [request])
        return request

    state = relay.database.write(work).described(now)
    log.info("%s has made %s", caller.name, name)
    return state


def _make_room(relay: Relay, tx: Transaction, owner: str) -> None:
    """Refuse more than the limit of requests, and forget the oldest that have ended."""
    most, now = relay.limits.requests, relay.clock()
    if len(usable_ids(tx, owner, now)) >= most:
        raise Refused(f"an account may have at most {most} requests", code="too_many_requests")
    ended = f"owner = ? AND NOT ({_ACTIVE}) AND {_NO_MAIL_WAITS} ORDER BY expires DESC"
    for request in select(tx, ended, owner, now)[most:]:
        drop_sendings(tx, reports.devices_of(tx, request.name))
        tx.query("DELETE FROM requests WHERE name = ?", request.name)


def listed(relay: Relay, caller: Caller, call: calls.ListRequests) -> calls.RequestPage:
    after = requests.name_of(call.after) if call.after else ""
    test = "owner = ? AND name > ? ORDER BY name LIMIT ?"
    found = select(relay.database, test, caller.name, after, calls.MAX_BATCH)
    return calls.RequestPage([request.described(relay.clock()) for request in found])


def end_own(relay: Relay, caller: Caller, call: calls.EndRequest) -> calls.RequestState:
    name, now = requests.name_of(call.id), relay.clock()

    def work(tx: Transaction) -> tuple[Request, list[bytes]]:
        tx.lock(caller.name.encode())
        if not select(tx, "name = ? AND owner = ?", name, caller.name):
            raise Refused("this account has no such request", code="request_unknown")
        gone = end(tx, name, "used" if call.used else "revoked", now)
        return select(tx, "name = ?", name)[0], gone

    request, gone = relay.database.write(work)
    blobs.delete_chunks(relay, gone)
    return request.described(now)


# Ending. Whoever changes a request holds the lock of its owner's name.


def end(tx: Transaction, name: str, ending: str, now: float) -> list[bytes]:
    """End a request unless it was used or revoked, and return the places of its unsent blobs."""
    sql = "UPDATE requests SET ending = ?, expires = ? WHERE name = ? AND ending IS NULL"
    tx.query(sql, ending, now, name)
    return drop_sendings(tx, reports.devices_of(tx, name))


def drop_sendings(tx: Transaction, devices: list[bytes]) -> list[bytes]:
    """End these sendings, and delete the blobs that only they claim. Return the places of those."""
    claimed: list[bytes] = []
    for device in devices:
        tx.query("DELETE FROM devices WHERE id = ?", device)
        rows = tx.query("DELETE FROM claims WHERE device = ? RETURNING blob", device)
        claimed += [blob for (blob,) in rows]
    return blobs.delete_unclaimed(tx, claimed)


def revoke_all_of(tx: Transaction, owner: str, now: float) -> None:
    """Revoke an account's active requests. The sweep deletes their chunks."""
    for request in select(tx, f"owner = ? AND {_ACTIVE}", owner, now):
        end(tx, request.name, "revoked", now)


def disown(tx: Transaction, owner: str, now: float) -> None:
    """End a removed account's requests, and hide them from whoever takes its name next."""
    revoke_all_of(tx, owner, now)
    tx.query("UPDATE requests SET owner = '' WHERE owner = ?", owner)


def expire(tx: Transaction, relay: Relay) -> None:
    now = relay.clock()
    sql = "SELECT id FROM requests JOIN devices USING (name) WHERE expires <= ?"
    drop_sendings(tx, [device for (device,) in tx.query(sql, now)])
    sql = f"DELETE FROM requests WHERE expires < ? AND {_NO_MAIL_WAITS}"
    tx.query(sql, now - relay.limits.retention)
