"""This device's prekeys, and keeping the relay's stock of them true."""

from contextlib import suppress

from ecmsg.client.store import Busy, Transaction
from ecmsg.client.sync.uplink import Uplink
from ecmsg.protocol import calls
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.handshake import OwnPrekey

STOCK = 32
_LAST_RESORT_LIFETIME = 7 * 86400
# So that a copy of this folder soon opens no new session.
_ONE_TIME_LIFETIME = 30 * 86400


def restock(uplink: Uplink) -> None:
    """Once for each login or day, and again after a handshake has used a prekey."""
    line, today = uplink.line(), uplink.store.clock() // 86400
    if line.prekeys_checked != today:
        early, line.stock = line.stock, None
        if not early or _plan(uplink.store.read(), set(early().ids)):
            # If another process is at it, that will do.
            with suppress(Busy), uplink.store.locks.holding("prekeys", "making prekeys", seconds=0):
                _reconcile(uplink)
        line.prekeys_checked = today


def _plan(tx: Transaction, stocked: set[bytes]) -> tuple[set[bytes], set[bytes], list[bool]] | None:
    """What to withdraw here and there, and whether each new one is a last resort; if anything."""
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
    plan = {row[0] for row in rows} - keep.keys(), stocked - keep.keys(), wanted
    return plan if any(plan) else None


def _reconcile(uplink: Uplink) -> None:
    store, stocked = uplink.store, set(uplink.call(calls.Restock()).ids)
    if plan := _plan(store.read(), stocked):
        (here, there, wanted), me = plan, store.read().me
        new = [OwnPrekey.generate(me, last_resort=last_resort) for last_resort in wanted]
        with store.write() as tx:
            tx.prekeys.withdraw(here)
            tx.prekeys.add(new)
        add = [calls.StockedPrekey(p.id, p.last_resort, encode(p.signed)) for p in new]
        uplink.call(calls.Restock(add, list(there)))
