"""A snapshot is a page of an account's contacts, groups or history, for a device or a backup."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from ecmsg import words
from ecmsg.client.mail import membership, notices, queueing, trust
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.kinds import erasure, file, timer
from ecmsg.client.store import Peer, StoredGroup, Transaction, stored
from ecmsg.errors import Malformed
from ecmsg.protocol import amendments
from ecmsg.protocol import catching_up as rules
from ecmsg.protocol.catching_up import Decision, Reason
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Kind, Ref
from ecmsg.protocol.encoding import NAME_PATTERN, decode, encode
from ecmsg.protocol.files import Offer
from ecmsg.protocol.identity import Profile
from ecmsg.protocol.invitation import IssuedInvitation
from ecmsg.protocol.snapshot import (
    PAGE_LENGTH,
    Block,
    Details,
    GroupName,
    KnownContact,
    PastMessage,
    Snapshot,
)

T = TypeVar("T")

_PAGE_BYTES = 2**18
_CONTACTS_A_PAGE = 100


# Making pages


def _in_parts(entries: list[T], length: int = PAGE_LENGTH) -> Iterator[list[T]]:
    return (entries[start : start + length] for start in range(0, len(entries), length))


def decisions(tx: Transaction) -> Iterator[Snapshot]:
    """Yield the user's trust, blocks, mutes and invitations."""
    for peers in _in_parts(tx.peers.all_but(tx.name), _CONTACTS_A_PAGE):
        yield Snapshot(contacts=list(map(contact, peers)))
    for part in _in_parts(tx.peers.blocks()):
        yield Snapshot(blocks=[Block(*block) for block in part])
    for mutes in _in_parts(tx.mutes.all()):
        yield Snapshot(mutes=mutes)
    yield from invitation_pages(tx.invitations.all())


def invitation_pages(invitations: list[IssuedInvitation]) -> Iterator[Snapshot]:
    return (Snapshot(invitations=part) for part in _in_parts(invitations, _CONTACTS_A_PAGE))


def names_and_erasures(tx: Transaction) -> Iterator[Snapshot]:
    """Yield the names that the user has given to groups, and which messages were erased."""
    chosen = [(group, tx.groups.chosen_name(group.roster.id)) for group in tx.groups.all()]
    for part in _in_parts([(group, name) for group, name in chosen if name.value == group.alias]):
        yield Snapshot(aliases=[GroupName(g.roster.id, g.alias, name.version) for g, name in part])
    for refs in _in_parts(tx.seen.erased()):
        yield Snapshot(erased=refs)


def contact(peer: Peer) -> KnownContact:
    return KnownContact(peer.profile.encoded, peer.verified, peer.weak_allowed, peer.decided)


def send_repeat(tx: Transaction, pages: Iterable[Snapshot], device: bytes) -> None:
    """Repeat these pages to one of our devices."""
    for page in pages:
        content = queueing.new_content(tx, Kind.SNAPSHOT, encode(page), repeat=True)
        queueing.enqueue_for(tx, content, tx.own, device)


def decide(tx: Transaction, peer: Peer) -> Peer:
    """Pin the card as the user's latest word on its name, here and on our other devices."""
    decided = rules.next_version((tx.peers.pinned(peer.name) or peer).decided, tx.time)
    peer = trust.pin(tx, peer.profile, peer.verified, peer.weak_allowed, decided)
    queueing.tell_own_devices(tx, Kind.SNAPSHOT, Snapshot(contacts=[contact(peer)]))
    return peer


def rename_group(tx: Transaction, group: StoredGroup, alias: str) -> None:
    """Give a group the user's new name for it, here and on our other devices."""
    if tx.groups.by_id(group.roster.id) == group:  # Or it was superseded, and is known only here.
        version = rules.next_version(tx.groups.chosen_name(group.roster.id).version, tx.time)
        tx.groups.choose_name(group.roster.id, Decision(version, alias))
        page = Snapshot(aliases=[GroupName(group.roster.id, alias, version)])
        queueing.tell_own_devices(tx, Kind.SNAPSHOT, page)
    membership.rename(tx, group, alias)


def for_backup(tx: Transaction) -> Iterator[Snapshot]:
    changes = (amendments.changed_by(c, tx.card.fingerprint) for c in tx.outbox.described())
    for refs in _in_parts(list({ref for ref in changes if ref})):
        yield Snapshot(changing=refs)
    yield from _pages(tx, tx.messages.lasting(after=0))


