"""Lines in and out for the line mode. On a terminal, output never tears what is being typed."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ecmsg.cli.chat.completion import Completion
from ecmsg.cli.shared import output, typed_text
from ecmsg.errors import EcmsgError

_ERASE_LINE = "\r\x1b[K"


class Terminal:
    def __init__(self, complete: Callable[[str], Completion]) -> None:
        self.interactive = output.can_prompt() and sys.stdout.isatty()
        self._complete = complete
        self._lock = threading.RLock()
        # Gives the prompt and what has been typed after it, while a line is being edited.
        self._being_edited: Callable[[], str] | None = None

    @contextmanager
    def printing(self) -> Iterator[None]:
        """Keeps other threads' lines out, and puts the half-typed line back afterwards."""
        with self._lock:
            editing, self._being_edited = self._being_edited, None
            if editing:
                print(_ERASE_LINE, end="", flush=True)
            try:
                yield
            finally:
                self._being_edited = editing
                if editing:
                    print(output.visible(editing()), end="", flush=True)

    def control(self, sequence: str) -> None:
        if self.interactive and os.environ.get("TERM", "dumb") != "dumb":
            print(sequence, end="", flush=True)

    def lines(
        self,
        prompt: Callable[[], str],
        remember: Callable[[str], bool],
        too_long: Callable[[EcmsgError], None],
    ) -> Iterator[str]:
        if self.interactive and os.environ.get("TERM", "dumb") != "dumb":
            try:
                yield from self._edited_lines(prompt, remember)
            except ImportError:  # Python may be built without readline.
                pass
            else:
                return
        for batch in typed_text.stdin_lines(too_long):
            yield from batch

    def _edited_lines(
        self, prompt: Callable[[], str], remember: Callable[[str], bool]
    ) -> Iterator[str]:
        import readline

        def choice(word: str, index: int) -> str | None:
            line = readline.get_line_buffer()[: readline.get_endidx()]
            found = self._complete(line)
            whole = [(found.kept + each)[readline.get_begidx() :] for each in found.choices]
            return whole[index] if index < len(whole) else None

        def begin() -> None:
            self._being_edited = lambda: prompt() + readline.get_line_buffer()

        readline.set_completer(choice)
        readline.set_completer_delims(" ")
        readline.set_auto_history(False)
        readline.set_startup_hook(begin)
        libedit = "libedit" in (readline.__doc__ or "")
        readline.parse_and_bind("bind ^I rl_complete" if libedit else "tab: complete")
        readline.parse_and_bind("set enable-bracketed-paste on")  # A paste is then one message.
        while True:
            try:
                line = input(prompt())
            except EOFError:
                print()
                return
            finally:
                with self._lock:
                    self._being_edited = None
            if line.strip():
                if remember(line):
                    readline.add_history(line)
                yield line
