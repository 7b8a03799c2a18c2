"""Putting a file's chunks on the relay, from wherever an earlier attempt stopped."""

import hashlib
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ecmsg.client import outbox, pipeline, sources
from ecmsg.client.local import Busy, Local
from ecmsg.client.records import Progress
from ecmsg.client.sources import Source, SourceChanged
from ecmsg.client.uplink import Uplink
from ecmsg.durable import replacing
from ecmsg.errors import InvalidInput, Refused, RelayAway, TryLater
from ecmsg.protocol import calls, files
from ecmsg.protocol.content import Content
from ecmsg.protocol.encoding import ID_SIZE, decode, encode
from ecmsg.protocol.files import Offer
from ecmsg.protocol.ratchet import Secret
from ecmsg.protocol.symmetric import KEY_SIZE
from ecmsg.quantities import size_text


class Upload(Secret, frozen=True):
    """Until a spool or the upload has hashed the stream, the offer's hash is empty."""

    offer: Offer
    path: bytes | None
    stamp: bytes


def _new_offer(name: str, size: int, *, folder: bool, executable: bool) -> Offer:
    blob, key = secrets.token_bytes(ID_SIZE), secrets.token_bytes(KEY_SIZE)
    return Offer(blob, key, name[: files.MAX_NAME_SIZE], size, b"", folder, executable)


def _check_size(local: Local, name: str, size: int) -> None:
    limit = local.store.get("file_size")
    if limit is not None and size > limit:
        raise InvalidInput(
            f"{name} is larger than the {size_text(limit)} that the relay takes",
            hint="split it, or ask the operator to raise the limit file-size",
            code="too_large",
        )


def from_source(local: Local, source: Source, name: str) -> Upload:
    _check_size(local, name, source.size)
    offer = _new_offer(name, source.size, folder=source.folder, executable=source.executable)
    return Upload(offer, os.fsencode(source.path), source.stamp)


def from_stream(local: Local, pieces: Iterable[bytes], name: str) -> Upload:
    return spooled(
        local, Upload(_new_offer(name, 0, folder=False, executable=False), None, b""), pieces
    )


def spool_path(local: Local, blob: bytes) -> Path:
    return local.folder / "spool" / blob.hex()


def spooled(local: Local, upload: Upload, pieces: Iterable[bytes]) -> Upload:
    """Encrypt into the account's folder now, for a source that may not be there later."""
    offer, hasher, size = upload.offer, hashlib.sha512(), 0
    path = spool_path(local, offer.blob)
    path.parent.mkdir(0o700, exist_ok=True)
    with replacing(path) as spool:
        for index, chunk in enumerate(sources.chunks(pieces)):
            size += len(chunk)
            _check_size(local, offer.name, size)
            hasher.update(chunk)
            spool.write(files.seal_chunk(offer.key, index, chunk))
    return replace(upload, offer=replace(offer, size=size, sha512=hasher.digest()))


def attach(local: Local, item: int, upload: Upload) -> None:
    local.store.query(
        "UPDATE outbox SET uploading = 1, claimed = 1, blob = ?, upload = ? WHERE item = ?",
        *(upload.offer.blob, encode(upload), item),
    )


def pending(local: Local) -> list[int]:
    return local.store.column("SELECT item FROM outbox WHERE uploading ORDER BY item")


def unfinished(local: Local, conversation: str, upload: Upload) -> tuple[int, int] | None:
    """The cursor and item of an upload of the same, unchanged source that was left partway."""
    for cursor, item, encoded in local.store.query(
        "SELECT cursor, item, upload FROM outbox INDEXED BY outbox_uploading JOIN messages "
        "USING (cursor) WHERE uploading AND conversation = ? AND name = ?",
        *(conversation, upload.offer.name),
    ):
        earlier = decode(encoded, Upload)
        if not earlier.offer.sha512 and (earlier.path, earlier.stamp) == (
            upload.path,
            upload.stamp,
        ):
            return cursor, item
    return None


def resume_all(uplink: Uplink) -> None:
    """Every upload that no other process is busy with."""
    for item in pending(uplink.local):
        with suppress(Busy):
            run(uplink, item, wait=0)


def run(uplink: Uplink, item: int, *, wait: float) -> None:
    local, store = uplink.local, uplink.local.store
    with local.lock(f"upload-{item}", seconds=wait):
        sql = "SELECT upload, content FROM outbox WHERE item = ? AND uploading"
        for encoded, content in store.query(sql, item):
            _attempt(uplink, item, decode(encoded, Upload), decode(content, Content))


def _attempt(uplink: Uplink, item: int, upload: Upload, content: Content) -> None:
    local, store = uplink.local, uplink.local.store
    try:
        offer = _send(uplink, upload, content.id.hex())
    except RelayAway:
        raise
    except (TryLater, Refused, InvalidInput, OSError) as error:
        reason = getattr(error, "code", "unreadable_file")
        with store.transaction():
            if isinstance(error, TryLater) or reason == "no_blob":
                outbox.hold_up(local, reason, "item = ?2", item)
            else:
                outbox.fail_where(local, reason, "item = ?", item)
        return
    with store.transaction():
        store.query(
            "UPDATE outbox SET uploading = 0, content = ? WHERE item = ? AND blob = ?",
            *(encode(replace(content, body=encode(offer))), item, offer.blob),
        )
    spool_path(local, offer.blob).unlink(missing_ok=True)


def _send(uplink: Uplink, upload: Upload, message_id: str) -> Offer:
    local, offer, hasher = uplink.local, upload.offer, hashlib.sha512()
    is_spooled = bool(offer.sha512)
    stored = set(uplink.call(calls.BeginBlob(offer.blob, files.blob_size(offer.size))).stored)

    def read_source() -> Iterator[bytes]:
        for chunk in sources.chunks(_unchanged(upload).pieces()):
            hasher.update(chunk)
            yield chunk
        _unchanged(upload)

    def read_spool() -> Iterator[bytes]:
        with spool_path(local, offer.blob).open("rb") as spool:
            yield from iter(lambda: spool.read(files.SEALED_CHUNK_SIZE), b"")

    def put(job: tuple[int, bytes]) -> int:
        index, data = job
        if index not in stored:
            box = data if is_spooled else files.seal_chunk(offer.key, index, data)
            uplink.call(calls.PutChunk(offer.blob, index, box))
        return index

    jobs = enumerate(read_spool() if is_spooled else read_source())
    for index in pipeline.in_order(local, put, jobs, files.chunk_count(offer.size)):
        done = min(offer.size, (index + 1) * files.CHUNK_SIZE)
        local.tell(Progress(message_id, offer.name, True, done, offer.size))
    uplink.call(calls.FinishBlob(offer.blob))
    return offer if is_spooled else replace(offer, sha512=hasher.digest())


def _unchanged(upload: Upload) -> Source:
    source = sources.scan(Path(os.fsdecode(upload.path or b"")))
    if source.stamp != upload.stamp:
        raise SourceChanged(f"{source.path} changed after it was queued")
    return source
