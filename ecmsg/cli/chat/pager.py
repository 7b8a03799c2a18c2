"""A command's longer answer, shown in the transcript's place while the input line stays free."""

from collections.abc import Sequence
from itertools import zip_longest

from rich.text import Text

from ecmsg.cli.chat import rows
from ecmsg.cli.chat.canvas import WHEEL_ROWS, Canvas
from ecmsg.cli.chat.command_types import Sheet

_MAX_LINE = 20_000
_MAX_LINES = 5_000
_MIN_WIDTH_BESIDE_CODE = 32
# Fixed, since a scanner needs dark modules on light in a terminal of either kind.
_QR_STYLE = "#ffffff on #000000"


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
        code = [Text(line, _QR_STYLE) for line in sheet.qr_code]
        beside = self.size.width - (code[0].cell_len + 2 if code else 0)
        if not code or beside < _MIN_WIDTH_BESIDE_CODE:
            return _wrapped(sheet.lines, self.size.width) + code
        pairs = zip_longest(_wrapped(sheet.lines, beside), code, fillvalue=Text())
        return [Text.assemble(row, " " * (beside + 2 - row.cell_len), part) for row, part in pairs]


def _wrapped(lines: Sequence[str], width: int) -> list[Text]:
    """A line's later rows are indented further, so that none can pass for a line of its own."""
    found = []
    for line in lines[:_MAX_LINES]:
        words = line.lstrip(" ")
        indent = min(len(line) - len(words), width // 3)
        first, *rest = rows.wrap(rows.safe(words[:_MAX_LINE]), width - indent - 2)
        found.append(Text.assemble(" " * indent, first))
        found += [Text.assemble(" " * (indent + 2), row) for row in rest]
    if len(lines) > _MAX_LINES:
        found.append(Text(f"… and {len(lines) - _MAX_LINES:,} more lines", "dim"))
    return found
