"""A roster lists a group's seats. It counts from an admin; from others it shows how they stand."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.groups import membership, promises
from ecmsg.client.mail.messages import file
from ecmsg.client.mail.outgoing import asking, queueing
from ecmsg.client.mail.people import strangers
from ecmsg.client.store import Peer, StoredGroup, Transaction
from ecmsg.errors import InvalidInput, Malformed
from ecmsg.protocol import roster as rules
from ecmsg.protocol import signing
from ecmsg.protocol.catching_up import LEARNT_LATE
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Content, Kind
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.roster import MAX_MEMBERS, Role, Roster, Seat, Taken


def change(tx: Transaction, group: StoredGroup, seats: list[Seat]) -> StoredGroup:
    """Make the user's change, and send it to all who are members before or after it."""
    strangers.note_written(tx, group.roster.topic)
    roster, names = rules.changed(group.roster, *seats), {seat.name for seat in seats}
    intents = [*(other for other in group.intents if other.name not in names), *seats]
    changed = replace(group, roster=roster, intents=intents)
    membership.update(tx, group, changed, tx.name, unread=False)
    item = send(tx, roster, (group.roster.members | roster.members).values())
    tx.outbox.describe(item, group.conversation, "Your change of the members")
    return changed


def send(tx: Transaction, roster: Roster, to: Iterable[Seat], **fields: Any) -> int:
    recipients = {seat.name: seat.fingerprint for seat in to if seat.name != tx.name}
    return queueing.enqueue(tx, _content(tx, roster, **fields), recipients)


def send_repeat(tx: Transaction, roster: Roster, peer: Peer, device: bytes | None) -> None:
    if not _would_lend_our_word(tx, roster):
        queueing.enqueue_for(tx, _content(tx, roster, repeat=True), peer, device)


def _would_lend_our_word(tx: Transaction, roster: Roster) -> bool:
    """Say whether we are an admin of a stranger's group. From us, others would take it as ours."""
    return roster.role_of(tx.card) == Role.ADMIN and tx.strangers().has_brought(roster.topic)


def hand_back(tx: Transaction, roster: Roster, peer: Peer, device: bytes) -> None:
    """Send an admin the rosters that they signed, since a restore may have lost them."""
    for body, signature in tx.groups.signed_rosters(roster.id, peer.fingerprint):
        fields = {"group": roster.id, "signature": signature, "to": peer.name, "repeat": True}
        queueing.enqueue_for(
            tx, queueing.new_content(tx, Kind.ROSTER, body, **fields), peer, device
        )


def _content(tx: Transaction, roster: Roster, **fields: Any) -> Content:
    body = encode(roster)
    if roster.role_of(tx.card) == Role.ADMIN:
        fields["signature"] = signing.sign(tx.identity_key or tx.me.key, "roster", body).signature
    return queueing.new_content(
        tx, Kind.ROSTER, body, group=roster.id, epoch=roster.epoch, **fields
    )


def read(content: Content) -> Roster:
    roster = decode(content.body, Roster).merged([])
    if roster.id != content.group or len(roster.members) > MAX_MEMBERS:
        raise Malformed("the roster does not fit its group")
    return roster


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    content, sender, theirs = arrival.content, arrival.peer.profile.card, read(arrival.content)
    group = tx.groups.by_id(theirs.id)
    ours, inviter = (group.roster, group.inviter) if group else (None, None)
    if content.to:
        _check_own_signature(tx, content)
        taken = rules.take_back(ours, inviter, theirs, tx.card)
    else:
        taken = rules.take(ours, inviter, theirs, sender, tx.card)
        _keep_signed_rosters(tx, arrival, theirs)
    by = None if content.repeat else sender.name
    if group and not taken.joined:
        adopt(tx, group, taken, by, theirs)
    else:
        _join(tx, arrival, taken, by)
    return "receipt"


