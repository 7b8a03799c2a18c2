"""The rules of delivery between two devices, as pure functions.

Each takes a channel and an event, and returns the next channel with the effects that the caller
must carry out. They follow "Which session to send on", "Packet" and "Delivery" in docs/protocol.md.

Three things keep mail from being lost. A sender keeps each content until its receipt. A recipient
asks for the sequence numbers that it lacks. And a device that cannot decrypt names the broken
session in a new one, so that the sender seals again what it had sealed in the old.
"""

from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ecmsg.protocol.content import MAX_BROKEN_SESSIONS, MAX_GAPS, Content, Kind, Packet
from ecmsg.protocol.encoding import MAX_COUNT

# How often one copy is sent again before its message is called failed.
MAX_RESENDS = 8
# How long a receipt may take once the relay has let go of the envelope. It doubles each time.
GRACE_SECONDS = 120
# Two repairs go at once, as both ends may have been restored. Later ones wait ever longer.
_REPAIR_DELAYS = (0, 0, 0, 10, 60, 600, 3600)
_REPEATED_REQUEST_DELAY = 60
_CALM_SECONDS = 86400

Answer = Literal["receipt", "refusal", "file_lost", "file_altered"]
Ranges = tuple[tuple[int, int], ...]


class Channel(Struct, frozen=True, omit_defaults=True):
    # The session to send on. Without one, the next packet opens a new one.
    session: bytes | None = None
    next_sequence: int = 1
    highest: int = 0
    gaps: Ranges = ()
    ask_for_gaps: bool = False
    tell_floor: bool = False
    # Sessions that the next packet calls broken, and those that earlier packets did.
    broken: tuple[bytes, ...] = ()
    repaired: tuple[bytes, ...] = ()
    repairs: int = 0
    repaired_at: float = 0
    # Whether any packet has come from it.
    heard: bool = False
    # Whether it answered our last ML-KEM offer. None until it has answered or made one.
    rekeys: bool | None = None


class Standing(Enum):
    """Of a session that this device holds."""

    OFFERED = auto()
    ANSWERED = auto()
    RETIRED = auto()


class SealedCopy(Struct, frozen=True):
    """A content that went into an envelope and has no receipt yet."""

    sequence: int
    session: bytes
    deposited: bool


# Effects


class Retire(Struct, frozen=True):
    """Never send on this session again."""

    session: bytes


class StoppedRekeying(Struct, frozen=True):
    """A device that used to answer ML-KEM offers has let one pass."""


class Repairing(Struct, frozen=True):
    """A session broke for the first time."""


class Lost(Struct, frozen=True):
    """This many contents never came, and their sender no longer has them."""

    count: int


class OutOfStep(Struct, frozen=True):
    """One end has forgotten something."""


class Answered(Struct, frozen=True):
    ids: Sequence[bytes]
    answer: Answer


class SendAgain(Struct, frozen=True):
    """Seal anew each copy that this `covers`."""

    broken: Sequence[bytes] = ()
    missing: Sequence[tuple[int, int]] = ()
    unless_in: bytes | None = None

    def covers(self, copy: SealedCopy) -> bool:
        if copy.session in self.broken:
            return True
        outdated = self.unless_in not in (None, copy.session)
        asked_for = any(low <= copy.sequence <= high for low, high in self.missing)
        return copy.deposited and (outdated or asked_for)


Effect = Retire | StoppedRekeying | Repairing | Lost | OutOfStep | Answered | SendAgain
Step = tuple[Channel, list[Effect]]


# Events


def received(
    channel: Channel, packet: Packet, session: bytes, new: bool, held: Mapping[bytes, Standing]
) -> Step:
    """`packet` came in `session`, which it opened if `new`."""
    effects: list[Effect] = [Retire(broken) for broken in packet.broken]
    forgot = packet.highest >= channel.next_sequence
    channel, lost = _count(channel, packet)
    if lost:
        effects.append(Lost(lost))
    if lost or forgot:
        effects.append(OutOfStep())
    answers: dict[Answer, list[bytes]] = {
        "receipt": packet.receipts,
        "file_lost": packet.lost,
        "file_altered": packet.altered,
        "refusal": packet.refusals,
    }
    effects += [Answered(ids, answer) for answer, ids in answers.items() if ids]
    if packet.broken or packet.missing:
        effects.append(SendAgain(packet.broken, packet.missing))
    live = {
        id_: standing
        for id_, standing in held.items()
        if standing is not Standing.RETIRED and id_ not in packet.broken
    }
    if held.get(session) is Standing.RETIRED and session not in channel.broken:
        # The sender may have forgotten. With a session for each way, no ratchet would turn again.
        broken, repaired = _with(channel.broken, session), _with(channel.repaired, session)
        channel = replace(channel, broken=broken, repaired=repaired)
    chosen = _choose(channel.session, session, new, live)
    # Even with nothing to send again, the asker learns what it must stop waiting for.
    tell_floor = channel.tell_floor or bool(packet.missing)
    return replace(channel, session=chosen, tell_floor=tell_floor, heard=True), effects


def undecryptable(channel: Channel, session: bytes) -> Step:
    """The other device signed an envelope in `session` that we cannot open."""
    if session in channel.broken:
        return channel, []
    channel = replace(channel, broken=_with(channel.broken, session))
    if session in channel.repaired:
        return channel, []
    return replace(channel, session=None), [Retire(session), Repairing()]


