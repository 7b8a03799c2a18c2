"""Putting a file's chunks on the relay, from wherever an earlier attempt stopped."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ecmsg.client.files import sources, spool
from ecmsg.client.files.sources import Source, SourceChanged
from ecmsg.client.mail import delivery
from ecmsg.client.records import Progress
from ecmsg.client.store import Busy, Upload
from ecmsg.client.sync import pipeline
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import InvalidInput, Refused, RelayAway, TryLater
from ecmsg.protocol import calls, files
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.files import Offer


def resume_all(uplink: Uplink) -> None:
    """Every upload that no other process is busy with."""
    for item in uplink.store.read().outbox.uploading():
        with suppress(Busy):
            run(uplink, item, wait=0)


def run(uplink: Uplink, item: int, *, wait: float) -> None:
    store = uplink.store
    with store.locks.holding(f"upload-{item}", "uploading this file", wait):
        unfinished = store.read().outbox.upload(item, unfinished=True)
        if unfinished is None:
            return
        upload, content, _ = unfinished
        try:
            offer = _send(uplink, upload, content.id.hex())
        except (RelayAway, Busy):
            raise
        except (TryLater, Refused, InvalidInput, OSError) as error:
            reason = getattr(error, "code", "unreadable_file")
            passing = isinstance(error, TryLater) or reason == "no_blob"
            with store.write() as tx:
                passing = passing and tx.outbox.upload_waited(item) <= tx.settings.retention
                routes = tx.outbox.routes(item=item)
                (delivery.hold_up if passing else delivery.fail)(tx, routes, reason)
            return
        with store.write() as tx:
            tx.outbox.uploaded(item, offer.blob, replace(content, body=encode(offer)))
        spool.path(store.folder, offer).unlink(missing_ok=True)


def _send(uplink: Uplink, upload: Upload, message_id: str) -> Offer:
    offer, hasher = upload.offer, hashlib.sha512()
    is_spooled = bool(offer.sha512)
    stored = set(uplink.call(calls.BeginBlob(offer.blob, files.blob_size(offer.size))).stored)

    def read_source() -> Iterator[bytes]:
        for chunk in sources.chunks(_unchanged(upload).pieces()):
            hasher.update(chunk)
            yield chunk
        _unchanged(upload)

    def put(job: tuple[int, bytes]) -> int:
        index, data = job
        if index not in stored:
            box = data if is_spooled else files.seal_chunk(offer.key, index, data)
            uplink.call(calls.PutChunk(offer.blob, index, box))
        return index

    jobs = enumerate(
        spool.sealed_chunks(uplink.store.folder, offer) if is_spooled else read_source()
    )
    for index in pipeline.in_order(uplink.closing, put, jobs, files.chunk_count(offer.size)):
        done = min(offer.size, (index + 1) * files.CHUNK_SIZE)
        uplink.tell(Progress(message_id, offer.name, True, done, offer.size))
    uplink.call(calls.FinishBlob(offer.blob))
    return offer if is_spooled else replace(offer, sha512=hasher.digest())


def _unchanged(upload: Upload) -> Source:
    source = sources.scan(Path(os.fsdecode(upload.path or b"")))
    if source.stamp != upload.stamp:
        raise SourceChanged(f"{source.path} changed after it was queued")
    return source
