"""The relay's contract: each call, with its reply. Every call may safely be repeated."""

from enum import StrEnum
from typing import Annotated, Any, Generic, TypeVar, get_args

from msgspec import Meta, field

from ecmsg.protocol.audience import LinkBytes, Links
from ecmsg.protocol.content import MAX_CONTENTS, MAX_TIME, MAX_TIMER, Digest
from ecmsg.protocol.encoding import (
    ID_SIZE,
    NAME_PATTERN,
    Bytes32,
    Count,
    Id,
    Name,
    Record,
    SignatureBytes,
    Table,
    Word,
    labelled,
)
from ecmsg.protocol.identity import MAX_RECIPIENTS, ProfileBytes
from ecmsg.protocol.invitation import LONGEST_LIFE, InvitationId
from ecmsg.protocol.requests import RequestId, TermsBox
from ecmsg.protocol.shares import MAX_DOWNLOADS, DescriptorBox, LabelBox
from ecmsg.protocol.symmetric import digest
from ecmsg.protocol.tokens import Recipients

VERSION = 2
MAX_BATCH = 256
# A batch stops growing at this size, so with one more envelope it still fits a frame.
BATCH_BYTES = 2**20
MAX_ENVELOPE_SIZE = 2 * 2**20
MAX_PREKEYS = 128
# A device keeps a last-resort prekey for so many seconds after it has left the stock.
LAST_RESORT_GRACE = 86400
# The most chunks that one call moves.
MAX_RUN = 16
MAX_WAIT = 60
# A whole record fits a frame, so one call reads it or replaces it.
MAX_RECORD_SIZE = 3 * 2**20
MAX_RECORD_PAGES = 64

