"""From what the user wants to say, and to whom, to items in the outbox."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from msgspec import Struct

from ecmsg.client import (
    arrivals,
    courier,
    exchange,
    history,
    outbox,
    peers,
    problems,
    rosters,
    sources,
    uploads,
)
from ecmsg.client.history import Details
from ecmsg.client.local import Local
from ecmsg.client.records import Message
from ecmsg.client.uplink import Uplink
from ecmsg.client.uploads import Upload
from ecmsg.errors import EcmsgError, InvalidInput, KeyChanged, TryLater
from ecmsg.protocol.content import MAX_TEXT_SIZE, MAX_TIMER, Kind, TimerSetting
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.files import CHUNK_SIZE
from ecmsg.protocol.identity import clean_name
from ecmsg.protocol.roster import Role

# With the relay away, a file up to this size is copied, so that the sender may delete it.
_SPOOL_LIMIT = 256 * 2**20
_MAX_KEY_LENGTH = 1000


def clean_conversation(typed: str) -> str:
    typed = typed.strip()
    return f"+{clean_name(typed[1:])}" if typed.startswith("+") else clean_name(typed)


class Destination(Struct):
    conversation: str
    recipients: outbox.Recipients
    # The fields that tell the other end which conversation a content belongs in.
    fields: dict[str, Any]
    online: bool


@contextmanager
def exchanging(uplink: Uplink, *, flush: bool = True) -> Iterator[bool]:
    """Take in mail, let the block queue some, and send. Yields whether the relay answered.

    Mail comes first, since it may hold a roster or a device list that changes the recipients.
    """
    drained = None
    if flush:
        with suppress(TryLater):
            drained = exchange.take_in(uplink)
    yield drained is not None
    if drained is not None:
        with suppress(TryLater):
            exchange.send_out(uplink, drained=drained)


def contact(uplink: Uplink, name: str, online: bool) -> peers.Peer | None:
    """The card to write to. None only if the relay is away and the name is new to us."""
    local = uplink.local
    peer, doubted = peers.pinned(local, name), bool(peers.candidates(local, name))
    if online and (peer is None or doubted):
        with suppress(TryLater):
            peer = courier.look_up(uplink, [name]).get(name)
            if peer is None:
                error = problems.unknown_recipient(name)
                if local.store.value("SELECT 1 FROM groups WHERE alias = ?", name):
                    error.hint = f"for your group of that name, write +{name}"
                raise error
            doubted = peer.state != "pinned"
    if doubted:
        raise KeyChanged(name)
    if peer and peer.needs_consent:
        raise problems.weak_contact(name)
    return peer


def _destination(uplink: Uplink, conversation: str, online: bool) -> Destination:
    local = uplink.local
    if not conversation.startswith("+"):
        peer = contact(uplink, conversation, online)
        recipients = {conversation: peer.fingerprint if peer else None}
        return Destination(conversation, recipients, {"to": conversation}, online)
    roster = rosters.by_alias(local, conversation[1:])
    if rosters.my_role(local, roster) == Role.GONE:
        raise InvalidInput(
            f"you are no longer in {conversation}",
            hint="ask one of its admins to add you",
            code="not_a_member",
        )
    members = {n: seat.fingerprint for n, seat in roster.members.items() if n != local.name}
    return Destination(conversation, members, {"group": roster.id, "epoch": roster.epoch}, online)


def _sent_before(local: Local, key: str | None) -> int | None:
    if key is None:
        return None
    if not 0 < len(key) <= _MAX_KEY_LENGTH or not key.isprintable():
        raise InvalidInput("the id is empty, too long or not text", hint="use a short unique word")
    cursor: int | None = local.store.value("SELECT cursor FROM messages WHERE send_key = ?", key)
    return cursor


def _queue(
    local: Local, to: Destination, kind: Kind, body: bytes, key: str | None, **columns: Any
) -> tuple[int, int | None]:
    """The message's cursor, and its item unless `key` had been used."""
    if earlier := _sent_before(local, key):
        return earlier, None
    timer = history.timer_of(local, to.conversation).seconds
    content = outbox.new_content(local, kind, body, timer=timer, **to.fields)
    details = Details(dict.fromkeys(to.recipients or [local.name], "queued"))
    details.skipped = columns.pop("skipped", [])
    cursor = history.add(
        local,
        id=content.id,
        author=local.fingerprint,
        conversation=to.conversation,
        sender=local.name,
        recipient=to.conversation,
        outgoing=True,
        kind=kind.value,
        time=content.time,
        status="queued",
        unread=False,
        details=encode(details),
        timer=timer,
        send_key=key,
        **columns,
    )
    return cursor, outbox.enqueue(local, content, to.recipients, cursor=cursor)


