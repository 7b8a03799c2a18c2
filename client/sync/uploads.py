"""Upload the files of queued messages, and record how each has fared."""

from contextlib import suppress

from ecmsg.client.mail.messages import preoffer
from ecmsg.client.mail.outgoing import delivery
from ecmsg.client.store import Busy, OutgoingFile, Transaction
from ecmsg.client.sync import fetching, posting
from ecmsg.client.sync.attempt import Attempt
from ecmsg.client.sync.chunk_uploads import ChunkUpload, put_chunks
from ecmsg.client.sync.connection import RelayConnection
from ecmsg.client.sync.flow import Ended
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import TryLater
from ecmsg.protocol import files

# A smaller file is up so soon that a preoffer would cost more than it saves.
_PREOFFER_SIZE = 2 * files.CHUNK_SIZE


class _Upload(ChunkUpload):
    def __init__(self, attempt: Attempt, file: OutgoingFile) -> None:
        super().__init__(file.upload, attempt.uplink.store.folder, file.content.id.hex())
        self.attempt, self.item, self.content = attempt, attempt.transfer.item, file.content
        self._offered, self._preoffered = file.offered, False

    @property
    def is_another_file(self) -> bool:
        """Say whether what was read differs from what the message has offered before."""
        before = self._offered
        return before is not None and before.framed and before.hash != self.offer.hash

    def go_on(self) -> None:
        self.attempt.go_on()

    def begun_alone(self, connection: RelayConnection) -> None:
        """Tell the recipients of a large upload that has just begun."""
        is_new = not (self.whole or self._preoffered or self.attempt.transfer.tries or self.error)
        # A preoffer holds the key, and a forward or a retry may turn out to have the wrong file.
        if (
            is_new
            and self.offer.size >= _PREOFFER_SIZE
            and not (self.queued.identity or self._offered)
        ):
            self._preoffered, uplink = True, self.attempt.uplink
            with suppress(Busy, Ended):
                with uplink.store.write(durable=False) as tx:
                    self.attempt.go_on(tx)
                    preoffer.send(tx, self.item, self.offer)
                posting.flush(uplink)


def put(attempts: list[Attempt]) -> None:
    """Upload these files, sharing their round trips, and queue the offer of each that is whole."""
    uplink, uploads = attempts[0].uplink, []
    for attempt in attempts:
        if file := uplink.store.read().outbox.file(attempt.transfer.item):
            uploads.append(_Upload(attempt, file))
    try:
        put_chunks(uplink, uploads)
        over = [each for each in uploads if getattr(each.error, "code", None) == "quota_exceeded"]
        if over and _make_room(uplink):
            for upload in over:
                upload.error = None
            put_chunks(uplink, uploads)
    finally:
        with uplink.store.write() as tx:
            for upload in uploads:
                _record(tx, upload)
    if any(u.finished and u.content.group and u.offer.size >= _PREOFFER_SIZE for u in uploads):
        with suppress(TryLater):  # Somebody may have been removed since it began.
            while not fetching.take_batch(uplink).last:
                pass


def _make_room(uplink: Uplink) -> bool:
    """Give up the files that every recipient has, and only an absent device of theirs claims."""
    with uplink.store.write() as tx:
        spare = delivery.withdraw_spare_files(tx)
    posting.release_blobs(uplink)
    return spare


def _record(tx: Transaction, upload: _Upload) -> None:
    upload.attempt.advanced |= upload.advanced
    if tx.transfers.get(upload.attempt.transfer.number) is None:
        # It was ended meanwhile, and this attempt may have begun the blob after its release.
        tx.blobs.withdraw([upload.offer.blob])
    elif upload.finished and upload.is_another_file:
        delivery.fail(tx, tx.deliveries.queued(upload.item), "source_changed")
    elif upload.finished:
        tx.outbox.uploaded(upload.item, upload.offer)
    elif upload.error:
        reason = getattr(upload.error, "code", "unreadable_file")
        passing = isinstance(upload.error, TryLater) or reason == "no_blob"
        passing = passing and tx.outbox.upload_waited(upload.item) <= tx.settings.retention
        routes = tx.deliveries.queued(upload.item)
        if passing:
            tx.deliveries.delay(routes, reason)
        else:
            delivery.fail(tx, routes, reason)
