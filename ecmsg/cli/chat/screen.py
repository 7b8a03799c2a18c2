"""The chat screen: it lays out the parts, hands each key to one, and keeps them fresh."""

import re
import time

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.widgets import Static

from ecmsg.cli.chat import completion, editor, hints, message_commands, overview, rows, wording
from ecmsg.cli.chat.accounts import OtherAccount
from ecmsg.cli.chat.alerts import Alerts
from ecmsg.cli.chat.attention import Attention
from ecmsg.cli.chat.command_types import Sheet, Switch
from ecmsg.cli.chat.composer import Composer
from ecmsg.cli.chat.drafts import Drafts
from ecmsg.cli.chat.entering import Entering, is_about_a_message
from ecmsg.cli.chat.frame import Frame
from ecmsg.cli.chat.lines import Line, StatusLine
from ecmsg.cli.chat.live import POLL_SECONDS, Live
from ecmsg.cli.chat.overview import Overview
from ecmsg.cli.chat.pager import Pager
from ecmsg.cli.chat.shortcuts import Shortcuts
from ecmsg.cli.chat.sidebar import Sidebar
from ecmsg.cli.chat.transcript import Transcript
from ecmsg.client import Conversation, Message
from ecmsg.errors import EcmsgError

# Timers run out and transfers stall without anything being reported.
_REFRESH_SECONDS = 1
_REST = 12
_REMINDER_SECONDS = 30
_SIDEBAR_NEEDS_COLUMNS = 64
_NONE_OPEN = "/open NAME starts a conversation, and /users shows who is on the relay."