def _send(
    uplink: Uplink, typed: str, flush: bool, queue: Callable[[Destination], list[int]]
) -> list[Message]:
    local, conversation = uplink.local, clean_conversation(typed)
    with exchanging(uplink, flush=flush) as online:
        cursors = queue(_destination(uplink, conversation, online))
    messages = [m for cursor in cursors if (m := history.get(local, cursor))]
    if messages and not conversation.startswith("+"):
        _raise_if_hopeless(local, messages)
    return messages


def _raise_if_hopeless(local: Local, messages: list[Message]) -> None:
    """In a group one member's trouble is only reported. For a lone recipient it is an error."""
    last = messages[-1]
    if last.status == "queued" and last.reasons.get(last.to) == "unknown_recipient":
        with local.store.transaction():
            for message in messages:
                outbox.fail_where(local, "unknown_recipient", "cursor = ?", message.cursor)
        raise problems.unknown_recipient(last.to)
    if last.status == "failed" and last.reasons:
        raise next(iter(problems.problems(last).values()))


def _utf8(text: str) -> bytes:
    try:
        body = text.encode()
    except UnicodeEncodeError:
        raise InvalidInput("the text is not valid UTF-8", hint="send it with --file") from None
    if len(body) > MAX_TEXT_SIZE:
        raise InvalidInput(
            "the text is over the limit of 1 MiB", hint="send it with --file", code="too_large"
        )
    if not body:
        raise InvalidInput("the text is empty", hint="give some text to send", code="empty_message")
    return body


def send_texts(
    uplink: Uplink, to: str, texts: Sequence[tuple[str, str | None]], flush: bool
) -> list[Message]:
    """Each text with its key, if it has one."""
    local, bodies = uplink.local, [_utf8(text) for text, _ in texts]

    def queue(destination: Destination) -> list[int]:
        with local.store.transaction():
            cursors = [
                _queue(local, destination, Kind.TEXT, body, key, text=text)[0]
                for body, (text, key) in zip(bodies, texts, strict=True)
            ]
            outbox.address(local)  # The courier would do it, at the cost of another commit.
        return cursors

    return _send(uplink, to, flush, queue)


def send_file(
    uplink: Uplink, to: str, origin: Path | BinaryIO, name: str | None, key: str | None, flush: bool
) -> Message:
    local = uplink.local

    def queue(destination: Destination) -> list[int]:
        if earlier := _sent_before(local, key):
            return [earlier]
        upload, skipped = _prepare(local, origin, name, spool=flush and not destination.online)
        offer = upload.offer
        with local.store.transaction():
            columns = {"name": offer.name, "size": offer.size, "skipped": skipped}
            # Whoever repeats an interrupted command wants it finished, not done twice.
            twin = None if key else uploads.unfinished(local, destination.conversation, upload)
            cursor, item = twin or _queue(local, destination, Kind.FILE, b"", key, **columns)
            if item is not None and twin is None:
                uploads.attach(local, item, upload)
            else:
                uploads.spool_path(local, offer.blob).unlink(missing_ok=True)
        if item is not None and destination.online:
            with suppress(TryLater):
                uploads.run(uplink, item, wait=-1)
        return [cursor]

    return _send(uplink, to, flush, queue)[0]


