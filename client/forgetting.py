"""Erasing what should no longer exist: expired messages, and keys that nothing can still need."""

import time
from contextlib import suppress

from ecmsg.client import offers, outbox
from ecmsg.client.local import Local
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.handshake import Session

_TIDY_SECONDS = 3600
_LEFTOVER_SECONDS = 86400


def erase_expired(local: Local) -> None:
    store, sql = local.store, "SELECT cursor FROM messages WHERE expires <= ?"
    if store.value(sql, local.clock()):
        with store.transaction():
            store.note_erasure()
            for cursor in store.column(sql, local.clock()):
                offers.close(local, cursor, saved=False)
                for item in store.column("SELECT item FROM outbox WHERE cursor = ?", cursor):
                    outbox.drop(local, item)
                store.query("DELETE FROM messages WHERE cursor = ?", cursor)
    store.scrub_log()


def forget_old_keys(local: Local) -> None:
    """Call when the mailbox was just seen empty, so that no waiting mail needs them."""
    store, now = local.store, local.clock()
    if abs(now - (store.get("tidied") or 0)) < _TIDY_SECONDS:
        return
    before = now - 2 * store.get("retention")
    with store.transaction():
        store.set(tidied=now)
        store.note_erasure()
        store.query("DELETE FROM prekeys WHERE withdrawn < ?", before)
        store.query("DELETE FROM sessions WHERE used < ?", before)
        store.query("DELETE FROM seen_envelopes WHERE time < ?", before)
        store.query("DELETE FROM held WHERE group_id IS NOT NULL AND time < ?", before)
        for rowid in store.column("SELECT rowid FROM sessions"):
            state = store.value("SELECT state FROM sessions WHERE rowid = ?", rowid)
            session = decode(state, Session)
            ratchet = session.ratchet.forgetting(before)
            if ratchet != session.ratchet:
                kept = Session(session.id, session.peer_device, ratchet, session.handshake)
                store.query("UPDATE sessions SET state = ? WHERE rowid = ?", encode(kept), rowid)
    store.scrub_log()
    _remove_leftovers(local)


def _remove_leftovers(local: Local) -> None:
    """Spools and locks of transfers that have ended, however they ended."""
    store = local.store
    needed = {f"download-{cursor}" for cursor in store.column("SELECT cursor FROM offers")}
    for item, blob in store.query("SELECT item, blob FROM outbox WHERE blob IS NOT NULL"):
        needed |= {f"upload-{item}", blob.hex()}
    for path in (*local.folder.glob("spool/*"), *local.folder.glob("locks/*load-*")):
        with suppress(OSError):
            if path.name not in needed and time.time() - path.stat().st_mtime > _LEFTOVER_SECONDS:
                path.unlink()
