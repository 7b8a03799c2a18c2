"""The chat screen: it lays out the parts, keeps them fresh, and carries out what is entered."""

import time
from collections import deque
from collections.abc import Callable
from functools import partial

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.widgets import Static

from ecmsg.cli.chat import commands, completion, overview, rows, wording
from ecmsg.cli.chat.composer import Composer
from ecmsg.cli.chat.frame import Frame
from ecmsg.cli.chat.live import POLL_SECONDS, Live
from ecmsg.cli.chat.overview import Overview
from ecmsg.cli.chat.pager import Pager
from ecmsg.cli.chat.requests import Open, Place, Queued, Reply, Say, Search, Sheet
from ecmsg.cli.chat.sidebar import Sidebar
from ecmsg.cli.chat.transcript import Transcript
from ecmsg.errors import EcmsgError

# Timers run out and transfers stall without anything being reported.
_REFRESH_SECONDS = 1
_SIDEBAR_NEEDS_COLUMNS = 64
_KEYS = {
    "Enter": "Send",
    "Ctrl+J": "New line",
    "Tab": "Complete a command, a name or a path",
    "Up, Down": "Earlier input",
    "PageUp, PageDown": "Scroll",
    "Shift+Up, Shift+Down": "Pick a message, for /explain and the like",
    "Ctrl+N, Ctrl+P": "Next and previous conversation",
    "Ctrl+G": "Go to unread mail",
    "Esc": "Back, and to the latest message",
    "Ctrl+C": "Copy a selection, clear the line, or leave",
    "Ctrl+Q": "Leave",
}
_NONE_OPEN = "/open NAME starts a conversation, and /users shows who is on the relay."


