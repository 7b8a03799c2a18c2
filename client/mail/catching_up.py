"""Finding out that we or somebody else is behind, and setting the comparison going.

All shared state goes the same way. Whoever has a reason sends a summary, and gets one back.
Each side then offers what the other lacks, as the same contents that carried it first.
"""

from contextlib import suppress

from msgspec.structs import astuple, replace

from ecmsg.client.mail import behind, queueing
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.kinds import roster, snapshot, summary, timer
from ecmsg.client.store import Doubt, Peer, StoredGroup, Transaction
from ecmsg.errors import InvalidInput
from ecmsg.protocol import roster as rules
from ecmsg.protocol.content import Feature, Kind, TimerSetting
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.roster import NotYet, Role, Roster

# Each second of an era leaves room for this many messages, as bits.
_CURSOR_BITS = 20
# Of the admins that somebody else's roster names, so many are asked.
_MAX_HEARSAY_ADMINS = 8
_UNVOUCHED_SECONDS = 7 * 86400


def begin_era(tx: Transaction, at_least: int = 0, times: int = 1) -> None:
    """The store was restored or put back, so it may have forgotten anything."""
    before = max(tx.settings.era, tx.messages.last_cursor() >> _CURSOR_BITS, int(tx.now))
    tx.settings.era = max(before + times, at_least)
    tx.messages.skip_to(tx.settings.era << _CURSOR_BITS)
    tx.catch_ups.clear_doubts()
    joined = [group for group in tx.groups.all() if group.roster.role_of(tx.card) != Role.GONE]
    members = {name for group in joined for name in group.roster.members}
    for name in {tx.name, *members, *(peer.name for peer in tx.peers.all_but(tx.name))}:
        tx.catch_ups.want(name)
    for group in joined:
        behind.tell_of_restore(tx, group)


def unvouched(tx: Transaction) -> set[bytes]:
    """A restore may have brought back a removed device. Contacts would know."""
    kept, waited = tx.settings.unvouched, abs(tx.now - tx.settings.restored_at)
    return (
        {d for d in tx.own.devices if d in kept} if kept and waited < _UNVOUCHED_SECONDS else set()
    )


def send_due(tx: Transaction) -> None:
    for name, new_device in tx.catch_ups.due():
        tx.catch_ups.done(name, new_device)
        peer = tx.peers.pinned(name)
        seated = any(name in group.roster.members for group in tx.groups.all())
        alone = name == tx.name and len(tx.own.devices) == 1
        if alone or (peer and not peer.trusted) or (tx.peers.is_blocked(name) and not seated):
            continue
        if new_device and peer:
            _offer_all(tx, peer, new_device)
        elif tx.catch_ups.may_send(name):
            summary.send(tx, name)


def _offer_all(tx: Transaction, peer: Peer, device: bytes) -> None:
    """Unasked, and only in forms that version 1 takes, since the device has shown no feature."""
    own = peer.profile.card == tx.card
    for group in tx.groups.all():
        if group.roster.role_of(tx.card) == Role.ADMIN and peer.name in group.roster.members:
            _offer_as_admin(tx, group, peer, device)
    for name, _ in tx.messages.timers():
        if (name == peer.name or (own and name[0] != "+")) and not tx.peers.is_blocked(peer.name):
            timer.offer(tx, queueing.to_person(tx, name), peer, device)
    if own:
        snapshot.offer(tx, device)


def _offer_as_admin(tx: Transaction, group: StoredGroup, peer: Peer, device: bytes) -> None:
    if group.roster.role_of(peer.profile.card) != Role.GONE:
        roster.offer(tx, group.roster, peer, device)
        timer.offer(tx, queueing.to_group(tx, group), peer, device)


def compare(tx: Transaction, arrival: Arrival) -> None:
    """After each content, whatever became of it: does its sender stand where we do?"""
    content = arrival.content
    able = Feature.CATCH_UP in tx.channels.features(arrival.device)
    if tx.settings.unvouched and not able and not arrival.is_own(tx):
        tx.settings.unvouched = b""  # A contact on version 1 has nothing to tell.
    with suppress(InvalidInput, NotYet):
        if content.kind == Kind.ROSTER and not content.to:
            _compare_rosters(tx, arrival, roster.read(content), able)
        elif content.kind in (Kind.TEXT, Kind.FILE, Kind.TIMER):
            if content.group:
                _compare_members(tx, arrival, content.group, able)
            if content.kind != Kind.TIMER:
                _compare_timers(tx, arrival, arrival.conversation(tx), able)


