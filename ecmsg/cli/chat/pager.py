"""A command's longer answer, shown in the transcript's place while the input line stays free."""

from rich.text import Text

from ecmsg.cli.chat import rows
from ecmsg.cli.chat.canvas import WHEEL_ROWS, Canvas
from ecmsg.cli.chat.requests import Sheet

_MAX_LINE = 20_000
_MAX_LINES = 5_000


class Pager(Canvas):
    def __init__(self) -> None:
        super().__init__()
        self.sheet: Sheet | None = None
        self._all_rows: list[Text] = []
        self._top = 0

    @property
    def has_more(self) -> bool:
        return self._top + self.size.height < len(self._all_rows)

    def show(self, sheet: Sheet | None) -> None:
        self.sheet, self._top = sheet, 0
        self.display = sheet is not None
        self.on_resize()

    def scroll_rows(self, down: int) -> None:
        self._top = max(0, min(self._top + down, len(self._all_rows) - self.size.height))
        self.paint(self._all_rows[self._top : self._top + self.size.height])

    def on_resize(self) -> None:
        self._all_rows = self._lay_out(self.sheet) if self.sheet and self.size.width else []
        self.scroll_rows(0)

    def on_mouse_scroll_up(self) -> None:
        self.scroll_rows(-WHEEL_ROWS)

    def on_mouse_scroll_down(self) -> None:
        self.scroll_rows(WHEEL_ROWS)

    def _lay_out(self, sheet: Sheet) -> list[Text]:
        laid_out = []
        for line in sheet.lines[:_MAX_LINES]:
            # Wrapped rows keep their line's indent, so that none can pass for a line of ours.
            words = line[:_MAX_LINE].lstrip(" ")
            indent = min(len(line) - len(line.lstrip(" ")), self.size.width // 3)
            first, *rest = rows.wrap(rows.safe(words), self.size.width - indent - 2)
            laid_out.append(Text.assemble(" " * indent, first))
            laid_out += [Text.assemble(" " * (indent + 2), row) for row in rest]
        return laid_out + [Text(line, "#ffffff on #000000") for line in sheet.qr_code]
