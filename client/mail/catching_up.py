"""Compare this device with another, and send that one what it lacks.

The steps, and why they are so, are in ecmsg/protocol/catching_up.py.
"""

from contextlib import suppress

from msgspec.structs import replace

from ecmsg.client.mail import cursors, facts, repeating
from ecmsg.client.mail.arrival import Arrival, pair_with
from ecmsg.client.mail.facts import Source
from ecmsg.client.mail.groups import leave, roster
from ecmsg.client.mail.messages import wanting
from ecmsg.client.mail.outgoing import asking, queueing
from ecmsg.client.mail.people import profile
from ecmsg.client.store import Peer, Transaction
from ecmsg.errors import InvalidInput
from ecmsg.protocol import catching_up as rules
from ecmsg.protocol.catching_up import Difference, Pair
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Content, Kind
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.facts import ACCOUNT, MAX_FACTS, TIMER, Fact, by_priority
from ecmsg.protocol.roster import NotYet, Role, Roster, correction, has_news
from ecmsg.protocol.summary import MAX_ROSTERS, Summary


def mark_restore(tx: Transaction, at_least: int = 0, times: int = 1) -> None:
    """Start afresh after the store was restored or put back, and may have forgotten anything."""
    before = max(tx.settings.restore_mark, cursors.last_mark(tx), int(tx.now))
    tx.settings.restore_mark = max(before + times, at_least)
    cursors.move_to(tx, tx.settings.restore_mark)
    # Their next keys may have been used and erased, so that nobody could read what they sealed.
    tx.channels.retire_sessions()
    tx.catch_ups.forget_differences()
    asking.ask(tx, rules.RESTORED)


def unconfirmed_devices(tx: Transaction) -> set[bytes]:
    """Return the devices that a restore kept, and that get nothing until a contact vouches."""
    kept, waited = tx.settings.unconfirmed_devices, abs(tx.now - tx.settings.restored_at)
    if not kept or waited >= rules.AWAIT_CONTACT_SECONDS:
        return set()
    return {device for device in tx.own.devices if device in kept}


def _end_waits(tx: Transaction, arrival: Arrival) -> None:
    """End the waits that a restore began: one for a contact's answer, one for an own device's."""
    if arrival.peer.fingerprint in tx.settings.confirmers:
        tx.settings.unconfirmed_devices = b""
    if tx.settings.resend_at is not None and arrival.is_own(tx):
        tx.settings.resend_at = tx.now


# What two ends share


def heeds(tx: Transaction, name: str) -> bool:
    return pair_with(tx, name).is_heeded(tx.groups.rosters())


def _shared(tx: Transaction, pair: Pair) -> tuple[list[Roster], list[Fact]]:
    """Return the rosters and the facts of the conversations that both ends are in."""
    rosters = list(filter(pair.shares, tx.groups.rosters()))
    people = tx.facts.people() if pair.is_own else [pair.name]
    return rosters, tx.facts.in_scopes([*people, *(each.topic for each in rosters)])


def digest_for(tx: Transaction, peer: Peer) -> bytes:
    """Return the digest of what we share with this card. It is kept until any of that changes."""
    ends = tx.card.fingerprint + peer.fingerprint
    digest = tx.digests.get(ends)
    if digest is None:
        pair = Pair(tx.card, peer.name, peer.profile.card, blocked=False)
        tx.digests.put(ends, digest := rules.shared_digest(pair, *_shared(tx, pair)))
    return digest


def compare_digests(tx: Transaction, peer: Peer, device: bytes, theirs: bytes) -> None:
    if peer.trusted and not tx.peers.is_blocked(peer.name):
        ours = digest_for(tx, peer)
        difference = Difference(device, peer.name, ours + theirs)
        if ours != theirs and tx.catch_ups.add_difference(difference, told=True):
            asking.ask(tx, rules.DIFFERS, peer.name)


# Summaries


def send_due(tx: Transaction) -> None:
    """Queue a summary for each name that we have had cause to ask."""
    asked = []
    for name in tx.catch_ups.take_due():
        peer, pair = tx.peers.pinned(name), pair_with(tx, name)
        if (peer and not peer.trusted) or (pair.is_own and len(tx.own.devices) == 1):
            continue
        if heeds(tx, name) and tx.catch_ups.count_rounds(name):
            _send_summary(tx, pair, answering=None)
            asked.append(name)
    wanting.ask_readers(tx, [name for name in asked if not tx.peers.is_blocked(name)])


def _send_summary(tx: Transaction, pair: Pair, answering: bytes | None) -> None:
    """Ask all of the name's devices, or answer one of them."""
    rosters, shared = _shared(tx, pair)
    if peer := tx.peers.pinned(pair.name):
        fingerprint: bytes | None = peer.fingerprint
        removals = rules.removals_to_show(tx.peers.removals(peer.fingerprint), peer.profile.devices)
    else:  # A fellow member whom we have never met.
        fingerprint = rosters[0].members[pair.name].fingerprint if rosters else None
        removals = []
    shown = (fact for fact in shared if not (pair.blocked and fact.scope == pair.name))
    summary = Summary(
        profile=tx.me.profile.encoded,
        rosters=[(each.id, each.digest) for each in rosters[:MAX_ROSTERS]],
        facts=by_priority(shown)[:MAX_FACTS],
        removals=removals,
        answer=answering is not None,
        loss=0 if pair.blocked else tx.catch_ups.loss(pair.name),
    )
    content = queueing.new_content(tx, Kind.SUMMARY, encode(summary))
    tx.outbox.add(content, {pair.name: fingerprint}, None, None, answering)


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    """Take a summary, and send back what its sender lacks."""
    theirs, pair = decode(arrival.content.body, Summary), arrival.pair(tx)
    profile.take(tx, arrival.peer, theirs.profile)
    profile.remove_again(tx, theirs.removals)
    if theirs.answer:
        _end_waits(tx, arrival)
    if not pair.blocked:
        _merge_facts(tx, pair, theirs.facts)
    if tx.catch_ups.count_rounds(pair.name):
        _reply(tx, arrival, theirs)
    return "receipt"


