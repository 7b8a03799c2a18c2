"""Encrypted files. Only its sender writes a blob, and it lasts while some device claims it.

A blob's `size` is the mark of how far it is whole and on disk. Readers get nothing beyond it, and
its writer goes on from there.
"""

import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from ecmsg.errors import Refused
from ecmsg.protocol import calls, stream
from ecmsg.protocol.files import SEALED_CHUNK_SIZE
from ecmsg.protocol.symmetric import NONCE_SIZE
from ecmsg.quantities import size_text
from ecmsg.server import readers
from ecmsg.server.chunk_store import Chunk, chunk_count, incomplete_blob
from ecmsg.server.database import Reader, Transaction, storage_full
from ecmsg.server.relay import Caller, Relay
from ecmsg.server.runs import Reach
from ecmsg.transport.listener import Run

# A blob costs at least this much quota, since even a tiny one takes a row and a file.
MIN_COST = 64 * 1024
# A chunk may come through another node, so one who waits for it looks again, ever less often.
_FIRST_LOOK_SECONDS, _LONGEST_LOOK_SECONDS = 0.004, 0.1
# A blob that meets one of these is dropped, so that it keeps no room from the others.
_NO_ROOM = "too_large", "quota_exceeded", "storage_full"


class Extent(NamedTuple):
    size: int
    complete: bool


class _Upload(NamedTuple):
    size: int
    complete: bool
    # A writer who starts again uses the same id. This keeps a late run out of the new blob.
    incarnation: int


def no_blob() -> Refused:
    return Refused("it no longer holds the file", code="no_blob")


def used(
    reader: Reader,
    name: str,
    reaches: Mapping[bytes, int] | None = None,
    writer: bytes | None = None,
) -> int:
    """Return what an account's blobs take, each up to its mark or as far as `reaches` says."""
    test, whose = ("owner = ? AND writer = ?", (name, writer)) if writer else ("owner = ?", (name,))
    beyond = {blob: size for blob, size in (reaches or {}).items() if size > MIN_COST}
    least = f"CASE id {'WHEN ? THEN ? ' * len(beyond)}ELSE ? END" if beyond else "?"
    sql = (
        "SELECT SUM(CASE WHEN size > at_least THEN size ELSE at_least END) FROM "
        f"(SELECT size, {least} AS at_least FROM blobs WHERE {test}) AS costs"
    )
    values = [value for reach in beyond.items() for value in reach]
    return int(reader.query(sql, *values, MIN_COST, *whose)[0][0] or 0)


def _used_within_quota(
    relay: Relay, reader: Reader, caller: Caller, reaches: Mapping[bytes, int] | None = None
) -> int:
    if caller.room and used(reader, caller.account, reaches, caller.device) > caller.room:
        raise Refused("that is more than the request takes", code="too_large")
    taken = used(reader, caller.account, reaches)
    if taken > (quota := relay.limits.blob_quota):
        cause = f"your files that wait there would exceed {size_text(quota)}"
        raise Refused(cause, code="quota_exceeded")
    return taken


def _disk_room(relay: Relay) -> int:
    """Return how much more the disk takes. No caller needs to know of more than its quota."""
    free, limits = relay.chunks.free_space(), relay.limits
    room = limits.blob_quota if free is None else free - limits.disk_reserve
    return max(0, min(room, limits.blob_quota))


# Writing


def begin(relay: Relay, caller: Caller, call: calls.BeginBlob) -> calls.BlobState:
    now = relay.clock()

    def work(tx: Transaction) -> tuple[int, int]:
        tx.lock(caller.account.encode(), call.blob)
        known = tx.query("SELECT writer, size FROM blobs WHERE id = ?", call.blob)
        if known and known[0][0] != caller.device:
            raise Refused("that blob is not this device's to write", code="forbidden")
        if known:
            tx.query("UPDATE blobs SET touched = ? WHERE id = ? AND complete = 0", now, call.blob)
            return known[0][1], used(tx, caller.account)
        if not _disk_room(relay):
            raise storage_full()
        row = call.blob, caller.account, caller.device, now, secrets.randbits(63)
        tx.query("INSERT INTO blobs VALUES (?, ?, ?, 0, 0, ?, ?)", *row)
        tx.query("INSERT INTO claims VALUES (?, ?)", call.blob, caller.device)
        return 0, _used_within_quota(relay, tx, caller)

    size, taken = relay.database.write(work)
    quota_room = max(0, relay.limits.blob_quota - taken) + max(size, MIN_COST)
    nonce = _last_nonce(relay, call.blob, size)
    # Somebody with a request's code need not learn how much its owner keeps here.
    rooms = (min(room, caller.room or room) for room in (quota_room, size + _disk_room(relay)))
    return calls.BlobState(chunk_count(size), nonce, *rooms)


