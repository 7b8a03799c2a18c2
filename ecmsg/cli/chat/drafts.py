"""What the user has written and not yet entered, in each conversation."""

from ecmsg.cli.chat.composer import Composer
from ecmsg.client import Message


class Drafts:
    """The open conversation's draft is in the input line, and the others wait in `kept`."""

    def __init__(
        self, composer: Composer, kept: dict[str | None, str], conversation: str | None
    ) -> None:
        self._composer, self._kept, self._open = composer, kept, conversation
        # The message that a waiting draft, such as a /reply, is about.
        self.picks: dict[str | None, Message | None] = {}

    def bring_out(self) -> None:
        self._composer.put(self._kept.pop(self._open, ""))

    def put_away(self) -> None:
        self._kept[self._open] = self._composer.line

    def switch_to(self, conversation: str | None) -> None:
        if conversation != self._open:
            self.put_away()
            self._open = conversation
            self.bring_out()

    def rename(self, conversation: str | None) -> None:
        """Give the open conversation another name, and leave its draft in the line."""
        self._open = conversation

    def give_back(self, conversation: str | None, line: str) -> None:
        """Put a refused line where it was written, before anything written since."""
        if conversation == self._open:
            self._composer.put(_joined(line, self._composer.line))
        else:
            self._kept[conversation] = _joined(line, self._kept.get(conversation, ""))


def _joined(line: str, draft: str) -> str:
    return f"{line}\n{draft}" if draft else line
