"""Find a message's file on this disk: where it was saved, or where it was sent from."""

import os
from pathlib import Path
from typing import NamedTuple

from ecmsg.client.files import scanning
from ecmsg.client.files.excluding import Rules
from ecmsg.client.files.sources import Identity, NotTheSame, Source
from ecmsg.client.mail.messages import file
from ecmsg.client.models import Message
from ecmsg.client.store import Transaction
from ecmsg.errors import InvalidInput
from ecmsg.readable import check_readable, may_exist


class Original(NamedTuple):
    path: Path
    # Reading this to its end raises `NotTheSame` if the file's hash is wrong.
    source: Source
    # None for a file that ecmsg 1 saved, of which only the size is known.
    identity: Identity | None
    # Whether nothing suggests a change, so that its hash is all but sure to be right.
    is_untouched: bool
    # Which entries were left out when it was sent.
    exclude: Rules = ()
    # Only a file's first sender can know whether its compressed size is safe to show.
    compress: bool = False


def find(tx: Transaction, message: Message) -> Original | None:
    """Return the message's file, or None if it is not here.

    Raise `NotTheSame` if something else is seen to have taken its place, and `Unreadable` if
    we may not look.
    """
    if message.path:
        return _saved(message, message.path) if _is_here(message.path) else None
    sent = tx.messages.sent_from(message.cursor)
    if sent is None or not _is_here(Path(os.fsdecode(sent.path))):
        return None
    path, identity = Path(os.fsdecode(sent.path)), Identity(sent.hash, sent.stamp)
    source = scanning.scan_original(path, identity, sent.exclude)
    return Original(path, source, identity, not sent.hash, sent.exclude, sent.compress)


def _is_here(path: Path) -> bool:
    if (found := may_exist(path)) and not os.path.islink(path):  # noqa: PTH114 (it never raises)
        check_readable(path)
    return found


def _saved(message: Message, path: Path) -> Original:
    if saved := file.identity_of(message):
        source, is_untouched = saved.source(path)
        return Original(path, source, Identity(saved.hash), is_untouched)
    if not path.is_symlink() and (path.is_file() or path.is_dir()):
        try:
            source = scanning.scan(path)
        except InvalidInput:
            raise NotTheSame(path) from None
        # A folder's size counts its names, which may have changed as it was unpacked.
        if source.folder or source.size == message.size:
            return Original(path, source, None, is_untouched=False)
    raise NotTheSame(path)


def checked(tx: Transaction, message: Message) -> Original:
    """Return the message's file, if it is here and can be checked. Otherwise raise."""
    found = find(tx, message)
    if found and found.identity:
        return found
    hint = "if you have it, send it with: ecmsg send NAME --file PATH"
    if found:
        cause = "was saved by ecmsg 1, which kept no hash to check it by"
        hint = f"look at it, and use it from where it lies: {found.path}"
    elif message.waiting:
        cause, hint = "is not downloaded yet", f"first run: ecmsg fetch {message.id[:8]}"
    else:
        cause = "is not on this device: it was moved, or never kept here"
    raise InvalidInput(f"{message.name} {cause}", hint=hint, code="not_on_disk")


def elsewhere(tx: Transaction, message: Message) -> InvalidInput:
    """Say who has a file of which this device has only the message, and how they can give it."""
    giver, is_group = message.backfilled_by, message.conversation.startswith("+")
    if giver in (None, tx.name) and len(tx.own.devices) > 1:
        where, who, within = "on another of your devices", "there, run", message.conversation
    else:
        giver = giver or (None if message.outgoing else message.sender)
        where = f"with {giver or 'those whom you sent it'}"
        who, within = "ask them to run", message.conversation if is_group else tx.name
    return InvalidInput(
        f"{message.name} is not on this device or at the relay; it may be {where}",
        hint=f"{who}: ecmsg backfill {tx.name} --in {within} --files",
        code="not_on_disk",
    )
