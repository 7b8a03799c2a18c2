"""What a command shows on stderr while an account works: progress, the connection, the steps."""

import sys
import threading
from typing import TYPE_CHECKING, Any, Self

from ecmsg.cli.shared import explain, output
from ecmsg.cli.shared.opening import show_warnings
from ecmsg.client import ConnectionChanged, Event, Message, Progress, Warned
from ecmsg.errors import EcmsgError
from ecmsg.trace import Trace

if TYPE_CHECKING:
    import rich.progress

# Steps wait here until their message is shown. Silent messages never are, so the oldest go.
_MAX_TRACES = 5000


class Watching:
    def __init__(
        self,
        level: int = 0,
        secrets: bool = False,
        *,
        lasting: bool = False,
        bars: bool = True,
        quiet: bool = False,
    ) -> None:
        self._level = level or (2 if secrets else 0)
        self._secrets, self._quiet = secrets, quiet
        self._lasting, self._bars = lasting, bars and not quiet and sys.stderr.isatty()
        # A download reports from its own thread, while texts are printed.
        self._drawing = threading.RLock()
        self._traces: dict[str, list[Trace]] = {}
        self._bar: rich.progress.Progress | None = None
        # Why the relay is out of reach, while it is.
        self.away: EcmsgError | None = None
        # Folders that went without some of their files. As with tar, that fails the command.
        self.incomplete: list[EcmsgError] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *rest: object) -> None:
        self._remove_bar()
        if self.incomplete and kind is None:
            raise self.incomplete[0]

    @property
    def hooks(self) -> dict[str, Any]:
        return {"listener": self._hear, "observer": self._observe if self._level else None}

    def explain(self, message: Message) -> None:
        self._remove_bar()
        if not self._level or message.kind == "notice" or message.status == "queued":
            return
        traces = self._traces.pop(message.id, [])
        for trace in traces:
            for line in explain.lines(trace, self._level, self._secrets):
                output.note(line)
        if not traces:
            output.note(explain.EARLIER_COMMAND)

    def _observe(self, trace: Trace) -> None:
        self._traces.setdefault(trace.message_id, []).append(trace)
        if len(self._traces) > _MAX_TRACES:
            del self._traces[next(iter(self._traces))]

    def _hear(self, event: Event) -> None:
        if isinstance(event, Warned) and event.event == "incomplete":
            hint = "the rest was not held back. Mend the permissions, or use --exclude"
            self.incomplete.append(EcmsgError(event.text, hint=hint, code=event.event))
        elif not (self._quiet and isinstance(event, Warned) and event.event == "unmatched_pattern"):
            show_warnings(event)
        if isinstance(event, ConnectionChanged):
            if self._lasting and event.error:
                output.note(f"{event.error}; trying again")
            elif self._lasting and self.away:
                output.note("connected to the relay again")
            self.away = event.error
        elif isinstance(event, Progress) and self._bars:
            with self._drawing:
                self._draw(event)

    def _draw(self, progress: Progress) -> None:
        if progress.done >= progress.total:
            self._remove_bar()
            return
        if self._bar is None:
            self._bar = _new_bar(progress)
        self._bar.update(self._bar.task_ids[0], completed=progress.done)

    def _remove_bar(self) -> None:
        with self._drawing:
            if self._bar is not None:
                self._bar.stop()
                self._bar = None


def _new_bar(progress: Progress) -> "rich.progress.Progress":
    from rich import progress as bars
    from rich.console import Console

    bar = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=None),
        bars.DownloadColumn(binary_units=True),
        bars.TransferSpeedColumn(),
        bars.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    verb = "sending" if progress.upload else "fetching"
    bar.add_task(f"{verb} {output.visible(progress.name)[:20]}", total=progress.total)
    bar.start()
    return bar
