"""Put files' chunks on the relay, from wherever an earlier attempt stopped.

This needs no store, so the uploads of messages, of shares and of tokens all go through it. To
resume, it makes the stream again, and goes on if that comes out as the relay has it.
"""

import itertools
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from ecmsg.client.files import scanning, sources, spool
from ecmsg.client.models import Progress
from ecmsg.client.store import Upload, stored
from ecmsg.client.sync import flow
from ecmsg.client.sync.connection import RelayConnection, explained
from ecmsg.errors import InvalidInput, Refused, RelayAway, TryLater
from ecmsg.protocol import calls, files, released, stream
from ecmsg.protocol.files import SEALED_CHUNK_SIZE, Offer
from ecmsg.readable import unreadable


class _Different(sources.SourceChanged):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is not as it was when its upload began")


class ChunkUpload:
    """One file on its way up. `folder` holds its spool, if it has one."""

    def __init__(self, queued: Upload, folder: Path, message_id: str) -> None:
        self.queued, self.folder, self.message_id = queued, folder, message_id
        # It gains its hash once the source has been read, and its count of chunks when finished.
        self.offer = queued.offer if queued.is_spooled else replace(queued.offer, framed=True)
        # How many chunks the relay has on disk, and how much of the file this pass has read.
        self.whole = self.bytes_read = 0
        self.advanced = self.finished = False
        self.error: Exception | None = None

    def go_on(self) -> None:
        """Raise if the upload is no longer wanted. This is called for every MiB."""

    def begun_alone(self, connection: RelayConnection) -> None:
        """Act on the relay having begun the blob, when no other file shares the pass."""

    def take(self, reply: Callable[[], Any]) -> Any:
        """Return the relay's reply, or None if it refused, which ends this attempt."""
        try:
            return reply()
        except RelayAway:
            raise
        except (TryLater, Refused) as error:
            self.error = self.error or error


class _Sent(NamedTuple):
    """A call that awaits its reply, and how its upload stands once that has come."""

    upload: ChunkUpload
    reply: Callable[[], calls.Done]
    whole: int
    bytes_read: int
    finished: bool


def put_chunks(connector: flow.Connector, uploads: Sequence[ChunkUpload]) -> None:
    """Upload these files, sharing their round trips. Each ends `finished`, or with its `error`."""

    def put() -> None:
        flow.persist(
            connector,
            lambda connection: _one_pass(connector, connection, uploads),
            lambda: progress_of(uploads),
        )

    try:
        put()
    finally:  # Such an upload starts again, now or next time, so it must not count as failed.
        different = [upload for upload in uploads if isinstance(upload.error, _Different)]
        for upload in different:
            upload.error = None
    if different:
        connector.connection().call(calls.ReleaseBlobs([upload.offer.blob for upload in different]))
        put()


def progress_of(uploads: Sequence[ChunkUpload]) -> int:
    return sum(upload.whole + upload.finished for upload in uploads)


def put_whole(connector: flow.Connector, uploads: Sequence[ChunkUpload]) -> list[Offer]:
    """Upload all of these files or raise, and return their offers."""
    for upload in uploads:
        upload.error = None
    put_chunks(connector, uploads)
    for error in (upload.error for upload in uploads if upload.error):
        raise unreadable(error) if isinstance(error, OSError) else error
    return [upload.offer for upload in uploads]


def _one_pass(
    connector: flow.Connector, connection: RelayConnection, uploads: Sequence[ChunkUpload]
) -> None:
    uploads = [upload for upload in uploads if not (upload.finished or upload.error)]
    begun = [connection.start(calls.BeginBlob(upload.offer.blob)) for upload in uploads]
    states = [upload.take(reply) for upload, reply in zip(uploads, begun, strict=True)]
    pipeline = flow.Pipeline()

    def jobs() -> Generator[flow.Job[_Sent], None, None]:
        for upload, state in zip(uploads, states, strict=True):
            if state:
                with closing(
                    _missing_chunks(connection, upload, state, len(uploads) == 1)
                ) as chunks:
                    yield from _calls(connection, pipeline, upload, chunks, state)

    with closing(jobs()) as waiting:
        for sent in pipeline.run(waiting):
            upload, offer = sent.upload, sent.upload.offer
            if upload.take(sent.reply) is None or upload.error:
                continue
            upload.advanced, upload.whole, upload.finished = True, sent.whole, sent.finished
            if sent.finished:
                upload.offer = replace(offer, chunks=sent.whole)
            else:
                connector.tell(
                    Progress(upload.message_id, offer.name, True, sent.bytes_read, offer.size)
                )


