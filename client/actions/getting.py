"""Download a share, with no account.

Nothing of it is named, and no stream gets its end, until the relay has counted it. That decides a
race.
"""

import io
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, cast

from msgspec.structs import replace

from ecmsg import folders, proxies
from ecmsg.client import problems
from ecmsg.client.actions import opening, reading
from ecmsg.client.files import placing
from ecmsg.client.files.partial import Partial
from ecmsg.client.files.resumption import Resumption, ResumptionFile
from ecmsg.client.files.sinks import IntoFolder, IntoStream, OverMaxSize, Sink
from ecmsg.client.records import Fetched
from ecmsg.client.sync import flow
from ecmsg.client.sync.chunk_downloads import ChunkDownload, get_chunks, lasting_reason
from ecmsg.client.sync.share_way import ShareWay
from ecmsg.errors import EcmsgError, InvalidInput, Malformed, Refused, TryLater, Undecryptable
from ecmsg.folders import Downloads, Homeless, StrPath
from ecmsg.protocol import calls, shares
from ecmsg.protocol.encoding import ID_SIZE
from ecmsg.protocol.files import Offer
from ecmsg.protocol.shares import Descriptor, ShareCode
from ecmsg.readable import explaining_os_errors

# In place of a device's id, in the name of the partial file.
_READER = bytes(ID_SIZE)
_ENDED = {"share_used", "share_expired", "share_revoked", "share_unknown"}
_NEW_CODE = "ask its sender for a new code"
_HINTS = {
    "over_max_size": "to take it all the same, give a larger --max-size",
    "no_room": "free some space, or choose another --out",
    "unfit_name": "choose a shorter or other --out",
}


@explaining_os_errors()
def get(
    typed: str, out: StrPath | BinaryIO | None, max_size: int | None, options: opening.Options
) -> Fetched:
    opening.check_options(options)
    code = ShareCode.parse(typed)
    sink, folder = _destination(out)
    resumption = ResumptionFile(folder.path, code.id) if folder else None
    earlier = resumption.read() if resumption else None
    download_id = earlier.download_id if earlier else secrets.token_bytes(ID_SIZE)
    tell = options.get("listener") or (lambda event: None)
    way = ShareWay(code, download_id, proxies.choose(options.get("proxy")), tell)
    with ExitStack() as stack:
        stack.callback(way.hang_up)
        try:
            flow.outlast(way.line)
            descriptor = _opened(code, way.sealed_descriptor)
            if descriptor.is_text:
                return _text(way, descriptor.offer, sink)
            if folder and resumption:
                return _saved(way, descriptor.offer, folder, max_size, resumption)
            return _streamed(way, descriptor.offer, cast("BinaryIO", sink), max_size)
        except Refused as refusal:
            if refusal.code in _ENDED and folder and resumption:
                _clear_up(code, folder, resumption)
            raise
        except TryLater as error:
            error.hint = "run this again later. A file goes on from where it stopped"
            raise


def _destination(out: StrPath | BinaryIO | None) -> tuple[BinaryIO | None, Downloads | None]:
    if out is not None and not isinstance(out, str | os.PathLike):
        reading.check_binary(out)
        return out, None
    try:
        return None, folders.downloads(out, folders.home(None))
    except Homeless:
        return None, folders.downloads(out, Path.cwd())


def _opened(code: ShareCode, sealed: bytes) -> Descriptor:
    try:
        return code.open(sealed)
    except InvalidInput:
        raise _not_saved("file_damaged") from None


def _not_saved(reason: str) -> EcmsgError:
    cause = problems.explain(reason, "", "", "", queued=False)
    hint = _HINTS.get(reason, _NEW_CODE)
    return EcmsgError(f"the share was not downloaded: {cause}", hint=hint, code=reason)


@contextmanager
def _naming_lasting_trouble() -> Iterator[None]:
    try:
        yield
    except (EcmsgError, OSError, OverMaxSize) as error:
        if reason := lasting_reason(error):
            raise _not_saved(reason) from None
        raise


def _download(way: ShareWay, offer: Offer, sink: Sink) -> None:
    download = ChunkDownload(offer, sink, offer.blob.hex())
    with closing(sink):
        get_chunks(way, [download])
    if download.error:
        raise download.error


def _count(way: ShareWay) -> bytes:
    """Have the relay count this download, and return the latch. Raise if others were first."""
    return flow.outlast(lambda: way.call(calls.TakeShare())).latch


def _release(way: ShareWay, offer: Offer) -> None:
    with suppress(EcmsgError):  # The relay does the same by itself, later.
        way.call(calls.ReleaseBlobs([offer.blob]))


# Into a folder


def _saved(
    way: ShareWay, offer: Offer, folder: Downloads, max_size: int | None, resumption: ResumptionFile
) -> Fetched:
    offer = replace(offer, private=True)  # A share is often a secret, whatever its mode was.
    into = IntoFolder(Partial(folder, _READER, offer))
    folder.make()
    with resumption.locked(), _naming_lasting_trouble():
        into.admit(max_size)
        resumption.write(Resumption(way.download_id, way.sealed_descriptor))
        try:
            flow.outlast(lambda: _download(way, offer, into), lambda: into.kept().blocks)
        except (Malformed, Undecryptable):
            into.discard()
            raise
        finally:
            if not into.partial.blocks.exists():
                resumption.remove()
        _count(way)
        path = placing.give_name(folder.path, offer.name, into.move_to)
        into.discard()
        resumption.remove()
    _release(way, offer)
    renamed = placing.top_renamed(offer.name, path) | into.renamed
    return Fetched(None, offer.name, offer.size, path, renamed)


def _clear_up(code: ShareCode, folder: Downloads, resumption: ResumptionFile) -> None:
    """Remove what was collected of a share that has ended."""
    if earlier := resumption.read():
        with suppress(EcmsgError, OSError), resumption.locked():
            Partial(folder, _READER, code.open(earlier.sealed_descriptor).offer).remove()
            resumption.remove()


# Into a stream


class _AllButTheEnd:
    """Passes on each piece that is written to it when the next one comes."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write, self.end = write, b""

    def write(self, piece: bytes) -> None:
        if piece:
            self._write(self.end)
            self.end = piece


def _streamed(way: ShareWay, offer: Offer, sink: BinaryIO, max_size: int | None) -> Fetched:
    if offer.folder:
        raise InvalidInput("this share is a folder", hint="get it into one, with --out DIR")
    if max_size is not None and offer.size > max_size:
        raise _not_saved("over_max_size")
    held = _AllButTheEnd(sink.write)
    with _naming_lasting_trouble():
        _download(way, offer, IntoStream(held.write))
    sink.flush()
    _count(way)
    sink.write(held.end)
    sink.flush()
    _release(way, offer)
    return Fetched(None, offer.name, offer.size, None, {})


def _text(way: ShareWay, offer: Offer, sink: BinaryIO | None) -> Fetched:
    if offer.size > shares.MAX_LATCHED_SIZE:
        raise _not_saved("file_damaged")
    latched = io.BytesIO()
    with _naming_lasting_trouble():
        _download(way, offer, IntoStream(latched.write))
        text = shares.unlatch_text(_count(way), latched.getvalue())
    if sink:
        sink.write(text.encode())
        sink.flush()
    _release(way, offer)
    return Fetched(text, None, len(text.encode()), None, {})
