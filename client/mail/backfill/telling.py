"""Tell a group of a backfill, and each author which of their messages went into it."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from ecmsg.client.mail import notices
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.messages import correcting
from ecmsg.client.mail.outgoing import queueing
from ecmsg.client.mail.outgoing.queueing import Destination
from ecmsg.client.store import Peer, StoredGroup, Transaction
from ecmsg.protocol import backfill as rules
from ecmsg.protocol.backfill import Given, Versions
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Kind, Ref
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.roster import NotYet


def announce(tx: Transaction, group: StoredGroup, holder: Peer, since: int) -> None:
    given, to = Given(holder.name, holder.fingerprint, since), queueing.to_group(tx, group)
    others = {name: key for name, key in to.recipients.items() if name != holder.name}
    queueing.enqueue(tx, queueing.new_content(tx, Kind.GIVEN, encode(given), **to.fields), others)
    _add_notice(tx, tx.name, given, group.conversation, unread=False)


def _add_notice(tx: Transaction, giver: str, given: Given, where: str, *, unread: bool) -> None:
    start = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=given.since)
    period = f" since {start:%Y-%m-%d %H:%M} UTC" if given.since else ""
    text = f"{giver} gave {given.holder} the group's past messages{period}."
    notices.add(tx, "backfill_given", giver, text, where, unread=unread)


def tell_authors(
    tx: Transaction, to: Destination, holder: Peer, by_author: Mapping[bytes, Versions]
) -> None:
    """Tell the authors who are still members. Nobody else can change a message."""
    members = {key: name for name, key in to.recipients.items()} | {tx.card.fingerprint: tx.name}
    for author, messages in by_author.items():
        if author in members and author != holder.fingerprint:
            given = Given(holder.name, holder.fingerprint, messages=messages)
            content = queueing.new_content(tx, Kind.GIVEN, encode(given), **to.fields)
            tx.outbox.add(content, {members[author]: author}, None, content.group, None)
            if author == tx.card.fingerprint:
                _note_holder(tx, to, given, earliest=0)


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    given, group = decode(arrival.content.body, Given), arrival.shared_group(tx)
    if given.messages and arrival.content.epoch > group.roster.epoch:
        raise NotYet  # That roster may seat the holder, or make the giver an admin.
    seat = group.roster.members.get(given.holder)
    if not given.messages:
        _add_notice(tx, arrival.peer.name, given, group.conversation, unread=True)
    elif seat and seat.fingerprint == given.fingerprint:
        earliest = rules.earliest(group.roster, arrival.peer.profile.card, given.holder)
        had = [each for each in given.messages if _has_had(tx, arrival, each[0])]
        _note_holder(tx, queueing.to_group(tx, group), replace(given, messages=had), earliest)
    return "receipt"


def _has_had(tx: Transaction, arrival: Arrival, id_: bytes) -> bool:
    """Say whether the giver was sent our message, or given it. An id alone must earn no text."""
    giver, sent = arrival.peer, tx.deliveries.of_message(id_)
    key = sent.fingerprints.get(giver.name, giver.fingerprint)
    if arrival.is_own(tx) or (giver.name in sent.recipients and key == giver.fingerprint):
        return True
    cursor = tx.messages.find(Ref(tx.card.fingerprint, id_))
    return cursor is not None and giver.fingerprint in tx.backfills.holders(cursor)


def _note_holder(tx: Transaction, to: Destination, given: Given, earliest: int) -> None:
    """Record the holder of these messages of ours, and correct any old version that they got."""
    held, changed = [], []
    for id_, version in given.messages:
        cursor = tx.messages.find(Ref(tx.card.fingerprint, id_))
        if cursor is None or tx.messages.sent_at(cursor)[0] != to.conversation:
            continue
        if tx.messages.revision(cursor).original.time >= earliest:
            held.append(cursor)
        if tx.messages.version(cursor) > version:
            changed.append(cursor)
    tx.backfills.add_holder(held, given.fingerprint)
    correcting.send(tx, changed, to, {given.holder: given.fingerprint})
