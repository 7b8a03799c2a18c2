"""What a device shows at one moment."""

from collections import Counter
from dataclasses import dataclass

from ecmsg.protocol.facts import BLOCKED, MUTED_UNTIL
from tests.support.world import database

_PINNED = "setting = 'pinned' AND decoded(value)"
_PINNED_PERSON = "state = 'pinned' AND owner IS NULL"


@dataclass(frozen=True)
class View:
    # Messages and notices by their ids, oldest first.
    messages: dict
    # The ids that more than one message has. `messages` holds the first of them.
    doubled: set
    # How often it has each id from a token. Those are not among `messages`.
    alerts: Counter
    # Groups by their ids. Of one that was joined twice, this is the later.
    groups: dict
    # The id behind each `+name`, the earlier ones too.
    group_ids: dict
    timers: dict
    # Each pinned message with its conversation's topic, whether or not the message is here.
    pinned: set
    # The ids of all stored messages, with those that have expired but are not erased yet.
    stored: set
    blocked: set
    # The fingerprint that it trusts for each name, its own included.
    pins: dict
    # The devices from which it awaits a receipt.
    awaited: set
    # The devices of its own account that it knows.
    listed: set

    def conversation(self, topic):
        """Return this device's name for a topic, which is a person's name or a group's id."""
        return f"+{self.groups[topic].name}" if topic in self.groups else topic

    def topic(self, conversation):
        return self.group_ids.get(conversation, conversation)


def _subjects(db, setting):
    """Return the subjects for which a setting is on."""
    return set(
        db.column("SELECT subject FROM facts WHERE setting = ? AND decoded(value)", setting.name)
    )


def decisions(account):
    """Return the names that are verified and the topics that are muted."""
    db = database(account)
    verified = db.column("SELECT name FROM peers WHERE state = 'pinned' AND verified")
    return set(verified), _subjects(db, MUTED_UNTIL)


def _is_alert(message):
    """By its sender's name, since `token_of` goes when the owner replaces their own key."""
    return message.kind != "notice" and "." in message.sender


def look(account):
    """Make the view from public calls, and from stored tables where no call tells."""
    db = database(account)
    sql = "SELECT substr(name, 2) FROM groups JOIN conversations ON n = conversation"
    groups, present = account.groups(), db.column(f"{sql} WHERE id IS NOT NULL")
    everything, messages = account.history(), {}
    history = [message for message in everything if not _is_alert(message)]
    for message in history:
        messages.setdefault(message.id, message)
    return View(
        messages=messages,
        doubled={message.id for message in history if message is not messages[message.id]},
        alerts=Counter(message.id for message in everything if _is_alert(message)),
        groups={group.id: group for group in groups if group.name in present},
        group_ids={f"+{group.name}": group.id for group in groups},
        timers={conversation.name: conversation.timer for conversation in account.conversations()},
        pinned=set(db.query(f"SELECT ltrim(scope, '+'), subject FROM facts WHERE {_PINNED}")),
        stored=set(db.column("SELECT lower(hex(id)) FROM messages")),
        blocked=_subjects(db, BLOCKED),
        pins=dict(db.query(f"SELECT name, fingerprint FROM peers WHERE {_PINNED_PERSON}")),
        awaited=set(db.column("SELECT DISTINCT device FROM copies")),
        listed={bytes.fromhex(device.id) for device in account.devices()},
    )
