"""Get files' chunks from the relay, from wherever an earlier attempt stopped, and check them.

This is the mirror of `chunk_uploads.py`. It needs no store either, so the downloads of messages
and of shares all go through it, into a folder or into a stream.
"""

import errno
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from ecmsg.client.files.partial import Disturbed
from ecmsg.client.files.sinks import OverMaxSize, Sink
from ecmsg.client.models import Event, Progress
from ecmsg.client.sync import flow
from ecmsg.client.sync.connection import RelayConnection
from ecmsg.defaults import timeout
from ecmsg.errors import Malformed, Refused, RelayAway, TryLater, Undecryptable
from ecmsg.protocol import calls, released
from ecmsg.protocol.files import SEALED_CHUNK_SIZE, Offer
from ecmsg.protocol.stream import BLOCK_SIZE

# How often one attempt starts over, if what it had collected is torn or taken away.
_MAX_RESTARTS = 2
_NO_END = 2**32
_REASONS = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "no_room"),
    **dict.fromkeys((errno.ENAMETOOLONG, errno.EILSEQ, errno.EINVAL), "unfit_name"),
}


def lasting_reason(error: Exception) -> str | None:
    """Name a download's trouble, if trying again would not mend it."""
    if isinstance(error, OverMaxSize):
        return "over_max_size"
    if isinstance(error, Undecryptable | Malformed):
        return "file_damaged"
    if isinstance(error, Refused) and error.code == "no_blob":
        return "file_gone"
    return _REASONS.get(error.errno or 0) if isinstance(error, OSError) else None


class ChunkDownload:
    """One file on its way down. It ends `finished`, or with its `error`."""

    def __init__(self, offer: Offer, sink: Sink, message_id: str) -> None:
        # While it is only a preoffer, it has neither name nor hash.
        self.offer, self.sink, self.message_id = offer, sink, message_id
        self.advanced = self.finished = False
        self.error: Exception | None = None
        self.restarts = 0
        self._begin()

    def go_on(self) -> None:
        """Raise if the download is no longer wanted. This is called for every MiB."""

    def await_offer(self) -> None:
        """Wait until `offer` is more than a preoffer."""

    def arrived(self) -> None:
        """Act on the file being whole and checked. If this raises, it has not `finished`."""

    @property
    def is_over(self) -> bool:
        return self.finished or self.error is not None

    @property
    def next_chunk(self) -> int:
        return self._unpacker.next_chunk

    @property
    def end(self) -> int:
        """The chunk to stop asking at. One that followed from the file's size would reveal that."""
        if self.offer.is_preoffer:
            return _NO_END
        is_counted = self.offer.chunks > self.next_chunk
        return self.offer.chunks if is_counted else self._unpacker.most_chunks

    @contextmanager
    def catching_trouble(self) -> Iterator[None]:
        """Note a trouble that is this file's alone."""
        try:
            yield
        except RelayAway:
            raise
        except (
            Undecryptable,
            Malformed,
            Refused,
            TryLater,
            OSError,
            OverMaxSize,
            flow.Ended,
        ) as error:
            if isinstance(error, Refused) and not lasting_reason(error):
                raise
            self.error = error

    def take(self, chunks: Iterator[memoryview], stop: int, tell: Callable[[Event], None]) -> None:
        """Take the next run, which was asked for up to chunk `stop`."""
        try:
            for chunk in chunks:
                self._take_chunk(chunk, tell)
                if self._unpacker.is_complete:
                    return self._finish()
            if not stop <= self.next_chunk < self._unpacker.most_chunks:
                raise Malformed("the blob ends before its file")
        except (Disturbed, FileNotFoundError, Malformed, Undecryptable, Refused) as error:
            self.restarts += 1
            may_help = self._is_worth_a_restart(error) and self.sink.discard()
            if not may_help or self.restarts > _MAX_RESTARTS:
                raise
            self._begin()

    def _is_worth_a_restart(self, error: Exception) -> bool:
        if isinstance(error, Refused):
            return self._follows_upload and error.code == "no_blob"
        # What an earlier attempt left may have been torn by a power cut.
        return isinstance(error, OSError) or self._kept.blocks > 0 or self._follows_upload

    def _begin(self) -> None:
        self._kept, self._is_open = self.sink.kept(), False
        # A sender who is still uploading may drop the blob, and start again with another stream.
        self._follows_upload = self.offer.is_preoffer
        self._unpacker = released.unpacker(self.offer, self._kept)
        self._hasher = self._unpacker.new_hasher()

    def _take_chunk(self, chunk: memoryview, tell: Callable[[Event], None]) -> None:
        self.go_on()
        if not self._is_open:
            self._is_open = True
            for block in self.sink.open(self._kept):
                self.go_on()
                self._hasher.update(block)
        for count, block in enumerate(self._unpacker.take(chunk)):
            if count:
                self.go_on()
            place, offer = self._unpacker.place, self.offer
            self._hasher.update(block)
            self.sink.write(block, place)
            done = min(offer.size, place.blocks * BLOCK_SIZE)
            self.advanced |= done < offer.size
            if not offer.is_preoffer:
                tell(Progress(self.message_id, offer.name, False, done, offer.size))

    def _finish(self) -> None:
        self.await_offer()
        if self._hasher.digest() != self.offer.hash:
            raise Malformed("the file does not have its hash")
        self.sink.finish(self.offer)
        self.arrived()
        self.finished = True


class _Asked(NamedTuple):
    download: ChunkDownload
    indexes: range
    chunks: Iterator[memoryview]


def get_chunks(connector: flow.Connector, downloads: Sequence[ChunkDownload]) -> None:
    """Download these files, sharing their round trips. The caller closes their sinks."""
    while not all(download.is_over for download in downloads):
        flow.persist(
            connector,
            lambda connection: _one_pass(connector, connection, downloads),
            lambda: progress_of(downloads),
        )


def progress_of(downloads: Sequence[ChunkDownload]) -> int:
    return sum(download.next_chunk for download in downloads)


def _one_pass(
    connector: flow.Connector, connection: RelayConnection, downloads: Sequence[ChunkDownload]
) -> None:
    pipeline, buffer = flow.Pipeline(), memoryview(bytearray(SEALED_CHUNK_SIZE))

    def ask(download: ChunkDownload, indexes: range) -> _Asked:
        wait = min(timeout(), calls.MAX_WAIT) if download.offer.is_preoffer else 0
        call = calls.GetChunks(download.offer.blob, indexes.start, len(indexes), wait)
        return _Asked(download, indexes, connection.get(call, buffer))

    def jobs() -> Iterator[flow.Job[_Asked]]:
        for download in downloads:
            index, chunk_size = download.next_chunk, min(SEALED_CHUNK_SIZE, download.offer.size)
            restarts = download.restarts
            while index < download.end and not download.is_over:
                if download.restarts > restarts:
                    break  # The next pass asks from its start.
                indexes = range(index, download.end)[: pipeline.run_length]
                yield flow.Job(len(indexes) * chunk_size, partial(ask, download, indexes))
                index = indexes.stop

    for download, indexes, chunks in pipeline.run(jobs()):
        if download.is_over or download.next_chunk != indexes.start:
            continue
        with download.catching_trouble():
            download.take(chunks, indexes.stop, connector.tell)
        if download.error and download.offer.is_preoffer:
            connector.hang_up()  # The calls behind would each wait for their chunk.
            return
