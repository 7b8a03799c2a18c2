"""Decode what ecmsg 1.0.0 to 1.2.0 may have written, and return it in today's form.

Their envelopes and blobs can still wait at a relay, their contents and channels in a store, and
their snapshots in a backup. No other module knows these forms. Today's pass through unchanged.

    In          They wrote                          It is read as
    a packet    `features`                          nothing
                one `content`, and its `sequence`   `contents`
                an id in `lost` or `altered`,       only the first
                  and in `refusals` too
    a channel   the other device's `features`       that it has been heard from
    a content   a `hint`                            nothing: it is receipted, and its file
                                                      comes by its offer
                a `timer_version` of 2^53           `own_timer`
                the kind `timer`, with              `facts`
                  `[version, seconds]`
    a summary   `groups` and `timers`               `rosters` and `facts`
                `era`                               `loss`
    a snapshot  `contacts`, `blocks`, `mutes`,      `profiles` and `facts`; one without a time
                  `aliases`, `invitations`            gets the content's, or in a backup 0
                  and `timers`

Two forms need no conversion. An empty `read`, which stood where a `void` does, marks nothing.
Group mail from 1.0.0 has no `members`, so its reader compares rosters with its sender.
"""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain, repeat
from typing import Annotated

from msgspec.structs import replace

from ecmsg.errors import Malformed
from ecmsg.protocol import facts, stream, symmetric
from ecmsg.protocol.channel import Channel
from ecmsg.protocol.content import MAX_TIME, Content, Digest, Kind, Packet, Seconds, Time
from ecmsg.protocol.encoding import (
    MAX_COUNT,
    Count,
    Id,
    Name,
    Record,
    Table,
    Word,
    decode,
    encode,
    labelled,
)
from ecmsg.protocol.facts import Fact, Trust
from ecmsg.protocol.files import CHUNK_SIZE, MANIFEST_PREFIX_SIZE, Entry, Offer
from ecmsg.protocol.identity import Profile, ProfileBytes
from ecmsg.protocol.invitation import IssuedInvitation
from ecmsg.protocol.snapshot import Page, Snapshot
from ecmsg.protocol.stream import Place, Unpacker
from ecmsg.protocol.summary import Summary

# This `timer_version` said that the timer was the message's own.
_OWN_TIMER = MAX_COUNT
_CHANGED_KINDS = ("timer", Kind.SUMMARY, Kind.SNAPSHOT)


class _Contact(Record, frozen=True):
    profile: ProfileBytes
    verified: bool
    weak_allowed: bool
    decided: Count | None = None


class _Timer(Record, frozen=True):
    version: Count
    seconds: Seconds

    def fact(self, scope: str) -> Fact:
        return bounded(facts.TIMER.fact(self.version, self.seconds, scope=scope))


class _Summary(Table, frozen=True):
    """The fields of a summary that have changed."""

    groups: list[tuple[Id, Digest, _Timer]] = []
    timers: list[tuple[Name, _Timer]] = []
    era: Count = 0


class _Decisions(Table, frozen=True):
    """The fields of a snapshot that are facts today."""

    contacts: Annotated[list[_Contact], Page] = []
    blocks: Annotated[list[tuple[Name, bool]], Page] = []
    aliases: Annotated[list[tuple[Id, Name]], Page] = []
    mutes: Annotated[list[tuple[Word, Count, Time]], Page] = []
    invitations: Annotated[list[IssuedInvitation], Page] = []
    # Each under a name, or a plus and a group's local name.
    timers: Annotated[list[tuple[Word, _Timer]], Page] = []
    # The time of each block, and of each alias. The first releases had none.
    decided: Annotated[list[Count], Page] = []
    renamed: Annotated[list[Count], Page] = []


class _Features(Table, frozen=True):
    features: list[str] = []


class _OneContent(Table, frozen=True):
    content: bytes | None = None
    sequence: Count = 0


def decode_channel(data: bytes) -> Channel:
    """A channel used to keep the features that the other device's latest packet listed."""
    channel = decode(data, Channel)
    return replace(channel, heard=True) if decode(data, _Features).features else channel


def decode_packet(data: bytes) -> Packet:
    """A packet used to hold one content, and a lost or altered file among its `refusals` too."""
    packet, old = decode(data, Packet), decode(data, _OneContent)
    if old.content is not None:
        packet = replace(packet, contents=[(old.sequence, old.content)])
    if files := {*packet.lost, *packet.altered}:
        return replace(packet, refusals=[id_ for id_ in packet.refusals if id_ not in files])
    return packet


