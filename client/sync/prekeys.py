"""Make this device's prekeys, and keep the relay's stock of them true."""

from contextlib import suppress
from typing import NamedTuple

from ecmsg.client.store import Busy, Transaction
from ecmsg.client.store.prekeys import InStock
from ecmsg.client.sync.uplink import Uplink
from ecmsg.protocol import calls
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.handshake import OwnPrekey

STOCK = 32
_LAST_RESORT_LIFETIME = 7 * 86400
# Once it is used. Not at once, since every token's run that has claimed it must then seal again.
_USED_LIFETIME = 3600
# So that a copy of this folder soon opens no new session.
_ONE_TIME_LIFETIME = 30 * 86400


class _Plan(NamedTuple):
    withdraw_here: set[bytes]
    remove_at_relay: set[bytes]
    # For each prekey to make, whether it is the last resort.
    new: list[bool]
    # Last-resort ones that were withdrawn earlier, with no word from the relay that they are gone.
    leaving: set[bytes]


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
        row.id: row.last_resort
        for row in rows
        if row.id in stocked and abs(tx.now - row.created) <= _lifetime(row)
    }
    one_time = list(keep.values()).count(False)
    wanted = [False] * (STOCK - one_time if one_time <= STOCK * 3 // 4 else 0)
    wanted += [] if any(keep.values()) else [True]
    withdrawn = {row.id for row in rows} - keep.keys()
    plan = _Plan(withdrawn, stocked - keep.keys(), wanted, tx.prekeys.leaving())
    return plan if any(plan) else None


def _lifetime(prekey: InStock) -> int:
    if prekey.last_resort:
        return _USED_LIFETIME if prekey.used else _LAST_RESORT_LIFETIME
    return _ONE_TIME_LIFETIME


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
        # From here on, the relay takes no token's mail for them.
        if leaving := store.read().prekeys.leaving():
            with store.write(durable=False) as tx:
                tx.prekeys.note_unstocked(leaving)
