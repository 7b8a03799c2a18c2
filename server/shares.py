"""Shares: blobs that anybody with the proof may download, a set number of times.

A download is counted before it gets a chunk, and `take` decides who was first. It may then come
back until its reader releases it. A share's row outlives its contents for a while, to say why they
are gone.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from ecmsg.errors import Refused
from ecmsg.protocol import calls
from ecmsg.protocol.reports import ShareFetched
from ecmsg.protocol.shares import share_id
from ecmsg.server import blobs, reports, roles
from ecmsg.server.database import Reader, Transaction
from ecmsg.server.relay import Caller, Relay
from ecmsg.transport.listener import Run

T = TypeVar("T")

# Twice, since a reader starts over if what it had kept from an earlier try is torn.
_COPIES_A_CONNECTION = 2
_ENDINGS = {
    "revoked": "the share was revoked",
    "used": "the share is used up: it was downloaded as often as its sender allowed",
    "expired": "the share has expired",
    "exhausted": "too many downloads of the share were begun and not finished",
}


class _Share(NamedTuple):
    id: bytes
    owner: str
    # None once its contents are deleted.
    blob: bytes | None
    chunks: int
    label: bytes
    created: float
    expires: float
    downloads: int
    fetched: int
    opened: int
    # The chunks that readers have had, finished or not.
    served: int
    revoked: int

    def ending(self, now: float, *, for_counted: bool = False) -> str | None:
        """Say why it has ended. A download that was counted does not mind its being used up."""
        if self.revoked:
            return "revoked"
        if self.fetched >= self.downloads and not for_counted:
            return "used"
        return "expired" if self.expires <= now or not self.blob else None

    def copies_a_download(self) -> float:
        return self.served / (self.chunks * self.downloads)

    def state(self, relay: Relay) -> calls.ShareState:
        exhausted = self.copies_a_download() >= relay.limits.share_tries
        state = self.ending(relay.clock()) or ("exhausted" if exhausted else "active")
        times, counts = (int(self.created), int(self.expires)), (self.fetched, self.opened)
        return calls.ShareState(self.id, self.label, state, *times, self.downloads, *counts)


@dataclass(slots=True)
class Downloader:
    """A connection that has shown a share's proof."""

    share: bytes
    owner: str
    download: bytes
    served: int = 0


def _select(reader: Reader, test: str, *values: object) -> list[_Share]:
    sql = f"SELECT {', '.join(_Share._fields)} FROM shares WHERE {test}"
    return [_Share(*row) for row in reader.query(sql, *values)]


def _find(reader: Reader, id_: bytes) -> _Share:
    for share in _select(reader, "id = ?", id_):
        return share
    raise Refused("it does not know this share", code="share_unknown")


def _ended(ending: str) -> Refused:
    return Refused(_ENDINGS[ending], code=f"share_{ending}")


def _check_switched_on(relay: Relay) -> None:
    if not relay.limits.shares:
        raise Refused("its operator has switched shares off", code="shares_off")


def _check_allowed(relay: Relay, reader: Reader, owner: str) -> None:
    _check_switched_on(relay)
    roles.refuse_guest(reader, owner, "have shares")


# The owner's calls


def check_room(relay: Relay, caller: Caller, call: calls.CheckShareRoom) -> calls.Done:
    _check_room(relay, relay.database, caller.name)
    return calls.Done()


def _check_room(relay: Relay, reader: Reader, owner: str) -> None:
    _check_allowed(relay, reader, owner)
    most, now = relay.limits.shares, relay.clock()
    if len(_select(reader, "owner = ? AND blob IS NOT NULL AND expires > ?", owner, now)) >= most:
        raise Refused(f"an account may have at most {most} shares", code="too_many_shares")


def create(relay: Relay, caller: Caller, call: calls.CreateShare) -> calls.ShareState:
    now = relay.clock()
    expires = now + min(call.lifetime, relay.limits.retention)

    def work(tx: Transaction) -> _Share:
        tx.lock(caller.name.encode(), call.id, call.blob)
        if repeated := _select(tx, "id = ? AND owner = ?", call.id, caller.name):
            return repeated[0]
        _check_room(relay, tx, caller.name)
        if _select(tx, "id = ? OR (owner = ? AND blob = ?)", call.id, caller.name, call.blob):
            raise Refused("that id or blob belongs to another share", code="forbidden")
        chunks = blobs.claim_whole(tx, caller, call.blob, call.id, now)
        _forget_oldest(relay, tx, caller.name)
        columns = "id, owner, blob, chunks, descriptor, label, latch, created, expires, downloads"
        boxes = call.descriptor, call.label, call.latch
        row = call.id, caller.name, call.blob, chunks, *boxes, now, expires, call.downloads
        tx.insert(f"shares ({columns})", [row])
        return _find(tx, call.id)

    return relay.database.write(work).state(relay)


