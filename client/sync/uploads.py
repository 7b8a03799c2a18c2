"""Putting files' chunks on the relay, from wherever an earlier attempt stopped."""

import hashlib
import os
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ecmsg.client.files import sources, spool
from ecmsg.client.mail import delivery
from ecmsg.client.records import Progress
from ecmsg.client.store import Busy, Transaction, Upload, stored
from ecmsg.client.sync import flow, posting
from ecmsg.client.sync.line import Line
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import InvalidInput, Refused, RelayAway, TryLater
from ecmsg.protocol import calls, files
from ecmsg.protocol.content import Content
from ecmsg.protocol.encoding import encode

# Small files share their round trips, and their offers go before a large one begins.
_BATCH_FILES, _BATCH_BYTES = 64, 16 * 2**20


class _Job:
    def __init__(self, item: int, upload: Upload, content: Content) -> None:
        self.item, self.upload, self.content = item, upload, content
        self.offer = upload.offer
        self.stored: set[int] = set()
        self.advanced = self.finished = False
        self.error: Exception | None = None

    def take(self, reply: Callable[[], Any]) -> Any:
        """None if the relay refused, which ends the job."""
        try:
            return reply()
        except RelayAway:
            raise
        except (TryLater, Refused) as error:
            self.error = self.error or error


def run(uplink: Uplink, items: list[int], wait: float = 0, *, unasked: bool = False) -> None:
    """Upload each that no other process is busy with, and offer it.

    One that is tried `unasked`, and gets no further, is left alone for ever longer.
    """
    store, waiting = uplink.store, items[::-1]
    while waiting:
        with ExitStack() as locks:
            jobs: list[_Job] = []
            while waiting and len(jobs) < _BATCH_FILES and _fits(store.read(), jobs, waiting[-1]):
                item = waiting.pop()
                with suppress(Busy):
                    lock = store.locks.holding(f"upload-{item}", "uploading this file", wait)
                    locks.enter_context(lock)
                    if unfinished := store.read().outbox.upload(item, unfinished=True):
                        jobs.append(_Job(item, *unfinished[:2]))
            if jobs:
                _upload(uplink, jobs, unasked)
        posting.flush(uplink)


def _fits(tx: Transaction, jobs: list[_Job], item: int) -> bool:
    unfinished = tx.outbox.upload(item, unfinished=True) if jobs else None
    return (
        not unfinished or unfinished[0].offer.size + sum(j.offer.size for j in jobs) < _BATCH_BYTES
    )


def _upload(uplink: Uplink, jobs: list[_Job], unasked: bool) -> None:
    def progress() -> int:
        return sum(len(job.stored) + job.finished for job in jobs)

    try:
        flow.persist(uplink, lambda line: _attempt(uplink, line, jobs), progress)
        over = [job for job in jobs if getattr(job.error, "code", None) == "quota_exceeded"]
        if over and _make_room(uplink):
            for job in over:
                job.error = None
            flow.persist(uplink, lambda line: _attempt(uplink, line, jobs), progress)
    finally:
        with uplink.store.write() as tx:
            for job in jobs:
                _record(tx, job, unasked)
        for job in (job for job in jobs if job.finished):
            spool.path(uplink.store.folder, job.offer.blob).unlink(missing_ok=True)


def _make_room(uplink: Uplink) -> bool:
    """Give up the files that every recipient has, and only an absent device of theirs claims."""
    if calls.RelayFeature.WITHDRAW not in uplink.line().welcome.features:
        return False
    with uplink.store.write() as tx:
        spare = delivery.withdraw_spare_files(tx)
    posting.release_blobs(uplink)
    return spare


def _record(tx: Transaction, job: _Job, unasked: bool) -> None:
    if tx.outbox.upload(job.item, unfinished=True) is None:  # It was deleted or cancelled.
        tx.offers.withdraw([job.offer.blob])
        return
    if job.finished:
        tx.outbox.uploaded(job.item, job.offer.blob, replace(job.content, body=encode(job.offer)))
        return
    tx.outbox.upload_tried(job.item, in_vain=unasked and not job.advanced)
    if job.error:
        reason = getattr(job.error, "code", "unreadable_file")
        passing = isinstance(job.error, TryLater) or reason == "no_blob"
        passing = passing and tx.outbox.upload_waited(job.item) <= tx.settings.retention
        routes = tx.deliveries.routes(item=job.item)
        (delivery.hold_up if passing else delivery.fail)(tx, routes, reason)


def _attempt(uplink: Uplink, line: Line, jobs: list[_Job]) -> None:
    jobs = [job for job in jobs if not (job.finished or job.error)]
    begun = [line.start(calls.BeginBlob(j.offer.blob, files.blob_size(j.offer.size))) for j in jobs]
    for job, reply in zip(jobs, begun, strict=True):
        if state := job.take(reply):
            job.stored = set(state.stored)
    with closing(_calls(uplink, jobs)) as requests:
        for (job, index), reply in flow.pipelined(line, requests):
            if job.take(reply) is None or job.error:
                continue
            job.advanced, job.finished, offer = True, index is None, job.offer
            if index is not None:
                job.stored.add(index)
                done = min(offer.size, (index + 1) * files.CHUNK_SIZE)
                uplink.tell(Progress(job.content.id.hex(), offer.name, True, done, offer.size))


def _calls(
    uplink: Uplink, jobs: list[_Job]
) -> Generator[tuple[tuple[_Job, int | None], calls.Call[Any], int], None, None]:
    for job in (job for job in jobs if not job.error):
        try:
            with closing(_missing_chunks(uplink, job)) as chunks:
                for index, box in chunks:
                    yield (job, index), calls.PutChunk(job.offer.blob, index, box), len(box)
                    if job.error:
                        break
                else:
                    yield (job, None), calls.FinishBlob(job.offer.blob), 0
        except (InvalidInput, OSError) as error:
            job.error = error


def _missing_chunks(uplink: Uplink, job: _Job) -> Generator[tuple[int, bytes], None, None]:
    """Sealed. At their end, the job's offer has its hash."""
    offer, hasher = job.upload.offer, hashlib.sha512()
    if offer.sha512:
        spooled = enumerate(spool.sealed_chunks(uplink.store.folder, offer))
        yield from ((index, box) for index, box in spooled if index not in job.stored)
        return
    source = _source(job.upload)
    source.check()
    with flow.alongside(hasher.update, files.chunk_count(offer.size)) as digest:
        for index, chunk in enumerate(sources.chunks(source.pieces())):
            uplink.check_running()
            digest(chunk)
            if index not in job.stored:
                yield index, files.seal_chunk(offer.key, index, chunk)
    source.check(hasher.digest())
    job.offer = replace(offer, sha512=hasher.digest())


def _source(upload: Upload) -> sources.Source:
    if upload.source:
        return stored(upload.source, sources.Source)
    source = sources.scan(Path(os.fsdecode(upload.path or b"")))  # Version 1 kept only its stamp.
    if source.stamp != upload.stamp:
        raise sources.SourceChanged(f"{upload.offer.name} changed after it was queued")
    return source