def for_new_device(tx: Transaction) -> Iterator[Snapshot]:
    """Yield the pages, with recent history only. A file that still waits comes from its sender."""
    recent = tx.messages.lasting(tx.messages.start_of_recent())
    kept = (m for m in recent if m.offer is None and m.kind != "notice")
    for page in _pages(tx, map(_as_history, kept)):
        yield replace(page, era=tx.settings.era) if page.last else page


def _pages(tx: Transaction, messages: Iterable[PastMessage]) -> Iterator[Snapshot]:
    yield from decisions(tx)
    for peer in (tx.own, *tx.peers.all_but(tx.name)):
        proofs = tx.peers.removals(peer.fingerprint) if peer.removed else {}
        yield from (Snapshot(removals=[proof]) for proof in set(proofs.values()))
    yield from (Snapshot(groups=[(group.alias, group.roster)]) for group in tx.groups.all())
    yield from (Snapshot(timers=timers) for timers in _in_parts(tx.conversations.timers()))
    yield from names_and_erasures(tx)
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
    chosen = {"read_receipts": bool(tx.preferences.read_receipts), "notify": tx.preferences.notify}
    yield replace(Snapshot(messages=page, last=True), **chosen)


# Taking pages


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    page, content = decode(arrival.own_body(tx), Snapshot), arrival.content
    _check_bounds(page)
    if _is_linking_with(tx, arrival.device):
        history = list(map(_as_history, page.messages))
        take(tx, replace(page, messages=history), content.repeat)
    elif page.messages or page.last:
        raise Malformed("past messages come only from the first device, while linking")
    else:
        _take_decisions(tx, page, content.repeat)
        _announce_groups_and_timers(tx, arrival, page)
    if page.last:
        tx.settings.snapshot_ended = True
        # The first device may itself have been behind, above all if it was restored.
        tx.settings.era = max(tx.settings.era, min(page.era, int(tx.now)))
        contacts = (peer.name for peer in tx.peers.all_but(tx.name))
        tx.catch_ups.ask(rules.ask(Reason.LINKED, *contacts))
    return "receipt"


def _check_bounds(page: Snapshot) -> None:
    """Refuse a count with no room above it, which would make every later backup unreadable."""
    counts = [setting.version for _, setting in page.timers]
    for listed in (page.contacts, page.blocks, page.mutes, page.aliases):
        counts += [decision.decided for decision in listed]
    names = [conversation.removeprefix("+") for conversation, _ in page.timers]
    well_named = all(re.match(NAME_PATTERN, name) for name in names)
    if max(counts, default=0) > rules.MAX_VERSION or not well_named:
        raise Malformed("the snapshot has a count or a name that no device makes")


def _is_linking_with(tx: Transaction, device: bytes) -> bool:
    first = next(iter(tx.me.profile.devices))
    return device == first != tx.me.id and not tx.settings.snapshot_complete


def end_linking(tx: Transaction) -> None:
    """Call the history complete once its last page has come, and none before it is missing."""
    if tx.settings.snapshot_ended and not tx.settings.snapshot_complete:
        channel = tx.channels.get(next(iter(tx.me.profile.devices)))
        tx.settings.snapshot_complete = not (channel and channel.state.gaps)


def _as_history(message: PastMessage) -> PastMessage:
    return replace(message, unread=False, path=None, offer=None, cursor=None, send_key=None)


def take(tx: Transaction, page: Snapshot, repeat: bool = False) -> None:
    """Store a page of a backup, or of what the first device sends while it links this one."""
    _take_decisions(tx, page, repeat)
    for alias, roster in page.groups:
        if tx.groups.by_id(roster.id) is None:
            # If we have left it, it is listed only once a message of it follows.
            membership.forget_if_left(tx, membership.add(tx, alias, roster).conversation)
    for conversation, theirs in page.timers:
        ours = tx.conversations.timer(conversation)
        if rules.weigh_timer(ours, theirs, theirs.version, insist=False) is rules.Verdict.ADOPT:
            tx.conversations.set_timer(conversation, theirs)
    if page.last:
        tx.preferences.read_receipts = page.read_receipts or False
        tx.preferences.notify = page.notify or "name"
    for message in page.messages:
        _add(tx, message)


