"""Make this device's prekeys, and keep the relay's stock of them true."""

from contextlib import suppress
from typing import NamedTuple

from ecmsg.client.store import Busy, Transaction
from ecmsg.client.sync.uplink import Uplink
from ecmsg.protocol import calls
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.handshake import OwnPrekey

STOCK = 32
_LAST_RESORT_LIFETIME = 7 * 86400
# So that a copy of this folder soon opens no new session.
_ONE_TIME_LIFETIME = 30 * 86400


class _Plan(NamedTuple):
    withdraw_here: set[bytes]
    remove_at_relay: set[bytes]
    # For each prekey to make, whether it is the last resort.
    new: list[bool]


def restock(uplink: Uplink) -> None:
    """Check the stock: once for each login or day, and after a handshake has used a prekey."""
    connection, today = uplink.connection(), uplink.store.clock() // 86400
    if connection.prekeys_checked != today:
        early, connection.stock = connection.stock, None
        if not early or _plan(uplink.store.read(), set(early().ids)):
            # If another process is at it, that will do.
            with suppress(Busy), uplink.store.locks.holding("prekeys", "making prekeys", seconds=0):
                _reconcile(uplink)
        connection.prekeys_checked = today


def _plan(tx: Transaction, stocked: set[bytes]) -> _Plan | None:
    """Work out how the stock must change. Return None if it is as it should be."""
    rows = tx.prekeys.in_stock()
    keep = {
        prekey_id: last_resort
        for prekey_id, last_resort, created in rows
        if prekey_id in stocked
        and abs(tx.now - created) <= (_LAST_RESORT_LIFETIME if last_resort else _ONE_TIME_LIFETIME)
    }
    one_time = list(keep.values()).count(False)
    wanted = [False] * (STOCK - one_time if one_time <= STOCK * 3 // 4 else 0)
    wanted += [] if any(keep.values()) else [True]
    plan = _Plan({row.id for row in rows} - keep.keys(), stocked - keep.keys(), wanted)
    return plan if any(plan) else None


def _reconcile(uplink: Uplink) -> None:
    store, stocked = uplink.store, set(uplink.call(calls.Restock()).ids)
    if plan := _plan(store.read(), stocked):
        me = store.read().me
        new = [OwnPrekey.generate(me, last_resort=last_resort) for last_resort in plan.new]
        with store.write() as tx:
            tx.prekeys.withdraw(plan.withdraw_here)
            tx.prekeys.add(new)
        add = [calls.StockedPrekey(p.id, p.last_resort, encode(p.signed)) for p in new]
        uplink.call(calls.Restock(add, list(plan.remove_at_relay)))
