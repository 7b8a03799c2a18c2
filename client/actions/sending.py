"""From what the user wants to say, and to whom, to items in the outbox."""

import os
import secrets
import stat
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO, TypeVar

from ecmsg.client.actions import contacts, groups, online
from ecmsg.client.files import sources, spool
from ecmsg.client.mail import delivery, queueing
from ecmsg.client.mail.kinds import file, text, timer
from ecmsg.client.mail.queueing import Destination
from ecmsg.client.mail.sealing import Sealer
from ecmsg.client.records import Message
from ecmsg.client.store import Store, Transaction, Upload
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import InvalidInput
from ecmsg.folders import StrPath
from ecmsg.protocol.content import MAX_TIMER, check_text
from ecmsg.protocol.encoding import ID_SIZE, encode
from ecmsg.protocol.files import CHUNK_SIZE, MAX_NAME_SIZE, Offer
from ecmsg.protocol.identity import clean_conversation
from ecmsg.protocol.symmetric import KEY_SIZE
from ecmsg.readable import unreadable

T = TypeVar("T")

# With the relay away, a file up to this size is copied, so that the sender may delete it.
_SPOOL_LIMIT = 256 * 2**20
_MAX_KEY_LENGTH = 1000


def destination(tx: Transaction, conversation: str) -> Destination:
    if to := queueing.to_conversation(tx, conversation):
        return to
    cause = f"you are no longer in {groups.named(tx, conversation).conversation}"
    raise InvalidInput(cause, hint="ask one of its admins to add you", code="not_a_member")


def send(
    uplink: Uplink,
    typed: str,
    flush: bool,
    queue: Callable[[str, bool], list[int]],
    *,
    raising: bool = True,
) -> list[Message]:
    """`queue` gets the conversation and whether the relay answered, and gives the cursors."""
    conversation, lone = clean_conversation(typed), not typed.strip().startswith("+")
    own_uploads: list[int] = []
    with online.exchanging(uplink, flush=flush, own_uploads=own_uploads) as answered:
        if lone:
            contacts.addressee(uplink, conversation, answered)
        cursors = queue(conversation, answered)
        if uploading := uplink.store.read().outbox.uploading():
            own_uploads += sorted({*uploading} & {*uplink.store.read().outbox.items_of(cursors)})
    messages = _without_the_departed(uplink.store, cursors)
    # In a group one member's trouble is only reported. For a lone recipient it is an error.
    if raising and lone and messages and messages[-1].status == "failed" and messages[-1].reasons:
        raise next(iter(messages[-1].problems().values()))
    return messages


def _without_the_departed(store: Store, cursors: list[int]) -> list[Message]:
    """The messages, failed for whoever is not on the relay: a user who is here can act on that."""
    found = {message.cursor: message for message in store.read().messages.at(cursors)}
    departed = [
        (message.cursor, name)
        for message in found.values()
        for name, reason in message.reasons.items()
        if reason == "unknown_recipient" and message.recipients.get(name) == "queued"
    ]
    if not departed:
        return [found[cursor] for cursor in cursors if cursor in found]
    with store.write() as tx:
        routes = [(item, name) for at, name in departed for item in tx.outbox.items_of([at])]
        delivery.fail(tx, routes, "unknown_recipient")
        found = {message.cursor: message for message in tx.messages.at(cursors)}
    return [found[cursor] for cursor in cursors if cursor in found]


def _sent_before(tx: Transaction, key: str | None) -> int | None:
    if key is None:
        return None
    if not isinstance(key, str) or not 0 < len(key) <= _MAX_KEY_LENGTH or not key.isprintable():
        raise InvalidInput("the id is empty, too long or not text", hint="use a short unique word")
    return tx.messages.with_key(key)


def _keyed(things: Iterable[T], keys: Iterable[str | None] | None) -> list[tuple[T, str | None]]:
    things = list(things)
    keyed = list(zip(things, [None] * len(things) if keys is None else keys, strict=False))
    if len(keyed) < len(things) or isinstance(keys, str):
        raise InvalidInput(
            "there are fewer ids than messages", hint="give a list with one for each"
        )
    return keyed


def send_texts(
    uplink: Uplink, to: str, texts: Iterable[str], keys: Iterable[str | None] | None, flush: bool
) -> list[Message]:
    keyed = _keyed(texts, keys)
    for words, _ in keyed:
        check_text(words)

    def queue(conversation: str, answered: bool) -> list[int]:
        sealer = Sealer(uplink.observer is not None)
        with uplink.store.write() as tx:
            to = destination(tx, conversation)
            cursors = [_sent_before(tx, key) or text.send(tx, to, body, key) for body, key in keyed]
            if answered and not tx.messages.expired():
                sealer.next_batch(tx)  # Posting would do it, at the cost of another commit.
        uplink.report(sealer.traces)
        return cursors

    return send(uplink, to, flush, queue)


