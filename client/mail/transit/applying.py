"""Apply a decrypted content to the account: once, and only if its sender may do it."""

from collections.abc import Callable

from ecmsg.client.mail import audiences, catching_up, facts, inviting, linking, notices, requests
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.backfill import disputes, taking, telling
from ecmsg.client.mail.groups import leave, roster, vouch
from ecmsg.client.mail.messages import (
    delete,
    edit,
    erasure,
    file,
    outcome,
    preoffer,
    reaction,
    read,
    text,
    wanting,
)
from ecmsg.client.mail.people import profile, trust
from ecmsg.client.store import Transaction
from ecmsg.errors import InvalidInput
from ecmsg.protocol.channel import Answer, is_new
from ecmsg.protocol.content import Kind
from ecmsg.protocol.requests import id_in
from ecmsg.protocol.roster import NotYet, Role

_MEMBERSHIP = (Kind.ROSTER, Kind.LEAVE)


def _ignore(tx: Transaction, arrival: Arrival) -> Answer:
    return "receipt"


# Each returns the answer, or None if that comes later. `InvalidInput` undoes and refuses it.
_HANDLERS: dict[str, Callable[[Transaction, Arrival], Answer | None]] = {
    Kind.TEXT: text.apply,
    Kind.FILE: file.apply,
    Kind.SENDING: requests.apply,
    Kind.PREOFFER: preoffer.apply,
    Kind.EDIT: edit.apply,
    Kind.WANTED: wanting.apply,
    Kind.RETURNED: wanting.apply_returned,
    Kind.DELETE: delete.apply,
    Kind.REACTION: reaction.apply,
    Kind.READ: read.apply,
    Kind.ERASURE: erasure.apply,
    Kind.OUTCOME: outcome.apply,
    Kind.BACKFILL: taking.apply,
    Kind.GIVEN: telling.apply,
    Kind.OUTDATED: taking.apply_outdated,
    Kind.DISPUTED: disputes.apply,
    Kind.ROSTER: roster.apply,
    Kind.LEAVE: leave.apply,
    Kind.VOUCH: vouch.apply,
    Kind.PROFILE: profile.apply,
    Kind.JOIN: inviting.apply,
    Kind.FACTS: facts.apply,
    Kind.SUMMARY: catching_up.apply,
    Kind.SNAPSHOT: linking.apply,
    # It takes the place of a content that must not be sent any more, so that no gap opens.
    Kind.VOID: _ignore,
}


def accept(tx: Transaction, arrival: Arrival) -> None:
    _apply(tx, arrival)
    release(tx)
    linking.end_linking(tx)


def release(tx: Transaction) -> None:
    """Try again the held mail that a decision or a roster has woken."""
    for fingerprint, device, content in tx.held.take_woken():
        _apply(tx, Arrival(tx.peers.get(fingerprint), device, content))


def _apply(tx: Transaction, arrival: Arrival) -> None:
    peer, content, name = arrival.peer, arrival.content, arrival.peer.name
    if tx.peers.is_blocked(name) and not _counts_though_blocked(tx, arrival):
        file.decline(tx, arrival)
        return
    if not trust.is_heeded(tx, peer):
        _hold(tx, arrival, group=None)
        if id_in(name):
            requests.tell_of_unknown(tx, name)
        elif peer.state == "pinned" and peer.owner and tx.peers.pinned(owner := peer.owner.name):
            words = f"Mail from {name} is set aside, since you have not accepted the key of"
            words += f" {owner}'s that made this token. See: ecmsg verify {owner}"
            notices.add(tx, "token_set_aside", name, words)
        elif peer.state == "pinned":
            words = f"{name} uses the weak curve {peer.profile.card.curve}, so mail from them is "
            words += f"set aside. To read it, run: ecmsg trust {name} --allow-weak-curve"
            notices.add(tx, "weak_curve", name, words)
        return
    seen = tx.seen.has(peer.fingerprint, content.id)
    answer = tx.seen.answer(peer.fingerprint, content.id) if seen else None
    try:
        if is_new(content.kind, seen, answer):
            with tx.savepoint(), notices.dated_by(tx, content):
                answer = _HANDLERS.get(content.kind, _unknown)(tx, arrival)
            tx.seen.add_content(peer.fingerprint, content.id, answer)
    except NotYet:
        _hold(tx, arrival, content.group)
        # A repeat that was sent again would prompt another, and the traffic would never stop.
        answer = "receipt" if content.repeat and content.kind in _MEMBERSHIP else None
    except InvalidInput:
        answer = "refusal"
    if answer:
        file.decline(tx, arrival)
        tx.channels.owe(arrival.device, content.id, answer)
    if not seen:
        (audiences.compare_mail if peer.owner else catching_up.compare)(tx, arrival)


def _hold(tx: Transaction, arrival: Arrival, group: bytes | None) -> None:
    """Keep a content until its sender is trusted or, with a group, until a roster has come."""
    if tx.held.add(arrival.peer.fingerprint, arrival.device, arrival.content, group):
        tx.note_erasure()


def _counts_though_blocked(tx: Transaction, arrival: Arrival) -> bool:
    """Say whether it bears on who is in a group that we are in, which must stay true."""
    if arrival.content.kind == Kind.SUMMARY:
        return catching_up.heeds(tx, arrival.peer.name)
    group = tx.groups.by_id(arrival.content.group) if arrival.content.kind in _MEMBERSHIP else None
    return group is not None and group.roster.role_of(tx.card) != Role.GONE


def _unknown(tx: Transaction, arrival: Arrival) -> Answer:
    if not arrival.content.silent:
        name = arrival.peer.name
        words = f"{name} sent a kind of message that this ecmsg cannot show. Upgrade to read such."
        notices.add(tx, "unknown_kind", name, words, arrival.conversation(tx))
    return "receipt"
