"""Apply a decrypted content to the account: once, and only if its sender may do it."""

from functools import cache
from importlib import import_module
from typing import Protocol

from ecmsg.client.mail import catching_up, linking, notices, trust
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.kinds import file
from ecmsg.client.store import Transaction
from ecmsg.errors import InvalidInput
from ecmsg.protocol.channel import Answer, is_new
from ecmsg.protocol.content import Kind
from ecmsg.protocol.roster import NotYet, Role

_KINDS = frozenset(Kind)
_MEMBERSHIP = (Kind.ROSTER, Kind.LEAVE)


class _Handler(Protocol):
    def apply(self, tx: Transaction, arrival: Arrival) -> Answer | None:
        """Return the answer, or None if it comes later. `InvalidInput` undoes and refuses it."""


@cache
def _handler(kind: str) -> _Handler:
    if kind == Kind.SUMMARY:  # Answering it takes most of the other kinds, so it stands above them.
        return catching_up
    if kind == Kind.SNAPSHOT:
        return linking
    return import_module(f"ecmsg.client.mail.kinds.{kind}")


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
        if peer.state == "pinned" and peer.owner and tx.peers.pinned(owner := peer.owner.name):
            text = f"Mail from {name} is set aside, since you have not accepted the key of"
            text += f" {owner}'s that made this token. See: ecmsg verify {owner}"
            notices.add(tx, "token_set_aside", name, text)
        elif peer.state == "pinned":
            text = f"{name} uses the weak curve {peer.profile.card.curve}, so mail from them is "
            text += f"set aside. To read it, run: ecmsg trust {name} --allow-weak-curve"
            notices.add(tx, "weak_curve", name, text)
        return
    seen = tx.seen.has(peer.fingerprint, content.id)
    answer = tx.seen.answer(peer.fingerprint, content.id) if seen else None
    try:
        if is_new(content.kind, seen, answer):
            with tx.savepoint(), notices.dated_by(tx, content):
                apply = _handler(content.kind).apply if content.kind in _KINDS else _unknown
                answer = apply(tx, arrival)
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
    if not (seen or peer.owner):
        catching_up.compare(tx, arrival)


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
        text = f"{name} sent a kind of message that this ecmsg cannot show. Upgrade to read such."
        notices.add(tx, "unknown_kind", name, text, arrival.conversation(tx))
    return "receipt"