def _announce_groups_and_timers(tx: Transaction, arrival: Arrival, page: Snapshot) -> None:
    """Take them as any other change, since the device that sent them may have been stolen."""
    for alias, roster in page.groups:
        if tx.groups.by_id(roster.id) is None:
            group = membership.add(tx, alias, roster)
            text = f"Another of your devices has {group.conversation}: {', '.join(roster.members)}."
            membership.report(tx, group, None, text, unread=True)
    pair = arrival.pair(tx)
    for conversation, theirs in page.timers:
        ours = tx.conversations.timer(conversation)
        if theirs.version <= rules.timer_limit(pair, ours, None, repeat=False):
            timer.hear(tx, pair, conversation, theirs, repeat=False)


def _take_decisions(tx: Transaction, page: Snapshot, repeat: bool) -> None:
    """Merge the user's decisions with ours."""

    def winner(ours: Decision, version: int, value: object) -> Decision | None:
        """Return their decision if it beats ours."""
        theirs = Decision(version, value)
        tx.catch_ups.ask(rules.on_decision(tx.card, ours, theirs, repeat=repeat))
        return theirs if theirs > ours else None

    for known in page.contacts:
        profile = Profile.verify(known.profile)
        if profile.card.name != tx.name:
            ours = _trust_in(tx, profile.card.name)
            decision = winner(ours, known.decided, (known.verified, known.weak_allowed))
            _take_contact(tx, profile, decision, repeat)
    for block in page.blocks:
        name, blocked, ours = block.name, block.blocked, tx.peers.block(block.name)
        if winner(ours, block.decided, blocked):
            trust.set_blocked(tx, name, blocked, block.decided)
            if repeat and blocked != ours.value:
                text = f"{name} is {'' if blocked else 'not '}blocked, as another device has it."
                notices.add(tx, "caught_up", tx.name, text)
    for mute in page.mutes:
        if winner(tx.mutes.get(mute.topic), mute.decided, mute.until):
            tx.mutes.put(mute)
    for named in page.aliases:
        if decision := winner(tx.groups.chosen_name(named.group), named.decided, named.alias):
            tx.groups.choose_name(named.group, decision)
    if page.aliases:
        membership.follow_chosen_names(tx)
    for proof in page.removals:
        if peer := tx.peers.find(Profile.verify(proof.after).card.fingerprint):
            trust.note_removal(tx, peer, proof.verify(peer.profile.card), proof)
    for invitation in page.invitations:
        tx.invitations.put(invitation)
    if page.erased:
        erasure.erase_named(tx, page.erased)


def _trust_in(tx: Transaction, name: str) -> Decision:
    """Return the user's word on the name's key. Any word beats having no key at all."""
    if peer := tx.peers.pinned(name):
        return Decision(peer.decided, (peer.verified, peer.weak_allowed))
    return Decision(-1, (False, False))


def _take_contact(
    tx: Transaction, profile: Profile, decision: Decision | None, repeat: bool
) -> None:
    """Pin the card if the decision for it has won, and otherwise only take note of it."""
    name, before = profile.card.name, tx.peers.pinned(profile.card.name)
    if decision is None:
        with suppress(Malformed):
            trust.learn(tx, profile)
        return
    verified, weak_allowed = decision.value
    trust.pin(tx, profile, verified, weak_allowed, decision.version)
    if before and before.profile.card != profile.card:
        text = f"Another of your devices accepted a new identity key for {name}."
        notices.add(tx, "key_accepted", name, text)
    if repeat and not before:
        tx.catch_ups.ask(rules.ask(Reason.LEARNT_LATE, name))


def _add(tx: Transaction, message: PastMessage) -> None:
    if message.details:
        decode(message.details, Details)  # Refused now, or it would spoil every later reading.
    seen = tx.seen.has(message.author, message.id)
    if not seen:
        answer: Answer = "refusal" if message.refused else "receipt"
        tx.seen.add_content(message.author, message.id, None if message.offer else answer)
        mentioned = not message.outgoing and words.mentions(message.text or "", tx.name)
        cursor = tx.messages.add(message, mentioned=mentioned and message.kind == "text")
        for mark in message.marks:
            where = message.conversation if mark.kind == "reaction" else None
            tx.marks.put(Ref(message.author, message.id), where, mark)
        if message.offer:
            file.await_download(tx, cursor, decode(message.offer, Offer), None)
