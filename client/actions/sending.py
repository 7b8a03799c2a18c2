"""Send messages: take in mail, queue them, post them, and say how they fared."""

import dataclasses
import os
from collections.abc import Iterable
from typing import Any, TypeVar

from msgspec.structs import asdict, replace

from ecmsg.client.actions import contacts, groups, online, preparing, reading, repeats
from ecmsg.client.actions.online import MailTaken
from ecmsg.client.files import patterns
from ecmsg.client.mail import facts
from ecmsg.client.mail.messages import file, text
from ecmsg.client.mail.outgoing import queueing
from ecmsg.client.mail.outgoing.queueing import Destination
from ecmsg.client.mail.people import departures
from ecmsg.client.models import FileSource, Message, Warned
from ecmsg.client.problems import OneWay
from ecmsg.client.store import OutgoingFile, Transaction, Upload
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import EcmsgError, InvalidInput
from ecmsg.folders import StrPath, checked
from ecmsg.protocol.content import MAX_TIMER, check_text
from ecmsg.protocol.facts import TIMER
from ecmsg.protocol.identity import clean_conversation
from ecmsg.protocol.requests import id_in

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class SendOptions:
    """How the messages of one call are sent."""

    flush: bool = True
    # The id of the message that they reply to.
    reply: str | None = None
    # Seconds after which they disappear, in place of the conversation's timer.
    expire: int | None = None
    packing: preparing.Packing = dataclasses.field(default_factory=preparing.Packing)
    forwarded: bool = False
    # Whether to copy a file at once, as is done anyway while the relay is away.
    spooled: bool = False


def _addressed(tx: Transaction, conversation: str, how: SendOptions) -> Destination:
    to = destination(tx, conversation, how.reply)
    fields = {"forwarded": how.forwarded} | own_timer(how.expire)
    return replace(to, fields=to.fields | fields)


def own_timer(expire: int | None) -> dict[str, Any]:
    """Return the fields of a content that disappears whatever its conversation's timer."""
    if expire is None:
        return {}
    seconds = _checked_timer(expire, least=1, hint="try 30s, 1h or 7d")
    return {"timer": seconds, "own_timer": True}


def destination(tx: Transaction, conversation: str, reply: str | None = None) -> Destination:
    """Return where a message goes. `reply` is the id of the message that it replies to."""
    if id_in(conversation):
        raise OneWay(conversation, None)
    to = queueing.to_conversation(tx, conversation)
    if to is None:
        cause = f"you are no longer in {groups.named(tx, conversation).conversation}"
        raise InvalidInput(cause, hint="ask one of its admins to add you", code="not_a_member")
    if reply is None:
        return to

    def is_here(message: Message) -> bool:
        return message.kind != "notice" and message.conversation == conversation

    hint = f"list the ids with: ecmsg history {conversation} --ids"
    quoted = reading.find(tx, reply, is_here, f"message with {conversation}", hint)[0]
    return replace(to, fields=to.fields | {"reply": tx.messages.refs([quoted.cursor])[0]})


def send_texts(
    uplink: Uplink,
    typed: str,
    texts: Iterable[str],
    keys: Iterable[str | None] | None,
    how: SendOptions,
) -> list[Message]:
    conversation, keyed = clean_conversation(typed), with_keys(texts, keys)
    for words, _ in keyed:
        check_text(words)
    taken = take_in_for(uplink, conversation, how.flush)
    with online.queueing(), uplink.store.write() as tx:
        to = _addressed(tx, conversation, how)
        cursors, repeated = [], []
        for place, (body, key) in enumerate(keyed):
            if first := repeats.sent_before(tx, to, key):
                repeated.append(place)
            cursors.append(first or text.send(tx, to, body, key))
        queued = _as_queued(tx, cursors)
    messages = post(uplink, taken, queued, raising=True)
    for place in repeated:
        messages[place] = repeats.of_text(messages[place], keyed[place][0])
    repeats.tell_of_others(uplink.tell, messages)
    return messages


