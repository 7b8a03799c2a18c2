"""Exchanging mail with the relay, by itself or around something else that the user asked for."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ecmsg.client.sync import loop, uploads
from ecmsg.client.sync.fetching import DiskFull
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import TryLater


def sync(uplink: Uplink) -> None:
    exchange(uplink)
    uploads.run(uplink, uplink.store.read().outbox.uploading())


def exchange(uplink: Uplink) -> None:
    """All mail, even for devices that are being left alone."""
    if any(uplink.store.read().copies.stalls().values()):
        with uplink.store.write(durable=False) as tx:
            tx.copies.end_pauses()
    loop.sync(uplink, math.inf)


def stay(uplink: Uplink, stop: threading.Event) -> None:
    for _ in loop.rounds(uplink, stop=stop):
        pass


@contextmanager
def exchanging(
    uplink: Uplink, *, flush: bool = True, own_uploads: list[int] | None = None
) -> Iterator[bool]:
    """Take in mail, let the block queue some, and send. Yields whether the relay answered.

    Mail comes first, since it may hold a roster or a device list that changes the recipients.
    The block may add to `own_uploads`, which are seen through to their end.
    """
    drained = None
    if flush:
        try:
            drained = loop.take_in(uplink)
        except TryLater as error:  # A full disk stops only what comes in.
            drained = False if isinstance(error, DiskFull) else None
    yield drained is not None
    if drained is not None:
        with suppress(TryLater):
            loop.send_out(uplink, drained=drained)
            if own_uploads:
                uploads.run(uplink, own_uploads, wait=math.inf)
            else:
                (uploader := loop.Uploader(uplink)).resume()
                uploader.finish()
