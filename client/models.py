"""These are the values that an account hands to its caller."""

import os
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import BinaryIO, Literal, Protocol

from ecmsg.client.problems import explain, explain_to_token
from ecmsg.errors import EcmsgError
from ecmsg.folders import StrPath
from ecmsg.protocol.requests import id_in
from ecmsg.protocol.snapshot import DEPARTED, Status
from ecmsg.readable import may_exist

_MOMENT = "%Y-%m-%dT%H:%M:%SZ"


@dataclass(frozen=True, slots=True)
class Quote:
    """The start of another message as it stands now: its text, or its file's name."""

    sender: str
    text: str = field(repr=False)
    deleted: bool
    disappearing: bool = False
    backfilled_by: str | None = None

    def to_json(self) -> dict[str, object]:
        giver = {"backfilled_by": self.backfilled_by} if self.backfilled_by else {}
        return {"from": self.sender, "text": self.text, **giver}


class Saved(Protocol):
    def is_changed(self, path: Path) -> bool: ...


@dataclass(frozen=True, slots=True)
class Message:
    """A text, a file or a notice, as history shows it."""

    id: str
    cursor: int
    kind: Literal["text", "file", "notice"]
    sender: str
    to: str
    # The other person's name, or `+group`.
    conversation: str
    outgoing: bool
    # By the sender's clock, which may be wrong.
    time: datetime
    status: Status
    verified: bool
    unread: bool
    text: str | None = field(repr=False)
    # A file's name and size, and where it is once saved.
    name: str | None = field(repr=False)
    size: int | None
    path: Path | None = field(repr=False)
    # Whether the file can still be fetched.
    waiting: bool
    # The stable name of a notice.
    event: str | None
    recipients: dict[str, Status]
    # Why it is stuck or has failed, by recipient; for a received file, under the sender's name.
    reasons: dict[str, str]
    # Of a folder: entries that were left out, and names that had to change.
    skipped: list[str] = field(repr=False)
    renamed: dict[str, str] = field(repr=False)
    # Of a notice: the id of the message that has changed.
    about: str | None = None
    reply_to: str | None = None
    # Of the message that either of those names, while this device has it.
    quote: Quote | None = None
    edited: bool = False
    # A deleted message keeps its place. Its text or name is empty.
    deleted: bool = False
    # Each emoji with those who chose it.
    reactions: dict[str, list[str]] = field(default_factory=dict)
    # Whether somebody has pinned it, for everybody in its conversation.
    pinned: bool = False
    # The recipients who have said that they read it.
    read_by: list[str] = field(default_factory=list)
    # Whether it has this account's @name or a group's @all in it, and if it is muted.
    mentioned: bool = False
    muted: bool = False
    # If its sender is a token: the account that has signed it, with the key that we have for it.
    token_of: str | None = None
    # Whether it is from a guest whom the user has not dealt with.
    stranger: bool = False
    # Whether its sender says that it was passed on from another message.
    forwarded: bool = False
    # Seconds after which it disappears, or 0, and whether that was set for this message alone.
    timer: int = 0
    own_timer: bool = False
    # When the file at `path` disappears with the message, counted from now while that is unread.
    path_until: datetime | None = None
    # What the file at `path` was when it came. One that ecmsg 1 saved has no such record.
    saved: Saved | None = field(default=None, repr=False, compare=False)
    # Only of a file that `cancel` returns: the recipients who had fetched some or all of it.
    fetched_by: list[str] = field(default_factory=list)
    # Only from a call that sent nothing, since its id was used for this message: whether the call
    # had the same one, or another that may differ.
    repeat: Literal["same", "other"] | None = None
    # Whose word it is, if it did not come from its sender. Its text is empty if it is outdated.
    backfilled_by: str | None = None
    # Sorts as history does. Cursors do too, except those of backfilled messages.
    place: str = field(default="", repr=False, compare=False)

    @property
    def request(self) -> str | None:
        """Return the id of the request that it came by. Nobody knows who sent such a message."""
        return id_in(self.sender)

    @property
    def changed(self) -> bool:
        """Say whether the file at `path` is no longer the one that came. This looks at the disk."""
        return bool(self.saved and self.path and self.saved.is_changed(self.path))

    @property
    def statuses(self) -> set[Status]:
        """Return its recipients' statuses, but for any who have left its group or the relay."""
        return {s for name, s in self.recipients.items() if self.reasons.get(name) not in DEPARTED}

    def problems(self) -> dict[str, EcmsgError]:
        """Return each of `reasons` as an error, with its cause in words and the next step."""
        counts = self.status == "failed" and not self.statuses  # Nobody else was there to get it.
        reasons = {n: r for n, r in self.reasons.items() if r not in DEPARTED or counts}
        if self.outgoing and self.token_of:
            return {name: explain_to_token(why, name, self.to) for name, why in reasons.items()}
        return {
            name: explain(reason, name, self.to, self.id, self.recipients.get(name) == "queued")
            for name, reason in reasons.items()
        }

    def to_json(self) -> dict[str, object]:
        """Return the message as `--json` prints it."""
        record: dict[str, object] = {
            "id": self.id,
            "cursor": self.cursor,
            "kind": self.kind,
            "from": self.sender,
            "to": self.to,
            "time": self.time.strftime(_MOMENT),
            "text": self.text,
            "status": self.status,
            "verified": self.verified,
            "token_of": self.token_of,
            "stranger": self.stranger,
            "reply_to": self.reply_to,
            "edited": self.edited,
            "deleted": self.deleted,
            "forwarded": self.forwarded,
            "backfilled_by": self.backfilled_by,
            "reactions": self.reactions,
            "pinned": self.pinned,
        }
        if self.outgoing:
            record["read_by"] = self.read_by
        if self.kind == "file":
            record |= {"name": self.name, "size": self.size, "waiting": self.waiting}
            record["changed"] = self.changed
        extras = {
            # As UTF-8 even where the locale is not.
            "path": self.path and os.fsencode(self.path).decode(errors="surrogateescape"),
            "missing": self.path and not may_exist(self.path),
            "path_until": self.path_until and self.path_until.strftime(_MOMENT),
            "request": self.request,
            "event": self.event,
            "about": self.about,
            "quote": self.quote and self.quote.to_json(),
            "mentioned": self.mentioned,
            "muted": self.muted,
            "timer": self.timer,
            "recipients": self.to.startswith("+") and self.recipients,
            "reasons": self.reasons,
            "fetched_by": self.fetched_by,
            "repeat": self.repeat,
            "skipped": self.skipped,
            "renamed": self.renamed,
        }
        return record | {name: value for name, value in extras.items() if value}