def _forget_oldest(relay: Relay, tx: Transaction, owner: str) -> None:
    ended = _select(tx, "owner = ? AND blob IS NULL ORDER BY created DESC", owner)
    for share in ended[relay.limits.shares :]:
        _forget(tx, "id = ?", share.id)


def _forget(tx: Transaction, test: str, value: object) -> None:
    sql = f"DELETE FROM share_downloads WHERE share IN (SELECT id FROM shares WHERE {test})"
    tx.query(sql, value)
    tx.query(f"DELETE FROM shares WHERE {test}", value)


def listed(relay: Relay, caller: Caller, call: calls.ListShares) -> calls.SharePage:
    test = "owner = ? AND id > ? ORDER BY id LIMIT ?"
    found = _select(relay.database, test, caller.name, call.after or b"", calls.MAX_BATCH)
    return calls.SharePage([share.state(relay) for share in found])


def usable_ids(reader: Reader, owner: str) -> list[bytes]:
    sql = "SELECT id FROM shares WHERE owner = ? AND blob IS NOT NULL"
    return [id_ for (id_,) in reader.query(sql, owner)]


def active_ids(reader: Reader, owner: str, now: float) -> list[bytes]:
    return [share.id for share in _select(reader, "owner = ?", owner) if not share.ending(now)]


def revoke(relay: Relay, caller: Caller, call: calls.RevokeShare) -> calls.ShareState:
    def mark(tx: Transaction) -> _Share:
        if not _select(tx, "id = ? AND owner = ?", call.id, caller.name):
            raise Refused("this account has no such share", code="share_unknown")
        tx.query("UPDATE shares SET revoked = 1 WHERE id = ? AND blob IS NOT NULL", call.id)
        return _find(tx, call.id)

    return _change(relay, call.id, mark).state(relay)


# Ending


def _change(relay: Relay, id_: bytes, change: Callable[[Transaction], T]) -> T:
    """Change a share, and delete its contents if nobody may download them any more."""
    now = relay.clock()

    def work(tx: Transaction) -> tuple[T, list[bytes]]:
        tx.lock(id_)
        result = change(tx)
        for share in _select(tx, "id = ? AND blob IS NOT NULL", id_):
            finishing = tx.query("SELECT 1 FROM share_downloads WHERE share = ? LIMIT 1", id_)
            if share.revoked or share.expires <= now or (share.ending(now) and not finishing):
                return result, _delete_contents(tx, share)
        return result, []

    result, gone = relay.database.write(work)
    blobs.delete_chunks(relay, gone)
    return result


def _delete_contents(tx: Transaction, share: _Share) -> list[bytes]:
    sql = "UPDATE shares SET blob = NULL, descriptor = NULL, latch = NULL WHERE id = ?"
    tx.query(sql, share.id)
    return blobs.delete_rows(tx, [share.blob] if share.blob else [])


def disown(tx: Transaction, owner: str) -> None:
    """Revoke a removed account's shares. The sweep deletes their chunks."""
    for share in _select(tx, "owner = ? AND blob IS NOT NULL", owner):
        tx.query("UPDATE shares SET revoked = 1 WHERE id = ?", share.id)
        _delete_contents(tx, share)
    tx.query("UPDATE shares SET owner = '' WHERE owner = ?", owner)


def forget_usable(tx: Transaction) -> int:
    """Delete each share that still has its contents, and return how many there were."""
    usable = _select(tx, "blob IS NOT NULL")
    for share in usable:
        _delete_contents(tx, share)
        _forget(tx, "id = ?", share.id)
    return len(usable)


def expire(relay: Relay) -> None:
    now = relay.clock()
    for share in _select(relay.database, "blob IS NOT NULL AND expires <= ?", now):
        _change(relay, share.id, lambda tx: None)
    test = "blob IS NULL AND expires < ?"
    relay.database.write(lambda tx: _forget(tx, test, now - relay.limits.retention))


# A reader's calls


def _is_counted(reader: Reader, id_: bytes, download: bytes) -> bool:
    sql = "SELECT 1 FROM share_downloads WHERE share = ? AND id = ?"
    return bool(reader.query(sql, id_, download))


