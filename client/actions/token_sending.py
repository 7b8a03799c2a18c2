"""Send with a token in place of an account."""

import dataclasses
import hmac
import secrets
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Self, Unpack

from ecmsg import folders
from ecmsg.client.actions import online, opening, preparing, repeats, sending
from ecmsg.client.actions.arguments import checking_types
from ecmsg.client.actions.opening import Options
from ecmsg.client.files import homes
from ecmsg.client.models import FileSource, Message, Warned
from ecmsg.client.sync import chunk_uploads, flow
from ecmsg.client.sync.chunk_uploads import ChunkUpload
from ecmsg.client.sync.token_posting import Outgoing, TokenConnector, TokenPoster
from ecmsg.errors import EcmsgError, InvalidInput, RelayAway
from ecmsg.folders import StrPath
from ecmsg.protocol.content import Content, Kind, check_text
from ecmsg.protocol.encoding import ID_SIZE, encode, labelled
from ecmsg.protocol.identity import clean_conversation
from ecmsg.protocol.tokens import NamedGroup, Recipient, TokenCode

_Target = Recipient | NamedGroup
_NOT_KEPT = "a token keeps nothing for later, so send it again. With --id, nothing arrives twice"


@checking_types
class TokenSender:
    """Sends with a token, from one thread. It needs no home, and keeps nothing.

    A call returns once the relay has the mail on disk. If the relay stays away for the timeout,
    it raises an `EcmsgError` that is no `TryLater`.
    """

    def __init__(self, token: str, **options: Unpack[Options]) -> None:
        opening.check_options(options)
        self._code, self._clock = TokenCode.parse(token), options.get("clock", time.time)
        self._tell = tell = options.get("listener") or (lambda event: None)
        self._home = options.get("home")
        proxy = opening.proxy_to(self._code.address, options)
        self._connector = TokenConnector(self._code, proxy, tell)
        self._poster = TokenPoster(self._connector, self._clock, options.get("observer"))
        self.name = self._connector.me.profile.card.name
        self._targets: list[_Target] = [*self._code.recipients, *self._code.groups]
        self.recipients = [target.name for target in self._targets]

    def close(self) -> None:
        self._connector.hang_up()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<TokenSender {self.name}>"

    def send(
        self, to: str, text: str, *, id: str | None = None, expire: int | None = None
    ) -> Message:
        """Send a text. Its reader sees the same text with the same `id` only once, from any run."""
        return self.send_many(to, [text], ids=[id], expire=expire)[0]

    def send_many(
        self,
        to: str,
        texts: Iterable[str],
        *,
        ids: Iterable[str | None] | None = None,
        expire: int | None = None,
    ) -> list[Message]:
        recipient, keyed = self._recipient(to), sending.with_keys(texts, ids)
        timer = sending.own_timer(expire)
        for text, _ in keyed:
            check_text(text)
        contents = [
            self._content(recipient, Kind.TEXT, body, self._id(recipient, key, body), timer)
            for text, key in keyed
            for body in [text.encode()]
        ]
        with online.keeping_nothing(_NOT_KEPT):
            sent = self._post(recipient, list(map(Outgoing, contents)))
        return [
            dataclasses.replace(message, text=content.body.decode())
            for message, content in zip(sent, contents, strict=True)
        ]

    def send_file(
        self,
        to: str,
        source: FileSource,
        *,
        name: str | None = None,
        id: str | None = None,
        expire: int | None = None,
        exclude: Iterable[str] = (),
        exclude_from: StrPath | Iterable[StrPath] = (),
        compress: bool = True,
    ) -> Message:
        """Send a file, a folder, or with a `name` a binary stream or a `CommandOutput`."""
        return self._send_files(
            to, [(source, name)], [id], expire, sending.packing(exclude, exclude_from, compress)
        )[0]

    def send_files(
        self,
        to: str,
        paths: Iterable[FileSource],
        *,
        text: str | None = None,
        name: str | None = None,
        ids: Iterable[str | None] | None = None,
        expire: int | None = None,
        exclude: Iterable[str] = (),
        exclude_from: StrPath | Iterable[StrPath] = (),
        compress: bool = True,
    ) -> list[Message]:
        """Send several files. A `text` goes first, unless a file cannot be read."""
        packing = sending.packing(exclude, exclude_from, compress)
        return self._send_files(to, sending.with_name(paths, name), ids, expire, packing, text)

    def _send_files(
        self,
        to: str,
        named: Sequence[tuple[FileSource, str | None]],
        keys: Iterable[str | None] | None,
        expire: int | None,
        packing: preparing.Packing,
        caption: str | None = None,
    ) -> list[Message]:
        with suppress(folders.Homeless):  # A token needs none, but this machine may have one.
            homes.note_in_use(folders.home(self._home), self)
        caption_key, keys = sending.first_key(caption, keys)
        recipient, keyed = self._recipient(to), sending.with_keys(named, keys)
        keys = [key for _, key in keyed]
        ids = [self._id(recipient, key) for key in keys]
        timer = sending.own_timer(expire)
        with online.keeping_nothing(_NOT_KEPT), tempfile.TemporaryDirectory() as temporary:
            # Before a long stream is read in vain.
            if isinstance(recipient, NamedGroup):
                flow.outlast(partial(self._poster.audience_of, recipient))
            else:
                flow.outlast(partial(self._poster.profile_of, recipient))
            folder = Path(temporary)
            limit = flow.outlast(self._connector.connection).welcome.file_size
            prepared = [
                preparing.prepare_in(folder, limit, *each, spooled=False, packing=packing)
                for each in named
            ]
            preparing.mention_gaps(self._tell, packing, prepared)
            said = (
                [] if caption is None else [self.send(to, caption, id=caption_key, expire=expire)]
            )
            uploads = [
                ChunkUpload(each.upload, folder, id_.hex())
                for each, id_ in zip(prepared, ids, strict=True)
            ]
            try:
                sent = self._upload_and_post(recipient, uploads, keys, ids, timer)
            except EcmsgError as error:
                if said:
                    error.args = (f"the text was sent, but no file: {error}",)
                raise
        return said + list(map(as_file, sent, prepared))

    def _upload_and_post(
        self,
        recipient: _Target,
        uploads: list[ChunkUpload],
        keys: list[str | None],
        ids: list[bytes],
        timer: dict[str, Any],
    ) -> list[Message]:
        blobs = [upload.offer.blob for upload in uploads]
        try:
            offers = flow.outlast(
                lambda: chunk_uploads.put_whole(self._connector, uploads),
                lambda: chunk_uploads.progress_of(uploads),
            )
            ids = [
                self._id(recipient, key, offer.name.encode(), offer.hash) if key else id_
                for offer, key, id_ in zip(offers, keys, ids, strict=True)
            ]
            contents = [
                self._content(recipient, Kind.FILE, encode(offer), id_, timer)
                for offer, id_ in zip(offers, ids, strict=True)
            ]
            sent = self._post(recipient, list(map(Outgoing, contents, blobs)))
        except RelayAway:
            raise
        except BaseException:
            self._connector.hang_up()  # Chunks may still be on their way in this connection.
            self._poster.release(blobs)
            raise
        self._poster.release(blobs)
        return sent

    def _post(self, recipient: _Target, mail: list[Outgoing]) -> list[Message]:
        if isinstance(recipient, Recipient):
            self._poster.post(recipient, mail)
            return [self._sent(recipient, each.content, {recipient.name: None}) for each in mail]
        fates = self._poster.post_to_group(recipient, mail)
        for name, reason in fates[-1].items() if fates else ():
            if reason == "gone":
                text = f"The relay says that {name} is gone, so they get nothing. An admin can "
                self._tell(Warned(reason, f"{text}run: ecmsg group remove --all {name}"))
        pairs = zip(mail, fates, strict=True)
        return [self._sent(recipient, each.content, fate) for each, fate in pairs]

    def _recipient(self, typed: str) -> _Target:
        name, known = clean_conversation(typed), self._targets
        for recipient in known:
            if recipient.name == name:
                return recipient
        raise InvalidInput(
            f"the token {self.name} can write only to {', '.join(each.name for each in known)}",
            hint="name one of those. Its owner can make a token for other people or groups",
            code="not_a_recipient",
        )

    def _id(self, recipient: _Target, key: str | None, *gist: bytes) -> bytes:
        """Derive an id from the key and what is sent, since no run knows what another has sent."""
        if key is None:
            return secrets.token_bytes(ID_SIZE)
        repeats.check_key(key)
        keyed = labelled("send key", key.encode(), recipient.name.encode(), *gist)
        return hmac.digest(self._code.device_key, keyed, "sha256")[:ID_SIZE]

    def _content(
        self, recipient: _Target, kind: Kind, body: bytes, id_: bytes, timer: dict[str, Any]
    ) -> Content:
        now = max(0, int(self._clock() * 1000))
        if not isinstance(recipient, Recipient):
            return Content(id_, kind, now, body, **timer)
        permit = self._code.permit_for(recipient)
        return Content(id_, kind, now, body, to=recipient.name, permit=permit, **timer)

    def _sent(self, recipient: _Target, content: Content, fate: dict[str, str | None]) -> Message:
        id_, owner, timer = content.id.hex(), self._connector.owner, content.timer
        message = unstored_message(id_, content.time / 1000, self.name, recipient.name, fate)
        return dataclasses.replace(message, timer=timer, own_timer=bool(timer), token_of=owner)