@dataclass(frozen=True, slots=True)
class Export:
    """What `export` wrote."""

    page: Path
    messages: int
    # How many files were copied, and how many are not on this device as they were sent.
    files: int
    missing: int
    # How many messages were left out, since a copy would outlive their timer.
    disappearing: int
    # Of the missing files, those that lie here but have changed since they came.
    changed: int = 0
    # Of the copied files, those that ecmsg 1 saved, with no hash to check them by.
    unchecked: int = 0
    # Of the missing files, those that this user may not read.
    unreadable: int = 0


@dataclass(frozen=True, slots=True)
class Backfill:
    """What `backfill` gives of one conversation."""

    conversation: str
    messages: int
    # How many files go with them, and how many were wanted but are not here as they were sent.
    files: int = 0
    missing: int = 0
    # How many messages stay out since that key was never sent them. In a group, an admin can help.
    withheld: int = 0
    # Whether all of it is at the relay.
    sent: bool = False


@dataclass(frozen=True, slots=True)
class Conversation:
    """A person or a group that this account has exchanged messages with."""

    name: str
    unread: int
    # The cursor of its latest message, or 0.
    latest: int
    # Seconds after which its messages disappear, or 0.
    timer: int
    muted: bool = False
    # How many of the unread messages mention this account.
    mentions: int = 0


@dataclass(frozen=True, slots=True)
class Contact:
    """Another account, and how far its key is trusted."""

    name: str
    curve: str
    fingerprint: str
    safety_number: str
    trust: Literal["verified", "unverified", "changed", "weak"]
    blocked: bool
    devices: int
    # The safety numbers of other keys that have claimed this name.
    new_safety_numbers: tuple[str, ...]
    quarantined: int
    # Whether all of its devices renew the session's keys with ML-KEM as they talk.
    post_quantum: bool = False
    # An admin whom we have verified, and who has verified them. It is weaker than `verified`.
    vouched_by: str | None = None
    # As in a message.
    token_of: str | None = None
    stranger: bool = False
    # Whether the relay says that they have left it. That is only its word, so `trust` stays.
    gone: bool = False


@dataclass(frozen=True, slots=True)
class Group:
    """A group's roster, as this device knows it."""

    name: str
    id: str
    epoch: int
    members: tuple[str, ...]
    admins: tuple[str, ...]
    # False once this account has left or was removed.
    joined: bool
    # Members whose seat has a key that they have since replaced. An admin must add them again.
    outdated: tuple[str, ...] = ()
    # The members whom we have verified, and those of the others whom an admin has vouched for.
    verified: tuple[str, ...] = field(default=(), compare=False)
    vouched: tuple[str, ...] = field(default=(), compare=False)
    # The members who have left the relay, as in a contact.
    gone: tuple[str, ...] = field(default=(), compare=False)


