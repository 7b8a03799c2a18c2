"""Write blobs, within their owner's quota and the disk's room. Only its sender writes one."""

import secrets
from collections.abc import Callable, Iterator

from ecmsg.errors import Refused
from ecmsg.protocol import calls, stream
from ecmsg.protocol.files import SEALED_CHUNK_SIZE
from ecmsg.protocol.symmetric import NONCE_SIZE
from ecmsg.quantities import size_text
from ecmsg.server import blobs
from ecmsg.server.blobs import MIN_COST, Blob
from ecmsg.server.chunk_store import Chunk, chunk_count, incomplete_blob
from ecmsg.server.database import Reader, Transaction, storage_full
from ecmsg.server.relay import Caller, Relay
from ecmsg.server.runs import Reach
from ecmsg.transport.listener import Run

# A blob that meets one of these is dropped, so that it keeps no room from the others.
_NO_ROOM = "too_large", "quota_exceeded", "storage_full"


def begin(relay: Relay, caller: Caller, call: calls.BeginBlob) -> calls.BlobState:
    now = relay.clock()

    def work(tx: Transaction) -> tuple[Blob, int]:
        tx.lock(caller.account.encode(), call.blob)
        writer = tx.query("SELECT writer FROM blobs WHERE id = ?", call.blob)
        if writer and writer != [(caller.device,)]:
            raise Refused("that blob is not this device's to write", code="forbidden")
        if writer:
            tx.query("UPDATE blobs SET touched = ? WHERE id = ? AND complete = 0", now, call.blob)
            return blobs.find(tx, call.blob), blobs.used(tx, caller.account)
        if not _disk_room(relay):
            raise storage_full()
        blob = Blob(call.blob, secrets.randbits(53), 0, False)
        row = blob.id, caller.account, caller.device, now, blob.incarnation
        tx.query("INSERT INTO blobs VALUES (?, ?, ?, 0, 0, ?, ?)", *row)
        tx.query("INSERT INTO claims VALUES (?, ?)", blob.id, caller.device)
        return blob, _used_within_quota(relay, tx, caller)

    blob, taken = relay.database.write(work)
    quota_room = max(0, relay.limits.blob_quota - taken) + max(blob.size, MIN_COST)
    disk_room = blob.size + _disk_room(relay)
    if caller.room:  # Somebody with a request's code need not learn how much its owner keeps here.
        quota_room, disk_room = min(quota_room, caller.room), min(disk_room, caller.room)
    whole, nonce = chunk_count(blob.size), _last_nonce(relay, blob)
    return calls.BlobState(whole, nonce, quota_room, disk_room, blob.incarnation)


def _last_nonce(relay: Relay, blob: Blob) -> bytes:
    """Return the last chunk's nonce, or nothing if that is lost. Its writer then starts again."""
    for last in relay.chunks.get(blob.place, blob.size, range(chunk_count(blob.size))[-1:]):
        return bytes(last[:NONCE_SIZE])
    return b""


def _own(reader: Reader, caller: Caller, id_: bytes, incarnation: int | None) -> Blob:
    for blob in blobs.select(reader, "id = ? AND writer = ?", id_, caller.device):
        if incarnation in (None, blob.incarnation):
            return blob
    raise blobs.no_blob()


