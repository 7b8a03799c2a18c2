"""Catch up: load how we stand, and carry out what the rules decide.

The rules, and why they are so, are in ecmsg/protocol/catching_up.py.
"""

from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from ecmsg.client.mail import behind, queueing, repeating
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.kinds import leave, profile, roster, timer
from ecmsg.client.store import StoredGroup, Transaction
from ecmsg.errors import InvalidInput
from ecmsg.protocol import catching_up as rules
from ecmsg.protocol.catching_up import Effect, Group, OurState, Pair
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.facts import BLOCKED
from ecmsg.protocol.roster import NotYet
from ecmsg.protocol.summary import Summary
from ecmsg.protocol.symmetric import digest

# Each second of an era leaves room for this many messages, as bits.
_CURSOR_BITS = 20


def begin_era(tx: Transaction, at_least: int = 0, times: int = 1) -> None:
    """Start afresh after the store was restored or put back, and may have forgotten anything."""
    before = max(tx.settings.era, tx.messages.last_cursor() >> _CURSOR_BITS, int(tx.now))
    tx.settings.era = max(before + times, at_least)
    tx.messages.skip_to(tx.settings.era << _CURSOR_BITS)
    # Their next keys may have been used and erased, so that nobody could read what they sealed.
    tx.channels.retire_sessions()
    tx.catch_ups.forget_differences()
    contacts = (peer.name for peer in tx.peers.all_but(tx.name))
    effects = rules.on_restore(tx.card, contacts, _groups(tx))
    _carry_out(tx, _pair(tx, tx.name), effects)


def ask_everybody(tx: Transaction) -> None:
    contacts = (peer.name for peer in tx.peers.all_but(tx.name))
    tx.catch_ups.ask(rules.ask_everybody(tx.card, contacts, _groups(tx)))


def unvouched(tx: Transaction) -> set[bytes]:
    """Return the devices that a restore kept, and that get nothing until a contact vouches."""
    kept, waited = tx.settings.unvouched, abs(tx.now - tx.settings.restored_at)
    if not kept or waited >= rules.AWAIT_CONTACT_SECONDS:
        return set()
    return {device for device in tx.own.devices if device in kept}


def heeds(tx: Transaction, name: str) -> bool:
    return rules.heeds(_pair(tx, name), _groups(tx))


def send_due(tx: Transaction) -> None:
    """Queue a summary for each name that we have had a reason to ask."""
    due = tx.catch_ups.take_due()
    if not due:
        return
    ours = _our_state(tx, with_decisions=tx.name in due)
    for name in due:
        peer, pair = tx.peers.pinned(name), _pair(tx, name)
        if (peer and not peer.trusted) or (pair.is_own and len(tx.own.devices) == 1):
            continue
        _carry_out(tx, pair, rules.on_due(pair, ours), ours=ours)


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    """Take a summary, and send back what its sender lacks."""
    theirs, pair = decode(arrival.content.body, Summary), arrival.pair(tx)
    profile.take(tx, arrival.peer, theirs.profile)
    profile.remove_again(tx, theirs.removals)
    if theirs.answer:
        _end_waits(tx, arrival)
    ours = _our_state(tx, with_decisions=pair.is_own)
    _carry_out(tx, pair, rules.on_summary(pair, ours, theirs), arrival.device, ours)
    return "receipt"


def compare(tx: Transaction, arrival: Arrival) -> None:
    """See whether a content's sender stands where we do, whatever became of the content."""
    content, pair = arrival.content, arrival.pair(tx)
    with suppress(InvalidInput, NotYet):
        if content.kind == Kind.ROSTER and not content.to:
            effects = rules.on_roster(pair, _group(tx, content.group), roster.read(content))
            _carry_out(tx, pair, effects, arrival.device)
        if content.kind in (Kind.TEXT, Kind.FILE, Kind.TIMER) and content.group:
            effects = rules.on_group_mail(pair, _group(tx, content.group), content)
            _carry_out(tx, pair, effects, arrival.device)
        if content.kind in (Kind.TEXT, Kind.FILE):
            _compare_timers(tx, pair, arrival)


def _compare_timers(tx: Transaction, pair: Pair, arrival: Arrival) -> None:
    conversation = arrival.conversation(tx)
    ours = tx.conversations.timer(conversation)
    effects = rules.on_message_timer(pair, conversation, ours, arrival.content)
    _carry_out(tx, pair, effects, arrival.device)


def tell_unsettled(tx: Transaction) -> None:
    """Tell the user of the differences that remain. Call this when the mailbox is empty."""
    blocked = set(filter(tx.peers.is_blocked, tx.facts.subjects(BLOCKED)))
    for difference in tx.catch_ups.take_untold():
        pair, group = _pair(tx, difference.name), _group(tx, difference.subject)
        mail_waits = tx.held.waits_for(difference.subject)
        if news := rules.on_unsettled(pair, group, difference, blocked, mail_waits=mail_waits):
            behind.tell(tx, pair, news)


