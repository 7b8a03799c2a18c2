"""What the chat screen and the welcome screen have in common."""

from typing import TypeVar

from textual.app import App

Result = TypeVar("Result")


class Frame(App[Result]):
    CSS_PATH = "chat.tcss"
    ENABLE_COMMAND_PALETTE = False
    TITLE = "ecmsg"

    def __init__(self) -> None:
        # Only with `ansi_color` does NO_COLOR drop the colours, instead of making them all black.
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"  # The terminal's own colours, be it dark or light.

    def run_or_raise(self) -> Result | None:
        result = self.run()
        if self._exception:
            raise self._exception
        return result

    def _fatal_error(self) -> None:
        """Textual's own report prints every local variable, and so messages and keys."""
        self._close_messages_no_wait()