def put(
    relay: Relay, caller: Caller, call: calls.PutChunks, run: Run, check_login: Callable[[], None]
) -> calls.Done:
    blob = _own(relay.database, caller, call.blob, call.incarnation)
    end = call.first * SEALED_CHUNK_SIZE
    interruption: Refused | None = None
    if blob.complete:
        return calls.Done()
    if end > blob.size:
        raise incomplete_blob()

    def checked(reach: Reach) -> Iterator[Chunk]:
        nonlocal end, interruption
        try:
            for chunk in run.received(SEALED_CHUNK_SIZE):
                check_login()
                if _own(relay.database, caller, blob.id, blob.incarnation).complete:
                    return
                if end % SEALED_CHUNK_SIZE:
                    raise Refused("a chunk follows a short one", code="malformed")
                _check_growth(relay, end + len(chunk), len(chunk))
                reach.size = end + len(chunk)
                if reach.size > max(blob.size, MIN_COST):
                    reaches = relay.runs.reaches(caller.account)
                    _used_within_quota(relay, relay.database, caller, reaches)
                end += len(chunk)
                yield chunk
        except Refused as refusal:
            # What came before is marked all the same, or it would lie there outside the quota.
            interruption = refusal

    def mark(tx: Transaction) -> None:
        tx.lock(caller.account.encode(), blob.id)
        now = _own(tx, caller, blob.id, blob.incarnation)
        if end <= now.size:
            return
        if now.complete:  # It was finished short of this run, whose rest no quota would count.
            raise blobs.no_blob()
        tx.query("UPDATE blobs SET size = ?, touched = ? WHERE id = ?", end, relay.clock(), blob.id)
        if end > MIN_COST:
            _used_within_quota(relay, tx, caller)

    try:
        with relay.runs.holding_a_file(), relay.runs.writing(caller.account, blob.id) as reach:
            relay.chunks.put(blob.place, call.first, checked(reach))
            relay.database.write(mark)
        if interruption:
            raise interruption
    except Refused as refusal:
        if refusal.code in (*_NO_ROOM, "no_blob"):
            _drop(relay, blob, end)
        raise
    return calls.Done()


def _drop(relay: Relay, blob: Blob, end: int) -> None:
    """Delete the blob of a run that has failed at `end`, unless another run has finished it."""

    def work(tx: Transaction) -> list[bytes]:
        tx.lock(blob.id)
        for now in blobs.select(tx, "id = ? AND incarnation = ?", blob.id, blob.incarnation):
            return [] if now.complete and end <= now.size else blobs.delete_rows(tx, [blob.id])
        return [blob.place]  # The run may have written there since its row went.

    blobs.delete_chunks(relay, relay.database.write(work))


def finish(relay: Relay, caller: Caller, call: calls.FinishBlob) -> calls.Done:
    def work(tx: Transaction) -> None:
        tx.lock(call.blob)
        blob = _own(tx, caller, call.blob, call.incarnation)
        if not 0 < chunk_count(blob.size) == call.chunks:
            raise incomplete_blob()
        if blob.complete:
            return
        tx.query("UPDATE blobs SET complete = 1, touched = ? WHERE id = ?", relay.clock(), blob.id)
        # A preoffer's claim ends here, so that a blob never waits for one who gets no offer.
        tx.query("DELETE FROM claims WHERE blob = ? AND device != ?", blob.id, caller.device)

    relay.database.write(work)
    return calls.Done()


# Room


def _used_within_quota(
    relay: Relay, reader: Reader, caller: Caller, reaches: dict[bytes, int] | None = None
) -> int:
    if caller.room and blobs.used(reader, caller.account, reaches, caller.device) > caller.room:
        raise Refused("that is more than the request takes", code="too_large")
    taken = blobs.used(reader, caller.account, reaches)
    if taken > (quota := relay.limits.blob_quota):
        cause = f"your files that wait there would exceed {size_text(quota)}"
        raise Refused(cause, code="quota_exceeded")
    return taken


def _disk_room(relay: Relay) -> int:
    """Return how much more the disk takes. No caller needs to know of more than its quota."""
    free, limits = relay.chunks.free_space(), relay.limits
    room = limits.blob_quota if free is None else free - limits.disk_reserve
    return max(0, min(room, limits.blob_quota))


def _check_growth(relay: Relay, size: int, more: int) -> None:
    if size > stream.largest_blob(limit := relay.limits.file_size):
        raise Refused(f"it takes files up to {size_text(limit)}", code="too_large")
    if (free := relay.chunks.free_space()) is not None and free - more < relay.limits.disk_reserve:
        raise storage_full()
