"""Run an account: its store, contacts, mail, files and groups. It never prints."""

from typing import TYPE_CHECKING

from ecmsg.client.account import Account
from ecmsg.client.actions.token_sending import TokenSender
from ecmsg.client.models import (
    AccountEntry,
    AccountStatus,
    Backfill,
    CommandOutput,
    ConnectionChanged,
    Contact,
    Conversation,
    Departure,
    Device,
    Event,
    Export,
    Fetched,
    Group,
    Invitation,
    Message,
    Progress,
    Quote,
    Request,
    Share,
    Token,
    Warned,
)

if TYPE_CHECKING:
    from ecmsg.client.aio import AsyncAccount

__all__ = [
    "Account",
    "AccountEntry",
    "AccountStatus",
    "AsyncAccount",
    "Backfill",
    "CommandOutput",
    "ConnectionChanged",
    "Contact",
    "Conversation",
    "Departure",
    "Device",
    "Event",
    "Export",
    "Fetched",
    "Group",
    "Invitation",
    "Message",
    "Progress",
    "Quote",
    "Request",
    "Share",
    "Token",
    "TokenSender",
    "Warned",
]


def __getattr__(name: str) -> object:
    if name != "AsyncAccount":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ecmsg.client.aio import AsyncAccount  # asyncio would slow every command's start.

    return AsyncAccount
