"""Merge the record's entries with what this device knows. Nothing is ever replaced by them."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from ecmsg.client.mail import facts
from ecmsg.client.mail.facts import Source
from ecmsg.client.mail.groups import membership, roster
from ecmsg.client.mail.messages import erasure
from ecmsg.client.mail.people import profile as profiles
from ecmsg.client.mail.people import trust
from ecmsg.client.store import StoredGroup, Transaction
from ecmsg.errors import InvalidInput
from ecmsg.protocol import facts as rules
from ecmsg.protocol.encoding import MAX_COUNT, decode
from ecmsg.protocol.facts import ACCOUNT, CURSORS_MOVED, GROUP_NAME, TRUST, Fact
from ecmsg.protocol.identity import Profile, Removal
from ecmsg.protocol.record import Entry, EntryKind, KnownGroup
from ecmsg.protocol.roster import MAX_MEMBERS, Role, Taken, take_recorded

T = TypeVar("T")


def merge_before_mail(tx: Transaction, entries: list[Entry], source: Source) -> None:
    """Merge what the waiting mail must obey: blocks, mutes, invitations and new contacts.

    The rest waits until that mail is read. It may have been written before its author was removed
    from a group, or had their key replaced.

    A device that is being linked has no such mail, and takes all that it needs to write to a
    person. Only groups wait, since the first device's history brings those.
    """
    is_linking = source is Source.COPY
    for fact in _latest_facts(entries):
        is_of_group = fact.setting == GROUP_NAME.name or fact.scope.startswith("+")
        may_replace_key = fact.setting == TRUST.name and tx.peers.pinned(fact.subject)
        if not is_of_group and (is_linking or (fact.scope == ACCOUNT and not may_replace_key)):
            _merge_fact(tx, fact, source)
            tx.recorded.add([Entry.of_fact(fact).id])
    if is_linking:
        _merge_removals(tx, entries)


def merge(tx: Transaction, entries: list[Entry], source: Source, *, restoring: bool) -> None:
    latest = _latest_facts(entries)
    for fact in (fact for fact in latest if fact.scope == ACCOUNT):
        _merge_fact(tx, fact, source)
    _merge_removals(tx, entries)
    groups: dict[bytes, list[KnownGroup]] = defaultdict(list)
    for known in _decoded(entries, EntryKind.GROUP, KnownGroup):
        # A higher epoch could leave no room for the next change.
        if len(known.roster.members) <= MAX_MEMBERS and known.roster.epoch <= MAX_COUNT // 2:
            groups[known.roster.id].append(replace(known, roster=known.roster.merged([])))
    for versions in groups.values():
        _merge_group(tx, versions, source, restoring)
    for fact in (fact for fact in latest if fact.scope != ACCOUNT):
        # The record does not say who has made it.
        _merge_fact(tx, fact, Source.COPY if source is Source.COPY else Source.LATE)


def _decoded(entries: Iterable[Entry], kind: EntryKind, as_type: type[T]) -> list[T]:
    found = []
    for entry in entries:
        if entry.kind == kind:
            with suppress(InvalidInput):
                found.append(decode(entry.body, as_type))
    return found


def _latest_facts(entries: Iterable[Entry]) -> list[Fact]:
    """Drop the facts that a later one beats, so that a block that was undone has no effect."""
    latest: dict[tuple[str, str, str], Fact] = {}
    first_seen = []
    for fact in _decoded(entries, EntryKind.FACT, Fact):
        key = fact.scope, fact.setting, fact.subject
        if fact.setting == TRUST.name and fact.version == 0:
            first_seen.append(fact)
        elif fact.beats(latest.get(key)):
            latest[key] = fact
    # The cursors move before any other fact adds a notice.
    return [*sorted(latest.values(), key=lambda f: f.setting != CURSORS_MOVED.name), *first_seen]


def _merge_fact(tx: Transaction, fact: Fact, source: Source) -> None:
    setting = rules.SETTINGS.get(fact.setting)
    ours = tx.facts.get(setting, fact.subject, fact.scope) if setting else None
    if ours and setting is TRUST and ours.version == fact.version == 0:
        _compare_first_seen(tx, fact)
        return
    crosses_ours = ours and ours.version and not tx.recorded.among([Entry.of_fact(ours).id])
    if crosses_ours and source is Source.NEWS:
        source = Source.LATE  # Its writer had not seen our decision, so the user is told.
    facts.merge_own(tx, fact, source)


def _compare_first_seen(tx: Transaction, fact: Fact) -> None:
    """Keep our pin. If another device first saw another card, that is a changed key."""
    with suppress(InvalidInput):
        theirs, pinned = TRUST.value(fact), tx.peers.pinned(fact.subject)
        if theirs and pinned and Profile.stored(theirs.profile).card != pinned.profile.card:
            profile = Profile.verify(theirs.profile)
            if profile.card.name == fact.subject:
                trust.learn(tx, profile)


def _merge_removals(tx: Transaction, entries: list[Entry]) -> None:
    for proof in _decoded(entries, EntryKind.REMOVAL, Removal):
        with suppress(InvalidInput):
            _merge_removal(tx, proof)


def _merge_removal(tx: Transaction, proof: Removal) -> None:
    after = Profile.stored(proof.after)
    peer = tx.peers.find(after.card.fingerprint)
    if after.card == tx.card:
        profiles.remove_again(tx, [proof])
    elif peer and peer.state == "pinned":
        trust.note_removal(tx, peer, proof.verify(peer.profile.card), proof)
        trust.learn(tx, after)  # Or we might be left with none of its devices.


def _merge_group(
    tx: Transaction, versions: list[KnownGroup], source: Source, restoring: bool
) -> None:
    """Merge the rosters that the record has of one group, given oldest first."""
    group = tx.groups.by_id(versions[0].roster.id)
    held = group or versions[0]
    merged, inviter = held.roster, held.inviter
    for known in versions:
        merged = take_recorded(merged, known.roster, tx.card, restoring=restoring or not group)
        if restoring or not group:
            inviter = known.inviter
    if group is None:
        _add_group(tx, StoredGroup(versions[-1].alias, merged, inviter), source)
    elif merged != group.roster:
        # If two changes crossed, the other members have seen only one.
        crossed = merged.digest not in (group.roster.digest, *(v.roster.digest for v in versions))
        taken = Taken(merged, inviter, pass_on=crossed and merged.role_of(tx.card) == Role.ADMIN)
        roster.adopt(tx, group, taken, None, versions[-1].roster)


def _add_group(tx: Transaction, known: StoredGroup, source: Source) -> None:
    group = membership.add(tx, known.alias, known.roster, known.inviter)
    if group.roster.role_of(tx.card) == Role.GONE:
        erasure.forget_if_left(tx, group.conversation)
    elif source is not Source.COPY:
        text = f"Your account is in {group.conversation}: {', '.join(group.roster.members)}."
        membership.report(tx, group, None, text, unread=True)
