"""Serve whoever has a request's code: as a token that writes to the request's owner, once.

Each sending has a row in `devices`, so its blobs and their claims are its own, and every check of
a login covers it. Its one `Deposit` is stored, and uses the request up, or does neither.
"""

from ecmsg.errors import Refused
from ecmsg.protocol import calls
from ecmsg.protocol.calls import Verdict
from ecmsg.protocol.encoding import ID_SIZE
from ecmsg.protocol.requests import MAX_FILES, proof_hash
from ecmsg.protocol.symmetric import digest
from ecmsg.server import blobs, deposits, reports, requests
from ecmsg.server.database import Transaction
from ecmsg.server.relay import Caller, Relay, TokenScope
from ecmsg.server.requests import Request

# Two, so that neither a rival nor an upload that was given up is in a sending's way.
_SENDINGS = 2
_ENDINGS = {
    "used": "the request is used up: something has been sent with its code",
    "expired": "the request has expired",
    "revoked": "the request was revoked",
}


class _NotStoredError(Exception):
    """Undoes a deposit of which some parcel was refused."""

    def __init__(self, reply: calls.Verdicts) -> None:
        self.reply = reply


def _room_for(max_size: int) -> int:
    """Return what the blobs of files with this size in all can take, with their padding."""
    return max_size + max_size // 7 + (MAX_FILES + 1) * blobs.MIN_COST


def open_request(
    relay: Relay, peer: str, call: calls.OpenRequest
) -> tuple[Caller | None, calls.OpenedRequest]:
    """Let in a holder, who then has one of the seats of the owner's shares."""
    if not relay.share_rate.allows(peer):
        raise Refused("too many codes were tried from this address", code="rate_limited")
    hash_, now = proof_hash(call.proof), relay.clock()
    device = digest("sending device", hash_, call.sending)[:ID_SIZE]
    if not (found := requests.select(relay.database, "proof_hash = ?", hash_)):
        raise Refused("it does not know this request", code="request_unknown")
    owner = found[0].owner

    def work(tx: Transaction) -> tuple[Caller | None, calls.OpenedRequest, list[bytes]]:
        tx.lock(owner.encode())
        request = (requests.select(tx, "proof_hash = ?", hash_) or found)[0]
        if request.filled_by == device:
            return None, calls.OpenedRequest(request.terms, filled=True), []
        if (state := request.state_at(now)) != "active":
            raise Refused(_ENDINGS[state], code=f"request_{state}")
        requests.check_allowed(relay, tx, owner)
        gone = _make_way(tx, request, device)
        sql = "SELECT id FROM blobs WHERE owner = ? AND writer = ? LIMIT ?"
        begun = [blob for (blob,) in tx.query(sql, owner, device, calls.MAX_BATCH)]
        return (
            _admit(tx, request, device, now),
            calls.OpenedRequest(request.terms, blobs=begun),
            gone,
        )

    caller = None
    relay.share_seats.take(owner)  # First, so that one who is turned away pushes nobody out.
    try:
        caller, reply, gone = relay.database.write(work)
    finally:
        if caller is None:
            relay.share_seats.leave(owner)
    blobs.delete_chunks(relay, gone)
    return caller, reply


def _make_way(tx: Transaction, request: Request, device: bytes) -> list[bytes]:
    """Drop the idlest of the other sendings if there are too many, and return its blobs' places."""
    others = tx.query(
        "SELECT d.id FROM devices d WHERE name = ? AND d.id != ? ORDER BY "
        "COALESCE((SELECT MAX(touched) FROM blobs WHERE owner = ? AND writer = d.id), 0) DESC, "
        "seen DESC",
        *(request.name, device, request.owner),
    )
    return requests.drop_sendings(tx, [other for (other,) in others[_SENDINGS - 1 :]])


def _admit(tx: Transaction, request: Request, device: bytes, now: float) -> Caller:
    [(generation,)] = tx.query(
        "INSERT INTO devices (id, name, seen) VALUES (?, ?, ?) "
        "ON CONFLICT (id) DO UPDATE SET seen = excluded.seen RETURNING generation",
        *(device, request.name, now),
    )
    sql = "SELECT name, fingerprint FROM accounts WHERE name = ?"
    cards: dict[str, bytes] = dict(tx.query(sql, request.owner))
    room = _room_for(request.max_size)
    scope = TokenScope(request.owner, cards, request.expires, bytes(request.profile), room=room)
    return Caller(request.name, device, generation, scope)


def deposit(relay: Relay, caller: Caller, call: calls.Deposit) -> calls.Verdicts:
    devices, now = {parcel.device for parcel in call.parcels}, relay.clock()
    if not 0 < len(devices) == sum(parcel.weight for parcel in call.parcels):
        raise Refused("a sending is one envelope for each device", code="forbidden")

    def work(tx: Transaction) -> tuple[calls.Verdicts, list[bytes]]:
        tx.lock(caller.account.encode())
        # A rival's deposit has ended this login, so that refuses it.
        reply = deposits.store_within(tx, relay, caller, call.parcels)
        if set(reply.verdicts) != {Verdict.STORED}:
            refusal = next(verdict for verdict in reply.verdicts if verdict != Verdict.STORED)
            raise _NotStoredError(calls.Verdicts([refusal] * len(devices), reply.profiles))
        if devices != set(reports.devices_of(tx, caller.account)):
            # A device that is left out, for lack of a prekey perhaps, could never be sent it again.
            raise _NotStoredError(calls.Verdicts([Verdict.STALE] * len(devices)))
        sql = "SELECT id FROM blobs WHERE owner = ? AND writer = ? AND complete = 1"
        for (blob,) in tx.query(sql, caller.account, caller.device):
            for device in devices:
                blobs.grant(tx, caller, blob, device, now)
        tx.query("UPDATE requests SET filled_by = ? WHERE name = ?", caller.device, caller.name)
        return reply, requests.end(tx, caller.name, "used", now)

    try:
        reply, gone = relay.database.write(work)
    except _NotStoredError as undone:
        return undone.reply
    blobs.delete_chunks(relay, gone)
    return reply
