"""An account: its store, contacts, outbox, inbox, files and groups. Nothing here prints."""

from ecmsg.client.account import Account
from ecmsg.client.records import (
    AccountEntry,
    AccountStatus,
    ConnectionChanged,
    Contact,
    Conversation,
    Device,
    Event,
    Group,
    Message,
    Progress,
    Warned,
)

__all__ = [
    "Account",
    "AccountEntry",
    "AccountStatus",
    "ConnectionChanged",
    "Contact",
    "Conversation",
    "Device",
    "Event",
    "Group",
    "Message",
    "Progress",
    "Warned",
]