class ChatScreen(Frame[Switch]):
    """It ends with the account to go on with, or with None when the user leaves."""

    AUTO_FOCUS = "Composer"
    BINDINGS = [
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
        Binding("shift+up", "pick(-1)", priority=True),
        Binding("shift+down", "pick(1)", priority=True),
        Binding("ctrl+p", "neighbour(-1)"),
        Binding("ctrl+n", "neighbour(1)"),
        Binding("ctrl+g", "go_to_unread"),
        Binding("ctrl+r", "toggle_fold"),
        Binding("ctrl+o", "send_dropped"),
        Binding("escape", "step_back"),
        Binding("f1", "help"),
        Binding("f2", "next_account"),
        Binding("f3", "next_mention"),
        Binding("f4", "edit_draft"),
    ]

    def __init__(
        self,
        live: Live,
        conversation: str | None = None,
        drafts: dict[str | None, str] | None = None,
    ) -> None:
        super().__init__()
        self.live = live
        self.overview = Overview.of(live.account)
        self.conversation = conversation or next(iter(self.overview.conversations), None)
        self._entering = Entering(self)
        self._shortcuts = Shortcuts(self, self._entering)
        self.transcript = Transcript(live, self._shortcuts.open)
        self.pager = Pager()
        self.sidebar = Sidebar(self.switch_to, self.go_to_account)
        self.composer = Composer(self._enter, self._complete, self._shortcut)
        self.drafts = Drafts(self.composer, {} if drafts is None else drafts, self.conversation)
        self.status = StatusLine()
        self._alerts = Alerts(live, lambda text: self._driver.write(text) if self._driver else None)
        self._attention = Attention(live, self.transcript, self._alerts)
        self._rest_until = 0.0
        self._remind_until = time.monotonic() + _REMINDER_SECONDS
        self._lines = {name: Line(name) for name in ("title", "state", "alarm", "hint")}
        self._seen: object = None
        self._alarmed: set[str] = set()
        self._pins = 0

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
            yield self.status
            with Horizontal(id="input"):
                yield Static("> ", id="prompt")
                yield self.composer
            yield self._lines["hint"]

    def on_mount(self) -> None:
        self.drafts.bring_out()
        self.switch_to(self.conversation)
        self.set_interval(POLL_SECONDS, self._poll)

    def on_text_area_changed(self) -> None:
        self._lines["hint"].write(self._hint())

    def _complete(self, line: str) -> completion.Completion:
        return completion.complete(self.live.account, self.conversation, line)

    # Keeping it fresh

    def _poll(self) -> None:
        if self._entering.show_results():
            self._seen, self._rest_until = None, 0
        transcript, began = self.transcript, time.monotonic()
        if began < self._rest_until:
            return
        state = (
            *(self.live.news.count, began // _REFRESH_SECONDS),
            *(self.live.account.revision(), self.app_focus, transcript.picked),
            *(transcript.size, transcript.owners[:1], transcript.following, self.pager.has_more),
        )
        if state != self._seen and self.is_running:
            self._seen = state
            self._reload()
            # However fast mail comes, most of the time is left for typing.
            self._rest_until = began + min(_REST * (time.monotonic() - began), _REFRESH_SECONDS)

    def _reload(self) -> None:
        account, before, transcript = self.live.account, self.overview, self.transcript
        self.overview = Overview.of(account)
        if self.pager.sheet and any(map(self._has_changed, self.pager.sheet.about)):
            self.show_sheet(None)
        if self._follow_renaming(before):
            return
        watched = self.app_focus and transcript.display and not self.live.hung_up
        in_view = transcript.conversation if watched and transcript.following else None
        self._attention.announce(before, self.overview, in_view)
        self._attention.announce_other_accounts()
        transcript.members = self.overview.others(self.conversation, account.name)
        transcript.reload()
        self._pins = self._count_pins()
        # A timer starts when its message is read, so nothing counts that nobody is looking at.
        if watched:
            self._attention.mark_read(self.overview)
        if self.live.news.warnings:
            self.status.say(self.live.news.warnings.popleft(), rows.ALARM)
        if set(self.overview.changed_keys) - self._alarmed:
            self.bell()
        self._alarmed = set(self.overview.changed_keys)
        self._draw()
        if not (
            self.conversation or before.conversations or self.composer.text or self.pager.sheet
        ):
            self.action_neighbour(0)  # The very first mail opens by itself.

    def _count_pins(self) -> int:
        if self.conversation is None:
            return 0
        limit = overview.MOST_PINS_COUNTED
        return len(self.live.account.history(self.conversation, pinned=True, limit=limit))

    def _has_changed(self, shown: Message) -> bool:
        now = self.live.message(shown.cursor)
        return now is None or (now.text, now.name, now.quote) != (
            shown.text,
            shown.name,
            shown.quote,
        )

    def _follow_renaming(self, before: Overview) -> bool:
        """Another device, or a command, may have renamed the open group."""
        old, groups = before.groups.get(self.conversation or ""), self.overview.groups
        if old is None or self.conversation in groups:
            return False
        renamed = next((name for name, group in groups.items() if group.id == old.id), None)
        self.drafts.rename(renamed)
        self.switch_to(renamed)
        return True

    def _draw(self) -> None:
        news, changed, me = self.live.news, self.overview.changed_keys, self.live.account.name
        self.sidebar.display = self.size.width >= _SIDEBAR_NEEDS_COLUMNS and not self.pager.sheet
        others = list(map(overview.describe_other, self.live.accounts.others))
        elsewhere = sum(int(count) for _, count in others if count.isdigit())
        self.sidebar.show(
            self.overview.listed(self.conversation), self.conversation, changed, others
        )
        self._alerts.show_unread(self.overview.calling + elsewhere)
        self._lines["title"].write(self._title())
        if (placeholder := Content(self._placeholder())) != self.composer.placeholder:
            self.composer.placeholder = placeholder
        state = overview.connection_label(self.live.account.handle, news)
        count = f"{elsewhere} elsewhere (F2)  " if elsewhere else ""
        self._lines["state"].write(Text.assemble((count, "bright_blue"), state))
        # The open conversation's alarm comes first, should there be more than fit.
        changed.sort(key=lambda name: name != self.conversation)
        self._lines["alarm"].write(
            Text("\n").join(rows.safe(wording.key_alarm(n)) for n in changed)
        )
        standing = self.overview.advice(self.conversation, me)
        self.status.advise(wording.outage_text(news.outage) if news.outage else standing)
        self._lines["hint"].write(self._hint())

    def _title(self) -> Text:
        if self.pager.sheet:
            return rows.safe(self.pager.sheet.title, "bold")
        if self.transcript.listed:
            return rows.safe(self.transcript.listed.title, "bold")
        if self.conversation:
            return self.overview.title(self.conversation, self._pins)
        return Text("ecmsg", "bold")

    def _placeholder(self) -> str:
        """What the empty input line says."""
        if self.conversation is None:
            return "/open NAME"
        return self.overview.why_closed(self.conversation) or f"Write to {self.conversation}"

    def _hint(self) -> Text:
        news, me = self.live.news, self.live.account.name
        if self._dropped():
            return Text("That is a file. Ctrl+O sends it", "bold")
        if hint := hints.for_input(self.composer):
            return hint
        if self.pager.sheet:
            return Text("PageDown: more · Esc: back" if self.pager.has_more else "Esc: back", "dim")
        if not self.composer.text and (
            hint := hints.for_picked(self.transcript, me, self.size.width - 2)
        ):
            return hint
        mentions = self.overview.mentions
        here = self.overview.unread(self.conversation).get(self.conversation or "", 0)
        unread = self.overview.calling - len(self._attention.marking)
        reminding = time.monotonic() < self._remind_until and self.live.account.needs_way_back()
        return (
            hints.for_transcript(self.transcript, here, mentions)
            or overview.transfers_line(news)
            or Text(
                "Waiting for the relay…" if self._entering.unfinished and not news.online else "",
                "dim",
            )
            or hints.at_rest(self.transcript, unread, mentions, reminding)
        )

    # Moving about

    def switch_to(self, conversation: str | None, at: Message | None = None) -> None:
        if self._is_writing_about_pick():
            self.drafts.picks[self.conversation] = self.transcript.picked
        self.conversation = conversation
        self.drafts.switch_to(conversation)
        self.transcript.placeholder = "No messages yet." if conversation else _NONE_OPEN
        picked = self.drafts.picks.pop(conversation, None)
        self.transcript.show(conversation, at or picked)
        self.transcript.picked = picked or self.transcript.picked
        self.status.clear()
        self.show_sheet(None)
        self._reload()
        if conversation:
            self._entering.look_up(conversation)

    def _is_writing_about_pick(self) -> bool:
        """Without its pick, such a line would go on to mean another message."""
        return bool(self.transcript.picked) and is_about_a_message(self.composer.text)

    def show_sheet(self, sheet: Sheet | None) -> None:
        if sheet and not self.pager.sheet:
            self.transcript.hold()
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
        def rank(each: Conversation) -> tuple[bool, ...]:
            return each.name == self.conversation, not each.mentions, each.muted

        if unread := [each for each in self.overview.conversations.values() if each.unread]:
            self.switch_to(min(unread, key=rank).name)

    def action_next_mention(self) -> None:
        if mention := self._attention.next_mention(self.overview):
            self.switch_to(mention.conversation, mention)
        else:
            self._entering.enter("/mentions")
            self.status.say("No mention is unread.")

    def action_toggle_fold(self) -> None:
        if not self.pager.sheet and not self.transcript.toggle_fold():
            self.status.say("No long message is in view.", "dim")
        self._draw()

    def action_next_account(self) -> None:
        """Go to an account with unread mail, or else to the next in turn. Locked ones come last."""
        mine = self.live.account.handle

        def rank(other: OtherAccount) -> tuple[object, ...]:
            is_quiet = not overview.calling(other.conversations())
            return is_quiet, other.account is None, other.handle < mine, other.handle

        if others := self.live.accounts.others:
            self.go_to_account(min(others, key=rank).handle)

    def go_to_account(self, handle: str) -> None:
        if self._is_writing_about_pick() or self.drafts.picks:
            where = next(iter(self.drafts.picks), self.conversation)
            self.status.say(f"First enter or clear your line about a message in {where}.")
            return
        self.drafts.put_away()
        self.exit(Switch(handle))

    def action_step_back(self) -> None:
        self.status.clear()
        if self.pager.sheet:
            self.show_sheet(None)
        else:
            if self._is_writing_about_pick():
                self.composer.clear()
            if self.transcript.listed:
                self.transcript.close_listing()
            else:
                self.transcript.follow()
        self._reload()

    def action_help(self) -> None:
        self.show_sheet(hints.help_sheet())
        self._draw()

    # The input line

    def _enter(self, line: str) -> None:
        if line.strip():
            self._entering.enter(line)
        elif self.transcript.listed and (picked := self.transcript.picked):
            self.switch_to(picked.conversation, picked)
            self.transcript.picked = picked
        else:
            self.status.clear()
        self._reload()

    def _shortcut(self, key: str) -> bool:
        if self.pager.sheet or self.screen.get_selected_text() or not self._shortcuts.take(key):
            return False
        self._draw()
        return True

    def copy_to_clipboard(self, text: str) -> None:
        super().copy_to_clipboard(text)
        self._alerts.copy_past_tmux(text)

    def _dropped(self) -> bool:
        """Whether the line is a path, as a terminal writes it when a file is dropped."""
        line = self.composer.line.strip()
        if not (self.conversation and re.match(r"""['"]?(file://|~?/[^/\s]*/|[A-Z]:\\)""", line)):
            return False
        return bool(message_commands.paths_in(line)[0])

    def action_send_dropped(self) -> None:
        if self._dropped():
            self.composer.put(f"/file {self.composer.line.strip()}")
            self.composer.action_enter()

    def action_edit_draft(self) -> None:
        """Hand the terminal to the user's editor. What they save goes into the line, unsent."""
        # Textual takes the terminal back only if the block ends without an exception.
        with self.suspend():
            try:
                if (text := editor.written(self.composer.line)) is not None:
                    self.composer.put(text)
            except EcmsgError as error:
                self.status.report(error)
        self._draw()
