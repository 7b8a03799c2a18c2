"""What an account knows, without any session or prekey: for its other devices, and for backups."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from ecmsg.protocol.content import Keyed, Ref, Time
from ecmsg.protocol.encoding import Bytes32, Count, Id, Name, Record, Table, Unprinted, Word
from ecmsg.protocol.facts import Facts
from ecmsg.protocol.identity import ProfileBytes, Removal
from ecmsg.protocol.roster import Roster

PAGE_LENGTH = 500
PAGE_BYTES = 2**18

Page = Meta(max_length=PAGE_LENGTH)
Status = Literal["queued", "sent", "delivered", "failed", "received"]


class Mark(Record, frozen=True):
    """One person's reaction to a message, or that they have read it."""

    kind: Literal["reaction", "read"]
    name: Name
    version: Count = 0
    emoji: Word = ""


# The reasons that say that a recipient has left its group or the relay, and so no longer counts.
DEPARTED = ("removed", "gone")


class Details(Struct, omit_defaults=True):
    recipients: dict[str, Status] = {}
    reasons: dict[str, str] = {}
    skipped: list[str] = []
    renamed: dict[str, str] = {}
    # The key that each recipient had when the message was sent to it, where that is known.
    fingerprints: dict[str, bytes] = {}
    forwarded: bool = False
    own_timer: bool = False
    keyed: Keyed | None = None
    # The identity of its saved file.
    saved: bytes = b""
    # That of its latest edit.
    salt: Id | None = None
    # Of a backfilled message: the reactions that came with it, and if its text is its author's.
    reactions: list[Mark] = []
    from_author: bool = False
    # Also of such a message: whose token its giver says that it is from.
    token_of: Name | None = None

    @property
    def status(self) -> Status:
        """Give the status of the recipient who is least far along, among those who are left."""
        if not self.recipients:  # Another device sent it, to a roster that this one lacks.
            return "sent"
        order: tuple[Status, ...] = ("queued", "sent", "failed")
        present = [
            s for name, s in self.recipients.items() if self.reasons.get(name) not in DEPARTED
        ]
        return next((s for s in order if s in (present or self.recipients.values())), "delivered")


class PastMessage(Unprinted, Table, frozen=True):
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
    reply: Ref | None = None
    # The version of its latest edit.
    edited: Count = 0
    deleted: bool = False
    marks: Annotated[list[Mark], Page] = []
    backfilled_by: Name | None = None
    secret: Id | None = None
    # Only in a backup: the cursor before which a backfilled message stands in history.
    stands_before: Count | None = None

    def as_history(self) -> "PastMessage":
        """Return it without what concerns only the device that has it now."""
        local = dict.fromkeys(("path", "offer", "cursor", "send_key", "stands_before"))
        return replace(self, unread=False, **local)


class Snapshot(Table, frozen=True):
    # The contacts' latest device lists.
    profiles: Annotated[list[ProfileBytes], Page] = []
    facts: Facts = []
    groups: Annotated[list[tuple[Name, Roster]], Page] = []
    messages: Annotated[list[PastMessage], Page] = []
    last: bool = False
    removals: Annotated[list[Removal], Page] = []
    # Messages that the user has erased, so that no edit brings them back.
    erased: Annotated[list[Ref], Page] = []
    # Only in a backup: messages with an edit, a delete or a reaction that had no receipt yet.
    changing: Annotated[list[Ref], Page] = []
    # Only for a new device: the first device's restore mark, which is 0 until a restore.
    restore_mark: Count = field(default=0, name="era")
    # Only for a new device: the id of each group that the page's messages know by a local name.
    group_ids: Annotated[dict[Word, Id], Page] = {}
    # Only for a new device and in a backup.
    read_receipts: bool | None = None
    notify: Literal["name", "text", "off"] | None = None
