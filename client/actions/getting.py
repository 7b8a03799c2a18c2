"""Download a share, with no account.

Every kind takes the same steps: reserve an id, refuse what cannot work, have the download counted,
write it out, and release it. Between the count and the release, only that id gets the share again.
"""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from msgspec.structs import replace

from ecmsg import folders
from ecmsg.client import problems
from ecmsg.client.actions import opening, reading
from ecmsg.client.files import placing
from ecmsg.client.files.partial import Partial
from ecmsg.client.files.reservations import Reservation, Reservations
from ecmsg.client.files.resumption import Named, Resumption, ResumptionFile
from ecmsg.client.files.saved import has_hash
from ecmsg.client.files.sinks import IntoFolder, IntoStream, OverMaxSize, Sink
from ecmsg.client.files.text_file import TextFile
from ecmsg.client.models import Fetched
from ecmsg.client.sync import flow
from ecmsg.client.sync.chunk_downloads import ChunkDownload, get_chunks, lasting_reason
from ecmsg.client.sync.share_connector import ShareConnector
from ecmsg.durable import write_all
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
_KEPT = "Until the share expires, you can still get it on this machine"
_IN_USE = "another ecmsg process here is getting it. Let that finish, or end it and run this again"
_HINTS = {
    "over_max_size": "to take it all the same, give a larger --max-size",
    "no_room": "free some space, or choose another --out",
    "unfit_name": "choose a shorter or other --out",
}


class Wishes(NamedTuple):
    """The arguments of `Account.get` that say what becomes of the share."""

    out: StrPath | BinaryIO | None
    max_size: int | None
    text_out: StrPath | None
    deliver: Callable[[Fetched], object] | None


@explaining_os_errors()
def get(typed: str, wishes: Wishes, options: opening.Options) -> Fetched:
    opening.check_options(options)
    code, target = ShareCode.parse(typed), _destination(wishes.out)
    proxy = opening.proxy_to(code.address, options)
    tell = options.get("listener") or (lambda event: None)
    earlier = ResumptionFile(target.path, code.id).read() if isinstance(target, Downloads) else None
    reservations, endings = Reservations(code.id, "the share was not downloaded"), []
    with closing(reservations.each(earlier.download_id if earlier else None)) as candidates:
        for reservation in candidates:
            connector = ShareConnector(code, reservation.download_id, proxy, tell)
            try:
                return _Attempt(connector, reservation, wishes).run(target)
            except Refused as refusal:
                if refusal.code not in _ENDED:
                    raise
                endings.append(refusal)
            finally:
                connector.hang_up()
    if isinstance(target, Downloads):
        _clear_up(code, target)
    # Only a download that was counted hears that a share has expired after it was used up.
    ending = min(endings, key=lambda refusal: refusal.code == "share_used")
    if ending.code == "share_used" and reservations.one_is_in_use:
        ending.hint = _IN_USE
    raise ending


def _destination(out: StrPath | BinaryIO | None) -> BinaryIO | Downloads:
    if out is not None and not isinstance(out, str | os.PathLike):
        reading.check_binary(out, "write", "flush")
        return out
    try:
        return folders.downloads(out, folders.home(None))
    except Homeless:
        return folders.downloads(out, Path.cwd())


def _clear_up(code: ShareCode, folder: Downloads) -> None:
    """Remove what was collected of a share, unless a download is at work on it."""
    resumption = ResumptionFile(folder.path, code.id)
    if resumption.has_traces():
        with suppress(EcmsgError, OSError), resumption.locked():
            if earlier := resumption.read():
                Partial(folder, _READER, code.open(earlier.sealed_descriptor).offer).remove()
                resumption.remove()


