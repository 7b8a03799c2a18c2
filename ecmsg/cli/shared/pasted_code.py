"""A code from the arguments, from stdin or from a prompt, with whatever is pasted around it."""

import os
import select
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

import click

from ecmsg.cli.shared import output, typed_text
from ecmsg.errors import InvalidInput
from ecmsg.protocol.codes import Code

# The lines of one paste come closer together than this.
_PAUSE_SECONDS = 0.2
_READ_SIZE = 2**16


def given(words: Iterable[str], wanted: type[Code]) -> str:
    """Return a pasted code, which the shell may have split. For `-`, read it from stdin."""
    if (pasted := " ".join(words)) != "-":
        return pasted
    return _asked(wanted) if output.can_prompt() else _body_of(typed_text.start_of_stdin())


def _body_of(text: str) -> str:
    """Return what a saved mail says, since it may be encoded. Any other text is left as it is."""
    if "content-transfer-encoding:" not in text.lower():
        return text
    import email

    parts = email.message_from_bytes(text.encode(errors="replace")).walk()
    bodies = [p.get_payload(decode=True) for p in parts if p.get_content_type() == "text/plain"]
    return "\n".join(b.decode(errors="replace") for b in bodies if isinstance(b, bytes)) or text


def _asked(wanted: type[Code]) -> str:
    """Read a code unseen: pasted at once, or typed line by line."""
    pasted, question = "", f"{wanted.kind.noun.capitalize()} (it is not shown)"
    with _unseen() as ask:
        while (more := ask(question)).strip():
            pasted += f"{more}\n"
            with suppress(InvalidInput):
                wanted.parse(pasted)
                break
            question = "That is not a whole code. Its next line, or Enter to end"
    return pasted


if sys.platform == "win32":

    @contextmanager
    def _unseen() -> Iterator[Callable[[str], str]]:
        import msvcrt

        def ask(question: str) -> str:
            lines = [click.prompt(question, "", hide_input=True, show_default=False, err=True)]
            while msvcrt.kbhit():
                lines.append(msvcrt.getwch())
            return "\n".join([lines[0], "".join(lines[1:]).replace("\r", "\n")])

        yield ask

else:

    @contextmanager
    def _unseen() -> Iterator[Callable[[str], str]]:
        """Turn the echo off for all of the lines. `getpass` would drop all but a paste's first."""
        import termios

        terminal = sys.stdin.fileno()

        def ask(question: str) -> str:
            click.echo(f"{question}: ", nl=False, err=True)
            data = line = os.read(terminal, _READ_SIZE)
            while line and select.select([terminal], [], [], _PAUSE_SECONDS)[0]:
                data += (line := os.read(terminal, _READ_SIZE))
            output.note()
            return data.decode(errors="replace")

        before, unseen = termios.tcgetattr(terminal), termios.tcgetattr(terminal)
        unseen[3] &= ~termios.ECHO
        termios.tcsetattr(terminal, termios.TCSAFLUSH, unseen)
        try:
            yield ask
        finally:
            # This also drops a paste's unfinished last line, which the shell would get.
            termios.tcsetattr(terminal, termios.TCSAFLUSH, before)
