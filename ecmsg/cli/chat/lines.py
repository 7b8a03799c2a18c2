"""The lines of text above and below the transcript."""

from rich.text import Text
from textual.widgets import Static

from ecmsg.cli.chat import rows, wording
from ecmsg.errors import EcmsgError


class Line(Static):
    """Drawn again only when its text changes."""

    def __init__(self, name: str) -> None:
        super().__init__(id=name)
        self._written: Text | None = None

    def write(self, text: Text) -> None:
        if text != self._written:
            self._written = text
            self.update(text)
            self.set_class(not text, "empty")


class StatusLine(Line):
    """Says how the user's last step went, or else what stands in their way."""

    def __init__(self) -> None:
        super().__init__("status")
        self._said = self._standing = Text()

    def say(self, text: str, style: str = "green") -> None:
        self._said = rows.safe(text, style)
        self.write(self._said or self._standing)

    def report(self, error: EcmsgError) -> None:
        self.say(wording.error_text(error), "bold red")

    def clear(self) -> None:
        self.say("")

    def advise(self, advice: str) -> None:
        """Set what is shown whenever nothing has been said."""
        self._standing = rows.safe(advice, "yellow")
        self.write(self._said or self._standing)