def offer_met(channel: Channel, answered: bool) -> Step:
    """The other device's turn has come after our ML-KEM offer."""
    if answered or not channel.rekeys:
        return replace(channel, rekeys=answered or channel.rekeys), []
    return replace(channel, rekeys=False), [StoppedRekeying()]


def offer_made(channel: Channel) -> Channel:
    """The other device offers. It may always be first to, and so never have to answer."""
    return replace(channel, rekeys=True)


def has_had(channel: Channel, sequence: int) -> bool:
    """If a new content comes under such a number, its sender has forgotten the first."""
    return sequence <= channel.highest and not any(a <= sequence <= b for a, b in channel.gaps)


def is_new(kind: str, seen: bool, answer: Answer | None) -> bool:
    """Whether to apply a content, or only to repeat its `answer`."""
    # A file that was not saved may come again with a new blob.
    return not seen or (kind == Kind.FILE and answer != "receipt")


def opened(channel: Channel, session: bytes) -> Channel:
    """We had no session to send on, and have begun this one."""
    return replace(channel, session=session)


def numbered(channel: Channel) -> tuple[Channel, int]:
    """A content's sequence number, which stays the same when it is sealed again."""
    return replace(channel, next_sequence=channel.next_sequence + 1), channel.next_sequence


def sending(
    channel: Channel,
    contents: list[tuple[int, bytes]],
    oldest: int | None,
    answers: Mapping[bytes, Answer],
    now: float,
) -> tuple[Channel, Packet, list[Effect]]:
    """A packet with all that the other device is owed. `oldest` is the lowest copy that we keep."""
    packet = Packet(
        contents=contents,
        floor=oldest or channel.next_sequence,
        highest=channel.highest,
        receipts=[id_ for id_, answer in answers.items() if answer == "receipt"],
        refusals=[id_ for id_, answer in answers.items() if answer == "refusal"],
        lost=[id_ for id_, answer in answers.items() if answer == "file_lost"],
        altered=[id_ for id_, answer in answers.items() if answer == "file_altered"],
        missing=list(channel.gaps) if channel.ask_for_gaps else [],
        broken=list(channel.broken),
    )
    effects: list[Effect] = []
    if channel.broken:
        repaired = _with(channel.repaired, *channel.broken)
        repairs = _recent_repairs(channel, now) + 1
        channel = replace(channel, repaired=repaired, repairs=repairs, repaired_at=now)
        # What we sent before the repair may be as unreadable as what we got.
        effects.append(SendAgain(unless_in=channel.session))
    return replace(channel, broken=(), ask_for_gaps=False, tell_floor=False), packet, effects


def grace(content: Content) -> int:
    """Shorter for a message that would otherwise disappear before it could be sent again."""
    return min(GRACE_SECONDS, max(5, content.timer // 4)) if content.timer else GRACE_SECONDS


def due(channel: Channel, now: float) -> float | None:
    """When the other device is owed a packet even if there is no content or answer to send."""
    if channel.ask_for_gaps or channel.tell_floor:
        return 0
    if not channel.broken:
        return None
    delay = _REPAIR_DELAYS[min(_recent_repairs(channel, now), len(_REPAIR_DELAYS) - 1)]
    if set(channel.broken) <= set(channel.repaired):
        delay = max(delay, _REPEATED_REQUEST_DELAY)
    return min(channel.repaired_at, now) + delay if delay else 0


def _choose(
    active: bytes | None, heard: bytes, new: bool, live: Mapping[bytes, Standing]
) -> bytes | None:
    """The session to send on, so that both ends come to the same one."""
    if active is None or active not in live:
        return heard if heard in live else None
    if heard not in live:
        return active
    # A new handshake replaces an answered session. Between rivals the lower id wins.
    return heard if new and live[active] is Standing.ANSWERED else min(active, heard)


def _count(channel: Channel, packet: Packet) -> tuple[Channel, int]:
    """Note the packet's numbers, and give the count of contents that are lost for good."""
    arrived, floor = sorted(sequence for sequence, _ in packet.contents), packet.floor
    reach = max([floor - 1, *arrived])
    pieces = [
        piece
        for missing in (*channel.gaps, (channel.highest + 1, reach))
        for piece in _without(missing, arrived)
    ]
    gaps = tuple((max(low, floor), high) for low, high in pieces if high >= floor)[:MAX_GAPS]
    skipped_some = any(channel.highest < low < max(arrived, default=0) for low, _ in pieces)
    channel = replace(
        channel,
        # After a restore our own counter is behind what the other end has seen.
        next_sequence=max(channel.next_sequence, min(packet.highest + 1, MAX_COUNT // 2)),
        highest=max(channel.highest, reach),
        gaps=gaps,
        ask_for_gaps=bool(gaps) and (channel.ask_for_gaps or skipped_some),
    )
    return channel, sum(max(0, min(high + 1, floor) - low) for low, high in pieces)


def _without(span: tuple[int, int], numbers: list[int]) -> Iterator[tuple[int, int]]:
    """Yield what is left of a range once these sorted numbers are taken out."""
    low, high = span
    for number in numbers:
        if low <= number <= high:
            if low < number:
                yield low, number - 1
            low = number + 1
    if low <= high:
        yield low, high


def _recent_repairs(channel: Channel, now: float) -> int:
    return 0 if abs(now - channel.repaired_at) > _CALM_SECONDS else channel.repairs


def _with(sessions: tuple[bytes, ...], *more: bytes) -> tuple[bytes, ...]:
    return tuple(dict.fromkeys(sessions + more))[-MAX_BROKEN_SESSIONS:]
