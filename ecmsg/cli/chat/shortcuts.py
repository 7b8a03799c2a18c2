"""Carries out the single keys that act on the picked message."""

from pathlib import Path

from ecmsg.cli.chat import picking
from ecmsg.cli.chat.entering import Entering, Screen
from ecmsg.errors import EcmsgError


class Shortcuts:
    def __init__(self, screen: Screen, entering: Entering) -> None:
        self._screen, self._entering = screen, entering

    def take(self, key: str) -> bool:
        """Do what the key does to the picked message, and say whether it does anything."""
        screen, me = self._screen, self._screen.live.account.name
        if (picked := screen.transcript.picked) is None:
            return False
        key = "c" if key == "ctrl+c" else key
        if key in ("up", "down"):
            screen.transcript.pick(-1 if key == "up" else 1)
        elif key not in picking.keys(picked, me):
            if len(key) == 1 and key != "/":  # The user has gone on to write.
                screen.transcript.unpick()
            return False
        elif draft := picking.draft(key, picked, me):
            screen.composer.put(draft)
        elif key in "cl":
            copied = picking.copied(picked) if key == "c" else picking.links(picked)[0]
            screen.copy_to_clipboard(copied)
            screen.status.say("Copied.")
        elif key == "o" and not picked.waiting:
            self.open(picked.path or picking.links(picked)[0])
        else:
            self._entering.enter("/info" if key == "i" else "/fetch")
        return True

    def open(self, target: str | Path) -> None:
        try:
            picking.open_outside(target)
            self._screen.status.say(f"Opening {target}")
        except EcmsgError as error:
            self._screen.copy_to_clipboard(str(target))
            self._screen.status.say(f"Copied, since {error}: {target}")
