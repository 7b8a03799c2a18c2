"""What single keys do to the picked message."""

import os
import sys
from pathlib import Path
from subprocess import DEVNULL, Popen

from ecmsg import openable, terminal_text
from ecmsg.cli.chat import markup
from ecmsg.client import Message
from ecmsg.errors import EcmsgError


def keys(message: Message, me: str) -> dict[str, str]:
    """Those that apply, each with its word."""
    said, own = message.kind != "notice" and not message.deleted, message.sender == me
    # Nothing can go to a token or a request, though it can to a group that a token writes to.
    one_way = message.request or (message.token_of and not message.to.startswith("+"))
    said = said and not one_way
    offered = {
        "r": said and "reply",
        "e": said and own and message.kind == "text" and "edit",
        "+": said and "react",
        "p": said and ("unpin" if message.pinned else "pin"),
        "d": message.kind != "notice" and "delete",
        "c": not message.deleted and "copy",
        "o": (message.path or message.waiting or links(message)) and "open",
        "l": links(message) and "link",
        "i": "info",
    }
    return {key: word for key, word in offered.items() if isinstance(word, str)}


def links(message: Message) -> list[str]:
    shown = terminal_text.plain(message.text or "") if message.kind == "text" else ""
    return [link for _, link in markup.links(shown)]


def draft(key: str, message: Message, me: str) -> str | None:
    """The command that the key begins. Enter then carries it out."""
    everywhere = message.sender == me and not message.deleted
    return {
        "r": "/reply ",
        "e": f"/edit {message.text}",
        "+": "/react ",
        "p": "/unpin" if message.pinned else "/pin",
        "d": "/delete" if everywhere else "/delete --local",
    }.get(key)


def copied(message: Message) -> str:
    return str(message.path or terminal_text.plain(message.text or "") or message.name or "")


def open_outside(target: str | Path) -> None:
    """With the desktop's own program. What could run is only shown in its folder."""
    if isinstance(target, Path) and _may_run(target):
        target = target.parent
    if sys.platform == "win32":
        os.startfile(target)
        return
    if sys.platform != "darwin" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        raise EcmsgError("there is no desktop here to open it on")
    opener = "open" if sys.platform == "darwin" else "xdg-open"
    try:
        Popen(
            [opener, target], stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True
        )
    except OSError:
        raise EcmsgError(f"{opener} is not installed") from None


def _may_run(path: Path) -> bool:
    if path.is_dir():  # To macOS, one with an ending may be a program or an installer.
        return path.is_symlink() or (sys.platform == "darwin" and bool(path.suffix))
    is_plain = path.is_file() and not path.is_symlink() and not path.stat().st_mode & 0o111
    return not (is_plain and openable.is_harmless(path.name))
