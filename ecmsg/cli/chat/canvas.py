"""A widget that shows ready-made rows, from which the mouse can select text."""

from rich.text import Text
from textual.selection import Selection
from textual.strip import Strip
from textual.widget import Widget

WHEEL_ROWS = 3


class Canvas(Widget):
    def __init__(self) -> None:
        super().__init__()
        self.rows: list[Text] = []

    def paint(self, rows: list[Text]) -> None:
        if rows != self.rows:
            self.rows = rows
            self.refresh()

    def render_line(self, y: int) -> Strip:
        row = self.rows[y].copy() if y < len(self.rows) else Text()
        if self.text_selection and (span := self.text_selection.get_span(y)):
            row.stylize("reverse", span[0], None if span[1] < 0 else span[1])
        segments = Text.assemble(row, end="").render(self.app.console)
        strip = Strip(segments).adjust_cell_length(self.size.width)
        return strip.apply_style(self.rich_style).apply_offsets(0, y)

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        # The space keeps empty rows, which may be where the selection starts.
        padded = [row.plain or " " for row in self.rows] + [" "] * self.size.height
        return selection.extract("\n".join(padded)).rstrip(), "\n"
