"""Catch a name that stands before a text, where it was meant as a recipient."""

import os
import stat
import sys

import click

from ecmsg.client import Account, TokenSender


def is_piped() -> bool:
    """Say whether stdin is a pipe or a file, which would be the message if no text were given."""
    if sys.stdin is None:
        return False
    mode = os.fstat(sys.stdin.fileno()).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISREG(mode)


def leading(words: tuple[str, ...], sender: Account | TokenSender) -> str | None:
    """Return the contact or group that the first word names, unless `--` has made it text."""
    if not words or len(click.get_current_context().meta["ecmsg.after_dashes"]) >= len(words):
        return None
    name = words[0].lower().removeprefix("@").strip(",")
    if len(name.split()) != 1:
        return None
    if isinstance(sender, TokenSender):
        known = sender.recipients
    elif name.startswith("+"):
        known = [f"+{group.name}" for group in sender.groups()]
    else:
        known = [contact.name for contact in sender.contacts() if not contact.token_of]
    return name if name in known else None
