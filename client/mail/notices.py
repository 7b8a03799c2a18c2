"""Store what the account itself has to tell its user, as messages among the others."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from ecmsg.client.models import Message
from ecmsg.client.store import Transaction
from ecmsg.protocol.content import Content, Kind
from ecmsg.protocol.encoding import ID_SIZE
from ecmsg.protocol.snapshot import PastMessage

_CHANGES = {"group_changed", "timer_changed", "new_device", "caught_up"}


def add(
    tx: Transaction, event: str, sender: str, text: str, where: str = "", *, unread: bool = True
) -> None:
    """Add a notice. One about a fault is not added while the same one is still unread."""
    where = where or sender
    if event in _CHANGES or not tx.messages.has_unread_notice(event, text, where):
        to = where if where.startswith("+") else tx.name
        heading = secrets.token_bytes(ID_SIZE), bytes(32), where, sender, to, False
        notice = PastMessage(*heading, "notice", tx.time, "received", unread, text, event=event)
        tx.messages.add(notice)


def about(
    tx: Transaction,
    message: Message,
    event: str,
    sender: str,
    text: str,
    *,
    unread: bool = True,
    cause: bytes | None = None,
) -> None:
    """Add a notice of a change to a message. It is erased when that message is.

    With the id of the content that is its `cause`, it is the same notice on all of our devices.
    """
    to = message.conversation if message.conversation.startswith("+") else tx.name
    id_ = cause or secrets.token_bytes(ID_SIZE)
    heading = id_, bytes(32), message.conversation, sender, to, False
    path = os.fsencode(message.path) if message.path and event == "file_saved" else None
    notice = PastMessage(*heading, "notice", tx.time, "received", unread, text, event=event)
    tx.messages.add(replace(notice, path=path), about=message.cursor)


def on_the_word_of(tx: Transaction, name: str) -> str:
    """Say who has passed on a change that came late. It may have been anybody's change."""
    return f"as {'your account' if name == tx.name else name} has it"


@contextmanager
def dated_by(tx: Transaction, content: Content) -> Iterator[None]:
    """Give the notices that a change brings the time of that change, unless that lies ahead.

    What catching up brings was changed at some earlier time, which nobody says.
    """
    is_change = content.silent and not content.repeat and content.kind != Kind.SUMMARY
    before = tx.messages.last_cursor() if is_change else None
    yield
    if before is not None:
        tx.messages.date_notices(before, min(content.time, tx.time))