def _end_waits(tx: Transaction, arrival: Arrival) -> None:
    """End the waits that a restore began, as far as this device's word is enough."""
    if arrival.peer.fingerprint in tx.settings.vouchers:
        tx.settings.unvouched = b""
    if tx.settings.resend_at is not None and arrival.is_own(tx):
        tx.settings.resend_at = tx.now


# How we stand


def _pair(tx: Transaction, name: str) -> Pair:
    peer = tx.peers.pinned(name)
    return Pair(tx.card, name, peer.profile.card if peer else None, tx.peers.is_blocked(name))


def _with_timer(tx: Transaction, group: StoredGroup) -> Group:
    return Group(group.conversation, group.roster, tx.conversations.timer(group.conversation))


def _group(tx: Transaction, id_: bytes | None) -> Group | None:
    group = tx.groups.by_id(id_)
    return _with_timer(tx, group) if group else None


def _groups(tx: Transaction) -> list[Group]:
    return [_with_timer(tx, group) for group in tx.groups.all()]


def _our_state(tx: Transaction, *, with_decisions: bool) -> OurState:
    timers = {
        name: setting for name, setting in tx.conversations.timers() if not name.startswith("+")
    }
    decisions = _digest_of_decisions(tx) if with_decisions else None
    return OurState(_groups(tx), timers, decisions, tx.settings.era)


def _digest_of_decisions(tx: Transaction) -> bytes:
    """Hash the user's decisions."""
    decided = sorted(encode(fact) for fact in tx.facts.changed_since())
    return digest("decisions", *decided)[:16]


# Effects


def _carry_out(
    tx: Transaction,
    pair: Pair,
    effects: Iterable[Effect],
    device: bytes | None = None,
    ours: OurState | None = None,
) -> None:
    """Carry out the rules' effects towards `device`. `ours` is the state for a summary."""
    for effect in effects:
        match effect:
            case rules.Ask():
                tx.catch_ups.ask([effect])
            case rules.SendSummary(answer):
                if ours:
                    _send_summary(tx, pair, ours, device, answer)
            case rules.AdoptTimer(conversation, setting):
                timer.hear(tx, pair, conversation, setting, repeat=True)
            case rules.ConfirmOwnChanges(confirmed):
                if (group := tx.groups.by_id(confirmed.id)) and group.intents:
                    tx.groups.update(replace(group, intents=[]))
            case rules.Round(inner):
                if tx.catch_ups.count_rounds(pair.name):
                    _carry_out(tx, pair, inner, device, ours)
            case rules.IfNew(difference, inner, tell):
                if tx.catch_ups.add_difference(difference, told=not tell):
                    _carry_out(tx, pair, inner, device, ours)
            case rules.ForgetDifferences():
                tx.catch_ups.forget_differences(pair.name)
            case _ if isinstance(effect, rules.Tell):
                behind.tell(tx, pair, effect)
            case _:
                if device:
                    _repeat(tx, pair, device, effect)


def _repeat(tx: Transaction, pair: Pair, device: bytes, effect: rules.Repeat) -> None:
    peer = tx.peers.pinned(pair.name)
    if peer is None:
        return
    match effect:
        case rules.RepeatTimer(conversation):
            if to := queueing.to_conversation(tx, conversation):
                timer.send_repeat(tx, to, peer)
        case rules.RepeatRoster(repeated, to_all_devices):
            roster.send_repeat(tx, repeated, peer, None if to_all_devices else device)
        case rules.HandBack(ours):
            roster.hand_back(tx, ours, peer, device)
        case rules.RepeatLeave(ours):
            leave.send_repeat(tx, ours, peer, device)
        case rules.RepeatDecisions():
            for fact in tx.facts.changed_since():
                content = queueing.new_content(tx, Kind.FACTS, encode([fact]), repeat=True)
                queueing.enqueue_for(tx, content, peer, device)
        case rules.RepeatChanges(era):
            if tx.channels.note_era(device, era):
                count = repeating.repeat_changes(tx, peer, device)
                tx.catch_ups.count_rounds(pair.name, count // rules.CHANGES_A_ROUND)


def _send_summary(
    tx: Transaction, pair: Pair, ours: OurState, device: bytes | None, answer: bool
) -> None:
    if peer := tx.peers.pinned(pair.name):
        fingerprint: bytes | None = peer.fingerprint
        known = tx.peers.removals(peer.fingerprint) if peer.removed else {}
        removals = rules.removals_to_show(known, peer.profile.devices)
    else:  # A fellow member whom we have never met.
        seats = (group.roster.members.get(pair.name) for group in ours.groups)
        fingerprint, removals = next((seat.fingerprint for seat in seats if seat), None), []
    summary = rules.summary(pair, ours, tx.me.profile, removals, answer=answer)
    content = queueing.new_content(tx, Kind.SUMMARY, encode(summary))
    tx.outbox.add(content, {pair.name: fingerprint}, None, None, device)
