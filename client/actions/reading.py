"""Look at stored mail, and fetch its files on request."""

import dataclasses
import io
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import BinaryIO

from ecmsg import folders
from ecmsg.client.actions import originals
from ecmsg.client.mail.messages import read
from ecmsg.client.models import Message
from ecmsg.client.store import Search, Transaction, milliseconds
from ecmsg.client.sync import chores, loop, transfers
from ecmsg.client.sync.downloads import Saving
from ecmsg.client.sync.transfers import Streamed
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import EcmsgError, InvalidInput, TryLater
from ecmsg.folders import Downloads, StrPath
from ecmsg.protocol.content import MAX_TIME
from ecmsg.protocol.encoding import MAX_COUNT
from ecmsg.protocol.identity import clean_conversation, clean_name

_FETCH_HINT = "`ecmsg fetch --all` downloads all that wait"


def current(uplink: Uplink) -> Transaction:
    chores.erase_expired(uplink.store)
    return uplink.store.read()


def find(
    tx: Transaction, typed_id: str, fits: Callable[[Message], bool], what: str, hint: str
) -> list[Message]:
    """Return the messages that fit and whose id begins as typed. Raise if there is none."""
    prefix = typed_id.strip().lower()
    begun = tx.messages.with_id_prefix(prefix) if re.fullmatch("[0-9a-f]{1,32}", prefix) else []
    found = sorted(filter(fits, begun), key=lambda message: bool(message.backfilled_by))
    if not found:
        raise InvalidInput(f"no {what} has the id {typed_id!r}", hint=hint, code="unknown_id")
    if len({message.id for message in found}) > 1:
        raise InvalidInput(f"several ids begin with {typed_id}", hint="give more of the id")
    return found


def mark_read(uplink: Uplink, messages: list[Message], seconds: float | None = None) -> None:
    if cursors := [message.cursor for message in messages if message.unread]:
        with uplink.store.write(durable=False, seconds=seconds) as tx:
            read.send(tx, cursors)


def search_for(
    conversation: str | None,
    *,
    words: str | None = None,
    sender: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    files: bool = False,
    changes: bool = False,
    pinned: bool = False,
    mentions: bool = False,
) -> Search:
    name = None if conversation is None else clean_conversation(conversation)
    sender = sender and clean_name(sender)
    return Search(name, words, sender, since, changes, until, files, pinned, mentions)


def as_time(moment: datetime | None) -> int | None:
    """Return a moment as contents carry it."""
    return int(max(0, min(milliseconds(moment), MAX_TIME))) if moment else None


def download_folder(uplink: Uplink, given: StrPath | None) -> Downloads:
    return folders.downloads(given or uplink.store.read().preferences.out, uplink.store.home)


def fetch(uplink: Uplink, typed_id: str | None, folder: Downloads) -> list[Message]:
    loop.take_in(uplink)
    tx = current(uplink)
    if typed_id is None:
        waiting = tx.messages.waiting_files()
    else:
        waiting = _find_file(tx, typed_id, lambda message: message.waiting)
    cursors, tried, errors = [message.cursor for message in waiting], set[int](), transfers.Errors()
    # A new offer, which another process may take in meanwhile, replaces a download.
    while new := [d for d in tx.transfers.downloads_of(cursors) if d.number not in tried]:
        tried |= {download.number for download in new}
        errors |= transfers.finish(uplink, new, Saving(folder, MAX_COUNT))
    loop.send_out(uplink, drained=False)
    for error in errors.values():
        raise error
    return [
        uplink.store.read().messages.get(message.cursor) or _gone(message) for message in waiting
    ]


def _find_file(tx: Transaction, typed_id: str, fits: Callable[[Message], bool]) -> list[Message]:
    """Return the files that fit. Of one that this device never had, say how to get it."""

    def is_elsewhere(message: Message) -> bool:
        is_file = message.kind == "file" and not (message.deleted or message.timer)
        was_here = message.path or message.reasons or tx.messages.sent_from(message.cursor)
        return is_file and not (was_here or message.waiting)

    found = find(tx, typed_id, lambda m: fits(m) or is_elsewhere(m), "waiting file", _FETCH_HINT)
    if fitting := list(filter(fits, found)):
        return fitting
    raise originals.elsewhere(tx, found[0])


def _gone(message: Message) -> Message:
    """Return how a file stands whose message was erased before it was saved."""
    return dataclasses.replace(message, waiting=False, reasons={message.sender: "file_erased"})


def fetch_into(uplink: Uplink, typed_id: str, sink: BinaryIO) -> Message:
    """Write a file to a stream. One that has been saved already is read from there."""

    def is_at_hand(message: Message) -> bool:
        return message.kind == "file" and (message.waiting or message.path is not None)

    check_binary(sink, "write", "flush")
    try:
        message = _find_file(current(uplink), typed_id, is_at_hand)[0]
    except InvalidInput:
        loop.take_in(uplink)
        message = _find_file(current(uplink), typed_id, is_at_hand)[0]
    download = uplink.store.read().transfers.download_of(message.cursor)
    offer = download.offer if download else None
    if offer.folder if offer else message.path and message.path.is_dir():
        raise InvalidInput(f"{message.name} is a folder", hint="fetch it into one, with --out DIR")
    streamed = Streamed.NOT_BEGUN
    if download:
        streamed = transfers.download_into(uplink, download, sink)
        with suppress(TryLater):
            loop.sync(uplink)
    after = uplink.store.read().messages.get(message.cursor) or _gone(message)
    if streamed == Streamed.WHOLE:
        return after
    if streamed == Streamed.NOT_BEGUN and after.path:
        saved = originals.checked(uplink.store.read(), after)
        if not saved.is_untouched:
            saved.source.verify()  # What has been written cannot be taken back.
        for piece in saved.source.pieces():
            sink.write(piece)
        return after
    if problem := after.problems().get(after.sender):
        raise problem
    if after.path or after.waiting:
        cause = (
            f"{after.sender} has sent the file anew meanwhile, so what was written is incomplete"
        )
        raise EcmsgError(cause, hint="discard that, and run this again", code="offered_again")
    raise _gone(after).problems()[after.sender]


def check_binary(stream: object, *methods: str) -> None:
    if isinstance(stream, bytes | bytearray | memoryview):  # They could be a path, or contents.
        hint = "for contents, give io.BytesIO(data) and a name; for a path, os.fsdecode(data)"
        raise InvalidInput("bytes are neither a path nor a stream", hint=hint)
    if isinstance(stream, io.TextIOBase) or not all(hasattr(stream, each) for each in methods):
        hint = 'open the file with "rb" or "wb", or put bytes in an io.BytesIO'
        raise InvalidInput("that is not a binary stream", hint=hint)
