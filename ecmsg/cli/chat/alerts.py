"""The terminal's title, and notifications by the desktop's service or else by the terminal."""

import os
import subprocess
import threading
import time
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ecmsg.cli.chat import desktop
from ecmsg.cli.chat.live import Live
from ecmsg.cli.shared import render
from ecmsg.cli.shared.output import visible
from ecmsg.client import Account, Message

_QUIET_SECONDS = 5
_EXCERPT = 100
_SAVE_TITLE, _RESTORE_TITLE = "\x1b[22;0t", "\x1b[23;0t"


class Alerts:
    """`write` sends to the terminal as it is."""

    def __init__(self, live: Live, write: Callable[[str], None]) -> None:
        self._live, self._write = live, write
        self._title = ""
        self._last: dict[str, float] = {}

    def show_unread(self, count: int) -> None:
        title = f"{f'({count}) ' if count else ''}ecmsg: {self._live.account.handle}"
        if title != self._title:
            self._title = title
            self._write(f"\x1b]2;{title}\a")

    def copy_past_tmux(self, text: str) -> None:
        """As it comes, tmux keeps a program's request for the clipboard from the terminal."""
        if os.environ.get("TMUX"):
            self._write(
                _past_tmux(f"\x1b]52;c;{b64encode(text.encode(errors='replace')).decode()}\a")
            )

    def tell(self, message: Message, in_view: bool, other: Account | None = None) -> None:
        """Of new mail. A burst in one conversation is told once."""
        if not is_worth_telling(message):
            return
        if self._live.preferences.bell:
            self._write("\a")
        account, whose = other or self._live.account, f"[{other.handle}] " if other else ""
        now, key = time.monotonic(), f"{whose}{message.conversation} {message.mentioned}"
        if in_view or now < self._last.get(key, 0) + _QUIET_SECONDS:
            return
        if (level := account.config("notify")["notify"]) != "off":
            self._last[key] = now
            text = visible(render.excerpt(message.text or message.name or "", _EXCERPT))
            # A desktop keeps its notifications, where no timer reaches them.
            shows_text = level == "text" and not message.timer
            words = whose + _headline(message), text if shows_text else ""
            if desktop.is_here():  # Its service may be slow to start.
                threading.Thread(target=self._notify, args=words, daemon=True).start()
            else:
                self._write(_notification(*words))

    def _notify(self, headline: str, text: str) -> None:
        if not desktop.notify(headline, text):
            self._write(_notification(headline, text))


def is_worth_telling(message: Message) -> bool:
    silenced = message.muted and not message.mentioned
    return not (message.kind == "notice" or message.deleted or silenced)


def _headline(message: Message) -> str:
    where = f" in {message.to}" if message.to.startswith("+") else ""
    what = "mentioned you" if message.mentioned else "wrote" if message.text else "sent a file"
    return visible(f"{render.sender_text(message)} {what}{where}")


def _notification(headline: str, text: str) -> str:
    """Most terminals take OSC 9. A few take only OSC 777, in which a semicolon ends the text."""
    term, words = os.environ.get("TERM", ""), f"{headline}: {text}" if text else headline
    if "VTE_VERSION" in os.environ or term.startswith(("rxvt", "foot")):
        sequence = f"\x1b]777;notify;ecmsg;{words.replace(';', ',')}\a"
    else:
        sequence = f"\x1b]9;ecmsg: {words}\a"
    return _past_tmux(sequence)


def _past_tmux(sequence: str) -> str:
    return f"\x1bPtmux;\x1b{sequence}\x1b\\" if os.environ.get("TMUX") else sequence


@contextmanager
def borrowed_terminal() -> Iterator[None]:
    """Put its title back afterwards. Meanwhile tmux lets this pane's notifications through."""
    print(_SAVE_TITLE, end="", flush=True)
    # Only tmux 3.4 and later knows `all`, which counts for a pane that is out of sight too.
    changed = any(_tmux("allow-passthrough", value) for value in ("all", "on"))
    try:
        yield
    finally:
        if changed:
            _tmux("-u", "allow-passthrough")
        with suppress(OSError):
            print(f"\x1b]2;\a{_RESTORE_TITLE}", end="", flush=True)


def _tmux(*setting: str) -> bool:
    if not (os.environ.get("TMUX") and (pane := os.environ.get("TMUX_PANE"))):
        return False
    with suppress(OSError, subprocess.TimeoutExpired):
        command = ["tmux", "set-option", "-p", "-t", pane, *setting]
        return subprocess.run(command, capture_output=True, timeout=2).returncode == 0
    return False