def unstored_message(
    id_: str, seconds: float, sender: str, to: str, fate: dict[str, str | None]
) -> Message:
    """Describe what was sent with no store. `fate` has each reader, with why if they lack it."""
    reasons = {name: reason for name, reason in fate.items() if reason}
    return Message(
        id=id_,
        cursor=0,
        kind="text",
        sender=sender,
        to=to,
        conversation=to,
        outgoing=True,
        time=datetime.fromtimestamp(seconds, UTC),
        status="failed" if set(reasons.values()) - {"gone"} else "sent",
        verified=False,
        unread=False,
        text=None,
        name=None,
        size=None,
        path=None,
        waiting=False,
        event=None,
        recipients={name: "failed" if name in reasons else "sent" for name in fate},
        reasons=reasons,
        skipped=[],
        renamed={},
    )


def as_file(message: Message, prepared: preparing.Prepared) -> Message:
    offer = prepared.upload.offer
    return dataclasses.replace(
        message, kind="file", name=offer.name, size=offer.size, skipped=prepared.skipped
    )


def send_once(
    token: str,
    to: str,
    text: str | None,
    file: FileSource | None,
    name: str | None,
    key: str | None,
    options: Options,
) -> list[Message]:
    with TokenSender(token, **options) as sender:
        if file is None:
            return [sender.send(to, text or "", id=key)]
        if text is None:
            return [sender.send_file(to, file, name=name, id=key)]
        second_key = key and f"{key} #2"  # As the command numbers them.
        return sender.send_files(to, [file], text=text, name=name, ids=[key, second_key])
