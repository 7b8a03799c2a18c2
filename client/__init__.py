"""An account: its store, contacts, outbox, inbox, files and groups. Nothing here prints."""

from ecmsg.client.account import Account
from ecmsg.client.records import (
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