def _join(tx: Transaction, arrival: Arrival, taken: Taken, by: str | None) -> None:
    roster = taken.roster
    promised = promises.name_earned(tx, arrival, roster)
    strangers.note_added(tx, roster.topic, arrival.peer.name)
    group = membership.add(tx, membership.first_name(tx, roster, promised), roster, taken.inviter)
    how = f"{by} added you to" if by else "You are in"
    if by and arrival.is_own(tx):
        how = "Another of your devices made"
    text = f"{how} {group.conversation}: {', '.join(roster.members)}."
    membership.report(tx, group, by, text, unread=True)
    if arrival.content.repeat:
        asking.ask(tx, LEARNT_LATE, *roster.members)


def adopt(
    tx: Transaction, group: StoredGroup, taken: Taken, by: str | None, theirs: Roster | None
) -> None:
    """Store a new roster, report the user's changes that it undoes, and pass it on if need be."""
    old, new, intents = group.roster, taken.roster, []
    was_admin, is_admin = (roster.role_of(tx.card) == Role.ADMIN for roster in (old, new))
    for intent in group.intents:
        # Once we are no admin, nobody takes from us what they do not have already.
        ousted = was_admin and not is_admin and intent.name != tx.name
        if theirs and not (theirs if ousted else new).shows(intent):
            # A change that followed ours has its own notice.
            if ousted or by in (None, tx.name) or theirs.epoch <= old.epoch:
                membership.report_undone(tx, group, intent)
        elif not (ousted or (theirs and intent in theirs.seats)):
            intents.append(intent)
    membership.update(
        tx, group, StoredGroup(group.alias, new, taken.inviter, intents), by, unread=True
    )
    if new.role_of(tx.card) == Role.GONE != old.role_of(tx.card):
        file.end_downloads(tx, group.conversation)  # Their senders may not hear of it for long.
    late = by is None and new.digest != old.digest
    if taken.pass_on or (late and is_admin):
        if not _would_lend_our_word(tx, new):
            send(tx, new, (old.members | new.members).values(), repeat=True)
    elif is_admin and not old.admins <= new.admins:
        # The admin who has gone may have been a newcomer's only contact, and sends nothing again.
        unmet = [seat for seat in new.members.values() if not tx.peers.pinned(seat.name)]
        if unmet and not _would_lend_our_word(tx, new):
            send(tx, new, unmet, repeat=True)
    elif was_admin and (dropped := [s for s in old.members.values() if not new.seat(s.name)]):
        # A correction names no member but its sender, so it does not show whom that one lacks.
        may_be_correction = by is None and len(new.members) == 1
        if not may_be_correction:
            send(tx, new, dropped, repeat=True)  # We added them, and nobody else knows of them.
    if late:
        asking.ask(tx, LEARNT_LATE, *(new.members.keys() - old.members.keys()))


def _check_own_signature(tx: Transaction, content: Content) -> None:
    signed, card = signing.Signed(content.body, content.signature or b""), tx.card
    for key in (card.key, *(device.key for device in tx.own.devices.values())):
        with suppress(InvalidInput):
            signing.verify(signing.signing_key(card.curve, key), "roster", signed)
            return
    raise Malformed("this account did not issue the roster")


def _keep_signed_rosters(tx: Transaction, arrival: Arrival, theirs: Roster) -> None:
    """Keep an admin's roster for `hand_back`, in place of those of theirs that it contains."""
    content, admin = arrival.content, arrival.peer.fingerprint
    if content.signature and not arrival.is_own(tx):
        kept = [
            (decode(b, Roster), (b, signature))
            for b, signature in tx.groups.signed_rosters(theirs.id, admin)
        ]
        if all(old.merged(theirs.seats) != old for old, _ in kept):
            others = [pair for old, pair in kept if theirs.merged(old.seats) != theirs]
            tx.groups.keep_signed_rosters(
                theirs.id, admin, [*others, (content.body, content.signature)]
            )
