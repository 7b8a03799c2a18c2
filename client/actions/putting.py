"""Send a text and files with a request's code, and no account.

It uploads and seals as a token does. What makes it resume is one random secret in a private note.
The sending's id and each blob's id and key are derived from that, so a second run finds them again.
"""

import dataclasses
import hmac
import io
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ecmsg import folders
from ecmsg.client.actions import online, opening, preparing
from ecmsg.client.actions.preparing import Prepared
from ecmsg.client.actions.token_sending import as_file, unstored_message
from ecmsg.client.files import homes
from ecmsg.client.files.reservations import Reservation, Reservations
from ecmsg.client.models import FileSource, Message
from ecmsg.client.store import Upload
from ecmsg.client.sync import chunk_uploads, flow
from ecmsg.client.sync.chunk_uploads import ChunkUpload
from ecmsg.client.sync.connection import explained
from ecmsg.client.sync.request_connector import AlreadyStored, RequestConnector
from ecmsg.client.sync.token_posting import Outgoing, TokenPoster
from ecmsg.errors import EcmsgError, InvalidInput, Refused, TryLater
from ecmsg.protocol import requests, symmetric
from ecmsg.protocol.content import Content, Kind, check_text
from ecmsg.protocol.encoding import ID_SIZE, encode, labelled
from ecmsg.protocol.files import Offer
from ecmsg.protocol.requests import MAX_FILES, RequestCode, Sending
from ecmsg.quantities import count_text, size_text

_ENDED = {"request_used", "request_expired", "request_revoked", "request_unknown"}
_AGAIN = "run the same command again later, on this machine. A file goes on where it stopped"
_MAX_MENTIONED = 10
_LONG_TEXT_NAME = "message.txt"


class _LongText(io.BytesIO):
    """A text that goes as a file. Like any text, it is never compressed."""


class Wanted(NamedTuple):
    """What is to be sent."""

    text: str | None
    # Each with the name that it arrives under, if not its own.
    files: Sequence[tuple[FileSource, str | None]]
    packing: preparing.Packing


def put(typed: str, wanted: Wanted, options: opening.Options) -> list[Message]:
    opening.check_options(options)
    code, wanted = RequestCode.parse(typed), _fitted(wanted)
    reservations = Reservations(code.id, "nothing was sent")
    with (
        online.keeping_nothing(_AGAIN),
        closing(reservations.each(None)) as candidates,
        tempfile.TemporaryDirectory() as spool,
    ):
        return _Attempt(code, next(candidates), wanted, Path(spool), options).run()


def _fitted(wanted: Wanted) -> Wanted:
    """Refuse what one envelope cannot describe, and turn a long text into a file."""
    if len(wanted.files) > MAX_FILES:
        cause = f"a request takes at most {MAX_FILES} files"
        raise InvalidInput(cause, hint="put them in a folder, and give that", code="too_large")
    if wanted.text is None and wanted.files:
        return wanted
    check_text(text := "" if wanted.text is None else wanted.text)
    if len(text.encode()) <= requests.MAX_TEXT_SIZE:
        return wanted
    long_text = _LongText(text.encode()), _LONG_TEXT_NAME
    return wanted._replace(text=None, files=[*wanted.files, long_text])


