"""Each device's stock of prekeys, which the relay hands out without reading."""

from ecmsg.errors import Malformed, Refused
from ecmsg.protocol import calls
from ecmsg.protocol.envelope import Envelope
from ecmsg.server.database import Reader, Transaction, marks
from ecmsg.server.relay import Caller, Relay


def restock(relay: Relay, caller: Caller, call: calls.Restock) -> calls.Stock:
    def stock(reader: Reader) -> list[bytes]:
        rows = reader.query("SELECT id FROM prekeys WHERE device = ?", caller.device)
        return [prekey_id for (prekey_id,) in rows]

    def work(tx: Transaction) -> list[bytes]:
        tx.lock(caller.device)
        if call.remove:
            sql = f"DELETE FROM prekeys WHERE device = ? AND id IN ({marks(call.remove)})"
            tx.query(sql, caller.device, *call.remove)
        held = stock(tx)
        new = {prekey.id: prekey for prekey in call.add if prekey.id not in held}
        if len(held) + len(new) > calls.MAX_PREKEYS:
            raise Refused(f"a device may stock {calls.MAX_PREKEYS} prekeys", code="too_large")
        rows = [(caller.device, p.id, int(p.last_resort), p.signed) for p in new.values()]
        tx.insert("prekeys (device, id, last_resort, signed)", rows)
        return [*held, *new]

    changes = call.add or call.remove
    return calls.Stock(relay.database.write(work) if changes else stock(relay.database))


def is_withdrawn(reader: Reader, parcel: calls.Parcel) -> bool:
    """Say whether the envelope's prekey has left the stock, and so may soon be erased."""
    try:
        handshake = Envelope.from_bytes(parcel.envelope).header.handshake
    except Malformed:
        return False  # No reader takes it.
    sql = "SELECT 1 FROM prekeys WHERE device = ? AND id = ?"
    return handshake is not None and not reader.query(sql, parcel.device, handshake.prekey_id)


def forget_those_that_may_be_erased(tx: Transaction, now: float) -> None:
    """Drop a backup's last-resort prekeys, if their devices have had the time to erase them.

    A token then fails until its reader has logged in, and does not send what nobody can open.
    """
    if idle_since(tx, now) is not None:
        tx.query("DELETE FROM prekeys WHERE last_resort = 1")


def idle_since(reader: Reader, now: float) -> float | None:
    """Return the time of the last login, if devices may have erased a prekey since."""
    last_login = reader.query("SELECT MAX(seen) FROM devices")[0][0] or 0
    return last_login if now - last_login >= calls.LAST_RESORT_GRACE else None


def forget_those_of_a_copy(tx: Transaction, made: float) -> None:
    """Do as a restore would have, once a login shows that the relay's folder is an old copy."""
    unchecked = "SELECT id FROM devices WHERE seen <= ?"
    tx.query(f"DELETE FROM prekeys WHERE last_resort = 1 AND device IN ({unchecked})", made)


def claim(relay: Relay, caller: Caller, call: calls.ClaimPrekeys) -> calls.Prekeys:
    if not relay.prekey_rate.allows(caller.name, len(call.devices)):
        raise Refused("too many prekeys asked for", code="rate_limited")
    # Otherwise one account, or a token's many runs, could use up everybody's one-time prekeys.
    one_time = [
        caller.token is None and relay.one_time_prekey_rate.allows((caller.name, device))
        for device in call.devices
    ]

    def take(tx: Transaction, device: bytes, may_take_one_time: bool) -> bytes | None:
        rows = tx.query(
            "SELECT id, last_resort, signed FROM prekeys WHERE device = ? AND last_resort >= ? "
            "ORDER BY last_resort LIMIT 1",
            *(device, 0 if may_take_one_time else 1),
        )
        for prekey_id, last_resort, signed in rows:
            if not last_resort:
                tx.query("DELETE FROM prekeys WHERE device = ? AND id = ?", device, prekey_id)
            return bytes(signed)
        return None

    def work(tx: Transaction) -> list[bytes | None]:
        tx.lock(*call.devices)
        return [take(tx, *wish) for wish in zip(call.devices, one_time, strict=True)]

    return calls.Prekeys(relay.database.write(work))
