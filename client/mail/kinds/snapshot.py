"""An account's contacts, groups and history as pages: for its other devices, and for backups."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import zip_longest

from msgspec.structs import astuple, replace

from ecmsg import words
from ecmsg.client.mail import membership, notices, queueing, trust
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.store import Peer, Transaction, stored
from ecmsg.errors import Malformed
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Kind, Ref
from ecmsg.protocol.encoding import MAX_COUNT, NAME_PATTERN, decode, encode
from ecmsg.protocol.files import Offer
from ecmsg.protocol.identity import Profile
from ecmsg.protocol.snapshot import PAGE_LENGTH, Details, KnownContact, PastMessage, Snapshot

_PAGE_BYTES = 2**18
_CONTACTS_A_PAGE = 100


def decisions(tx: Transaction) -> Iterator[Snapshot]:
    known, blocks = tx.peers.all_but(tx.name), tx.peers.blocks()
    for start in range(0, len(known), _CONTACTS_A_PAGE):
        yield Snapshot(contacts=list(map(contact, known[start : start + _CONTACTS_A_PAGE])))
    for start in range(0, len(blocks), PAGE_LENGTH):
        part = blocks[start : start + PAGE_LENGTH]
        yield Snapshot(blocks=[row[:2] for row in part], decided=[row[2] for row in part])
    mutes = tx.mutes.all()
    for start in range(0, len(mutes), PAGE_LENGTH):
        yield Snapshot(mutes=mutes[start : start + PAGE_LENGTH])


def contact(peer: Peer) -> KnownContact:
    return KnownContact(peer.profile.encoded, peer.verified, peer.weak_allowed, peer.decided)


def offer(tx: Transaction, device: bytes) -> None:
    for page in decisions(tx):
        content = queueing.new_content(tx, Kind.SNAPSHOT, encode(page), repeat=True)
        queueing.enqueue_for(tx, content, tx.own, device)


def for_backup(tx: Transaction) -> Iterator[Snapshot]:
    return _pages(tx, tx.messages.lasting(after=0))


def for_new_device(tx: Transaction) -> Iterator[Snapshot]:
    """Recent history only. A file that still waits comes from its sender, with a claim."""
    recent = tx.messages.lasting(tx.messages.start_of_recent())
    kept = (m for m in recent if m.offer is None and m.kind != "notice")
    return _pages(tx, map(_as_history, kept))


def _pages(tx: Transaction, messages: Iterable[PastMessage]) -> Iterator[Snapshot]:
    yield from decisions(tx)
    for peer in (tx.own, *tx.peers.all_but(tx.name)):
        proofs = tx.peers.removals(peer.fingerprint) if peer.removed else {}
        yield from (Snapshot(removals=[proof]) for proof in set(proofs.values()))
    yield from (Snapshot(groups=[(group.alias, group.roster)]) for group in tx.groups.all())
    timers = tx.messages.timers()
    for start in range(0, len(timers), PAGE_LENGTH):
        yield Snapshot(timers=timers[start : start + PAGE_LENGTH])
    page, size = [], 0
    for message in messages:
        if message.details:  # A folder's lists of names have no bound that fits an envelope.
            details = replace(stored(message.details, Details), skipped=[], renamed={})
            message = replace(message, details=encode(details))
        page.append(message)
        size += len(encode(message))
        if len(page) == PAGE_LENGTH or size >= _PAGE_BYTES:
            yield Snapshot(messages=page)
            page, size = [], 0
    chosen = {"read_receipts": bool(tx.settings.read_receipts), "notify": tx.settings.notify}
    yield replace(Snapshot(messages=page, last=True), **chosen)


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    snapshot = decode(arrival.own_body(tx), Snapshot)
    if (snapshot.messages or snapshot.last) and not _is_linking_with(tx, arrival.device):
        raise Malformed("past messages come only from the first device, while linking")
    _check_bounds(snapshot)
    past = list(map(_as_history, snapshot.messages))
    take(tx, replace(snapshot, messages=past), arrival.content.time, arrival.content.repeat)
    if snapshot.last:
        tx.settings.snapshot_ended = True
        # The first device may itself have been behind.
        for peer in tx.peers.all_but(tx.name):
            tx.catch_ups.want(peer.name)
    return "receipt"


def _check_bounds(snapshot: Snapshot) -> None:
    """A count with no room above it would make every later backup unreadable."""
    counts = [*snapshot.decided, *(known.decided or 0 for known in snapshot.contacts)]
    counts += [setting.version for _, setting in snapshot.timers]
    counts += [mute.decided for mute in snapshot.mutes]
    names = [conversation.removeprefix("+") for conversation, _ in snapshot.timers]
    if max(counts, default=0) > MAX_COUNT // 2 or not all(re.match(NAME_PATTERN, n) for n in names):
        raise Malformed("the snapshot has a count or a name that no device makes")


def _is_linking_with(tx: Transaction, device: bytes) -> bool:
    first = next(iter(tx.me.profile.devices))
    return device == first != tx.me.id and not tx.settings.snapshot_complete


def end_linking(tx: Transaction) -> None:
    """Once the last page has come, and none before it is missing."""
    if tx.settings.snapshot_ended and not tx.settings.snapshot_complete:
        channel = tx.channels.get(next(iter(tx.me.profile.devices)))
        tx.settings.snapshot_complete = not (channel and channel.state.gaps)


def _as_history(message: PastMessage) -> PastMessage:
    return replace(message, unread=False, path=None, offer=None, cursor=None, send_key=None)


def take(tx: Transaction, snapshot: Snapshot, time: int = 0, late: bool = False) -> None:
    """`time` is that of decisions which carry none. Those that come `late` are announced."""
    for known in snapshot.contacts:
        _take_contact(tx, known, time, late)
    for (name, blocked), decided in zip_longest(
        snapshot.blocks, snapshot.decided[: len(snapshot.blocks)]
    ):
        ours = tx.peers.block(name)
        theirs = (max(time, ours[0] + 1) if decided is None else decided), blocked
        if theirs > ours:
            trust.set_blocked(tx, name, blocked, theirs[0])
            if late and blocked != ours[1]:
                text = f"{name} is {'' if blocked else 'not '}blocked, as another device has it."
                notices.add(tx, "caught_up", tx.name, text)
        if theirs < ours or (late and theirs > ours):
            tx.catch_ups.want(tx.name)
    for proof in snapshot.removals:
        if peer := tx.peers.find(Profile.verify(proof.after).card.fingerprint):
            trust.note_removal(tx, peer, proof.verify(peer.profile.card), proof)
    for alias, offered in snapshot.groups:
        if tx.groups.by_id(offered.id) is None:
            membership.add(tx, alias, offered)
    for conversation, setting in snapshot.timers:
        if astuple(setting) > astuple(tx.messages.timer(conversation)):
            tx.messages.set_timer(conversation, setting)
    for mute in snapshot.mutes:
        tx.mutes.put(mute)
    for id_, alias in snapshot.aliases:
        if (group := tx.groups.by_id(id_)) and not tx.groups.by_alias(alias):
            membership.rename(tx, group, alias)
    if snapshot.last:
        tx.settings.read_receipts = snapshot.read_receipts or False
        tx.settings.notify = snapshot.notify or "name"
    for message in snapshot.messages:
        _add(tx, message)


def _take_contact(tx: Transaction, known: KnownContact, time: int, late: bool) -> None:
    profile = Profile.verify(known.profile)
    name, before = profile.card.name, tx.peers.pinned(profile.card.name)
    if name == tx.name:
        return
    ours = (before.decided, before.verified, before.weak_allowed) if before else (-1, False, False)
    decided = max(time, ours[0] + 1) if known.decided is None else known.decided
    theirs = decided, known.verified, known.weak_allowed
    if theirs <= ours:
        with suppress(Malformed):
            trust.learn(tx, profile)
    else:
        trust.pin(tx, profile, known.verified, known.weak_allowed, decided)
        if before and before.profile.card != profile.card:
            text = f"Another of your devices accepted a new identity key for {name}."
            notices.add(tx, "key_accepted", name, text)
        if late and not before:
            tx.catch_ups.want(name)
    if theirs < ours or (late and theirs > ours):
        tx.catch_ups.want(tx.name)


def _add(tx: Transaction, message: PastMessage) -> None:
    if message.details:
        decode(message.details, Details)  # Refused now, or it would spoil every later reading.
    if not tx.seen.content(message.author, message.id)[0]:
        answer: Answer = "refusal" if message.refused else "receipt"
        tx.seen.add_content(message.author, message.id, None if message.offer else answer)
        mentioned = not message.outgoing and words.mentions(message.text or "", tx.name)
        cursor = tx.messages.add(message, mentioned=mentioned and message.kind == "text")
        for mark in message.marks:
            where = message.conversation if mark.kind == "reaction" else None
            tx.marks.put(Ref(message.author, message.id), where, mark)
        if message.offer:
            offer = decode(message.offer, Offer)
            tx.offers.put(cursor, offer, None)
            tx.messages.set_file(cursor, offer.name, offer.size)