def _compare_timers(tx: Transaction, arrival: Arrival, conversation: str, able: bool) -> None:
    content, peer, ours = arrival.content, arrival.peer, tx.messages.timer(conversation)
    theirs = TimerSetting(content.timer_version, content.timer)
    if theirs == ours or (not able and theirs.seconds == ours.seconds):
        return
    if not able and not ours.seconds and content.time >= tx.settings.restored_at * 1000:
        # Version 1 shows no version. We believe it if we may have forgotten, or never knew.
        stale = tx.messages.timer_intent(conversation)[0] < tx.settings.era
        theirs = replace(theirs, version=ours.version if stale else 0)
    if astuple(theirs) > astuple(ours):
        timer.hear(tx, peer.name, conversation, theirs, repeat=True)
    elif tx.catch_ups.add_doubt(
        Doubt(conversation.encode(), peer.name), encode((ours, theirs)), told=True
    ):
        to = queueing.to_conversation(tx, conversation)
        if to and tx.catch_ups.may_send(peer.name):
            timer.offer(tx, to, peer)


def _compare_members(tx: Transaction, arrival: Arrival, id_: bytes, able: bool) -> None:
    content, peer, group = arrival.content, arrival.peer, tx.groups.by_id(id_)
    ours = group.roster if group else None
    if ours and (
        content.members == ours.digest if content.members else content.epoch == ours.epoch
    ):
        if (
            group
            and group.intents
            and (peer.fingerprint in ours.admins or not behind.other_admins(tx, ours))
        ):
            tx.groups.update(replace(group, intents=[]))
        return
    key = (ours.digest if ours else b"") + (content.members or content.epoch.to_bytes(8))
    if not tx.catch_ups.add_doubt(Doubt(id_, peer.name, content.epoch), key):
        return
    tx.catch_ups.want(peer.name)
    if group and group.roster.role_of(tx.card) == Role.ADMIN:
        if not able and tx.catch_ups.may_send(peer.name):
            _offer_as_admin(tx, group, peer, arrival.device)
        if content.kind == Kind.TIMER:  # It did not go to those whom its sender does not know of.
            for name in group.roster.members:
                tx.catch_ups.want(name)
    if ours and content.epoch > ours.epoch:
        for name in behind.other_admins(tx, ours):
            tx.catch_ups.want(name)


def _compare_rosters(tx: Transaction, arrival: Arrival, theirs: Roster, able: bool) -> None:
    peer, group = arrival.peer, tx.groups.by_id(theirs.id)
    ours = group.roster if group else None
    if ours and ours.digest == theirs.digest:
        return
    if theirs.role_of(tx.card) == Role.GONE and not (ours and ours.role_of(tx.card) != Role.GONE):
        return
    doubt = Doubt(theirs.id, peer.name, theirs.epoch, theirs)
    if not tx.catch_ups.add_doubt(doubt, (ours.digest if ours else b"") + theirs.digest):
        return
    if ours is None or rules.has_news(ours, theirs):
        known = ours.members if ours else {}
        gone = [name for name in known if name not in theirs.members]
        for name in (
            *behind.other_admins(tx, theirs)[:_MAX_HEARSAY_ADMINS],
            *behind.other_admins(tx, ours),
            *gone,
        ):
            tx.catch_ups.want(name)
    if group and rules.has_news(theirs, group.roster) and tx.catch_ups.may_send(peer.name):
        if group.roster.role_of(peer.profile.card) == Role.GONE and not arrival.is_own(tx):
            if correction := rules.correction(group.roster, theirs, tx.card):
                roster.offer(tx, correction, peer, None)
        elif able:
            summary.offer_group(tx, group, peer, arrival.device)
        elif group.roster.role_of(tx.card) == Role.ADMIN:
            _offer_as_admin(tx, group, peer, arrival.device)