class _Attempt:
    """Gets a share under one reservation."""

    def __init__(self, connector: ShareConnector, reservation: Reservation, wishes: Wishes) -> None:
        self._connector, self._reservation, self._wishes = connector, reservation, wishes
        self._code, self._text_file = connector.code, None
        if wishes.text_out:
            self._text_file = TextFile(wishes.text_out, connector.code.id, connector.download_id)

    def run(self, target: BinaryIO | Downloads) -> Fetched:
        with self._explaining_failure():
            if isinstance(target, Downloads) and (got := self._saved_earlier(target)):
                return got
            flow.outlast(self._connector.connection)
            descriptor = _opened(self._code, self._connector.sealed_descriptor)
            if descriptor.is_text:
                sink = None if isinstance(target, Downloads) else target
                return self._text(descriptor.offer, sink)
            if isinstance(target, Downloads):
                return self._saved(descriptor.offer, target)
            return self._streamed(descriptor.offer, target)

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        """Say in an error whether the share is still to be had. Forget one that has ended."""
        try:
            with explaining_os_errors():
                yield
        except TryLater as error:
            error.hint = "run this again later, on this machine. A file goes on where it stopped"
            raise
        except EcmsgError as error:
            if error.code in _ENDED:
                self._forget()
            elif self._reservation.is_needed and error.hint not in (None, _NEW_CODE):
                error.hint = f"{error.hint}. {_KEPT}"
            raise

    def _count(self) -> bytes:
        """Have the relay count this download, and return the latch. Raise if others were first."""
        self._reservation.is_needed = True  # First, since the reply may be lost.
        return flow.outlast(lambda: self._connector.call(calls.TakeShare())).latch

    def _download(self, offer: Offer, sink: Sink) -> None:
        download = ChunkDownload(offer, sink, offer.blob.hex())

        def attempt() -> None:
            get_chunks(self._connector, [download])

        with closing(sink):
            flow.outlast(attempt, lambda: download.next_chunk)
        if download.error:
            raise download.error

    def _finish(self, offer: Offer, got: Fetched) -> Fetched:
        """Hand it over, and only then let the relay delete it."""
        if self._wishes.deliver:
            self._wishes.deliver(got)
        with suppress(EcmsgError):  # It then lies there until it expires, and nobody has its id.
            self._connector.call(calls.ReleaseBlobs([offer.blob]))
        self._forget()
        return got

    def _forget(self) -> None:
        """Remove what earlier tries have left, also in other folders."""
        for folder in self._reservation.folders():
            _clear_up(self._code, Downloads(folder))
        if self._text_file:
            self._text_file.remove_draft()
        self._reservation.is_needed = False

    def _text(self, offer: Offer, sink: BinaryIO | None) -> Fetched:
        if offer.size > shares.MAX_LATCHED_SIZE:
            raise _not_saved("file_damaged")
        file, latched = self._text_file, io.BytesIO()
        if file and not self._reservation.is_needed:  # Otherwise an earlier try may have made it.
            file.check_free()
        with _naming_lasting_trouble():
            latch = self._count()
            self._download(offer, IntoStream(latched.write))
            text = shares.unlatch_text(latch, latched.getvalue())
        contents = text.encode()
        if file:
            file.save(contents)
        elif sink:
            write_all(sink, contents)
        path = file.path if file else None
        return self._finish(offer, Fetched(text, None, len(contents), path, {}))

    def _streamed(self, offer: Offer, sink: BinaryIO) -> Fetched:
        if offer.folder:
            raise InvalidInput("this share is a folder", hint="get it into one, with --out DIR")
        if self._wishes.max_size is not None and offer.size > self._wishes.max_size:
            raise _not_saved("over_max_size")
        held = _AllButTheEnd(partial(write_all, sink))
        with _naming_lasting_trouble():
            self._count()
            self._download(offer, IntoStream(held.write))
            write_all(sink, held.end)
        return self._finish(offer, Fetched(None, offer.name, offer.size, None, {}))

    def _saved(self, offer: Offer, folder: Downloads) -> Fetched:
        offer = replace(offer, private=True)  # A share is often a secret, whatever its mode was.
        into = IntoFolder(Partial(folder, _READER, offer))
        resumption = ResumptionFile(folder.path, self._code.id)
        begun = Resumption(self._connector.download_id, self._connector.sealed_descriptor)

        def renamed(path: Path) -> dict[str, str]:
            return placing.top_renamed(offer.name, path) | into.renamed

        def move(path: Path) -> None:
            # Recorded first, so that a crash after the move does not save a second copy.
            named = Named(placing.name_of(path), into.hash, renamed(path))
            resumption.write(replace(begun, named=named))
            into.move_to(path)

        if folder.path.is_file():
            raise InvalidInput(f"{folder.path} is a file", hint="give a folder as --out")
        folder.make()
        with resumption.locked():
            with _naming_lasting_trouble():
                into.admit(self._wishes.max_size)
                self._reservation.add_folder(folder.path)
                resumption.write(begun)
                self._count()
                try:
                    self._download(offer, into)
                except (Malformed, Undecryptable):
                    into.discard()
                    resumption.remove()
                    raise
                path = placing.give_name(folder.path, offer.name, move)
            into.discard()
            got = self._finish(offer, Fetched(None, offer.name, offer.size, path, renamed(path)))
            resumption.remove()
        return got

    def _saved_earlier(self, folder: Downloads) -> Fetched | None:
        """Finish a try that was stopped once it had named its file, if that is unchanged."""
        resumption = ResumptionFile(folder.path, self._code.id)
        if not resumption.read():
            return None
        with resumption.locked():
            earlier = resumption.read()
            if not earlier or not (named := earlier.named):
                return None
            path = folder.path / os.fsdecode(named.name.encode())
            if not has_hash(path, named.hash):
                return None
            offer = _opened(self._code, earlier.sealed_descriptor).offer
            Partial(folder, _READER, offer).remove()
            got = self._finish(offer, Fetched(None, offer.name, offer.size, path, named.renamed))
            resumption.remove()
        return got


class _AllButTheEnd:
    """Passes on each piece when the next one comes, so that a file with a wrong hash has no end."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write, self.end = write, b""

    def write(self, piece: bytes) -> None:
        if piece:
            self._write(self.end)
            self.end = piece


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