def send_files(
    uplink: Uplink,
    typed: str,
    named: Iterable[tuple[FileSource, str | None]],
    keys: Iterable[str | None] | None,
    how: SendOptions,
    raising: bool,
    caption: str | None = None,
) -> list[Message]:
    """Send each source, under its own name or the one that comes with it.

    A caption goes before them, but only once none of them can be refused any more.
    """
    caption_key, keys = first_key(caption, keys)
    store, conversation, keyed = uplink.store, clean_conversation(typed), with_keys(named, keys)
    taken = take_in_for(uplink, conversation, how.flush)
    to = _addressed(store.read(), conversation, how)  # Before a long stream is read in vain.
    spooled = how.spooled or (how.flush and taken == MailTaken.OFFLINE)
    prepared: dict[int, preparing.Prepared] = {}
    try:
        for place, ((source, name), key) in enumerate(keyed):
            if not repeats.sent_before(store.read(), to, key):
                prepared[place] = preparing.prepare(store, source, name, spooled, how.packing)
        preparing.mention_gaps(uplink.tell, how.packing, [*prepared.values()])
        said = [] if caption is None else send_texts(uplink, typed, [caption], [caption_key], how)
        with online.queueing(), store.write() as tx:
            to, files = _addressed(tx, conversation, how), _unoffered(tx, conversation)
            interrupted = {each.cursor for each in files}
            unfinished = {
                _identity(each.upload, asdict(each.content)): each.cursor
                for each in files
                if not each.upload.is_spooled
            }
            cursors, repeated = [], []
            for place, (_, key) in enumerate(keyed):
                if first := repeats.sent_before(tx, to, key):
                    repeated.append(place)
                cursors.append(first or _queue_file(tx, to, prepared.get(place), key, unfinished))
            for cursor in interrupted.intersection(cursors):
                file.address_anew(tx, cursor, to)
            queued = _as_queued(tx, cursors)
    finally:
        preparing.discard_unqueued(store, prepared.values())
    messages = post(uplink, taken, queued, raising=raising)
    for place in repeated:
        (source, _), _ = keyed[place]
        resumed = messages[place].cursor in interrupted
        messages[place] = repeats.of_file(store.read(), messages[place], source, resumed=resumed)
    repeats.tell_of_others(uplink.tell, messages)
    return said + messages


def take_in_for(uplink: Uplink, conversation: str, flush: bool) -> MailTaken:
    """Take in mail, and raise if the conversation is with somebody who cannot be written to."""
    taken = online.take_in(uplink, flush)
    if not conversation.startswith("+"):
        contacts.addressee(uplink, conversation, taken != MailTaken.OFFLINE)
    return taken


def post(
    uplink: Uplink, taken: MailTaken, queued: list[Message], *, raising: bool
) -> list[Message]:
    """Post the queued messages, and return how they have fared."""
    gone_before = uplink.store.read().absences.gone()
    online.post(uplink, taken, [message.cursor for message in queued])
    messages = outcomes(uplink, queued)
    for last in messages[-1:]:
        # In a group one member's trouble is only reported. For a lone recipient it is an error.
        if last.conversation.startswith("+"):
            _tell_who_is_not_there(uplink, last, gone_before)
        elif raising and last.status == "failed" and last.reasons:
            raise next(iter(last.problems().values()))
    return messages


def _tell_who_is_not_there(uplink: Uplink, message: Message, gone_before: set[str]) -> None:
    """Name only the members who were just found to be gone, or a job would say so at every run."""
    gone = {name for name, reason in message.reasons.items() if reason == "gone"}
    for name in sorted(gone - gone_before):
        uplink.tell(Warned("gone", departures.advice(uplink.store.read(), name)))
    if message.recipients and message.recipients.keys() <= {message.sender, *gone}:
        alone = f"you are the only member of {message.conversation}"
        still_here = " who is still on the relay" if gone else ""
        uplink.tell(Warned("nobody_else", f"Nobody got this: {alone}{still_here}."))


def outcomes(uplink: Uplink, messages: list[Message]) -> list[Message]:
    """Return each message as it now stands. Of one that has disappeared, its delivery is known."""
    tx = uplink.store.read()
    found = {m.cursor: m for m in tx.messages.at(message.cursor for message in messages)}
    for message in (message for message in messages if message.cursor not in found):
        if (fared := tx.deliveries.of_message(bytes.fromhex(message.id))).recipients:
            found[message.cursor] = dataclasses.replace(
                message, status=fared.status, recipients=fared.recipients, reasons=fared.reasons
            )
    return [found.get(message.cursor, message) for message in messages]


