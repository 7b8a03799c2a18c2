"""Who there is to talk to, and the lines around the transcript that describe them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from rich.text import Text

from ecmsg.cli.chat import people_commands, rows, wording
from ecmsg.cli.chat.accounts import OtherAccount
from ecmsg.cli.chat.news import News
from ecmsg.cli.shared import render_people
from ecmsg.client import Account, Contact, Conversation, Group
from ecmsg.errors import TryLater
from ecmsg.protocol.requests import id_in
from ecmsg.quantities import duration_text

# A pinned message is read whole to be counted.
MOST_PINS_COUNTED = 10
_TRUST_STYLES = {"verified": "green", "unverified": "dim", "weak": "yellow", "changed": rows.ALARM}


@dataclass(frozen=True, slots=True)
class Overview:
    conversations: dict[str, Conversation]
    contacts: dict[str, Contact]
    groups: dict[str, Group]

    @classmethod
    def of(cls, account: Account) -> "Overview":
        return cls(
            {conversation.name: conversation for conversation in account.conversations()},
            {contact.name: contact for contact in account.contacts()},
            {f"+{group.name}": group for group in account.groups()},
        )

    @property
    def changed_keys(self) -> list[str]:
        return [n for n, c in self.contacts.items() if c.trust == "changed" and not c.blocked]

    def unread(self, current: str | None) -> dict[str, int]:
        """The count for each name in the sidebar, the most recently active first."""
        counts = {name: conversation.unread for name, conversation in self.conversations.items()}
        return counts if current is None or current in counts else {current: 0} | counts

    def listed(self, current: str | None) -> dict[str, Conversation]:
        return {
            n: self.conversations.get(n, Conversation(n, 0, 0, 0)) for n in self.unread(current)
        }

    @property
    def calling(self) -> int:
        """The unread messages that no mute covers."""
        return calling(self.conversations.values())

    @property
    def mentions(self) -> int:
        """The unread messages that mention the user."""
        return sum(each.mentions for each in self.conversations.values())

    def why_closed(self, name: str) -> str | None:
        """Say why nothing can be written to this conversation, if that is so."""
        if id_in(name):
            return "No answer can go to a request's sender, who has no account"
        if (contact := self.contacts.get(name)) and contact.token_of:
            return f"A token only sends. To write to its owner: /open {contact.token_of}"
        if contact and contact.gone:
            return f"{name} has left this relay"
        if (group := self.groups.get(name)) and not group.joined:
            return f"You are no longer in {name}, and cannot write to it"
        return None

    def others(self, name: str | None, me: str) -> list[str]:
        group = self.groups.get(name or "")
        return [member for member in group.members if member != me] if group else []

    def advice(self, name: str | None, me: str) -> str:
        group = self.groups.get(name or "")
        return wording.with_slashes((group and render_people.regroup_advice(group, me)) or "")

    def timer(self, name: str | None) -> int:
        return self.conversations[name].timer if name in self.conversations else 0

    def title(self, name: str, pins: int) -> Text:
        parts = [rows.safe(name, "bold")]
        if seconds := self.timer(name):
            parts.append(Text(f"disappears after {duration_text(seconds)}", "yellow"))
        if name in self.conversations and self.conversations[name].muted:
            parts.append(Text("muted", "dim"))
        if contact := self.contacts.get(name):
            is_shown_gone = contact.gone and contact.trust != "changed"
            style = "yellow" if is_shown_gone else _TRUST_STYLES[contact.trust]
            parts.append(Text(people_commands.trust_text(contact), style))
        if pins:
            more = "+" * (pins == MOST_PINS_COUNTED)
            parts.append(Text(f"⚑ {pins}{more} /pins", "magenta"))
        if group := self.groups.get(name):
            # Only counted here, to leave room for the names. `/group list` says who they are.
            known = render_people.standings(group)
            del known["gone"]  # Those are marked among the names.
            if counts := ", ".join(f"{len(names)} {how}" for how, names in known.items() if names):
                parts.append(Text(counts, "dim"))
            unmarked = replace(group, verified=(), vouched=())
            parts.append(rows.safe(render_people.members_text(unmarked), "dim"))
        return Text(" · ").join(parts)


def calling(conversations: Iterable[Conversation]) -> int:
    return sum(each.mentions if each.muted else each.unread for each in conversations)


def describe_other(other: OtherAccount) -> tuple[str, str]:
    """Return its handle, and its unread count or else what is wrong."""
    return other.handle, str(calling(other.conversations()) or other.trouble)


def connection_label(name: str, news: News) -> Text:
    if news.connection is None:
        state = "◌ connecting", "dim"
    elif news.outage is None:
        state = "● online", "green"
    elif isinstance(news.outage, TryLater):
        state = "○ offline, retrying", "bold yellow"
    else:
        state = "○ refused", "bold red"
    return Text.assemble(rows.safe(name, "bold cyan"), " ", state)


def transfers_line(news: News) -> Text:
    parts = (f"{wording.progress_text(p)}: {p.name}" for p in news.transfers().values())
    return rows.safe(" · ".join(parts), "cyan")
