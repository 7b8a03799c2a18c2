"""Keep a conversation's pins within their bound, and tell the user of them.

A pin is a fact that names a message and holds none of it. It shows only while the message is here,
so it may come first, follows each edit, and goes with a delete, a timer or an erasure.
"""

from collections.abc import Iterable

from ecmsg.client.mail import notices
from ecmsg.client.mail.outgoing import queueing
from ecmsg.client.mail.outgoing.queueing import Destination
from ecmsg.client.models import Message
from ecmsg.client.store import Transaction
from ecmsg.errors import InvalidInput
from ecmsg.protocol.content import Ref
from ecmsg.protocol.encoding import ID_SIZE, encode
from ecmsg.protocol.facts import MAX_PINS, PINNED, Fact, message_in, subject_of
from ecmsg.protocol.symmetric import digest


def to_make_room(tx: Transaction, to: Destination) -> str | None:
    """Return the pin that must end before another fits, if any. Raise if all are in use."""
    oldest_first = tx.facts.with_value(PINNED, True, to.topic)[::-1]
    if len(oldest_first) < MAX_PINS:
        return None
    unused = [s for s in oldest_first if not ((found := _message(tx, to, s)) and found.pinned)]
    if not unused:
        raise InvalidInput(
            f"a conversation has at most {MAX_PINS} pins",
            hint=f"unpin one of these: ecmsg history {to.conversation} --pinned --ids",
            code="too_large",
        )
    # One whose message never came here may still serve the others.
    return next((subject for subject in unused if _has_come(tx, subject)), unused[0])


def drop_oldest(tx: Transaction, topic: str, pinned: bool) -> list[str]:
    """Drop the pins, or the ended ones, that are past the bound. Every device drops the same."""
    dropped = tx.facts.with_value(PINNED, pinned, topic)[MAX_PINS:]
    for subject in dropped:
        tx.facts.delete(PINNED, subject, topic)
    return dropped


def tell(tx: Transaction, to: Destination, fact: Fact, by: str, *, is_late: bool) -> None:
    """Add a notice of a changed pin. For a late change, `by` has only passed it on."""
    event = "pinned" if PINNED.value(fact) else "unpinned"
    if message := _message(tx, to, fact.subject):
        late = f"A message is {event}, {notices.on_the_word_of(tx, by)}."
        text = late if is_late else f"{by} {event} a message."
        cause = digest("pin", encode((fact.subject, fact.version)))[:ID_SIZE]
        _replace_notice(tx, message, event, by, text, cause)
    elif event == "pinned" and not (is_late or by == tx.name or _has_come(tx, fact.subject)):
        text = f"{by} pinned a message that is not on this device."
        _drop_notice_of_absence(tx, fact.subject)
        notices.add(tx, event, by, text, to.conversation, id_=_notice_of_absence(fact.subject).id)


def tell_of_arrival(tx: Transaction, topic: str, message: Ref) -> None:
    """Replace the notice that says that this pinned message is not here."""
    if not tx.facts.any_in(PINNED, topic):
        return
    notice = _drop_notice_of_absence(tx, subject := subject_of(message))
    if notice and (to := queueing.to_conversation(tx, notice.conversation)):
        fact = tx.facts.get(PINNED, subject, to.topic)
        if fact and PINNED.value(fact):
            tell(tx, to, fact, notice.sender, is_late=False)


def _notice_of_absence(subject: str) -> Ref:
    return Ref(bytes(32), digest("absent pin", subject.encode())[:ID_SIZE])


def _drop_notice_of_absence(tx: Transaction, subject: str) -> Message | None:
    if notice := tx.messages.named(_notice_of_absence(subject)):
        tx.messages.delete([notice.cursor])
    return notice


def tell_of_dropped(tx: Transaction, to: Destination, subjects: Iterable[str], by: str) -> None:
    for message in filter(None, (_message(tx, to, subject) for subject in subjects)):
        text = f"The oldest of {MAX_PINS} pins has made room for one from {by}."
        _replace_notice(tx, message, "unpinned", by, text, cause=None)


def _replace_notice(
    tx: Transaction, message: Message, event: str, by: str, text: str, cause: bytes | None
) -> None:
    for earlier in ("pinned", "unpinned"):
        tx.messages.delete_notices(message.cursor, earlier)
    notices.about(tx, message, event, by, text, unread=by != tx.name, cause=cause)


def _message(tx: Transaction, to: Destination, subject: str) -> Message | None:
    """Return a pin's message, if it can be read here and is of the pin's conversation."""
    message = tx.messages.named(message_in(subject))
    if message is None or message.deleted or message.kind == "notice":
        return None
    return message if message.conversation == to.conversation else None


def _has_come(tx: Transaction, subject: str) -> bool:
    ref = message_in(subject)
    return tx.seen.has(ref.author, ref.id) or tx.messages.find(ref) is not None