def _as_queued(tx: Transaction, cursors: list[int]) -> list[Message]:
    found = {message.cursor: message for message in tx.messages.at(cursors)}
    return [found[cursor] for cursor in cursors]


def with_keys(things: Iterable[T], keys: Iterable[str | None] | None) -> list[tuple[T, str | None]]:
    things = several(things)
    keyed = list(zip(things, [None] * len(things) if keys is None else keys, strict=False))
    if len(keyed) < len(things) or isinstance(keys, str):
        raise InvalidInput(
            "there are fewer ids than messages", hint="give a list with one for each"
        )
    return keyed


def first_key(
    caption: str | None, keys: Iterable[str | None] | None
) -> tuple[str | None, Iterable[str | None] | None]:
    """Check a caption, if there is one. Return its key, and the keys that are left."""
    if caption is None:
        return None, keys
    check_text(caption)
    rest = keys if keys is None or isinstance(keys, str) else iter(keys)
    return with_keys([caption], rest)[0][1], rest


def packing(
    exclude: Iterable[str], exclude_from: StrPath | Iterable[StrPath], compress: bool
) -> preparing.Packing:
    files = [exclude_from] if isinstance(exclude_from, str | os.PathLike) else exclude_from
    lists = [(path, patterns.read(path)) for path in map(checked, files)]
    listed = [pattern for _, found in lists for pattern in found]
    empty = tuple(path for path, found in lists if not found)
    # The last pattern that matches decides, so a typed one wins.
    asked = *listed, *map(patterns.typed, several(exclude))
    return preparing.Packing(compress=bool(compress), asked=asked, empty_lists=empty)


def with_name(
    sources: Iterable[FileSource], name: str | None
) -> list[tuple[FileSource, str | None]]:
    named = [(source, name) for source in several(sources)]
    if name and len(named) != 1:
        raise InvalidInput("a name goes with exactly one file", hint="send each by itself")
    return named


def several(things: Iterable[T]) -> list[T]:
    """Return the things as a list. One text or path is refused, or each letter would count."""
    if isinstance(things, str | bytes | os.PathLike):
        raise InvalidInput("a list is needed, and one value was given", hint="put it in a list")
    return list(things)


def _queue_file(
    tx: Transaction,
    to: Destination,
    prepared: preparing.Prepared | None,
    key: str | None,
    unfinished: dict[object, int],
) -> int:
    if prepared is None:
        cause = "the message with that id was erased just now, so nothing was sent"
        raise EcmsgError(cause, hint="to send the file anew, run the command again")
    # Whoever repeats an interrupted command wants it finished, not done twice.
    # One that is not compressed, as from ecmsg 1, will also do for a command that allows that.
    for upload in () if key else (prepared.upload, replace(prepared.upload, compress=False)):
        if cursor := unfinished.pop(_identity(upload, to.fields), None):
            return cursor
    return file.send(tx, to, prepared.upload, prepared.skipped, key)


def _identity(upload: Upload, fields: dict[str, object]) -> object:
    """Return what two commands have in common if the second repeats the first."""
    own_timer = fields["timer"] if fields.get("own_timer") else None
    labels = own_timer, fields.get("reply"), fields["forwarded"]
    return upload.offer.name, upload.path, upload.stamp, upload.compress, labels


def _unoffered(tx: Transaction, conversation: str) -> list[OutgoingFile]:
    """Return the files whose first upload was left partway."""
    files = filter(None, (tx.outbox.file(upload.item) for upload in tx.transfers.uploads()))
    return [
        each
        for each in files
        for message in tx.messages.at([each.cursor])
        if message.conversation == conversation and not each.offered
    ]


def _checked_timer(seconds: int, *, least: int, hint: str) -> int:
    if not least <= seconds <= MAX_TIMER or seconds % 1:
        raise InvalidInput("a timer runs for whole seconds, from one up to ten years", hint=hint)
    return int(seconds)


def set_timer(uplink: Uplink, typed: str, seconds: int) -> None:
    seconds = _checked_timer(seconds, least=0, hint="try 1h, 7d or off")
    conversation = clean_conversation(typed)
    taken = take_in_for(uplink, conversation, flush=True)
    with online.queueing(), uplink.store.write() as tx:
        facts.decide(tx, TIMER, seconds, scope=destination(tx, conversation).topic)
    online.post(uplink, taken, [])