def _prepare(
    local: Local, origin: Path | BinaryIO, name: str | None, spool: bool
) -> tuple[Upload, list[str]]:
    if not isinstance(origin, Path):
        if not name:
            raise InvalidInput("a stream has no name of its own", hint="give one with --name")
        pieces = iter(lambda: origin.read(CHUNK_SIZE), b"")
        return uploads.from_stream(local, pieces, sources.text_name(name)), []
    path = Path(os.path.normpath(origin.absolute())) if origin.name in ("", "..") else origin
    name = sources.text_name(name or path.name or "folder")
    try:
        status = origin.stat()
        # A pipe cannot be read twice, and a file that reports no size may still have contents.
        if not stat.S_ISDIR(status.st_mode) and not (
            stat.S_ISREG(status.st_mode) and status.st_size
        ):
            with origin.open("rb") as stream:
                return _prepare(local, stream, name, spool)
    except OSError as error:
        raise sources.unreadable(error) from None
    source = sources.scan(origin.absolute())
    upload = uploads.from_source(local, source, name)
    if spool and source.size <= _SPOOL_LIMIT:
        upload = uploads.spooled(local, upload, source.pieces())
    return upload, source.skipped


def set_timer(uplink: Uplink, typed: str, seconds: int) -> None:
    local, conversation = uplink.local, clean_conversation(typed)
    if not 0 <= seconds <= MAX_TIMER:
        raise InvalidInput("a timer runs for at most ten years", hint="try 1h, 7d or off")
    with exchanging(uplink) as online:
        to = _destination(uplink, conversation, online)
        with local.store.transaction():
            version = history.timer_of(local, conversation).version + 1
            setting = TimerSetting(version, seconds)
            arrivals.change_timer(local, local.name, conversation, setting)
            content = outbox.new_content(local, Kind.TIMER, encode(setting), **to.fields)
            outbox.enqueue(local, content, to.recipients)


def _in_outbox(local: Local, typed_id: str) -> tuple[Message, int]:
    hint = "list them with: ecmsg outbox"
    message = history.find(local, typed_id, "outbox", "undelivered message", hint)[0]
    return message, local.store.value("SELECT item FROM outbox WHERE cursor = ?", message.cursor)


def retry(uplink: Uplink, typed_id: str) -> Message:
    """Queue a failed message again, for the cards that are trusted now."""
    local, store = uplink.local, uplink.local.store
    message, item = _in_outbox(local, typed_id)

    def queue(to: Destination) -> list[int]:
        failed = [n for n in to.recipients if message.recipients.get(n) == "failed"]
        upload = _upload_again(local, item) if failed and message.kind == "file" else None
        with store.transaction():
            for name in failed:
                store.query(
                    "UPDATE deliveries SET status = 'queued', reason = NULL, addressed = 0, "
                    "fingerprint = ? WHERE item = ? AND name = ? AND status = 'failed'",
                    *(to.recipients[name], item, name),
                )
            if upload:
                outbox.release_blob(local, item)
                uploads.attach(local, item, upload)
                # Copies of the old offer name a blob that is being replaced.
                store.query("DELETE FROM copies WHERE item = ?", item)
                store.query("UPDATE deliveries SET addressed = 0 WHERE item = ?", item)
                sql = "UPDATE messages SET size = ? WHERE cursor = ?"
                store.query(sql, upload.offer.size, message.cursor)
            outbox.settle(local, [item])
        return [message.cursor]

    return _send(uplink, message.conversation, True, queue)[0]


def _upload_again(local: Local, item: int) -> Upload:
    before = decode(local.store.value("SELECT upload FROM outbox WHERE item = ?", item), Upload)
    if before.path is None:
        raise EcmsgError(
            "that file came from a stream, which was not kept",
            hint="send it again",
            code="no_source",
        )
    return _prepare(local, Path(os.fsdecode(before.path)), before.offer.name, spool=False)[0]


def cancel(local: Local, typed_id: str) -> Message:
    """Stop trying. What the relay already holds may still arrive."""
    with local.store.transaction():
        message, item = _in_outbox(local, typed_id)
        outbox.fail_where(local, "cancelled", "item = ?", item)
        outbox.drop(local, item)
    return history.get(local, message.cursor) or message
