"""Make, list and revoke an account's shares. The relay keeps the list, and no code is kept."""

import dataclasses
import io
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from ecmsg.client.actions import online, preparing, revoking
from ecmsg.client.files import spool
from ecmsg.client.models import FileSource, Share
from ecmsg.client.store import Busy, Store, Upload
from ecmsg.client.sync import chunk_uploads, clearing, flow, paging, posting
from ecmsg.client.sync.chunk_uploads import ChunkUpload
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import EcmsgError, InvalidInput, RelayAway, TryLater
from ecmsg.protocol import calls, shares
from ecmsg.protocol.address import Address
from ecmsg.protocol.content import check_text
from ecmsg.protocol.facts import Ending
from ecmsg.protocol.shares import MAX_DOWNLOADS, Descriptor, ShareCode
from ecmsg.protocol.symmetric import KEY_SIZE, digest

# A share's label is its file's name. No file has this one.
_TEXT_LABEL = ""


def create(
    uplink: Uplink,
    text: str | None,
    source: FileSource | None,
    name: str | None,
    packing: preparing.Packing,
    seconds: float,
    downloads: int,
) -> Share:
    lifetime, latch = online.lifetime(seconds), secrets.token_bytes(KEY_SIZE)
    if not isinstance(downloads, int) or not 1 <= downloads <= MAX_DOWNLOADS:
        cause = f"a share can be downloaded between 1 and {MAX_DOWNLOADS:,} times"
        raise InvalidInput(cause, hint="give a number in that range")
    if text is not None and source is None:
        check_text(text)
        source, name = io.BytesIO(shares.latch_text(latch, text)), "text"
    elif text is not None or source is None:
        cause = "a share holds either one text, or one file or folder"
        raise InvalidInput(cause, hint="make a share for each, or put the files in a folder")
    store = uplink.store
    with online.keeping_nothing("no code was given out. Run this again, and an upload goes on"):
        uplink.call(calls.CheckShareRoom())
        prepared = preparing.prepare(store, source, name, spooled=False, packing=packing)
        preparing.mention_gaps(uplink.tell, packing, [prepared])
        spooled = prepared.upload.is_spooled
        with _uploading(uplink, prepared.upload) as upload:
            [offer] = chunk_uploads.put_whole(uplink, [upload])
            relay = Address.parse(store.read().settings.relay)
            code, descriptor = ShareCode.issue(relay, Descriptor(offer, text is not None))
            label = _TEXT_LABEL if text is not None else offer.name
            boxes = descriptor, shares.seal_label(store.read().settings.device_key, label), latch
            request = calls.CreateShare(code.id, offer.blob, *boxes, lifetime, downloads)
            ending = Ending(int(store.clock()) + lifetime)
            # A file's share is left, since the same command then prints its code.
            with online.revoking_if_cut(uplink, code.id, ending) if spooled else nullcontext():
                state = flow.outlast(lambda: uplink.call(request))
    if state.state != "active":
        cause = "an interrupted command had made this share already, and it has ended"
        raise EcmsgError(cause, hint="run this again for a new one", code=f"share_{state.state}")
    made = _described(store, state)
    return dataclasses.replace(made, code=code.export(), skipped=prepared.skipped)


@contextmanager
def _uploading(uplink: Uplink, upload: Upload) -> Iterator[ChunkUpload]:
    """Yield the upload to run: that of an interrupted command with this source, or a new one.

    Unless it is interrupted in turn, our own claim on its blob ends with the block.
    """
    store, spooled = uplink.store, upload.is_spooled
    parts = upload.offer.name.encode(), upload.path or b"", upload.stamp
    source = None if spooled else digest("share source", *parts)
    with ExitStack() as stack:
        stack.callback(spool.path(store.folder, upload.offer.blob).unlink, missing_ok=True)
        for offer in (*store.read().share_uploads.of(source), upload.offer):
            with suppress(Busy):
                stack.enter_context(clearing.lock_if_free(store, offer.blob))
                break
        with store.write() as tx:
            tx.share_uploads.add(offer, source)
        try:
            yield ChunkUpload(replace(upload, offer=offer), store.folder, offer.blob.hex())
        except BaseException as error:
            if spooled or not isinstance(error, RelayAway | KeyboardInterrupt):
                _end_upload(store, offer.blob)
            raise
        _end_upload(store, offer.blob)
    with suppress(TryLater):
        posting.release_blobs(uplink)


def _end_upload(store: Store, blob: bytes) -> None:
    with store.write() as tx:
        tx.share_uploads.delete(blob)
        tx.blobs.release([blob])


def listed(uplink: Uplink) -> list[Share]:
    """List the shares. The relay remembers a revoked one only to tell whoever has its code."""
    return [share for share in _remembered(uplink) if share.state != "revoked"]


def _remembered(uplink: Uplink) -> list[Share]:
    found = paging.read_all(
        lambda after: uplink.call(calls.ListShares(after)).shares, lambda state: state.id
    )
    found.sort(key=lambda state: state.created)
    return [_described(uplink.store, state) for state in found]


def revoke(uplink: Uplink, typed: str) -> Share:
    """Revoke the share that has this code, or whose id begins so."""
    with online.keeping_nothing("the share may NOT be revoked yet; run this again"):
        share = revoking.find("share", typed, ShareCode, lambda: _remembered(uplink))
        state = uplink.call(calls.RevokeShare(id_ := bytes.fromhex(share.id)))
        online.record_ending(uplink, id_, Ending(state.expires))
    return _described(uplink.store, state)


def _described(store: Store, state: calls.ShareState) -> Share:
    label = None
    with suppress(InvalidInput):  # Another device has made it.
        label = shares.open_label(store.read().settings.device_key, state.label)
    return Share(
        id=state.id.hex(),
        kind=None if label is None else "text" if label == _TEXT_LABEL else "file",
        name=label or None,
        state=state.state,
        created=datetime.fromtimestamp(state.created, UTC),
        expires=datetime.fromtimestamp(state.expires, UTC),
        downloads=state.downloads,
        fetched=state.fetched,
        opened=state.opened,
    )
