"""What an account knows, without any session or prekey: for its other devices, and for backups."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from ecmsg.protocol.content import Time, TimerSetting
from ecmsg.protocol.encoding import Bytes32, Count, Id, Name, Record, Table, Word
from ecmsg.protocol.identity import ProfileBytes, Removal
from ecmsg.protocol.roster import Roster

PAGE_LENGTH = 500

Page = Meta(max_length=PAGE_LENGTH)
Status = Literal["queued", "sent", "delivered", "failed", "received"]


class KnownContact(Record, frozen=True):
    profile: ProfileBytes
    verified: bool
    weak_allowed: bool
    # Of two decisions the later holds. One without a time is an event, and holds from now.
    decided: Count | None = None


class Details(Struct, omit_defaults=True):
    recipients: dict[str, Status] = {}
    reasons: dict[str, str] = {}
    skipped: list[str] = []
    renamed: dict[str, str] = {}

    def note(self, name: str, status: Status, reason: str | None) -> None:
        self.recipients[name] = status
        self.reasons.pop(name, None)
        if reason:
            self.reasons[name] = reason

    @property
    def status(self) -> Status:
        """That of the recipient for whom it is least far along."""
        order: tuple[Status, ...] = ("queued", "sent", "failed")
        return next((s for s in order if s in self.recipients.values()), "delivered")


class PastMessage(Table, frozen=True):
    id: Id
    author: Bytes32
    conversation: Word
    sender: Name
    recipient: Word
    outgoing: bool
    kind: Literal["text", "file", "notice"]
    time: Time
    status: Status
    unread: bool
    text: str | None = None
    name: str | None = None
    size: Count | None = None
    path: bytes | None = None
    event: Word | None = None
    details: bytes | None = None
    # Of a file that still waits on the relay.
    offer: bytes | None = None
    # Of a file that could not be saved, so that its sender may offer it again.
    refused: bool = False
    # Only in a backup.
    cursor: Count | None = None
    send_key: str | None = None


class Snapshot(Table, frozen=True):
    contacts: Annotated[list[KnownContact], Page] = []
    blocks: Annotated[list[tuple[Name, bool]], Page] = []
    groups: Annotated[list[tuple[Name, Roster]], Page] = []
    timers: Annotated[list[tuple[Word, TimerSetting]], Page] = []
    messages: Annotated[list[PastMessage], Page] = []
    last: bool = False
    # When each of `blocks` was decided.
    decided: Annotated[list[Count], Page] = []
    removals: Annotated[list[Removal], Page] = []
