"""The screen's lowest line, and its help: what the keys do just now."""

from rich.text import Text

from ecmsg.cli.chat import commands, folding, picking, rows, wording
from ecmsg.cli.chat.command_types import Sheet
from ecmsg.cli.chat.composer import Composer
from ecmsg.cli.chat.transcript import Transcript

_TO_A_MENTION = "F3: next mention"
_KEYS = {
    "Enter": "Send",
    "Ctrl+J": "New line",
    "F4": "Go on with the line in $EDITOR",
    "Tab": "Complete a command, an @name or a path",
    "Up, Down": "Earlier input",
    "PageUp, PageDown": "Scroll",
    "Shift+Up, Shift+Down": "Pick a message. The hint line then shows its keys",
    folding.KEY: "Open or fold the picked or lowest long message",
    "Ctrl+O": "Send the file whose path is in the line",
    "Ctrl+N, Ctrl+P": "Next and previous conversation",
    "Ctrl+G": "Go to unread mail",
    "F3": "Go to the next unread mention, or list them all",
    "F2": "Go to another account of this home",
    "Esc": "Back to where you were, then to the latest message",
    "Ctrl+C": "Copy what is selected or picked, clear, or leave",
    "Ctrl+Q": "Leave",
}


def help_sheet() -> Sheet:
    keys = [f"{key:<25}{meaning}" for key, meaning in _KEYS.items()]
    return Sheet("Help", [*keys, "", *commands.help_lines()])


def for_input(composer: Composer) -> Text | None:
    """What Tab would offer, or how the command that is being typed goes on."""
    (choices, chosen), word = composer.choices, composer.text.partition(" ")[0]
    if len(choices) == 1 and choices[0].startswith("/"):
        word = choices[0].strip()
    elif choices:
        first = max(0, chosen - 2)  # So that the chosen one is never cut off.
        return Text("  ").join(
            rows.safe(choice.strip(), "reverse" if index == chosen else "dim")
            for index, choice in enumerate(choices[first : first + 30], first)
        )
    command = commands.COMMANDS.get(word)
    return Text(f"{command.usage}  {command.summary}", "dim") if command else None


def for_picked(transcript: Transcript, me: str, width: int) -> Text | None:
    """List the picked message's keys. What a narrow screen leaves out is at the end."""
    if transcript.picked is None:
        return None
    keys = {"Enter": "go there"} if transcript.listed else {}
    keys |= picking.keys(transcript.picked, me) | {"Esc": "back"}
    parts = [Text.assemble((key, "bold not dim"), f" {word}") for key, word in keys.items()]
    while (hint := Text("  ", "dim").join(parts)).cell_len > width and len(parts) > 1:
        parts.pop()
    return hint


def for_transcript(transcript: Transcript, unread: int, mentions: int) -> Text | None:
    fold = [f"{folding.KEY}: fold"] * transcript.has_opened_in_view
    if transcript.listed:
        choosing = ["Shift+Up: pick one", "Enter: go there"] * bool(transcript.owners)
        return _joined(*fold, *choosing, "Esc: back")
    if not transcript.following:
        count = [f"{unread:,} unread"] * bool(unread)
        mention = [_TO_A_MENTION] * bool(mentions)
        return _joined(*count, *fold, *mention, "PageDown: newer", "Esc: latest")
    return None


def at_rest(transcript: Transcript, unread: int, mentions: int, reminding: bool) -> Text:
    if any(m.status == "failed" and not m.deleted for m in transcript.owners[-3:]):
        return _joined("/retry sends failed messages again", "/help")
    if unread > 0:
        mention = [_TO_A_MENTION] * bool(mentions)
        return _joined(f"{unread:,} unread", "Ctrl+G: go there", *mention, "/help")
    if reminding:
        return _joined("/help", wording.RECOVERY_REMINDER)
    return _joined("/help", "Shift+Up: pick a message", "Ctrl+N: next chat", "Ctrl+Q: leave")


def _joined(*parts: str) -> Text:
    return Text(" · ".join(parts), "dim")
