"""Take the last step of adding a device, which any later command does if `device add` is killed."""

from contextlib import suppress

from ecmsg.client.mail import transcript
from ecmsg.client.mail.outgoing import queueing
from ecmsg.client.sync import fetching
from ecmsg.client.sync.uplink import Uplink
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import encode

_BATCHES = 8


def queue_history(uplink: Uplink, device: bytes) -> None:
    """Queue the history for a new device. Call this once the relay has the list that names it."""
    with suppress(fetching.DiskFull):
        for _ in range(_BATCHES):  # Mail that was addressed from the old list belongs in it.
            if fetching.take_batch(uplink).last:
                break
    with uplink.store.write() as tx:
        if tx.chores.history_owed_to == device:
            tx.chores.history_owed_to = None
            for page in transcript.for_new_device(tx) if device in tx.own.devices else ():
                content = queueing.new_content(tx, Kind.SNAPSHOT, encode(page))
                tx.outbox.add_history(content, {tx.name: tx.card.fingerprint}, device)
