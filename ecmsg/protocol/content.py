"""What an envelope holds: a packet for one device, around contents that are the same for all."""

from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, field

from ecmsg.errors import InvalidInput
from ecmsg.protocol.encoding import (
    Bytes32,
    Count,
    Id,
    Name,
    Record,
    SignatureBytes,
    Table,
    Unprinted,
    Word,
)

MAX_TEXT_SIZE = 2**20
# The most contents in one envelope.
MAX_CONTENTS = 256
MAX_RECEIPTS = 2000
MAX_GAPS = 64
MAX_BROKEN_SESSIONS = 16
MAX_TIMER = 10 * 365 * 86400

Ids = Annotated[list[Id], Meta(max_length=MAX_RECEIPTS)]
Seconds = Annotated[int, Meta(ge=0, le=MAX_TIMER)]
# Milliseconds since 1970, up to the year 9999.
MAX_TIME = 253_402_000_000_000
Time = Annotated[int, Meta(ge=0, le=MAX_TIME)]
Digest = Annotated[bytes, Meta(max_length=16)]


class Kind(StrEnum):
    TEXT = "text"
    FILE = "file"
    FACTS = "facts"
    ROSTER = "roster"
    LEAVE = "leave"
    PROFILE = "profile"
    SUMMARY = "summary"
    EDIT = "edit"
    WANTED = "wanted"
    RETURNED = "returned"
    DELETE = "delete"
    REACTION = "reaction"
    READ = "read"
    PREOFFER = "preoffer"
    JOIN = "join"
    VOUCH = "vouch"
    BACKFILL = "backfill"
    GIVEN = "given"
    OUTDATED = "outdated"
    DISPUTED = "disputed"
    VOID = "void"
    # Only from a request.
    SENDING = "sending"
    # These pass only between the devices of one account.
    ERASURE = "erasure"
    SNAPSHOT = "snapshot"
    OUTCOME = "outcome"


class Ref(Record, frozen=True):
    """A message. Its author chose the id, so that alone does not say whose it is."""

    author: Bytes32
    id: Id


class Keyed(Record, frozen=True):
    """Lets a reader know a disappearing message that a restored sender has sent twice."""

    # Derived from its key and its words. Unlike an id, it is erased with the message.
    tag: Id
    restore_mark: Count


class Content(Unprinted, Table, frozen=True):
    id: Id
    kind: Word
    time: Time
    body: bytes
    to: Name | None = None
    group: Id | None = None
    epoch: Count = 0
    timer: Seconds = 0
    # Whether the timer is this message's alone, and says nothing of its conversation's.
    own_timer: bool = False
    silent: bool = False
    # How the sender stands, so that a reader who differs finds out.
    members: Digest | None = None
    timer_version: Count = 0
    # Whether it repeats the present state for a device that is behind, instead of changing it.
    repeat: bool = False
    # Over a roster, by the admin who issued it.
    signature: SignatureBytes | None = field(default=None, name="seal")
    # The message that a text or a file answers. Each reader quotes its own copy.
    reply: Ref | None = None
    # Whether its sender passes on a text or a file from another message.
    forwarded: bool = False
    # From a token that has groups, to one person: its proof that it may write to them alone.
    permit: Id | None = None
    # Of a text or a file. Only those who have the message know it, so it seals the message's edits.
    secret: Id | None = None
    keyed: Keyed | None = None


class Decision(Record, frozen=True):
    """Names one of the account's own facts, without its value."""

    setting: Word
    subject: Word
    version: Count


class Packet(Table, frozen=True):
    """The state of one device's stream to another, rebuilt for every envelope."""

    # Each is encoded, behind its sequence number.
    contents: Annotated[list[tuple[Count, bytes]], Meta(max_length=MAX_CONTENTS)] = []
    # The lowest sequence number that the sender could still send again.
    floor: Count = 0
    # The highest sequence number that the sender has seen from the recipient.
    highest: Count = 0
    receipts: Ids = []
    refusals: Ids = []
    missing: Annotated[list[tuple[Count, Count]], Meta(max_length=MAX_GAPS)] = []
    broken: Annotated[list[Id], Meta(max_length=MAX_BROKEN_SESSIONS)] = []
    # Files that could not be downloaded, or failed their checks.
    lost: Ids = []
    altered: Ids = []
    # Of the rosters and facts that the two ends share, as the sender has them.
    digest: Digest | None = None
    # To one's own device: the latest decision that the sender has made and put in the record.
    decided: Decision | None = None


class Outcome(Record, frozen=True):
    """How messages fared, from the device that sent them to the account's others.

    `sent` says that they had failed, and are being tried again.
    """

    recipient: Name
    status: Literal["delivered", "failed", "sent"]
    ids: Ids
    reason: Word | None = None
    # The recipient's key that they were sealed for.
    fingerprint: Bytes32 | None = None


def check_text(text: object) -> None:
    if not isinstance(text, str):
        raise InvalidInput("the text is not a str", hint="decode it, or send it as a file")
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise InvalidInput("the text is not valid UTF-8", hint="send it with --file") from None
    if size > MAX_TEXT_SIZE:
        raise InvalidInput(
            "the text is over the limit of 1 MiB", hint="send it with --file", code="too_large"
        )
    if not size:
        raise InvalidInput("the text is empty", hint="give some text to send", code="empty_message")
