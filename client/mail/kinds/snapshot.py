"""An account's contacts, groups and history as pages: for its other devices, and for backups."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from ecmsg.client.mail import notices, trust
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.kinds import roster, timer
from ecmsg.client.store import Peer, Transaction, stored
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.files import Offer
from ecmsg.protocol.identity import Profile
from ecmsg.protocol.snapshot import PAGE_LENGTH, Details, KnownContact, PastMessage, Snapshot

_PAGE_BYTES = 2**18
_CONTACTS_A_PAGE = 100


def contact(peer: Peer) -> KnownContact:
    return KnownContact(peer.profile.encoded, peer.verified, peer.weak_allowed)


def for_backup(tx: Transaction) -> Iterator[Snapshot]:
    return _pages(tx, tx.messages.lasting(after=0))


def for_new_device(tx: Transaction) -> Iterator[Snapshot]:
    """Recent history only. A file that still waits comes from its sender, with a claim."""
    recent = tx.messages.lasting(tx.messages.start_of_recent())
    kept = (m for m in recent if m.offer is None and m.kind != "notice")
    return _pages(tx, (replace(message, path=None, unread=False) for message in kept))


def _pages(tx: Transaction, messages: Iterable[PastMessage]) -> Iterator[Snapshot]:
    known = tx.peers.all_but(tx.name)
    for start in range(0, len(known), _CONTACTS_A_PAGE):
        yield Snapshot(contacts=[contact(peer) for peer in known[start : start + _CONTACTS_A_PAGE]])
    yield from (Snapshot(groups=[(group.alias, group.roster)]) for group in tx.groups.all())
    blocks, timers = [(name, True) for name in tx.peers.blocked()], tx.messages.timers()
    for start in range(0, max(len(blocks), len(timers)), PAGE_LENGTH):
        part = slice(start, start + PAGE_LENGTH)
        yield Snapshot(blocks=blocks[part], timers=timers[part])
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
    yield Snapshot(messages=page, last=True)


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    take(tx, decode(arrival.own_body(tx), Snapshot))
    return "receipt"


def take(tx: Transaction, snapshot: Snapshot) -> None:
    for known in snapshot.contacts:
        profile = Profile.verify(known.profile)
        name, before = profile.card.name, tx.peers.pinned(profile.card.name)
        if name == tx.name:
            continue
        trust.pin(tx, profile, verified=known.verified, weak_allowed=known.weak_allowed)
        if before and before.profile.card != profile.card:
            text = f"Another of your devices accepted a new identity key for {name}."
            notices.add(tx, "key_accepted", name, text)
    for name, blocked in snapshot.blocks:
        tx.peers.set_blocked(name, blocked)
    for alias, offered in snapshot.groups:
        if tx.groups.by_id(offered.id) is None:
            roster.add(tx, alias, offered)
    for conversation, setting in snapshot.timers:
        timer.adopt(tx, conversation, setting)
    for message in snapshot.messages:
        _add(tx, message)
    tx.settings.snapshot_complete |= snapshot.last


def _add(tx: Transaction, message: PastMessage) -> None:
    if message.details:
        decode(message.details, Details)  # Refused now, or it would spoil every later reading.
    if not tx.seen.content(message.author, message.id)[0]:
        answer: Answer = "refusal" if message.refused else "receipt"
        tx.seen.add_content(message.author, message.id, None if message.offer else answer)
        cursor = tx.messages.add(message)
        if message.offer:
            offer = decode(message.offer, Offer)
            tx.offers.put(cursor, offer, None)
            tx.messages.set_file(cursor, offer.name, offer.size)
