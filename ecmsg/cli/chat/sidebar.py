"""The list of conversations, with their unread counts."""

from collections.abc import Callable, Collection

from rich.text import Text
from textual import events

from ecmsg.cli.chat import rows
from ecmsg.cli.chat.canvas import Canvas
from ecmsg.client import Conversation


class Sidebar(Canvas):
    ALLOW_SELECT = False

    def __init__(self, choose: Callable[[str], None]) -> None:
        super().__init__()
        self._choose = choose
        self._names: list[str] = []

    def show(
        self, listed: dict[str, Conversation], current: str | None, changed: Collection[str]
    ) -> None:
        names, height = list(listed), self.size.height
        position = names.index(current) if current in names else 0
        top = max(0, min(position - height // 2, len(names) - height))
        self._names = names[top : top + height]
        self.paint([self._row(listed[n], n == current, n in changed) for n in self._names])

    def on_click(self, event: events.Click) -> None:
        if event.y < len(self._names):
            self._choose(self._names[event.y])

    def _row(self, conversation: Conversation, current: bool, changed: bool) -> Text:
        unread, mentioned = conversation.unread, bool(conversation.mentions)
        count = f" {'@' * mentioned}{unread if unread < 1000 else '999+'} " if unread else " "
        quiet = conversation.muted and not mentioned
        row = rows.safe(f"{'!' if changed else ' '}{conversation.name}")
        row.truncate(max(1, self.size.width - len(count)), overflow="ellipsis", pad=True)
        row.append(count, "" if current or quiet else "red" if mentioned else "bright_blue")
        row.stylize("bold red" if changed else "dim" if quiet else "bold" if unread else "")
        row.stylize("reverse not dim" if current else "")
        return row
