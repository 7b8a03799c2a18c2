"""Encrypted files, each of which lasts while some device claims it. `uploads.py` writes them."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from ecmsg.errors import Refused
from ecmsg.protocol import calls
from ecmsg.protocol.files import SEALED_CHUNK_SIZE
from ecmsg.server import readers
from ecmsg.server.chunk_store import Chunk, chunk_count
from ecmsg.server.database import Reader, Transaction
from ecmsg.server.relay import Caller, Relay
from ecmsg.transport.listener import Run

# A blob costs at least this much quota, since even a tiny one takes a row and a file.
MIN_COST = 64 * 1024
# A chunk may come through another node, so one who waits for it looks again, ever less often.
_FIRST_LOOK_SECONDS, _LONGEST_LOOK_SECONDS = 0.004, 0.1
_COLUMNS = "id, incarnation, size, complete"


class Blob(NamedTuple):
    id: bytes
    # A writer who starts again uses the same id, and the blob then gets another random number.
    # It is 0 for one from before 2.0.
    incarnation: int
    # How far it is whole and on disk. Readers get nothing beyond, and its writer goes on from here.
    size: int
    complete: bool

    @property
    def place(self) -> bytes:
        """Its name in the chunk store. No late write or delete can reach the next incarnation."""
        return self.id + self.incarnation.to_bytes(8) if self.incarnation else self.id


def select(reader: Reader, test: str = "TRUE", *values: object) -> list[Blob]:
    rows = reader.query(f"SELECT {_COLUMNS} FROM blobs WHERE {test}", *values)
    return [Blob(*row) for row in rows]


def find(reader: Reader, id_: bytes) -> Blob:
    for blob in select(reader, "id = ?", id_):
        return blob
    raise no_blob()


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


# Reading


def get(
    relay: Relay, caller: Caller, call: calls.GetChunks, run: Run, check_login: Callable[[], None]
) -> calls.Done:
    def claimed() -> Blob | None:
        check_login()
        sql = (
            f"SELECT {_COLUMNS}, EXISTS (SELECT 1 FROM claims WHERE blob = id AND device = ?) "
            "FROM blobs WHERE id = ?"
        )
        for *row, has_claim in relay.database.query(sql, caller.device, call.blob):
            if has_claim:
                return Blob(*row)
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
    relay: Relay, call: calls.GetChunks, allowed: Callable[[], Blob | None]
) -> Iterator[Chunk]:
    """Yield the chunks that are asked for, and call `allowed` before each.

    That returns the blob, or None if the right to read it may yet come, or raises if it has ended.
    """
    index, end = call.first, call.first + call.count
    while index < end:
        blob = _await_chunk(relay, index, call.seconds, allowed)
        ready = range(index, min(end, chunk_count(blob.size)))
        if not ready:
            return
        with relay.runs.holding_a_file():
            for chunk in relay.chunks.get(blob.place, blob.size, ready):
                if index > ready.start:
                    _await_chunk(relay, index, call.seconds, allowed)
                yield chunk
                index += 1
        if index < ready.stop:
            allowed()  # It may have ended this very moment, and knows why.
            raise no_blob()


def _await_chunk(
    relay: Relay, index: int, seconds: float, allowed: Callable[[], Blob | None]
) -> Blob:
    """Return the blob once it has this chunk, or has ended without it."""
    deadline, pause = time.monotonic() + seconds, _FIRST_LOOK_SECONDS
    while not ((blob := allowed()) and (blob.complete or index < chunk_count(blob.size))):
        if time.monotonic() >= deadline or relay.waiters.closed:
            raise Refused("the chunk has not come", code="chunk_late") if seconds else no_blob()
        time.sleep(pause)
        pause = min(1.5 * pause, _LONGEST_LOOK_SECONDS)
    return blob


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
        return delete_unclaimed(tx, call.blobs)

    delete_chunks(relay, relay.database.write(work))
    return calls.Done()


def withdraw(relay: Relay, caller: Caller, call: calls.WithdrawBlobs) -> calls.Done:
    def work(tx: Transaction) -> list[bytes]:
        tx.lock(*call.blobs)
        sql = "SELECT 1 FROM blobs WHERE id = ? AND owner = ?"
        return delete_rows(tx, [blob for blob in call.blobs if tx.query(sql, blob, caller.name)])

    delete_chunks(relay, relay.database.write(work))
    return calls.Done()


def bar_readers(relay: Relay, caller: Caller, call: calls.BarReaders) -> calls.Fetchers:
    def work(tx: Transaction) -> tuple[list[str], list[bytes]]:
        blobs = {bar.blob for bar in call.bars}
        tx.lock(*blobs)
        fetchers = {bar.name for bar in call.bars if readers.set_bar(tx, caller.name, bar)}
        return sorted(fetchers), delete_unclaimed(tx, blobs)

    fetchers, places = relay.database.write(work)
    delete_chunks(relay, places)
    return calls.Fetchers(fetchers)


# Deleting. A blob's row goes first, and its chunks once that is committed, or with the next sweep.


def delete_rows(tx: Transaction, ids: Iterable[bytes]) -> list[bytes]:
    """Delete these blobs, whoever claims them. Return the places of their chunks."""
    places = []
    for id_ in ids:
        rows = tx.query(f"DELETE FROM blobs WHERE id = ? RETURNING {_COLUMNS}", id_)
        places += [Blob(*row).place for row in rows]
        tx.query("DELETE FROM claims WHERE blob = ?", id_)
    return places


def delete_unclaimed(tx: Transaction, ids: Iterable[bytes]) -> list[bytes]:
    """Delete those of these blobs that nobody claims. Return the places of their chunks."""
    sql = (
        "DELETE FROM blobs WHERE id = ? AND NOT EXISTS (SELECT 1 FROM claims WHERE blob = ?) "
        f"RETURNING {_COLUMNS}"
    )
    return [Blob(*row).place for id_ in ids for row in tx.query(sql, id_, id_)]


def delete_chunks(relay: Relay, places: Iterable[bytes]) -> None:
    for place in places:
        relay.chunks.delete(place)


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
    present = set(relay.chunks.blobs())
    delete_chunks(relay, present - {blob.place for blob in select(relay.database)})
    return expired