def _merge_facts(tx: Transaction, pair: Pair, theirs: list[Fact]) -> None:
    """Merge the facts that the name has a say in: those of the conversations that it is in."""
    groups = {each.topic for each in tx.groups.rosters() if pair.shares(each)}
    for fact in theirs:
        if fact.scope == tx.name:
            fact = replace(fact, scope=pair.name)
        elif not (fact.scope in groups or (pair.is_own and fact.scope != ACCOUNT)):
            continue
        with suppress(InvalidInput):
            facts.merge(tx, fact, Source.LATE, pair.name)


def _reply(tx: Transaction, arrival: Arrival, theirs: Summary) -> None:
    pair, digests = arrival.pair(tx), dict(theirs.rosters)
    # Changes go before the answer, since a restored device waits for that to send its old texts.
    if theirs.loss and not pair.blocked and tx.channels.note_loss(arrival.device, theirs.loss):
        count = repeating.repeat_changes(tx, arrival.peer, arrival.device)
        tx.catch_ups.count_rounds(pair.name, count // rules.CHANGES_A_ROUND)
    if not theirs.answer:
        tx.catch_ups.forget_differences(pair.name)  # They may have forgotten what we told them.
        _send_summary(tx, pair, answering=arrival.device)
    for ours in tx.groups.rosters():
        if rules.must_repeat(pair, ours, digests.get(ours.id)):
            _repeat_group(tx, arrival, ours)


def _repeat_group(tx: Transaction, arrival: Arrival, ours: Roster) -> None:
    """Send all that we know of a group. An admin's roster goes to all of their devices."""
    peer, device = arrival.peer, arrival.device
    roster.hand_back(tx, ours, peer, device)
    roster.send_repeat(tx, ours, peer, None if ours.role_of(tx.card) == Role.ADMIN else device)
    leave.send_repeat(tx, ours, peer, device)  # Last, since it may end our roster's authority.


# What a content shows


def compare(tx: Transaction, arrival: Arrival) -> None:
    """See whether a content's sender stands where we do, whatever became of the content."""
    content = arrival.content
    with suppress(InvalidInput, NotYet):
        if content.kind == Kind.ROSTER and not content.to:
            _compare_rosters(tx, arrival, roster.read(content))
        if content.kind in (Kind.TEXT, Kind.FILE, Kind.FACTS) and content.group:
            _compare_members(tx, arrival.pair(tx), content)
        if content.kind in (Kind.TEXT, Kind.FILE) and content.timer_version:
            # Taken at once, so that a reply disappears as the message does.
            topic = queueing.topic_of(tx, arrival.conversation(tx))
            timer = TIMER.fact(content.timer_version, content.timer, scope=topic)
            if not content.own_timer and timer.beats(tx.facts.get(TIMER, scope=topic)):
                facts.merge(tx, timer, Source.LATE, arrival.peer.name)


def _compare_members(tx: Transaction, pair: Pair, mail: Content) -> None:
    """Compare our roster with the one that a group's mail was written under."""
    group = tx.groups.by_id(mail.group)
    ours = group.roster if group else None
    admins = rules.other_admins(tx.card, ours)
    if group and mail.members == group.roster.digest:
        # Somebody who matters has our roster, so the user's changes can no longer be undone.
        from_admin = pair.card is not None and group.roster.role_of(pair.card) == Role.ADMIN
        if group.intents and (from_admin or not admins):
            tx.groups.update(replace(group, intents=[]))
        return
    key = (ours.digest if ours else b"") + (mail.members or b"")
    if tx.catch_ups.add_difference(Difference(mail.group or b"", pair.name, key, mail.epoch)):
        asking.ask(tx, rules.DIFFERS, pair.name)
        if ours and mail.epoch > ours.epoch:
            asking.ask(tx, rules.DIFFERS, *admins)
        if ours and mail.kind == Kind.FACTS and pair.we_are_admin(ours):
            # They did not go to the members that their sender does not know.
            asking.ask(tx, rules.DIFFERS, *ours.members)


def _compare_rosters(tx: Transaction, arrival: Arrival, theirs: Roster) -> None:
    """Compare our roster with one that has just come, whether or not it was taken."""
    pair, group = arrival.pair(tx), tx.groups.by_id(theirs.id)
    ours = group.roster if group else None
    our_digest = ours.digest if ours else b""
    is_ours = pair.we_are_in(theirs) or (ours and pair.we_are_in(ours))
    difference = Difference(theirs.id, pair.name, our_digest + theirs.digest, theirs.epoch, theirs)
    if our_digest == theirs.digest or not is_ours or not tx.catch_ups.add_difference(difference):
        return
    if ours is None or has_news(ours, theirs):
        asking.ask(tx, rules.DIFFERS, *rules.who_can_confirm(tx.card, ours, theirs))
    if ours and has_news(theirs, ours) and tx.catch_ups.count_rounds(pair.name):
        if pair.is_own or pair.they_are_in(ours):
            _repeat_group(tx, arrival, ours)
        elif removals := correction(ours, theirs, tx.card):  # An outsider learns of no newcomer.
            roster.send_repeat(tx, removals, arrival.peer, None)
