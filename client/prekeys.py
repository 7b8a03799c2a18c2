"""This device's prekeys, and keeping the relay's stock of them true."""

from contextlib import suppress

from ecmsg.client.local import Busy, Local
from ecmsg.client.uplink import Uplink
from ecmsg.errors import Undecryptable
from ecmsg.protocol import calls
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.handshake import OwnPrekey

STOCK = 32
_LAST_RESORT_LIFETIME = 7 * 86400


def restock(uplink: Uplink) -> None:
    """Once for each login, and again after a handshake has used a prekey."""
    line = uplink.line()
    if not line.prekeys_checked:
        # If another process is at it, that will do.
        with suppress(Busy), uplink.local.lock("prekeys", seconds=0):
            _reconcile(uplink)
        line.prekeys_checked = True


def _reconcile(uplink: Uplink) -> None:
    local, store, now = uplink.local, uplink.local.store, uplink.local.clock()
    stocked = set(uplink.call(calls.Restock()).ids)
    rows = store.query("SELECT id, last_resort, created FROM prekeys WHERE withdrawn IS NULL")
    keep = {
        prekey_id: last_resort
        for prekey_id, last_resort, created in rows
        if prekey_id in stocked and not (last_resort and abs(now - created) > _LAST_RESORT_LIFETIME)
    }
    one_time = list(keep.values()).count(0)
    wanted = [False] * (STOCK - one_time if one_time <= STOCK * 3 // 4 else 0)
    wanted += [] if any(keep.values()) else [True]
    if not wanted and len(keep) == len(rows) == len(stocked):
        return
    me = local.me
    new = [OwnPrekey.generate(me, last_resort=last_resort) for last_resort in wanted]
    with store.transaction():
        # A withdrawn key stays for a while: a handshake made with it may be on its way.
        for prekey_id in {row[0] for row in rows} - keep.keys():
            store.query("UPDATE prekeys SET withdrawn = ? WHERE id = ?", now, prekey_id)
        for prekey in new:
            sql = "INSERT INTO prekeys VALUES (?, ?, ?, NULL, ?)"
            store.query(sql, prekey.id, prekey.last_resort, now, encode(prekey))
    add = [calls.StockedPrekey(p.id, p.last_resort, encode(p.signed)) for p in new]
    uplink.call(calls.Restock(add, list(stocked - keep.keys())))


def for_handshake(local: Local, prekey_id: bytes, session_id: bytes) -> OwnPrekey:
    secret = local.store.value("SELECT secret FROM prekeys WHERE id = ?", prekey_id)
    if secret is None or local.store.value(
        "SELECT 1 FROM handshakes WHERE session = ?", session_id
    ):
        raise Undecryptable("the handshake's prekey is gone, or has opened this session before")
    return decode(secret, OwnPrekey)


def spend(local: Local, prekey: OwnPrekey, session_id: bytes) -> None:
    if prekey.last_resort:
        local.store.query("INSERT INTO handshakes VALUES (?, ?)", session_id, prekey.id)
    else:
        local.store.query("DELETE FROM prekeys WHERE id = ?", prekey.id)