def decode_content(data: bytes) -> Content:
    content = decode(data, Content)
    if content.timer_version == _OWN_TIMER:
        content = replace(content, timer_version=0, own_timer=True)
    if content.kind in _CHANGED_KINDS:
        with suppress(Malformed):  # A bad body is refused when it is applied, like any other.
            return _with_todays_body(content)
    return content


def _with_todays_body(content: Content) -> Content:
    if content.kind == Kind.SNAPSHOT:
        return replace(content, body=encode(decode_snapshot(content.body, content.time)))
    if content.kind == Kind.SUMMARY:
        return replace(content, body=encode(_decode_summary(content.body)))
    topic = f"+{content.group.hex()}" if content.group else content.to or ""
    timer = decode(content.body, _Timer).fact(topic)
    return replace(content, kind=Kind.FACTS, body=encode([timer]))


def _decode_summary(data: bytes) -> Summary:
    summary, old = decode(data, Summary), decode(data, _Summary)
    timers = [timer.fact(name) for name, timer in old.timers]
    timers += [timer.fact(f"+{id_.hex()}") for id_, _, timer in old.groups if timer.version]
    return replace(
        summary,
        rosters=summary.rosters + [(id_, digest) for id_, digest, _ in old.groups],
        facts=summary.facts + timers,
        loss=summary.loss or old.era,
    )


def decode_snapshot(data: bytes, time: int = 0, topics: Mapping[str, str] = {}) -> Snapshot:
    """A decision that has no time of its own gets `time`.

    A group's timer was under its local name, which an earlier page gave and `topics` translates.
    Without that it is left out, and the digests then differ until catching up has brought it.
    """
    page, old = decode(data, Snapshot), decode(data, _Decisions)
    timers = [
        timer.fact(topics.get(name, name))
        for name, timer in old.timers
        if name in topics or not name.startswith("+")
    ]
    return replace(
        page,
        profiles=page.profiles + [contact.profile for contact in old.contacts],
        facts=page.facts + timers + [bounded(fact) for fact in _facts_in(old, time)],
    )


def _facts_in(old: _Decisions, time: int) -> Iterator[Fact]:
    for contact in old.contacts:
        chosen = Trust(contact.profile, contact.verified, contact.weak_allowed)
        decided = time if contact.decided is None else contact.decided
        yield trust(Profile.stored(contact.profile).card.name, chosen, decided)
    for (name, blocked), decided in zip(old.blocks, chain(old.decided, repeat(time)), strict=False):
        yield facts.BLOCKED.fact(decided, blocked, name)
    for (id_, alias), decided in zip(old.aliases, chain(old.renamed, repeat(time)), strict=False):
        yield facts.GROUP_NAME.fact(decided, alias, f"+{id_.hex()}")
    for topic, decided, until in old.mutes:
        yield facts.MUTED_UNTIL.fact(decided, until, topic)
    for invitation in old.invitations:
        yield from facts.of_invitation(invitation)


def trust(name: str, chosen: Trust, decided: int) -> Fact:
    """1.0.0 kept no time for a decision, and version 0 would say that there was none."""
    return facts.TRUST.fact(max(decided, int(chosen.verified or chosen.weak_allowed)), chosen, name)


def bounded(fact: Fact) -> Fact:
    """A version could be far higher than any that is taken today."""
    return replace(fact, version=min(fact.version, MAX_TIME))


def manifest(entries: list[Entry]) -> bytes:
    """Encode a manifest as they did, without `private`, to match a stored stamp or size."""
    body = encode([[(e.parent, e.name, e.kind, e.size, e.modified) for e in entries]])
    return len(body).to_bytes(MANIFEST_PREFIX_SIZE) + body


def unpacker(offer: Offer, start: Place) -> Unpacker:
    return Unpacker(offer, start) if offer.framed else _Unframed(offer, start)


class _Unframed(Unpacker):
    """Each chunk is one block of the file. The last is always short, and alone is padded."""

    def __init__(self, offer: Offer, start: Place) -> None:
        super().__init__(offer, start)
        self.most_chunks = offer.size // CHUNK_SIZE + 1

    @staticmethod
    def new_hasher() -> stream.Hasher:
        return hashlib.sha512()

    def take(self, box: bytes | memoryview) -> Iterator[bytes]:
        index, last = self.next_chunk, self.next_chunk == self.most_chunks - 1
        position = labelled("chunk", index.to_bytes(8), bytes([last]))
        chunk = symmetric.decrypt(self._offer.key, box, position)
        block = symmetric.unpad(chunk) if last else chunk
        if len(block) != (self._offer.size % CHUNK_SIZE if last else CHUNK_SIZE):
            raise Malformed("a chunk does not fit the file's size")
        self.next_chunk, self.is_complete = index + 1, last
        self.place = Place(index + 1, (index + 1) * CHUNK_SIZE)
        yield block
