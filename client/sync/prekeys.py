"""This device's prekeys, and keeping the relay's stock of them true."""

from contextlib import suppress

from ecmsg.client.store import Busy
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
        # If another process is at it, that will do.
        with suppress(Busy), uplink.store.locks.holding("prekeys", "making prekeys", seconds=0):
            _reconcile(uplink)
        line.prekeys_checked = today


def _reconcile(uplink: Uplink) -> None:
    store, now = uplink.store, uplink.store.clock()
    stocked = set(uplink.call(calls.Restock()).ids)
    rows = store.read().prekeys.in_stock()
    keep = {
        prekey_id: last_resort
        for prekey_id, last_resort, created in rows
        if prekey_id in stocked
        and abs(now - created) <= (_LAST_RESORT_LIFETIME if last_resort else _ONE_TIME_LIFETIME)
    }
    one_time = list(keep.values()).count(False)
    wanted = [False] * (STOCK - one_time if one_time <= STOCK * 3 // 4 else 0)
    wanted += [] if any(keep.values()) else [True]
    if not wanted and len(keep) == len(rows) == len(stocked):
        return
    me = store.read().me
    new = [OwnPrekey.generate(me, last_resort=last_resort) for last_resort in wanted]
    with store.write() as tx:
        tx.prekeys.withdraw({row[0] for row in rows} - keep.keys())
        tx.prekeys.add(new)
    add = [calls.StockedPrekey(p.id, p.last_resort, encode(p.signed)) for p in new]
    uplink.call(calls.Restock(add, list(stocked - keep.keys())))