@dataclass(frozen=True, slots=True)
class Departure:
    """What removing somebody from all groups has done, and what it leaves to others."""

    name: str
    removed_from: tuple[str, ...]
    # The groups that they are still in, each with its other admins who are on the relay.
    left_to: dict[str, tuple[str, ...]]
    # Their tokens that can no longer write to those groups.
    ended_tokens: tuple[str, ...]
    # Whether the name still has an account, which only the operator can end. None if unknown.
    on_relay: bool | None


@dataclass(frozen=True, slots=True)
class Invitation:
    """A code that lets somebody join the relay, with this account as a contact."""

    id: str
    code: str = field(repr=False)
    # The only name that can use it, or None for any.
    name: str | None
    expires: datetime
    groups: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Token:
    """A secret with which a script sends messages, and needs no account."""

    name: str
    # The name that its messages come from: OWNER.NAME.
    sender: str
    to: tuple[str, ...]
    # active, expired or revoked.
    state: str
    created: datetime
    expires: datetime | None
    last_used: datetime | None
    # The secret. It is given only when the token is made.
    token: str | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Share:
    """A text or a file that anybody who has its code can get."""

    id: str
    # Both are None on any device but the one that made it, and a text has no name.
    kind: Literal["text", "file"] | None
    name: str | None = field(repr=False)
    # active, used, expired, revoked, or exhausted by unfinished downloads.
    state: str
    created: datetime
    expires: datetime
    # How many are allowed, how many have finished, and how often a reader has connected.
    downloads: int
    fetched: int
    opened: int
    # These are given only when the share is made.
    code: str | None = field(default=None, repr=False)
    skipped: list[str] = field(default_factory=list, repr=False)


@dataclass(frozen=True, slots=True)
class Request:
    """Lets whoever has its code send this account a text and files, once."""

    id: str
    # active, used, expired or revoked.
    state: str
    created: datetime
    # Of one that was used or revoked: when that was.
    expires: datetime
    max_size: int
    # It is given only when the request is made.
    code: str | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Fetched:
    """What a share held: a text, or else a file or a folder."""

    text: str | None = field(repr=False)
    name: str | None = field(repr=False)
    size: int
    # Where it is saved, unless it went to a stream, and the names that had to change.
    path: Path | None = field(repr=False)
    renamed: dict[str, str] = field(repr=False)


@dataclass(frozen=True, slots=True)
class Device:
    """One of this account's devices."""

    id: str
    label: str
    current: bool
    # Whether it holds the identity key.
    primary: bool


@dataclass(frozen=True, slots=True)
class AccountEntry:
    """An account in a home, as far as it is known without a passphrase."""

    name: str
    default: bool
    # Whether it needs a passphrase.
    locked: bool
    # None if it is locked.
    relay: str | None = None
    # What `open` and `--as` take: the name, or NAME@HOST if the home has that name twice.
    handle: str = field(default="", compare=False)
    # Whether its passphrase is looked for in the system's keyring.
    remembered: bool = False


@dataclass(frozen=True, slots=True)
class AccountStatus:
    """What `status` shows of an account and its relay."""

    name: str
    curve: str
    fingerprint: str
    device: str
    relay: str
    online: bool
    unread: int
    queued: int
    sent: int
    failed: int
    # Known only when online.
    blob_bytes: int | None
    blob_quota: int | None
    # Without its password.
    proxy: str | None = None
    # How many of `unread` are still at the relay. Unopened, a receipt looks like a message.
    waiting: int = 0
    # Whether the account's record at the relay lacks a change that was made here.
    record_behind: bool = False


@dataclass(frozen=True, slots=True)
class CommandOutput:
    """What a shell command prints, to be sent as a file. If the command fails, nothing is sent."""

    command: str = field(repr=False)


FileSource = StrPath | BinaryIO | CommandOutput


@dataclass(frozen=True, slots=True)
class Progress:
    """How many bytes of a file have gone up or come down."""

    message_id: str
    name: str
    upload: bool
    done: int
    total: int


@dataclass(frozen=True, slots=True)
class ConnectionChanged:
    """The relay was lost or reached. `error` is None when it was reached."""

    error: EcmsgError | None


@dataclass(frozen=True, slots=True)
class Warned:
    """The user must see this now, even from a command that shows no mail."""

    event: str
    text: str


Event = Progress | ConnectionChanged | Warned
