"""Looking at stored mail, and fetching its files on request."""

import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from ecmsg import folders
from ecmsg.client.records import Message
from ecmsg.client.store import Transaction
from ecmsg.client.sync import chores, downloads, loop
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import InvalidInput, TryLater
from ecmsg.folders import StrPath

_FETCH_HINT = "`ecmsg fetch --all` downloads all that wait"


def current(uplink: Uplink) -> Transaction:
    chores.erase_expired(uplink.store)
    return uplink.store.read()


def find(
    tx: Transaction, typed_id: str, fits: Callable[[Message], bool], what: str, hint: str
) -> list[Message]:
    """The messages that fit, and whose id begins as typed."""
    prefix = typed_id.strip().lower()
    begun = tx.messages.with_id_prefix(prefix) if re.fullmatch("[0-9a-f]{4,32}", prefix) else []
    found = list(filter(fits, begun))
    if not found:
        raise InvalidInput(f"no {what} has the id {typed_id!r}", hint=hint, code="unknown_id")
    if len({message.id for message in found}) > 1:
        raise InvalidInput(f"several ids begin with {typed_id}", hint="give more of the id")
    return found


def mark_read(uplink: Uplink, messages: list[Message], seconds: float | None = None) -> None:
    if cursors := [message.cursor for message in messages if message.unread]:
        with uplink.store.write(durable=False, seconds=seconds) as tx:
            tx.messages.mark_read(cursors)


def download_folder(uplink: Uplink, given: StrPath | None) -> Path:
    return folders.downloads(given or uplink.store.read().settings.out)


def fetch(uplink: Uplink, typed_id: str | None, folder: Path) -> list[Message]:
    loop.take_in(uplink)
    tx = current(uplink)
    if typed_id is None:
        waiting = tx.messages.waiting_files()
    else:
        waiting = find(tx, typed_id, lambda message: message.waiting, "waiting file", _FETCH_HINT)
    downloader = downloads.Downloader(uplink, folder, None, news=False)
    downloader.fetch([message.cursor for message in waiting])
    loop.send_out(uplink, drained=False)
    for error in filter(None, downloader.outcomes.values()):
        raise error
    return [uplink.store.read().messages.get(message.cursor) or message for message in waiting]


def pour(uplink: Uplink, typed_id: str, sink: BinaryIO) -> Message:
    """A file that has been saved already is read from there."""

    def is_at_hand(message: Message) -> bool:
        return message.kind == "file" and (message.waiting or message.path is not None)

    try:
        message = find(current(uplink), typed_id, is_at_hand, "waiting file", _FETCH_HINT)[0]
    except InvalidInput:
        loop.take_in(uplink)
        message = find(current(uplink), typed_id, is_at_hand, "waiting file", _FETCH_HINT)[0]
    file = uplink.store.read().offers.get(message.cursor)
    if file.offer.folder if file else message.path and message.path.is_dir():
        raise InvalidInput(f"{message.name} is a folder", hint="fetch it into one, with --out DIR")
    if file:
        downloads.pour(uplink, message, file.offer, sink)
        with suppress(TryLater):
            loop.sync(uplink)
    elif message.path:
        with message.path.open("rb") as saved:
            shutil.copyfileobj(saved, sink)
    message = uplink.store.read().messages.get(message.cursor) or message
    if error := message.problems().get(message.sender):
        raise error
    return message