def extent_of(reader: Reader, blob: bytes) -> Extent:
    for size, complete in reader.query("SELECT size, complete FROM blobs WHERE id = ?", blob):
        return Extent(size, bool(complete))
    raise no_blob()


def _last_nonce(relay: Relay, blob: bytes, size: int) -> bytes:
    """If the chunk is lost there is none, and its writer then starts again."""
    for last in relay.chunks.get(blob, size, range(chunk_count(size))[-1:]):
        return bytes(last[:NONCE_SIZE])
    return b""


def _own(reader: Reader, caller: Caller, blob: bytes, incarnation: int | None = None) -> _Upload:
    sql = "SELECT size, complete, incarnation FROM blobs WHERE id = ? AND writer = ?"
    for size, complete, found in reader.query(sql, blob, caller.device):
        if incarnation in (None, found):
            return _Upload(size, bool(complete), found)
    raise no_blob()


def put(
    relay: Relay, caller: Caller, call: calls.PutChunks, run: Run, check_login: Callable[[], None]
) -> calls.Done:
    upload, end = _own(relay.database, caller, call.blob), call.first * SEALED_CHUNK_SIZE
    interruption: Refused | None = None
    if upload.complete:
        return calls.Done()
    if end > upload.size:
        raise incomplete_blob()

    def checked(reach: Reach) -> Iterator[Chunk]:
        nonlocal end, interruption
        try:
            for chunk in run.received(SEALED_CHUNK_SIZE):
                check_login()
                if _own(relay.database, caller, call.blob, upload.incarnation).complete:
                    return
                if end % SEALED_CHUNK_SIZE:
                    raise Refused("a chunk follows a short one", code="malformed")
                _check_growth(relay, end + len(chunk), len(chunk))
                reach.size = end + len(chunk)
                if reach.size > max(upload.size, MIN_COST):
                    reaches = relay.runs.reaches(caller.account)
                    _used_within_quota(relay, relay.database, caller, reaches)
                end += len(chunk)
                yield chunk
        except Refused as refusal:
            # What came before is marked all the same, or it would lie there outside the quota.
            interruption = refusal

    def mark(tx: Transaction) -> None:
        tx.lock(caller.account.encode(), call.blob)
        now = _own(tx, caller, call.blob, upload.incarnation)
        if end > now.size and not now.complete:
            sql = "UPDATE blobs SET size = ?, touched = ? WHERE id = ?"
            tx.query(sql, end, relay.clock(), call.blob)
            if end > MIN_COST:
                _used_within_quota(relay, tx, caller)

    try:
        with relay.runs.holding_a_file(), relay.runs.writing(caller.account, call.blob) as reach:
            relay.chunks.put(call.blob, call.first, checked(reach))
            relay.database.write(mark)
        if interruption:
            raise interruption
    except Refused as refusal:
        if refusal.code in (*_NO_ROOM, "no_blob"):
            _drop(relay, call.blob, upload.incarnation)
        raise
    return calls.Done()


def _check_growth(relay: Relay, size: int, more: int) -> None:
    if size > stream.largest_blob(limit := relay.limits.file_size):
        raise Refused(f"it takes files up to {size_text(limit)}", code="too_large")
    if (free := relay.chunks.free_space()) is not None and free - more < relay.limits.disk_reserve:
        raise storage_full()


