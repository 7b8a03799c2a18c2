"""How a device stands on all that it shares with us. We answer with what it lacks."""

from ecmsg.client.mail import queueing
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.kinds import leave, profile, roster, snapshot, timer
from ecmsg.client.store import Peer, StoredGroup, Transaction
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.identity import MAX_DEVICES
from ecmsg.protocol.roster import Role
from ecmsg.protocol.summary import MAX_ENTRIES, GroupState, Summary
from ecmsg.protocol.symmetric import digest


def send(tx: Transaction, name: str, answering: bytes | None = None) -> None:
    """To all of the name's devices, or as the answer to one."""
    peer, own = tx.peers.pinned(name), name == tx.name
    shared = [group for group in tx.groups.all() if _seats(tx, group, name)]
    groups = [
        GroupState(group.roster.id, group.roster.digest, tx.messages.timer(group.conversation))
        for group in shared
        if group.roster.role_of(tx.card) != Role.GONE
    ]
    timers = [(c, t) for c, t in tx.messages.timers() if c == name or (own and c[0] != "+")]
    proofs = tx.peers.removals(peer.fingerprint) if peer and peer.removed else {}
    # Its own list may be older than the one that we hold, so the latest removals go too.
    listed = peer.profile.devices if peer else {}
    ranked = sorted(proofs, key=lambda id_: id_ in listed)
    summary = Summary(
        tx.me.profile.encoded,
        groups[:MAX_ENTRIES],
        [] if tx.peers.is_blocked(name) else timers[:MAX_ENTRIES],
        [proofs[device] for device in ranked[-MAX_DEVICES:]],
        _decisions(tx) if own else None,
        answer=answering is not None,
    )
    seated = (group.roster.members[name].fingerprint for group in shared)
    recipients = {name: peer.fingerprint if peer else next(seated, None)}
    content = queueing.new_content(tx, Kind.SUMMARY, encode(summary))
    tx.outbox.add(content, recipients, None, None, answering)


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    theirs, peer, own = decode(arrival.content.body, Summary), arrival.peer, arrival.is_own(tx)
    blocked, states = tx.peers.is_blocked(peer.name), {state.id: state for state in theirs.groups}
    profile.take(tx, peer, theirs.profile)
    profile.remove_again(tx, theirs.removals)
    if theirs.answer and peer.fingerprint in tx.settings.vouchers:
        tx.settings.unvouched = b""
    for name, setting in () if blocked else theirs.timers:
        if own or name == tx.name:
            timer.hear(tx, peer.name, name if own else peer.name, setting, repeat=True)
    shared = [group for group in tx.groups.all() if _seats(tx, group, peer.name)]
    for group in shared:
        state, joined = states.get(group.roster.id), group.roster.role_of(tx.card) != Role.GONE
        if state and joined and not blocked:
            timer.hear(tx, peer.name, group.conversation, state.timer, repeat=True)
    if (blocked and not shared) or not tx.catch_ups.may_send(peer.name):
        return "receipt"
    if not theirs.answer:
        tx.catch_ups.clear_doubts(peer.name)  # It may have forgotten what we told it.
        send(tx, peer.name, arrival.device)
    for group in tx.groups.all() if own else shared:
        state, joined = states.get(group.roster.id), group.roster.role_of(tx.card) != Role.GONE
        if (state.members != group.roster.digest) if state else joined:
            offer_group(tx, group, peer, arrival.device)
    if own and theirs.decisions != _decisions(tx):
        snapshot.offer(tx, arrival.device)
    return "receipt"


def offer_group(tx: Transaction, group: StoredGroup, peer: Peer, device: bytes) -> None:
    """To a device that can catch up, and whose roster differs."""
    roster.hand_back(tx, group.roster, peer, device)
    is_admin = group.roster.role_of(tx.card) == Role.ADMIN
    roster.offer(tx, group.roster, peer, None if is_admin else device)
    leave.offer(tx, group, peer, device)  # Last, since it may end our roster's authority.


def _seats(tx: Transaction, group: StoredGroup, name: str) -> bool:
    seat, peer = group.roster.members.get(name), tx.peers.pinned(name)
    return seat is not None and (peer is None or peer.fingerprint == seat.fingerprint)


def _decisions(tx: Transaction) -> bytes:
    trust = [
        (p.fingerprint, p.decided, p.verified, p.weak_allowed) for p in tx.peers.all_but(tx.name)
    ]
    return digest("decisions", encode((trust, tx.peers.blocks(), tx.mutes.all())))[:16]
