"""New mail on the screen: what is in view counts as read, and the rest is announced."""

from contextlib import suppress

from ecmsg.cli.chat.alerts import Alerts, is_worth_telling
from ecmsg.cli.chat.live import Live
from ecmsg.cli.chat.overview import Overview
from ecmsg.cli.chat.transcript import Transcript
from ecmsg.client import Conversation, Message
from ecmsg.errors import EcmsgError

_MOST_LOOKED_AT = 300


class Attention:
    def __init__(self, live: Live, transcript: Transcript, alerts: Alerts) -> None:
        self._live, self._transcript, self._alerts = live, transcript, alerts
        # The cursors that were seen, and that the store has yet to hear of.
        self.marking: set[int] = set()
        # For each of the other accounts, its latest cursor that has been looked at.
        self._latest_behind: dict[str, int] = {}

    def announce(self, before: Overview, overview: Overview, in_view: str | None) -> None:
        for name, now in overview.conversations.items():
            earlier = before.conversations.get(name, Conversation(name, 0, 0, 0))
            if not now.unread or now.latest <= earlier.latest:
                continue
            if name == self._transcript.conversation and name != in_view and not earlier.unread:
                self._transcript.mark_unread()
            looked_at = min(now.latest - earlier.latest, _MOST_LOOKED_AT)
            new = self._live.account.history(name, limit=looked_at, changes=False)
            new = [m for m in new if m.unread and m.cursor > earlier.latest and is_worth_telling(m)]
            if new:
                self._alerts.tell(max(new, key=lambda m: (m.mentioned, m.cursor)), name == in_view)

    def announce_other_accounts(self) -> None:
        for other in self._live.accounts.others:
            if account := other.account:
                latest = max((each.latest for each in other.conversations()), default=0)
                before = self._latest_behind.get(other.handle, latest)
                self._latest_behind[other.handle] = latest
                new = account.unread(after=before, limit=_MOST_LOOKED_AT) if latest > before else []
                for message in {
                    (m.conversation, m.mentioned): m for m in new if is_worth_telling(m)
                }.values():
                    self._alerts.tell(message, in_view=False, other=account)

    def next_mention(self, overview: Overview) -> Message | None:
        """Return the oldest unread mention, in whichever conversation."""
        account, found = self._live.account, list[Message]()
        for each in overview.conversations.values():
            # Read ones may lie among the latest, so the look goes further back until it has all.
            unread, limit = list[Message](), each.mentions
            while len(unread) < each.mentions:
                mentions = account.history(each.name, mentions=True, limit=limit)
                unread = [message for message in mentions if message.unread]
                if len(mentions) < limit:
                    break
                limit *= 4
            found += [message for message in unread if message.cursor not in self.marking]
        return min(found, key=lambda message: message.cursor, default=None)

    def mark_read(self, overview: Overview) -> None:
        """On a worker thread, since the store may be busy with a burst."""
        live, here = self._live, self._transcript.conversation
        unread = {
            m.cursor: m for m in self._transcript.seen if m.unread and not live.will_download(m)
        }
        if here and not overview.unread(here)[here]:  # Their changes are in view too.
            unread |= {m.cursor: m for m in live.account.unread(here, limit=100) if m.about}
        new = [message for cursor, message in unread.items() if cursor not in self.marking]

        def mark() -> None:
            with suppress(EcmsgError):
                live.account.mark_read(new)
            self.marking.difference_update(message.cursor for message in new)

        if new:
            self.marking.update(unread)
            live.local.put(mark)