class ChatScreen(Frame[None]):
    AUTO_FOCUS = "Composer"
    BINDINGS = [
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
        Binding("shift+up", "pick(-1)", priority=True),
        Binding("shift+down", "pick(1)", priority=True),
        Binding("ctrl+p", "neighbour(-1)"),
        Binding("ctrl+n", "neighbour(1)"),
        Binding("ctrl+g", "go_to_unread"),
        Binding("escape", "step_back"),
        Binding("f1", "help"),
    ]

    def __init__(self, live: Live, conversation: str | None = None) -> None:
        super().__init__()
        self.live = live
        self.overview = Overview.of(live.account)
        self.conversation = conversation or next(iter(self.overview.conversations), None)
        self.transcript = Transcript(live)
        self.pager = Pager()
        self.sidebar = Sidebar(self.switch_to)
        self.composer = Composer(self._enter, partial(completion.complete, live.account))
        self._lines = {name: Static(id=name) for name in ("title", "state", "alarm", "say", "hint")}
        self._written: dict[str, Text] = {}
        self._drafts: dict[str | None, str] = {}
        self._said = Text()
        self._unfinished = 0
        # What worker threads hand back, to be run on the screen's own.
        self._results: deque[Callable[[], None]] = deque()
        self._seen: object = None
        self._alarmed: set[str] = set()

    def compose(self) -> ComposeResult:
        with Horizontal(id="top"):
            yield self._lines["title"]
            yield self._lines["state"]
        yield self._lines["alarm"]
        with Horizontal(id="middle"):
            yield self.sidebar
            yield self.transcript
            yield self.pager
        with Vertical(id="bottom"):
            yield self._lines["say"]
            with Horizontal(id="input"):
                yield Static("> ", id="prompt")
                yield self.composer
            yield self._lines["hint"]

    def on_mount(self) -> None:
        self.switch_to(self.conversation)
        self.set_interval(POLL_SECONDS, self._poll)

    def on_text_area_changed(self) -> None:
        self._write("hint", self._hint())

    # Keeping it fresh

    def _poll(self) -> None:
        while self._results:
            self._results.popleft()()
            self._seen = None
        transcript, news = self.transcript, self.live.news
        # A search reads the whole store, which is too much to repeat for a progress bar.
        restless = not (transcript.search and news.online)
        state = (
            restless and (news.count, time.monotonic() // _REFRESH_SECONDS),
            *(self.live.account.revision(), self.app_focus, transcript.picked),
            *(transcript.size, transcript.owners[:1], transcript.following, self.pager.has_more),
        )
        if state != self._seen and self.is_running:
            self._seen = state
            self._reload()

    def _reload(self) -> None:
        account, before = self.live.account, self.overview
        if self.pager.sheet and not all(
            account.history(after=message.cursor - 1, before=message.cursor + 1)
            for message in self.pager.sheet.about
        ):
            self._show_sheet(None)
        self.transcript.reload()
        # A timer starts when its message is read, so nothing counts that nobody is looking at.
        if self.app_focus and self.transcript.display:
            in_view = {message.cursor: message for message in self.transcript.owners}
            account.mark_read(m for m in in_view.values() if not self.live.will_download(m))
        self.overview = Overview.of(account)
        if self.live.news.warnings:
            self._said = rows.safe(self.live.news.warnings.popleft(), rows.ALARM)
        changed = self.overview.changed_keys
        unread = sum(self.overview.unread(None).values()) > sum(before.unread(None).values())
        if set(changed) - self._alarmed or (unread and self.live.preferences.bell):
            self.bell()
        self._alarmed = set(changed)
        self._draw()
        if not (
            self.conversation or before.conversations or self.composer.text or self.pager.sheet
        ):
            self.action_neighbour(0)  # The very first mail opens by itself.

    def _draw(self) -> None:
        news, changed = self.live.news, self.overview.changed_keys
        self.sidebar.display = self.size.width >= _SIDEBAR_NEEDS_COLUMNS and not self.pager.sheet
        self.sidebar.show(self.overview.unread(self.conversation), self.conversation, changed)
        self._write("title", self._title())
        self._write("state", overview.connection_label(self.live.account.name, news))
        # The open conversation's alarm comes first, should there be more than fit.
        changed.sort(key=lambda name: name != self.conversation)
        self._write("alarm", Text("\n").join(rows.safe(wording.key_alarm(n)) for n in changed))
        outage = wording.outage_text(news.outage) if news.outage else ""
        self._write("say", self._said or rows.safe(outage, "yellow"))
        self._write("hint", self._hint())

    def _write(self, line: str, text: Text) -> None:
        if self._written.get(line) != text:
            self._written[line] = text
            self._lines[line].update(text)
            self._lines[line].set_class(not text, "empty")

    def _title(self) -> Text:
        if self.pager.sheet:
            return rows.safe(self.pager.sheet.title, "bold")
        if self.transcript.search:
            return rows.safe(f"Search: {self.transcript.search}", "bold")
        return (
            self.overview.title(self.conversation) if self.conversation else Text("ecmsg", "bold")
        )

    def _hint(self) -> Text:
        choices, chosen = self.composer.choices
        word = self.composer.text.partition(" ")[0]
        if len(choices) == 1 and choices[0].startswith("/"):
            word = choices[0].strip()
        elif choices:
            return overview.choices_line(choices, chosen)
        if command := commands.COMMANDS.get(word):
            return Text(f"{command.usage}  {command.summary}", "dim")
        unread = self.overview.unread(self.conversation)
        here = unread.pop(self.conversation or "", 0)
        if self.pager.sheet:
            hint = "PageDown: more · Esc: back" if self.pager.has_more else "Esc: back"
        elif self.transcript.search:
            hint = "Shift+Up: pick a result · Enter: go there · Esc: back"
        elif self.transcript.picked:
            hint = "/explain, /info, /retry, /cancel and /fetch act on this message · Esc: back"
        elif not self.transcript.following:
            hint = f"{f'{here} unread · ' if here else ''}PageDown: newer · Esc: latest"
        elif transfers := overview.transfers_line(self.live.news):
            return transfers
        elif self._unfinished and not self.live.news.online:
            hint = "Waiting for the relay…"
        elif count := here + sum(unread.values()):
            hint = f"{count:,} unread · Ctrl+G: go there · /help"
        else:
            hint = "/help · Tab: complete · Ctrl+N: next chat · PageUp: scroll · Ctrl+Q: leave"
        return Text(hint, "dim")

    # Moving about

    def switch_to(self, conversation: str | None) -> None:
        previous, self.conversation = self.conversation, conversation
        if conversation != previous:
            self._drafts[previous] = self.composer.text
            self.composer.put(self._drafts.pop(conversation, ""))
        self.composer.placeholder = Content(
            f"Write to {conversation}" if conversation else "/open NAME"
        )
        self.transcript.placeholder = "No messages yet." if conversation else _NONE_OPEN
        self.transcript.show(conversation)
        self._said = Text()
        self._show_sheet(None)
        self._reload()
        if conversation:
            self.live.lookups.put(partial(self._look_up, conversation))

    def _look_up(self, name: str) -> None:
        """On a worker thread. Any other trouble shows as the connection's state."""
        try:
            if name == self.conversation:
                self.live.look_up(name)
        except EcmsgError as error:
            if error.code == "unknown_recipient":
                self._results.append(partial(self._turn_back, name, error))

    def _turn_back(self, name: str, error: EcmsgError) -> None:
        # Whatever is being written was meant for `name`, and must not land in another chat.
        if self.conversation == name and not self.composer.text and not self.transcript.owners:
            self.switch_to(None)
            self.composer.put(f"/open {name}")
        self._said = rows.safe(wording.error_text(error), "bold red")

    def _show_sheet(self, sheet: Sheet | None) -> None:
        self.pager.show(sheet)
        self.transcript.display = sheet is None

    def action_page(self, direction: int) -> None:
        view = self.pager if self.pager.sheet else self.transcript
        view.scroll_rows(direction * max(1, view.size.height - 2))

    def action_pick(self, step: int) -> None:
        self.transcript.pick(step)
        self._draw()

    def action_neighbour(self, step: int) -> None:
        if names := list(self.overview.unread(self.conversation)):
            position = names.index(self.conversation) + step if self.conversation else 0
            self.switch_to(names[position % len(names)])

    def action_go_to_unread(self) -> None:
        if names := [name for name, count in self.overview.unread(None).items() if count]:
            self.switch_to(min(names, key=lambda name: name == self.conversation))

    def action_step_back(self) -> None:
        self._said = Text()
        if self.pager.sheet:
            self._show_sheet(None)
        elif self.transcript.search:
            self.switch_to(self.conversation)
        else:
            self.transcript.follow()
        self._draw()

    def action_help(self) -> None:
        keys = [f"{key:<25}{meaning}" for key, meaning in _KEYS.items()]
        self._show_sheet(Sheet("Help", [*keys, "", *commands.help_lines()]))
        self._draw()

    # Carrying out a line

    def _enter(self, line: str) -> None:
        picked, self._said = self.transcript.picked, Text()
        if not line.strip():
            if self.transcript.search and picked:
                self.switch_to(picked.conversation)
                self.transcript.jump_to(picked)
                self._reload()
            return
        # The history would keep a message after it has disappeared.
        if line.startswith("/") or not self.overview.timer(self.conversation):
            self.composer.remember(line)
        place = Place(self.live, self.conversation, picked)
        try:
            entry = commands.parse(line)
            if entry.command.instant:
                self._answer(place, entry.run(place))
            else:
                self._unfinished += 1
                self.live.typed.put(partial(self._carry_out, entry, place, line))
        except EcmsgError as error:
            self._refuse(place, line, error)
        self._reload()

    def _carry_out(self, entry: commands.Entry, place: Place, line: str) -> None:
        """On a worker thread."""
        try:
            self._results.append(partial(self._answer, place, entry.run(place)))
        except EcmsgError as error:
            self._results.append(partial(self._refuse, place, line, error))
        self._results.append(self._finish)

    def _finish(self) -> None:
        self._unfinished -= 1

    def _answer(self, place: Place, reply: Reply) -> None:
        match reply:
            case Say(text):
                self._show_sheet(None)
                self._said = rows.safe(text, "green")
            case Sheet():
                self._show_sheet(reply)
            case Queued() if place.conversation == self.conversation:
                self._show_sheet(None)
                if self.transcript.search:
                    self.transcript.show(self.conversation)
                self.transcript.follow()
            case Open(conversation):
                self.switch_to(conversation)
            case Search(text):
                self._show_sheet(None)
                self.transcript.placeholder = "No message holds that."
                self.transcript.show(None, search=text)
            case "help":
                self.action_help()
            case "quit":
                self.exit()

    def _refuse(self, place: Place, line: str, error: EcmsgError) -> None:
        """The line goes back where it was written, before anything written since."""
        self._said = rows.safe(wording.error_text(error), "bold red")
        if place.conversation == self.conversation:
            self.composer.put("\n".join(filter(None, (line, self.composer.text))))
        else:
            draft = self._drafts.get(place.conversation)
            self._drafts[place.conversation] = "\n".join(filter(None, (line, draft)))