def _drop(relay: Relay, blob: bytes, incarnation: int) -> None:
    """Delete an upload, unless it has been finished or begun afresh meanwhile."""

    def work(tx: Transaction) -> bool:
        tx.lock(blob)
        sql = "SELECT 1 FROM blobs WHERE id = ? AND (complete = 1 OR incarnation != ?)"
        if tx.query(sql, blob, incarnation):
            return False
        delete_rows(tx, [blob])
        return True

    if relay.database.write(work):
        relay.chunks.delete(blob)


def finish(relay: Relay, caller: Caller, call: calls.FinishBlob) -> calls.Done:
    if not 0 < chunk_count(_own(relay.database, caller, call.blob).size) == call.chunks:
        raise incomplete_blob()

    def work(tx: Transaction) -> None:
        tx.lock(call.blob)
        sql = "UPDATE blobs SET complete = 1, touched = ? WHERE id = ? AND complete = 0 RETURNING 1"
        if tx.query(sql, relay.clock(), call.blob):
            # A preoffer's claim ends here, so that a blob never waits for one who gets no offer.
            tx.query("DELETE FROM claims WHERE blob = ? AND device != ?", call.blob, caller.device)

    relay.database.write(work)
    return calls.Done()


# Reading


def get(
    relay: Relay, caller: Caller, call: calls.GetChunks, run: Run, check_login: Callable[[], None]
) -> calls.Done:
    def claimed() -> Extent | None:
        check_login()
        sql = (
            "SELECT size, complete, EXISTS (SELECT 1 FROM claims WHERE blob = id AND device = ?) "
            "FROM blobs WHERE id = ?"
        )
        for size, complete, has_claim in relay.database.query(sql, caller.device, call.blob):
            if has_claim:
                return Extent(size, bool(complete))
            if call.seconds and not readers.is_barred(relay.database, call.blob, caller.device):
                return None  # Between the blob's end and its offer, nobody has a claim.
        raise no_blob()

    for count, chunk in enumerate(chunks_while(relay, call, claimed)):
        # A smaller file is not worth a write, and its receipt follows at once.
        if not count and len(chunk) == SEALED_CHUNK_SIZE:
            readers.note_fetch(relay.database, call.blob, caller.name)
            claimed()  # A bar that came just before has not heard of this fetch.
        run.send(chunk)
    return calls.Done()


def chunks_while(
    relay: Relay, call: calls.GetChunks, allowed: Callable[[], Extent | None]
) -> Iterator[Chunk]:
    """Yield the chunks that are asked for. Before each, `allowed` says how far the caller may read.

    It raises if that right has ended, and returns None if it may be yet to come.
    """
    index, end = call.first, call.first + call.count
    while index < end:
        size = _await_chunk(relay, index, call.seconds, allowed)
        ready = range(index, min(end, chunk_count(size)))
        if not ready:
            return
        with relay.runs.holding_a_file():
            for chunk in relay.chunks.get(call.blob, size, ready):
                if index > ready.start:
                    _await_chunk(relay, index, call.seconds, allowed)
                yield chunk
                index += 1
        if index < ready.stop:
            allowed()  # It may have ended this very moment, and knows why.
            raise no_blob()


def _await_chunk(
    relay: Relay, index: int, seconds: float, allowed: Callable[[], Extent | None]
) -> int:
    """Return the blob's size once it has this chunk, or has ended without it."""
    deadline, pause = time.monotonic() + seconds, _FIRST_LOOK_SECONDS
    while not ((extent := allowed()) and (extent.complete or index < chunk_count(extent.size))):
        if time.monotonic() >= deadline or relay.waiters.closed:
            raise Refused("the chunk has not come", code="chunk_late") if seconds else no_blob()
        time.sleep(pause)
        pause = min(1.5 * pause, _LONGEST_LOOK_SECONDS)
    return extent.size


# Claims


def grant(tx: Transaction, caller: Caller, blob: bytes, device: bytes, now: float) -> None:
    """Let `device` read the blob for as long as the envelope that names it may wait."""
    # A token's blobs have its owner's name, so it is their writer that makes them its own.
    column, whose = ("writer", caller.device) if caller.token else ("owner", caller.name)
    sql = f"UPDATE blobs SET touched = ? WHERE id = ? AND {column} = ? RETURNING id"
    if tx.query(sql, now, blob, whose) and not readers.is_barred(tx, blob, device):
        tx.query("INSERT INTO claims VALUES (?, ?) ON CONFLICT DO NOTHING", blob, device)


