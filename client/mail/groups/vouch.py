"""A vouch lists the members of a group whom its sender, an admin, has verified."""

from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.outgoing import queueing
from ecmsg.client.mail.people import trust
from ecmsg.client.store import Transaction, Vouch
from ecmsg.protocol import vouching as rules
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.roster import NotYet, Role
from ecmsg.protocol.symmetric import digest


def send_due(tx: Transaction) -> None:
    """Vouch anew in each group where the list, or the devices that should have it, has changed."""
    if not tx.chores.vouching_due:
        return
    tx.chores.vouching_due = False
    for group in tx.groups.all():
        if group.roster.role_of(tx.card) != Role.ADMIN:
            continue
        peers = list(filter(None, map(tx.peers.pinned, group.roster.members)))
        verified = {peer.fingerprint for peer in peers if trust.is_verified(tx, peer)}
        if vouching := rules.to_send(group.roster, tx.card, verified):
            body, readers = encode(vouching), encode([list(peer.devices) for peer in peers])
            state = digest("vouching", body, encode(group.roster.seats), readers)
            if tx.vouches.note_sent(group.roster.id, state):
                to = queueing.to_group(tx, group)
                content = queueing.new_content(tx, Kind.VOUCH, body, **to.fields)
                queueing.enqueue(tx, content, to.recipients)


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    vouching, admin = decode(arrival.content.body, rules.Vouching), arrival.peer
    if arrival.is_own(tx):
        return "receipt"
    roster = arrival.shared_group(tx).roster
    is_admin = roster.role_of(admin.profile.card) == Role.ADMIN
    seats = [seat for seat in roster.members.values() if seat.fingerprint in vouching.fingerprints]
    if arrival.content.epoch > roster.epoch and not (
        is_admin and len(seats) == len(vouching.fingerprints)
    ):
        raise NotYet
    for seat in seats if is_admin else ():
        vouch = Vouch(roster.id, admin.fingerprint, seat.name, seat.fingerprint)
        tx.vouches.put(vouch, card_wanted=tx.peers.pinned(seat.name) is None)
    return "receipt"


def standing(tx: Transaction) -> dict[str, str]:
    """Return each contact who is vouched for just now, with the name of an admin who did."""
    found: dict[str, str] = {}
    vouches = tx.vouches.all()
    groups = {id_: tx.groups.by_id(id_) for id_ in {vouch.group for vouch in vouches}}
    for vouch in vouches:
        group, admin = groups[vouch.group], tx.peers.find(vouch.admin)
        member = tx.peers.pinned(vouch.name)
        if not (group and admin and member) or member.name in (tx.name, *found):
            continue
        has_that_key = member.fingerprint == vouch.fingerprint and trust.is_undisputed(tx, member)
        cards = tx.card, admin.profile.card, member.profile.card
        if has_that_key and trust.is_verified(tx, admin) and rules.counts(group.roster, *cards):
            found[member.name] = admin.name
    return found
