"""Find the message that an id was used for, and say if a repeat holds something else."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from ecmsg.client.actions import originals
from ecmsg.client.mail.outgoing.queueing import Destination
from ecmsg.client.models import Event, FileSource, Message, Warned
from ecmsg.client.store import Transaction
from ecmsg.errors import InvalidInput
from ecmsg.quantities import count_text, local_time

_MAX_KEY_LENGTH = 1000


def sent_before(tx: Transaction, to: Destination, key: str | None) -> int | None:
    """Return the cursor of the message that was sent with this key, if there is one."""
    if key is None:
        return None
    check_key(key)
    return tx.messages.with_key(key, to.conversation)


def check_key(key: object) -> None:
    if not isinstance(key, str) or not 0 < len(key) <= _MAX_KEY_LENGTH or not key.isprintable():
        raise InvalidInput("the id is empty, too long or not text", hint="use a short unique word")


def of_text(first: Message, text: str) -> Message:
    """Return the first message as the answer to a repeat with this text."""
    return dataclasses.replace(first, repeat="same" if first.text == text else "other")


def of_file(tx: Transaction, first: Message, source: FileSource, *, resumed: bool) -> Message:
    """Return the first message as the answer to a repeat.

    No stream is read to compare it. So one counts as the same only if it has `resumed` the upload.
    """
    is_same = (
        _came_from(tx, first, Path(source)) if isinstance(source, str | os.PathLike) else resumed
    )
    return dataclasses.replace(first, repeat="same" if is_same else "other")


def _came_from(tx: Transaction, message: Message, path: Path) -> bool:
    with suppress(InvalidInput, OSError):  # It has changed, or gone.
        original = originals.find(tx, message)
        return original is not None and original.path.samefile(path)
    return False


def tell_of_others(tell: Callable[[Event], None], messages: Sequence[Message]) -> None:
    """Warn the sender of what was held back although it may be new."""
    if held := [message for message in messages if message.repeat == "other"]:
        first = f"{held[0].to} on {local_time(held[0].time):%Y-%m-%d %H:%M}"
        what = f"{count_text(len(held), 'message')} NOT sent, as the id was used for one to {first}"
        tell(Warned("id_in_use", f"{what}. Give each different message an id of its own."))