class _Attempt:
    """Makes the sending under one reservation."""

    def __init__(
        self,
        code: RequestCode,
        reservation: Reservation,
        wanted: Wanted,
        spool: Path,
        options: opening.Options,
    ) -> None:
        self._reservation, self._wanted, self._spool = reservation, wanted, spool
        self._text, self._clock = (wanted.text or "").encode(), options.get("clock", time.time)
        tell = options.get("listener") or (lambda event: None)
        proxy, sending = opening.proxy_to(code.address, options), self._derived("sending")[:ID_SIZE]
        self._connector = RequestConnector(code, sending, proxy, tell)
        self._poster = TokenPoster(self._connector, self._clock, options.get("observer"))
        with suppress(folders.Homeless):  # This needs none, but the machine may have one.
            homes.note_in_use(folders.home(options.get("home")), self)

    def run(self) -> list[Message]:
        with self._ending():
            file_limit = None
            with suppress(AlreadyStored):  # Before a long stream is read in vain.
                file_limit = flow.outlast(self._connector.connection).welcome.file_size
            prepared = self._prepare(file_limit)
            sources = [_source_of(each.upload) for each in prepared]
            id_ = self._derived("content", self._text, *sources)[:ID_SIZE]
            try:
                self._send(id_, prepared)
            except AlreadyStored:
                if self._reservation.entries()[-1:] != [id_.hex().encode()]:
                    cause = "the request is used up, by something else that was put from here"
                    raise explained(Refused(cause, code="request_used")) from None
            return self._sent(id_, prepared)

    @contextmanager
    def _ending(self) -> Iterator[None]:
        """Hang up, and drop the note if there is nothing left to go on with."""
        try:
            yield
            self._reservation.is_needed = False
        except EcmsgError as error:
            if error.code in _ENDED:
                self._reservation.is_needed = False
            raise
        finally:
            self._connector.hang_up()

    def _derived(self, label: str, *parts: bytes) -> bytes:
        return hmac.digest(self._reservation.download_id, labelled(label, *parts), "sha256")

    def _prepare(self, file_limit: int | None) -> list[Prepared]:
        """Scan or copy each source, and refuse as soon as their sum is too much."""
        prepared, packing = [], self._wanted.packing
        left = self._connector.terms.max_size - len(self._text)
        if left < 0:
            raise self._too_large()
        for source, name in self._wanted.files:
            limit = min(left, file_limit or left)
            how = packing._replace(compress=False) if isinstance(source, _LongText) else packing
            try:
                each = preparing.prepare_in(self._spool, limit, source, name, False, how)
            except InvalidInput as error:
                if error.code == "too_large" and limit == left:
                    raise self._too_large() from None
                raise
            _refuse_gaps(each)
            left -= each.upload.offer.size
            prepared.append(each)
        preparing.mention_gaps(self._connector.tell, packing, prepared)
        return prepared

    def _too_large(self) -> InvalidInput:
        return InvalidInput(
            f"the request takes at most {size_text(self._connector.terms.max_size)} in all",
            hint="send less, or ask for a code with a larger --max-size. This one is not used up",
            code="too_large",
        )

    def _send(self, id_: bytes, prepared: list[Prepared]) -> None:
        owner = self._connector.terms.owner
        uploads = self._connector.uploads = [
            ChunkUpload(self._resumable(place, each.upload), self._spool, _part(id_, place))
            for place, each in enumerate(prepared, 1)
        ]
        flow.outlast(lambda: self._poster.profile_of(owner))
        self._reservation.is_needed = True
        # What an earlier run began, and this one will not finish, would take the sending's room.
        self._poster.release([*set(self._connector.begun_blobs) - {u.offer.blob for u in uploads}])
        offers = flow.outlast(
            lambda: self._upload(uploads), lambda: chunk_uploads.progress_of(uploads)
        )
        body = encode(Sending(self._text, offers))
        content = Content(id_, Kind.SENDING, max(0, int(self._clock() * 1000)), body, to=owner.name)
        self._reservation.add(id_.hex().encode())  # First, since the reply may be lost.
        self._poster.post(owner, [Outgoing(content)])

    def _resumable(self, place: int, upload: Upload) -> Upload:
        if upload.is_spooled:
            return upload
        parts = place.to_bytes(1), _source_of(upload)
        blob, key = self._derived("blob", *parts)[:ID_SIZE], self._derived("blob key", *parts)
        return replace(upload, offer=replace(upload.offer, blob=blob, key=key))

    def _upload(self, uploads: list[ChunkUpload]) -> list[Offer]:
        try:
            return chunk_uploads.put_whole(self._connector, uploads)
        except EcmsgError as error:
            if error.code == "no_blob":
                self._connector.hang_up()  # If the request has ended, a new connection hears why.
                raise TryLater(str(error), code=error.code) from None
            if error.code == "quota_exceeded":
                cause = f"{self._connector.terms.owner.name} has too little room left at the relay"
                hint = "send less, or ask them to free some. The code is not used up"
                raise EcmsgError(cause, hint=hint, code=error.code) from None
            raise

    def _sent(self, id_: bytes, prepared: list[Prepared]) -> list[Message]:
        sender, to = self._connector.me.profile.card.name, self._connector.terms.owner.name
        text, *files = (
            unstored_message(_part(id_, place), self._clock(), sender, to, {to: None})
            for place in range(1 + len(prepared))
        )
        said = [dataclasses.replace(text, text=self._wanted.text)] if self._text else []
        return said + list(map(as_file, files, prepared))


def _refuse_gaps(prepared: Prepared) -> None:
    """Refuse what `send` would only warn of, since the code allows no second try."""
    offer, kept = prepared.upload.offer, "The code is not used up"
    if prepared.upload.path is None and not offer.size:
        cause, hint = f"{offer.name} is empty", f"check the command that makes it. {kept}"
        raise InvalidInput(f"{cause}, so nothing was sent", hint=hint, code="empty_message")
    if prepared.unreadable:
        items = count_text(prepared.unreadable, "unreadable item")
        skipped = ", ".join(prepared.skipped[:_MAX_MENTIONED])
        raise InvalidInput(
            f"{offer.name} has {items}, so nothing was sent. Skipped: {skipped}",
            hint=f"mend the permissions, or use --exclude. {kept}",
            code="unreadable_file",
        )


def _source_of(upload: Upload) -> bytes:
    """Return what tells this file, as it stands, from any other."""
    offer = upload.offer
    parts = offer.name.encode(), upload.path or b"", upload.stamp, offer.hash
    return symmetric.digest("put source", *parts)


def _part(id_: bytes, place: int) -> str:
    return requests.part_id(id_, place).hex()