R = TypeVar("R")
Batch = Meta(max_length=MAX_BATCH)
EnvelopeBytes = Annotated[bytes, Meta(max_length=MAX_ENVELOPE_SIZE)]
# How many contents an envelope counts as in a mailbox. Its reader refuses one that has more.
Weight = Annotated[int, Meta(ge=1, le=MAX_CONTENTS)]
PrekeyBytes = Annotated[bytes, Meta(max_length=2048)]
PageBytes = Annotated[bytes, Meta(max_length=MAX_RECORD_SIZE)]
ChunkIndex = Annotated[int, Meta(ge=0, le=2**32)]
LinkRequest = Annotated[bytes, Meta(max_length=512)]
Ticket = Annotated[bytes, Meta(max_length=64)]
InvitationIds = Annotated[list[InvitationId], Batch]
Lifetime = Annotated[int, Meta(ge=1, le=MAX_TIMER)]
# Seconds since 1970, up to the year 9999.
Moment = Annotated[int, Meta(ge=0, le=MAX_TIME // 1000)]


class RelayRole(StrEnum):
    INVITER = "inviter"
    MEMBER = "member"
    GUEST = "guest"


class Call(Table, Generic[R], frozen=True):
    """A request whose reply is an `R`."""


class Done(Table, frozen=True):
    pass


# Before login


class Welcome(Table, frozen=True):
    version: Count
    nonce: Bytes32
    retention: Count
    file_size: Count
    # How much of one sender's may wait for one device.
    mailbox_envelopes: Count = 0
    mailbox_size: Count = 0


class Hello(Call[Welcome], frozen=True):
    """A caller lists the older versions too, so that an older relay's reply says which it has."""

    versions: Annotated[list[Count], Meta(max_length=16)]


class CurrentProfile(Table, frozen=True):
    profile: ProfileBytes


class Publish(Call[CurrentProfile], frozen=True):
    """Register a card, or raise its device list. The reply is the list that now holds."""

    profile: ProfileBytes
    invite: Ticket | None = None


class AudienceHead(Record, frozen=True, order=True):
    """A token's device, one of its groups, and the digest of the members that it writes to."""

    token: Id
    group: Id
    members: Digest


class Usable(Record, frozen=True):
    """What the relay still honours of an account's. It may have gone back to before an end."""

    invitations: list[InvitationId] = []
    # Each one's name and device.
    tokens: list[tuple[Name, Id]] = []
    shares: list[Id] = []
    requests: list[RequestId] = []


class LoggedIn(Table, frozen=True):
    # Present when the relay's list is newer than the caller's.
    profile: ProfileBytes | None
    # How many logins in the last week came with a token that the relay did not expect,
    # if this was one of them.
    mismatches: Count
    # The account's invitations that a second party has tried to use.
    reused: InvitationIds = []
    usable: Usable = field(default_factory=Usable)
    # Whether the relay's address admits, so that its ticket is worth keeping.
    keep_ticket: bool = False
    # Those in which the account is or was an admin.
    audiences: Annotated[list[AudienceHead], Batch] = []
    # Changes with the relay's list of bans. While it stays the same, no contact has left.
    bans: Count = 0


class Login(Call[LoggedIn], frozen=True):
    name: Name
    fingerprint: Bytes32
    number: Count
    device: Id
    marker: Id
    next_marker: Id
    signature: SignatureBytes


def login_statement(pin: bytes, nonce: bytes, device: bytes) -> bytes:
    """What a login signs. The pin keeps one relay from passing the login on to another."""
    return labelled("login statement", pin, nonce, device)


class JoinLink(Call[CurrentProfile], frozen=True):
    slot: Id
    request: LinkRequest


class CheckInvitation(Call[CurrentProfile], frozen=True):
    """Ask whether this card, or a new one, could use a ticket. The reply is the inviter's.

    The refusals are `invitation_used`, `_revoked`, `_expired` and `_unknown`.
    """

    ticket: Ticket
    fingerprint: Bytes32 | None = None


# The directory


class Profiles(Table, frozen=True):
    profiles: Annotated[list[ProfileBytes | None], Batch]
    guests: Annotated[list[Name], Batch] = []


class LookUp(Call[Profiles], frozen=True):
    names: Annotated[list[Name], Batch]


class Ban(Record, frozen=True):
    fingerprint: Bytes32
    # Only the relay can make this, and it can check it even when it has forgotten the ban.
    proof: Id


class Bans(Table, frozen=True):
    bans: Annotated[list[Ban], Batch]


class ListBans(Call[Bans], frozen=True):
    """List the keys of removed and unregistered accounts. So nobody need say whom they know."""

    after: Bytes32 | None = None


class RepeatBans(Call[Done], frozen=True):
    """Give a restored relay the bans that it has lost. One with a wrong proof is ignored."""

    bans: Annotated[list[Ban], Batch]


class UserPage(Table, frozen=True):
    """Names with their curves."""

    users: Annotated[list[tuple[Name, Word]], Batch]


class ListUsers(Call[UserPage], frozen=True):
    after: Word = ""


class Unregister(Call[Done], frozen=True):
    """Delete the caller's account. The identity key signs the relay's pin, under `unregister`."""

    signature: SignatureBytes


class StockedPrekey(Record, frozen=True):
    id: Id
    last_resort: bool
    signed: PrekeyBytes


class Stock(Table, frozen=True):
    ids: Annotated[list[Id], Meta(max_length=MAX_PREKEYS)]


class Restock(Call[Stock], frozen=True):
    """Change the prekeys that the relay has of this device. The reply lists them all."""

    add: Annotated[list[StockedPrekey], Meta(max_length=MAX_PREKEYS)] = []
    remove: Annotated[list[Id], Meta(max_length=MAX_PREKEYS)] = []


class Prekeys(Table, frozen=True):
    prekeys: Annotated[list[PrekeyBytes | None], Batch]


class ClaimPrekeys(Call[Prekeys], frozen=True):
    devices: Annotated[list[Id], Batch]


class LinkState(Table, frozen=True):
    request: LinkRequest | None


class OpenLink(Call[LinkState], frozen=True):
    """Open a slot, or look whether a new device has left its request there."""

    slot: Id


class CloseLink(Call[Done], frozen=True):
    slot: Id


# Invitations


class Invited(Table, frozen=True):
    # Those of the names that have an account already.
    registered: Annotated[list[Name], Batch]


class Invite(Call[Invited], frozen=True):
    """Make all of these invitations or none. Each is its ticket's hash, and a name or any."""

    tickets: Annotated[list[tuple[Bytes32, Name | None]], Meta(min_length=1, max_length=MAX_BATCH)]
    seconds: Annotated[int, Meta(ge=1, le=LONGEST_LIFE)]
    guest: bool = False


class InvitationState(Record, frozen=True):
    usable: bool
    used_by: Bytes32 | None
    # Of the account with that fingerprint, if it still has one.
    user_name: Name | None


class InvitationStates(Table, frozen=True):
    states: Annotated[list[InvitationState | None], Batch]


class LookUpInvitations(Call[InvitationStates], frozen=True):
    ids: InvitationIds


class EndInvitations(Call[InvitationStates], frozen=True):
    """Each is an id, and the fingerprint that is known to have used it. Only that one still can."""

    endings: Annotated[list[tuple[InvitationId, Bytes32 | None]], Batch]


class Redeem(Call[Done], frozen=True):
    ticket: Ticket


# Mail


class Parcel(Record, frozen=True):
    """An envelope, and the card and device list that it was addressed from."""

    name: Name
    fingerprint: Bytes32
    number: Count
    device: Id
    id: Id
    envelope: EnvelopeBytes
    blob: Id | None = None
    weight: Weight = 1


class Verdict(StrEnum):
    STORED = "stored"
    STALE = "stale"
    UNKNOWN = "unknown_recipient"
    FULL = "mailbox_full"


class Verdicts(Table, frozen=True):
    verdicts: Annotated[list[Verdict], Batch]
    # The current profile of each recipient whose parcel was stale, in their order.
    profiles: Annotated[list[ProfileBytes], Batch] = []


class Deposit(Call[Verdicts], frozen=True):
    parcels: Annotated[list[Parcel], Batch]


class Letter(Record, frozen=True):
    position: Count
    # Empty if the letter holds a report of the relay's, in place of an envelope.
    sender: Annotated[str, Meta(pattern=rf"\A\Z|{NAME_PATTERN}")]
    envelope: EnvelopeBytes
    weight: Weight = 1
    # Whether its sender, or that token's owner, is a guest. None if the account has gone.
    guest: bool | None = False


class Mail(Table, frozen=True):
    letters: Annotated[list[Letter], Batch]
    # The head of the account's record.
    record: Id | None = None


class Fetch(Call[Mail], frozen=True):
    """Delete the letters at the `acknowledge` positions, then return the oldest that remain.

    It returns no more once their weights reach `MAX_BATCH`.
    """

    acknowledge: Annotated[list[Count], Batch] = []
    limit: Annotated[int, Meta(ge=0, le=MAX_BATCH)] = MAX_BATCH


class Woken(Table, frozen=True):
    mail: bool


class Wait(Call[Woken], frozen=True):
    """Wait for mail, or for the account's record to have another head than `record`."""

    seconds: Annotated[float, Meta(ge=0, le=MAX_WAIT)]
    record: Id | None = None


class Holding(Table, frozen=True):
    held: Annotated[list[bool], Batch]


class StillHeld(Call[Holding], frozen=True):
    """For each (device, envelope id, blob): does the envelope or the blob still wait for it?"""

    deposits: Annotated[list[tuple[Id, Id, Id | None]], Batch]


class Usage(Table, frozen=True):
    waiting: Count
    blob_bytes: Count
    blob_quota: Count


class GetUsage(Call[Usage], frozen=True):
    pass


# The account's record. Its head is the id of its last page.


def page_id(page: bytes) -> bytes:
    return digest("page", page)[:ID_SIZE]


def record_has_room(pages: int, size: int, more: int) -> bool:
    """Say whether a record of so many pages and bytes takes a page of `more` bytes."""
    return pages < MAX_RECORD_PAGES and size + more <= MAX_RECORD_SIZE


class RecordPages(Table, frozen=True):
    pages: Annotated[list[PageBytes], Meta(max_length=MAX_RECORD_PAGES)]
    from_start: bool


class ReadRecord(Call[RecordPages], frozen=True):
    """Return the pages after this one, or all of them if the record has no such page."""

    after: Id | None


class RecordHead(Table, frozen=True):
    head: Id | None


class WriteRecord(Call[RecordHead], frozen=True):
    """Add a page if `after` is the head. With `replace`, the earlier pages go.

    The reply is the head that then holds. A full record refuses with `too_large`.
    """

    after: Id | None
    page: PageBytes
    replace: bool = False


# Blobs


class BlobState(Table, frozen=True):
    # How many chunks, from the first on, are on disk, and the nonce of the last of them.
    # That is empty if there is no such chunk, or if it is lost.
    whole: ChunkIndex
    last_nonce: Annotated[bytes, Meta(max_length=16)]
    # How large the blob may grow under its owner's quota, and on the relay's disk.
    quota_room: Count
    disk_room: Count
    # It changes if the blob is begun afresh. Calls that name an earlier one are then refused.
    incarnation: Count = 0


class BeginBlob(Call[BlobState], frozen=True):
    """Begin or resume. No size is given: the relay must not learn that before compression."""

    blob: Id


class PutChunks(Call[Done], frozen=True):
    """A run of raw chunks follows this call. The reply says that they are on disk.

    `first` is at most the blob's `whole`, and only its last chunk may be short.
    """

    blob: Id
    first: ChunkIndex
    incarnation: Count | None = None


class FinishBlob(Call[Done], frozen=True):
    """Refused with `incomplete_blob` if the blob has another number of chunks."""

    blob: Id
    chunks: ChunkIndex
    incarnation: Count | None = None


class GetChunks(Call[Done], frozen=True):
    """A run of raw chunks comes before the reply: `count` of them, unless the blob ends sooner.

    With `seconds`, the relay waits that long for each one that is still to be uploaded, and for
    the caller's claim. It then refuses with `chunk_late`.
    """

    blob: Id
    first: ChunkIndex
    count: Annotated[int, Meta(ge=1, le=MAX_RUN)]
    seconds: Annotated[float, Meta(ge=0, le=MAX_WAIT)] = 0


class ReleaseBlobs(Call[Done], frozen=True):
    blobs: Annotated[list[Id], Batch]


class WithdrawBlobs(Call[Done], frozen=True):
    """Delete the caller's own blobs, whoever still claims them."""

    blobs: Annotated[list[Id], Batch]


class Bar(Record, frozen=True):
    """Whether no device of this name may read this blob, even if a parcel names it."""

    blob: Id
    name: Name
    barred: bool = True


class Fetchers(Table, frozen=True):
    # Those of the names that had been sent a full chunk of their blob.
    names: Annotated[list[Name], Batch]


class BarReaders(Call[Fetchers], frozen=True):
    """Set or lift bars on the caller's own blobs. A bar ends its reader's claims."""

    bars: Annotated[list[Bar], Batch]


# Tokens


class TokenState(Record, frozen=True):
    name: Name
    device: Id
    recipients: Annotated[list[Name], Meta(max_length=MAX_RECIPIENTS)]
    state: Word
    created: Moment
    expires: Moment | None
    used: Moment | None
    groups: Annotated[list[Id], Meta(max_length=MAX_RECIPIENTS)] = []


class CreateToken(Call[TokenState], frozen=True):
    profile: ProfileBytes
    recipients: Recipients
    lifetime: Lifetime | None = None
    # The first of the audience in each of its grant's groups.
    links: Annotated[list[LinkBytes], Meta(max_length=MAX_RECIPIENTS)] = []


class TokenPage(Table, frozen=True):
    tokens: Annotated[list[TokenState], Batch]


class ListTokens(Call[TokenPage], frozen=True):
    after: Name | None = None


class RevokeToken(Call[TokenState], frozen=True):
    """End a token. With `discard`, also delete what it has sent and still waits."""

    name: Name
    discard: bool = False
    # If given, a token that has been made again under the name is spared.
    device: Id | None = None


# Tokens in groups


class AudienceHeads(Table, frozen=True):
    heads: Annotated[list[AudienceHead], Batch]


class ListAudiences(Call[AudienceHeads], frozen=True):
    """List those in which the caller is a member, or was an admin."""

    after: AudienceHead | None = None


class Audience(Table, frozen=True):
    """Empty unless the caller is its token or a member, or was an admin."""

    token: ProfileBytes = b""
    links: Links = []


class ReadAudience(Call[Audience], frozen=True):
    token: Id
    group: Id


class Extended(Table, frozen=True):
    stored: bool


class ExtendAudience(Call[Extended], frozen=True):
    """Add a link, if `after` is the head's number."""

    token: Id
    group: Id
    after: Count
    link: LinkBytes


# Shares, for their owner


class ShareState(Record, frozen=True):
    id: Id
    # Sealed for the owner alone.
    label: LabelBox
    state: Word
    created: Moment
    expires: Moment
    downloads: Count
    fetched: Count
    opened: Count


class CheckShareRoom(Call[Done], frozen=True):
    """Meet the refusal that `CreateShare` would, before anything is uploaded."""


class CreateShare(Call[ShareState], frozen=True):
    id: Id
    blob: Id
    descriptor: DescriptorBox
    label: LabelBox
    latch: Bytes32
    lifetime: Lifetime
    downloads: Annotated[int, Meta(ge=1, le=MAX_DOWNLOADS)]


class SharePage(Table, frozen=True):
    shares: Annotated[list[ShareState], Batch]


class ListShares(Call[SharePage], frozen=True):
    after: Id | None = None


class RevokeShare(Call[ShareState], frozen=True):
    id: Id


# Requests


class RequestState(Record, frozen=True):
    id: RequestId
    state: Word
    created: Moment
    expires: Moment
    max_size: Count


class CreateRequest(Call[RequestState], frozen=True):
    proof_hash: Bytes32
    profile: ProfileBytes
    terms: TermsBox
    lifetime: Lifetime
    max_size: Count


class RequestPage(Table, frozen=True):
    requests: Annotated[list[RequestState], Batch]


class ListRequests(Call[RequestPage], frozen=True):
    after: RequestId | None = None


class EndRequest(Call[RequestState], frozen=True):
    """Revoke a request that is active. With `used`, its holders are told that it is used up."""

    id: RequestId
    used: bool = False


class OpenedRequest(Table, frozen=True):
    terms: TermsBox
    # Whether this very sending has used it up. The connection is then not let in.
    filled: bool = False
    # What this sending has uploaded so far.
    blobs: Annotated[list[Id], Batch] = []


class OpenRequest(Call[OpenedRequest], frozen=True):
    """Takes the place of a token's login. `sending` is a random id, the same in each try."""

    proof: Bytes32
    sending: Id


# Shares, for their readers


class SealedDescriptor(Table, frozen=True):
    descriptor: DescriptorBox


class OpenShare(Call[SealedDescriptor], frozen=True):
    """Takes the place of a login. `download` is a random id, the same in each try."""

    proof: Bytes32
    download: Id


class Latch(Table, frozen=True):
    latch: Bytes32


class TakeShare(Call[Latch], frozen=True):
    """Count this download, if one is left. Only then does it get chunks."""


METHODS: dict[str, tuple[type[Any], type[Any]]] = {
    call.__name__: (call, get_args(vars(call)["__orig_bases__"][0])[0])
    for call in Call.__subclasses__()
}
