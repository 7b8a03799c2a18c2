"""A conversation, or a listing in its place. Only what is in view is read from the store."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from rich.text import Text
from textual import events

from ecmsg.cli.chat import rows, wording
from ecmsg.cli.chat.canvas import WHEEL_ROWS, Canvas
from ecmsg.cli.chat.command_types import Listing
from ecmsg.cli.chat.live import Live
from ecmsg.client import Message
from ecmsg.quantities import local_time


@dataclass(frozen=True, slots=True)
class _Bookmark:
    """Where the user was in a conversation."""

    conversation: str | None
    anchor: tuple[int, int] | None
    picked: Message | None
    first_unread: int | None
    opened: set[int]


@dataclass(frozen=True, slots=True)
class Listed:
    """A listing with only its messages' cursors, so that none outlasts its timer."""

    title: str = field(repr=False)
    words: str = field(repr=False)
    if_none: str
    cursors: list[int]
    back: _Bookmark


class Transcript(Canvas):
    def __init__(self, live: Live, follow_link: Callable[[str], None]) -> None:
        super().__init__()
        self._live, self._follow_link = live, follow_link
        # The open group's other members.
        self.members: Sequence[str] = ()
        self.conversation: str | None = None
        self.listed: Listed | None = None
        self.placeholder = ""
        self.picked: Message | None = None
        # The message of each row in view.
        self.owners: list[Message] = []
        # Those that count as read: in a conversation, each whose end is in view or that fills it.
        self.seen: list[Message] = []
        # The cursors of the long messages that are not folded.
        self._opened: set[int] = set()
        # The lowest message in view and how many of its rows are below, or None to follow the end.
        self._anchor: tuple[int, int] | None = None
        self._first_unread: int | None = None
        self._start_at: int | None = None
        # The message that was the latest when something covered the view, if it followed the end.
        self._left_at: int | None = None
        self._name_width = 0
        self._drawn: dict[int, tuple[rows.Look, list[Text]]] = {}

    @property
    def following(self) -> bool:
        return self._anchor is None

    @property
    def has_opened_in_view(self) -> bool:
        return any(owner.cursor in self._opened for owner in self.owners)

    def show(self, conversation: str | None, at: Message | None = None) -> None:
        """Show a conversation from this message, or else from its first unread one."""
        self._begin(conversation, None)
        self.mark_unread()
        self._start_at = at.cursor if at else self._first_unread

    def show_listing(self, listing: Listing) -> None:
        self.hold()
        back = self.listed.back if self.listed else self._bookmark()
        cursors = [message.cursor for message in listing.messages]
        left_at = self._left_at
        self._begin(None, Listed(listing.title, listing.words, listing.if_none, cursors, back))
        self._left_at = left_at

    def close_listing(self) -> None:
        """Go back to where the user was before it."""
        if self.listed:
            back, left_at = self.listed.back, self._left_at
            self._begin(back.conversation, None)
            self._anchor, self.picked, self._opened = back.anchor, back.picked, back.opened
            self._first_unread, self._left_at = back.first_unread, left_at

    def hold(self) -> None:
        """Keep this place while the view is covered, however much mail comes meanwhile."""
        if self.following and self.owners and not self.listed:
            self._left_at = self.owners[-1].cursor

    def _bookmark(self) -> _Bookmark:
        return _Bookmark(
            self.conversation, self._anchor, self.picked, self._first_unread, self._opened
        )

    def _begin(self, conversation: str | None, listed: Listed | None) -> None:
        self.conversation, self.listed = conversation, listed
        self.picked = self._anchor = self._first_unread = self._start_at = self._left_at = None
        self.owners, self.seen, self._opened = [], [], set()
        self._name_width = len(self._live.account.name)

    def mark_unread(self) -> None:
        """Draw the line where unread mail begins, if there is any."""
        unread = self._live.account.unread(self.conversation, limit=50) if self.conversation else []
        self._first_unread = next((m.cursor for m in unread if not m.about), self._first_unread)

    def unpick(self) -> None:
        self.picked = None
        self.reload()

    def follow(self) -> None:
        self.picked = self._anchor = self._first_unread = self._start_at = self._left_at = None
        self.reload()

    def reload(self) -> None:
        height = self.size.height
        if not (height and self.display):
            return
        if self._left_at is not None and not self.listed:
            self._come_back(self._left_at)
        if self._start_at is not None:
            self._anchor, self._start_at = (self._start_at, 0), None
            self._move(height - self._height_of(self._anchor[0]))
        lines, hidden = self._lines_above_anchor(height)
        if self._anchor and len(lines) - hidden < height:  # The top was passed, or has vanished.
            self._move(height - len(lines) + hidden)
            lines, hidden = self._lines_above_anchor(height)
        view = lines[: len(lines) - hidden][-height:]
        self.owners = [owner for owner, _ in view]
        self.seen = self._seen(hidden)
        kept = {owner.cursor: owner for owner, _ in lines}
        self._drawn = {cursor: self._drawn[cursor] for cursor in kept}
        if picked := self.picked:
            # It stays picked out of view and even once it is gone, so that a command that is being
            # typed for it never acts on another.
            gone = replace(picked, text="", name="", path=None, quote=None, deleted=True)
            self.picked = kept.get(picked.cursor) or self._live.message(picked.cursor) or gone
        if_none = self.listed.if_none if self.listed else self.placeholder
        placeholder = rows.wrap(rows.safe(if_none, "dim"), self.size.width)
        self.paint([row for _, row in view] or [Text(), *placeholder])

    def _come_back(self, left_at: int) -> None:
        """Follow the end again, unless the mail that has come would push the place out of view."""
        self.mark_unread()
        self._anchor, self._left_at = (left_at, 0), None
        self._move(self.size.height - 1)
        if not self.following:
            self._anchor = left_at, 0

    def _seen(self, hidden: int) -> list[Message]:
        if self.listed or not self.owners:
            return []
        first, last = self.owners[0], self.owners[-1]
        peeps_in = hidden > 0 and last is not first
        return [owner for owner in self.owners if not (peeps_in and owner is last)]

    def toggle_fold(self) -> bool:
        """Open or fold the picked long message, or else the lowest in view. Say if there is one."""
        if (message := self._foldable()) is None:
            return False
        self._opened ^= {message.cursor}
        self._start_at = message.cursor
        self.reload()
        return True

    def _foldable(self) -> Message | None:
        def is_long(message: Message) -> bool:
            return any(isinstance(row, rows.FoldRow) for row in self._drawn[message.cursor][1])

        long = {owner.cursor: owner for owner in self.owners if is_long(owner)}
        if self.picked and self.picked.cursor in long:
            return self.picked
        # One that only peeps in at the edge yields to one whose fold is in view.
        plainly = [
            owner
            for owner, row in zip(self.owners, self.rows, strict=False)
            if owner.cursor in long
            and (isinstance(row, rows.FoldRow) or owner.cursor in self._opened)
        ]
        return next(reversed(plainly or list(long.values())), None)

    def scroll_rows(self, down: int) -> None:
        self._move(down)
        self.reload()

    def pick(self, step: int) -> None:
        """Pick the message before or after the picked one, and bring it into view."""
        in_view = self.owners
        if self.picked is None:
            self.picked = in_view[-1] if in_view and step < 0 else None
        elif step < 0:
            self.picked = [self.picked, *self._read(before=self.picked.cursor, limit=1)][-1]
            if in_view and self.picked.place <= in_view[0].place:
                self._start_at = self.picked.cursor
        else:
            self.picked = next(iter(self._read(after=self.picked.cursor, limit=1)), None)
            if self.picked and in_view and self.picked.place >= in_view[-1].place:
                self._anchor = self.picked.cursor, 0
                self._move(0)
        self.reload()

    def on_resize(self) -> None:
        self.reload()

    def on_mouse_scroll_up(self) -> None:
        self.scroll_rows(-WHEEL_ROWS)

    def on_mouse_scroll_down(self) -> None:
        self.scroll_rows(WHEEL_ROWS)

    def on_click(self, event: events.Click) -> None:
        if link := event.style.link:
            self._follow_link(link)
            return
        clicked = self.owners[event.y] if event.y < len(self.owners) else None
        self.picked = None if clicked == self.picked else clicked
        self.reload()

    def _read(
        self,
        *,
        limit: int,
        before: int | None = None,
        after: int | None = None,
        through: int | None = None,
    ) -> list[Message]:
        if self.conversation:
            messages = self._live.account.history(
                self.conversation,
                before=before,
                after=after,
                through=through,
                limit=limit,
                changes=False,
            )
        else:
            listed = self.listed.cursors if self.listed else []
            at = {cursor: index for index, cursor in enumerate(listed)}
            end = at.get(before or 0, at.get(through or 0, len(at)) + 1)
            among = listed[at.get(after or 0, -1) + 1 : end]
            chosen = among[-limit:] if after is None else among[:limit]
            messages = list(filter(None, map(self._live.message, chosen)))
        widths = [len(m.sender) for m in messages if len(m.sender) <= rows.MAX_NAME_WIDTH]
        self._name_width = min(max([self._name_width, *widths]), rows.MAX_NAME_WIDTH)
        return messages

    def _block(self, message: Message, previous: Message | None) -> list[Text]:
        """The message's rows, under the rules that come before it."""
        width, look = self.size.width, self._look(message, previous)
        if message.cursor not in self._drawn or self._drawn[message.cursor][0] != look:
            self._drawn[message.cursor] = look, rows.message_rows(look)
        rules, day = [], local_time(message.time).date()
        if previous is None or local_time(previous.time).date() != day:
            rules.append(rows.rule(rows.day_text(day), width, "dim"))
        if message.cursor == self._first_unread:
            rules.append(rows.rule("new", width, "yellow"))
        return rules + self._drawn[message.cursor][1]

    def _look(self, message: Message, previous: Message | None) -> rows.Look:
        live, level = self._live, self._live.preferences.explain
        moving = message.waiting or message.status == "queued"
        said_already = message.outgoing and previous and previous.reasons == message.reasons
        return rows.Look(
            *(message, live.account.name, self.size.width, self._name_width),
            colour=rows.colour_of(message.sender, self.members),
            picked=self.picked is not None and self.picked.cursor == message.cursor,
            search=self.listed.words if self.listed else None,
            progress=live.news.transfers().get(message.id) if moving else None,
            troubles=[]
            if said_already and message.reasons
            else [*wording.troubles(live, message, True)],
            workings=wording.workings(live, message, level) if level else [],
            clock=f"{local_time(message.time):%H:%M}",
            opened=message.cursor in self._opened,
        )

    def _height_of(self, cursor: int) -> int:
        *earlier, message = [None, *self._read(through=cursor, limit=2)]
        return len(self._block(message, earlier[-1])) if message else 0

    def _lines_above_anchor(self, height: int) -> tuple[list[tuple[Message, Text]], int]:
        """Enough rows to fill the view, and how many of the last are below it."""
        cursor, hidden = self._anchor or (None, 0)
        # Each message has a row at least. One more tells whether the first begins a day.
        page = self._read(through=cursor, limit=height + 1)
        lines: list[tuple[Message, Text]] = []
        for index in reversed(range(len(page))):
            block = self._block(page[index], page[index - 1] if index else None)
            if not lines:
                hidden = min(hidden, len(block) - 1)
            lines[:0] = [(page[index], row) for row in block]
            if len(lines) - hidden >= height:
                break
        return lines, hidden if lines else 0

    def _move(self, down: int) -> None:
        cursor, hidden = self._anchor or (None, 0)
        hidden -= down
        page = self._read(through=cursor, limit=max(0, hidden) + 2)
        while len(page) > 1 and hidden >= (size := len(self._block(page[-1], page[-2]))):
            hidden -= size
            page.pop()
        lowest = page[-1] if page else None
        later = self._read(after=lowest.cursor if lowest else 0, limit=max(0, -hidden) + 1)
        while hidden < 0 and later:
            hidden += len(self._block(later[0], lowest))
            lowest = later.pop(0)
        if lowest and len(page) == 1 and lowest is page[0]:  # Nothing lies above the first.
            hidden = min(hidden, len(self._block(lowest, None)) - 1)
        self._anchor = (lowest.cursor, hidden) if lowest and (later or hidden > 0) else None