def send_files(
    uplink: Uplink,
    to: str,
    named: Iterable[tuple[StrPath | BinaryIO, str | None]],
    keys: Iterable[str | None] | None,
    flush: bool,
    raising: bool,
) -> list[Message]:
    """Each source comes with its name, if it is to have another than its own."""
    store, keyed = uplink.store, _keyed(named, keys)

    def queue(conversation: str, answered: bool) -> list[int]:
        destination(store.read(), conversation)  # Before a long stream is read in vain.
        prepared, cursors, unused = {}, [], set[Path]()
        try:
            for place, ((source, name), key) in enumerate(keyed):
                if not _sent_before(store.read(), key):
                    origin = Path(source) if isinstance(source, str | os.PathLike) else source
                    prepared[place] = prepare(store, origin, name, spooled=flush and not answered)
                    unused.add(spool.path(store.folder, prepared[place][0].offer))
            with store.write() as tx:
                to, unfinished = destination(tx, conversation), _unfinished(tx, conversation)
                for place, (_, key) in enumerate(keyed):
                    if not (cursor := _sent_before(tx, key)):
                        upload, skipped = prepared[place]
                        # Whoever repeats an interrupted command wants it finished, not done twice.
                        cursor = None if key else unfinished.pop(_identity(upload), None)
                        if not cursor:
                            cursor = file.send(tx, to, upload, skipped, key)
                            unused.remove(spool.path(store.folder, upload.offer))
                    cursors.append(cursor)
        finally:
            for path in unused:
                path.unlink(missing_ok=True)
        return cursors

    return send(uplink, to, flush, queue, raising=raising)


def _identity(upload: Upload) -> object:
    return upload.offer.name, upload.path, upload.stamp


def _unfinished(tx: Transaction, conversation: str) -> dict[object, int]:
    """The cursors of uploads that were left partway, by their sources."""
    pending = (tx.outbox.upload(item, unfinished=True) for item in tx.outbox.uploading())
    return {
        _identity(upload): cursor
        for upload, _, cursor in filter(None, pending)
        if not upload.offer.sha512 and tx.messages.sent_at(cursor)[0] == conversation
    }


def prepare(
    store: Store, origin: Path | BinaryIO, name: str | None, spooled: bool
) -> tuple[Upload, list[str]]:
    """The upload, and the entries of a folder that it leaves out."""
    limit = store.read().settings.file_size
    if not isinstance(origin, Path):
        if not name:
            raise InvalidInput("a stream has no name of its own", hint="give one with --name")
        pieces = iter(lambda: origin.read(CHUNK_SIZE), b"")
        return Upload(spool.write(store.folder, _new_offer(name), pieces, limit), None, b""), []
    path = Path(os.path.normpath(origin.absolute())) if origin.name in ("", "..") else origin
    name = name or path.name or "folder"
    try:
        status = origin.stat()
        # A pipe cannot be read twice, and a file that reports no size may still have contents.
        if not (stat.S_ISDIR(status.st_mode) or (stat.S_ISREG(status.st_mode) and status.st_size)):
            with origin.open("rb") as stream:
                return prepare(store, stream, name, spooled)
    except OSError as error:
        raise unreadable(error) from None
    source = sources.scan(origin.absolute())
    offer = _new_offer(name, source.size, source.folder, source.executable)
    spool.check_size(offer.name, offer.size, limit)
    if spooled and source.size <= _SPOOL_LIMIT:
        offer = spool.write(store.folder, offer, source.pieces(), limit)
    listing = b"" if offer.sha512 else encode(source)
    return Upload(offer, os.fsencode(origin.absolute()), source.stamp, listing), source.skipped


def _new_offer(name: str, size: int = 0, folder: bool = False, executable: bool = False) -> Offer:
    blob, key = secrets.token_bytes(ID_SIZE), secrets.token_bytes(KEY_SIZE)
    return Offer(blob, key, sources.text_name(name)[:MAX_NAME_SIZE], size, b"", folder, executable)


def set_timer(uplink: Uplink, typed: str, seconds: int) -> None:
    if not 0 <= seconds <= MAX_TIMER or seconds % 1:
        hint = "try 1h, 7d or off"
        raise InvalidInput("a timer runs for whole seconds, and at most ten years", hint=hint)

    def queue(conversation: str, answered: bool) -> list[int]:
        with uplink.store.write() as tx:
            timer.send(tx, destination(tx, conversation), int(seconds))
        return []

    send(uplink, typed, True, queue)
