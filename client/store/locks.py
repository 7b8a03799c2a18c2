"""Wait for the account's other threads and processes, and say so when it takes long."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ecmsg import folders, locking
from ecmsg.client.models import Event, Warned
from ecmsg.errors import TryLater

TRY_SECONDS = 0.1
_QUIET_SECONDS = 2
_LONGEST_WAIT = 60
_PULSE_SECONDS = 1


class Busy(TryLater):
    code = "busy"


class Locks:
    def __init__(self, folder: Path, listener: Callable[[Event], None] | None) -> None:
        folders.check_lockable(folder)
        self.folder = folder / "locks"
        self.tell = listener or (lambda event: None)
        self.closing = threading.Event()

    def wait(
        self,
        attempt: Callable[[], bool],
        doing: str,
        seconds: float | None,
        last_pulse: Callable[[], int] = lambda: 0,
    ) -> None:
        """Repeat `attempt`, which takes `TRY_SECONDS` to fail, while another is `doing` its job.

        The `seconds` count anew whenever `last_pulse` changes.
        """
        started = moved = time.monotonic()
        told, known_pulse = False, None
        cause, hint = f"another ecmsg process is {doing}", "if it was suspended, resume it (fg)"
        while not attempt():
            waited = time.monotonic() - started
            if (pulse := last_pulse()) != known_pulse:
                moved, known_pulse = time.monotonic(), pulse
            if time.monotonic() - moved >= (_LONGEST_WAIT if seconds is None else seconds):
                raise Busy(cause, hint=f"let it finish; {hint}")
            if waited >= _QUIET_SECONDS and self.closing.is_set():
                raise Busy("the account is closing")
            if waited >= _QUIET_SECONDS and not told:
                told = True
                self.tell(Warned("waiting", f"Waiting, since {cause}; {hint}."))

    @contextmanager
    def holding(
        self,
        name: str,
        doing: str,
        seconds: float | None = None,
        check: Callable[[], None] = lambda: None,
    ) -> Iterator[None]:
        """Keep out other threads and processes. The system frees the lock if its holder dies.

        `check` can end the wait, by raising.
        """
        held, patience = ExitStack(), 0 if seconds == 0 else TRY_SECONDS

        def attempt() -> bool:
            check()
            try:
                held.enter_context(locking.holding(self.folder / name, patience))
            except locking.Taken:
                return False
            return True

        with held:
            self.wait(attempt, doing, seconds, lambda: self._touched(name))
            yield

    def knock(self) -> None:
        """Say that a writer waits for the store, so that work which can be put off gives way."""
        with suppress(OSError):
            self.folder.mkdir(exist_ok=True)
            (self.folder / "knock").touch(0o600)

    def last_knock(self) -> int:
        return self._touched("knock")

    def _touched(self, name: str) -> int:
        with suppress(OSError):
            return (self.folder / name).stat().st_mtime_ns
        return 0

    def pulse(self, names: list[str]) -> Callable[[], None]:
        """Return what these locks' holder calls as it gets on, so that others keep waiting."""
        last = time.monotonic()

        def beat() -> None:
            nonlocal last
            if time.monotonic() - last >= _PULSE_SECONDS:
                last = time.monotonic()
                for name in names:
                    with suppress(OSError):
                        os.utime(self.folder / name)

        return beat