def _calls(
    connection: RelayConnection,
    pipeline: flow.Pipeline,
    upload: ChunkUpload,
    chunks: Iterator[bytes],
    state: calls.BlobState,
) -> Iterator[flow.Job[_Sent]]:
    """Yield a call for each run of these chunks, and then the one that finishes the blob."""
    blob, index = upload.offer.blob, state.whole

    def counted(run: Iterator[bytes]) -> Iterator[bytes]:
        nonlocal index
        for chunk in run:
            index += 1
            yield chunk

    def put(run: Iterator[bytes]) -> _Sent:
        reply = connection.put(calls.PutChunks(blob, index, state.incarnation), counted(run))
        return _Sent(upload, reply, index, upload.bytes_read, finished=False)

    def finish() -> _Sent:
        reply = connection.start(calls.FinishBlob(blob, index, state.incarnation))
        return _Sent(upload, reply, index, upload.bytes_read, finished=True)

    for first in chunks:
        length = pipeline.run_length
        run = itertools.chain([first], itertools.islice(chunks, length - 1))
        yield flow.Job(length * len(first), partial(put, run))
    if not upload.error:
        yield flow.Job(0, finish)


def _missing_chunks(
    connection: RelayConnection, upload: ChunkUpload, state: calls.BlobState, is_alone: bool
) -> Generator[bytes, None, None]:
    """Yield the sealed chunks that the relay lacks, or as many as come before a trouble."""
    try:
        upload.whole = state.whole
        _check_room(upload, state, connection.welcome.file_size)
        if is_alone:
            upload.begun_alone(connection)
        with closing(_sealed(upload, max(0, state.whole - 1))) as chunks:
            if state.whole and not (
                state.last_nonce and next(chunks, b"").startswith(state.last_nonce)
            ):
                raise _Different(upload.offer.name)
            for chunk in chunks:
                if upload.error:
                    return
                yield chunk
    except RelayAway:
        raise
    except (InvalidInput, TryLater, OSError, flow.Ended) as error:
        upload.error = upload.error or error


def _check_room(upload: ChunkUpload, state: calls.BlobState, limit: int) -> None:
    """Raise if the blob will not fit. The relay is told no size, so it would refuse only midway."""
    spool.check_size(upload.offer.name, upload.offer.size, limit)
    room, size = min(state.quota_room, state.disk_room), stream.largest_blob(upload.offer.size)
    if size > room and (size := _size_compressed(upload, room)) > room:
        if size > state.quota_room:
            cause, code = "your files that wait there would exceed their quota", "quota_exceeded"
        else:
            cause, code = "its disk is nearly full", "storage_full"
        raise explained(Refused(cause, code=code))


def _size_compressed(upload: ChunkUpload, enough: int) -> int:
    """Return the blob's size, or some part of that which is more than `enough`."""
    if upload.queued.is_spooled:
        return spool.path(upload.folder, upload.offer.blob).stat().st_size
    length = 0
    with closing(_blocks(upload)) as blocks:
        for piece in stream.packed(blocks, upload.queued.compress):
            if (length := length + len(piece)) > enough:
                break
    return stream.sealed_size(length)


def _sealed(upload: ChunkUpload, first: int) -> Generator[bytes, None, None]:
    if not upload.queued.is_spooled:
        with closing(_blocks(upload)) as blocks:
            packed = stream.packed(blocks, upload.queued.compress)
            yield from stream.sealed(upload.offer.key, packed, first)
        return
    with spool.path(upload.folder, upload.offer.blob).open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        file.seek(first * SEALED_CHUNK_SIZE)
        while chunk := file.read(SEALED_CHUNK_SIZE):
            upload.go_on()
            upload.bytes_read = upload.offer.size * file.tell() // size
            yield chunk


def _blocks(upload: ChunkUpload) -> Generator[bytes, None, None]:
    """Read the source. At its end, the offer has its hash."""
    source, hasher, upload.bytes_read = _source(upload.queued), stream.new_hasher(), 0
    source.check()
    for block in stream.cut(source.pieces(), stream.BLOCK_SIZE):
        upload.go_on()
        hasher.update(block)
        upload.bytes_read += len(block)
        yield block
    source.check(hasher.digest())
    upload.offer = replace(upload.offer, hash=hasher.digest())


def _source(upload: Upload) -> sources.Source:
    if upload.source:
        return stored(upload.source, sources.Source)
    source = scanning.scan(Path(os.fsdecode(upload.path or b"")))  # Version 1 kept only its stamp.
    if source.stamp != upload.stamp:
        raise sources.SourceChanged(f"{upload.offer.name} changed after it was queued")
    if source.folder:  # Its offer's size counts the manifest of that version.
        listed = source.manifest[files.MANIFEST_PREFIX_SIZE :]
        source.manifest = released.manifest(files.decode_manifest(listed, source.size))
        source.size = upload.offer.size
    return source