def claim_whole(tx: Transaction, caller: Caller, blob: bytes, share: bytes, now: float) -> int:
    """Keep the caller's complete blob for a share, and return how many chunks it has."""
    sql = "SELECT size FROM blobs WHERE id = ? AND owner = ? AND complete = 1"
    for (size,) in tx.query(sql, blob, caller.name):
        grant(tx, caller, blob, share, now)
        return chunk_count(size)
    raise no_blob()


def delete_rows(tx: Transaction, blobs: list[bytes]) -> None:
    """Delete blobs, whoever claims them. Their chunks are for the caller or the sweep to delete."""
    for blob in blobs:
        tx.query("DELETE FROM blobs WHERE id = ?", blob)
        tx.query("DELETE FROM claims WHERE blob = ?", blob)


def release(relay: Relay, caller: Caller, call: calls.ReleaseBlobs) -> calls.Done:
    def work(tx: Transaction) -> list[bytes]:
        tx.lock(*call.blobs)
        for blob in call.blobs:
            # An upload that its writer gives up is of no use to those who had a preoffer of it.
            tx.query(
                "DELETE FROM claims WHERE blob = ? AND (device = ? OR EXISTS "
                "(SELECT 1 FROM blobs WHERE id = blob AND writer = ? AND complete = 0))",
                *(blob, caller.device, caller.device),
            )
        return [blob for blob in call.blobs if _delete_if_unclaimed(tx, blob)]

    for blob in relay.database.write(work):
        relay.chunks.delete(blob)
    return calls.Done()


def withdraw(relay: Relay, caller: Caller, call: calls.WithdrawBlobs) -> calls.Done:
    def work(tx: Transaction) -> list[bytes]:
        tx.lock(*call.blobs)
        sql = "SELECT 1 FROM blobs WHERE id = ? AND owner = ?"
        gone = [blob for blob in call.blobs if tx.query(sql, blob, caller.name)]
        delete_rows(tx, gone)
        return gone

    for blob in relay.database.write(work):
        relay.chunks.delete(blob)
    return calls.Done()


def bar_readers(relay: Relay, caller: Caller, call: calls.BarReaders) -> calls.Fetchers:
    def work(tx: Transaction) -> tuple[list[str], list[bytes]]:
        blobs = {bar.blob for bar in call.bars}
        tx.lock(*blobs)
        fetchers = {bar.name for bar in call.bars if readers.set_bar(tx, caller.name, bar)}
        return sorted(fetchers), [blob for blob in blobs if _delete_if_unclaimed(tx, blob)]

    fetchers, unclaimed = relay.database.write(work)
    for blob in unclaimed:
        relay.chunks.delete(blob)
    return calls.Fetchers(fetchers)


def _delete_if_unclaimed(tx: Transaction, blob: bytes) -> bool:
    sql = (
        "DELETE FROM blobs WHERE id = ? AND NOT EXISTS (SELECT 1 FROM claims WHERE blob = ?) "
        "RETURNING id"
    )
    return bool(tx.query(sql, blob, blob))


def expire(relay: Relay) -> int:
    """Delete blobs that are too old, abandoned or unclaimed, then chunks that have no blob."""
    now, limits = relay.clock(), relay.limits

    def work(tx: Transaction) -> int:
        gone = tx.query(
            "DELETE FROM blobs WHERE touched < ? OR (complete = 0 AND touched < ?) "
            "OR NOT EXISTS (SELECT 1 FROM claims WHERE blob = id) RETURNING 1",
            *(now - limits.retention, now - limits.upload_time),
        )
        tx.query("DELETE FROM claims WHERE NOT EXISTS (SELECT 1 FROM blobs WHERE id = blob)")
        readers.forget_of_deleted(tx)
        return len(gone)

    expired = relay.database.write(work)
    # Chunks are listed first: a blob's row is always there before its first chunk.
    present = relay.chunks.blobs()
    live = {blob for (blob,) in relay.database.query("SELECT id FROM blobs")}
    for blob in present:
        if blob not in live:
            relay.chunks.delete(blob)
    return expired
