"""Write all that an account knows as pages, and store such pages, for a backup or a new device."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from ecmsg.client.mail import facts
from ecmsg.client.mail.facts import Source
from ecmsg.client.mail.groups import membership
from ecmsg.client.mail.messages import early, erasure, file, storing
from ecmsg.client.mail.people import trust
from ecmsg.client.store import Transaction
from ecmsg.errors import Malformed
from ecmsg.protocol import amendments
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Ref
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.files import Offer
from ecmsg.protocol.identity import Profile
from ecmsg.protocol.snapshot import PAGE_BYTES, PAGE_LENGTH, Details, PastMessage, Snapshot

T = TypeVar("T")

# A card is large, and so is a fact that holds one.
_CARDS_A_PAGE = 100


# Writing


def for_backup(tx: Transaction) -> Iterator[Snapshot]:
    changes = (amendments.changed_by(c, tx.card.fingerprint) for c in tx.outbox.described())
    for refs in _in_parts(list({ref for ref in changes if ref})):
        yield Snapshot(changing=refs)
    yield from _pages(tx, tx.history.lasting())


def for_new_device(tx: Transaction) -> Iterator[Snapshot]:
    """Yield the pages, with recent history only. A file that still waits comes from its sender."""
    recent = tx.history.lasting(tx.history.start_of_recent())
    kept = (m for m in recent if m.offer is None and m.kind != "notice")
    ids = {group.conversation: group.roster.id for group in tx.groups.all()}
    for page in _pages(tx, map(PastMessage.as_history, kept)):
        named = {message.conversation for message in page.messages} & ids.keys()
        page = replace(page, group_ids={name: ids[name] for name in named})
        yield replace(page, restore_mark=tx.settings.restore_mark) if page.last else page


def _pages(tx: Transaction, messages: Iterable[PastMessage]) -> Iterator[Snapshot]:
    contacts = tx.peers.all_but(tx.name)
    for peers in _in_parts(contacts, _CARDS_A_PAGE):
        yield Snapshot(profiles=[peer.profile.encoded for peer in peers])
    for peer in (tx.own, *contacts):
        proofs = tx.peers.removals(peer.fingerprint)
        yield from (Snapshot(removals=[proof]) for proof in set(proofs.values()))
    yield from (Snapshot(groups=[(group.alias, group.roster)]) for group in tx.groups.all())
    yield from (Snapshot(facts=part) for part in _in_parts(tx.facts.changed_since(), _CARDS_A_PAGE))
    yield from (Snapshot(erased=refs) for refs in _in_parts(tx.seen.erased()))
    page, size = [], 0
    for message in messages:
        page.append(message)
        size += len(encode(message))
        if len(page) == PAGE_LENGTH or size >= PAGE_BYTES:
            yield Snapshot(messages=page)
            page, size = [], 0
    chosen = {"read_receipts": bool(tx.preferences.read_receipts), "notify": tx.preferences.notify}
    yield replace(Snapshot(messages=page, last=True), **chosen)


def _in_parts(entries: list[T], length: int = PAGE_LENGTH) -> Iterator[list[T]]:
    return (entries[start : start + length] for start in range(0, len(entries), length))


# Storing


def take(tx: Transaction, page: Snapshot, source: Source = Source.COPY) -> None:
    """Store a page. Unless it is a `COPY`, the user is told of what it changes."""
    for profile in map(Profile.verify, page.profiles):
        if profile.card.name != tx.name:
            with suppress(Malformed):
                trust.learn(tx, profile)
    for proof in page.removals:
        if peer := tx.peers.find(Profile.verify(proof.after).card.fingerprint):
            trust.note_removal(tx, peer, proof.verify(peer.profile.card), proof)
    for alias, roster in page.groups:
        if tx.groups.by_id(roster.id):
            continue
        group = membership.add(tx, alias, roster)
        if source is Source.COPY:
            # If we have left it, it is listed only once a message of it follows.
            erasure.forget_if_left(tx, group.conversation)
        else:
            text = f"Another of your devices has {group.conversation}: {', '.join(roster.members)}."
            membership.report(tx, group, None, text, unread=True)
    for fact in page.facts:
        facts.merge_own(tx, fact, source)
    if page.erased:  # Any erasure has the store rewritten.
        erasure.erase_named(tx, page.erased)
    if page.last:
        tx.preferences.read_receipts = page.read_receipts or False
        tx.preferences.notify = page.notify or "name"
    # The record or an admin may have brought a group first, under another name.
    groups = {name: tx.groups.by_id(id_) for name, id_ in page.group_ids.items()}
    for message in page.messages:
        if known := groups.get(message.conversation):
            message = replace(message, conversation=known.conversation)
        _add(tx, message)


def _add(tx: Transaction, message: PastMessage) -> None:
    # Bad details are refused now, or they would spoil every later reading.
    details = decode(message.details, Details) if message.details else Details()
    ref = Ref(message.author, message.id)
    seen = tx.seen.has(message.author, message.id)
    if not (seen or (message.backfilled_by and tx.messages.find(ref))):
        if message.deleted or not message.backfilled_by:
            answer: Answer = "refusal" if message.refused else "receipt"
            tx.seen.add_content(message.author, message.id, None if message.offer else answer)
            storing.drop_backfilled(tx, ref)
        message, _ = early.applied(tx, message)
        mentioned = storing.mentions_us(tx, message, message.text, details.forwarded)
        cursor = tx.messages.add(message, mentioned=mentioned)
        for mark in message.marks:
            where = message.conversation if mark.kind == "reaction" else None
            tx.marks.put(ref, where, mark)
        if message.offer:
            file.await_download(tx, cursor, decode(message.offer, Offer), None)