def _available(relay: Relay, reader: Reader, id_: bytes, download: bytes) -> _Share:
    """Return the share, if this download may go on. One that was counted may finish."""
    share = _find(reader, id_)
    if ending := share.ending(relay.clock(), for_counted=_is_counted(reader, id_, download)):
        raise _ended(ending)
    _check_allowed(relay, reader, share.owner)
    return share


def open_share(
    relay: Relay, peer: str, call: calls.OpenShare
) -> tuple[Downloader, calls.SealedDescriptor]:
    """Let in a reader, who then holds one of the seats of the owner's shares."""
    _check_switched_on(relay)
    if not relay.share_rate.allows(peer):
        raise Refused("too many shares were opened from this address", code="rate_limited")
    database, id_ = relay.database, share_id(call.proof)
    if (share := _find(database, id_)).blob and share.expires <= relay.clock():
        _change(relay, id_, lambda tx: None)
    share = _available(relay, database, id_, call.download)
    # Checked only as a reader comes in, so that each one who is let in can finish.
    tries = relay.limits.share_tries * (2 if _is_counted(database, id_, call.download) else 1)
    if share.copies_a_download() >= tries:
        raise _ended("exhausted")

    def work(tx: Transaction) -> bytes:
        tx.lock(id_)
        _available(relay, tx, id_, call.download)
        sql = "UPDATE shares SET opened = opened + 1 WHERE id = ? RETURNING descriptor"
        return bytes(tx.query(sql, id_)[0][0])

    relay.share_seats.take(share.owner)
    try:
        descriptor = database.write(work)
    except Exception:
        relay.share_seats.leave(share.owner)
        raise
    return Downloader(id_, share.owner, call.download), calls.SealedDescriptor(descriptor)


def check_current(relay: Relay, downloader: Downloader) -> None:
    _available(relay, relay.database, downloader.share, downloader.download)


def get_chunks(relay: Relay, downloader: Downloader, call: calls.GetChunks, run: Run) -> calls.Done:
    def allowed() -> blobs.Blob:
        share = _available(relay, relay.database, downloader.share, downloader.download)
        if call.blob != share.blob:
            raise blobs.no_blob()
        return blobs.find(relay.database, call.blob)

    if not _is_counted(relay.database, downloader.share, downloader.download):
        allowed()  # It may know a better reason.
        raise Refused("a download gets chunks only once it is counted", code="forbidden")
    most = _COPIES_A_CONNECTION * _find(relay.database, downloader.share).chunks
    for chunk in blobs.chunks_while(relay, call, allowed):
        if downloader.served >= most:
            raise Refused("this connection has had its chunks", code="logged_out")
        downloader.served += 1
        run.send(chunk)
    return calls.Done()


def take(relay: Relay, downloader: Downloader, call: calls.TakeShare) -> calls.Latch:
    id_, download = downloader.share, downloader.download

    def work(tx: Transaction) -> bytes:
        tx.lock(id_)
        share = _available(relay, tx, id_, download)
        if not _is_counted(tx, id_, download):
            tx.insert("share_downloads (share, id, counted)", [(id_, download, relay.clock())])
            tx.query("UPDATE shares SET fetched = fetched + 1 WHERE id = ?", id_)
            counts = share.fetched + 1, share.downloads
            report = ShareFetched(reports.new_id(), id_, share.label, *counts)
            reports.leave(tx, reports.devices_of(tx, share.owner), report, relay.clock())
        return bytes(tx.query("SELECT latch FROM shares WHERE id = ?", id_)[0][0])

    return calls.Latch(relay.database.write(work))


def release(relay: Relay, downloader: Downloader, call: calls.ReleaseBlobs) -> calls.Done:
    """Note that this download needs the share no more."""
    sql, id_ = "DELETE FROM share_downloads WHERE share = ? AND id = ?", downloader.share
    _change(relay, id_, lambda tx: tx.query(sql, id_, downloader.download))
    return calls.Done()


def leave(relay: Relay, downloader: Downloader) -> None:
    """Charge the share with what the connection has had, and free its seat."""
    sql = "UPDATE shares SET served = served + ? WHERE id = ?"
    with suppress(Refused):  # The database's trouble is logged.
        if downloader.served:
            relay.database.write(lambda tx: tx.query(sql, downloader.served, downloader.share))
    relay.share_seats.leave(downloader.owner)
