"""What a decrypted content does to the account: once, and only if its sender may do it."""

from functools import cache
from importlib import import_module
from typing import Protocol

from ecmsg.client.mail import catching_up, notices
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.kinds import file, snapshot
from ecmsg.client.store import Transaction
from ecmsg.errors import InvalidInput
from ecmsg.protocol.channel import Answer, is_new
from ecmsg.protocol.content import Kind
from ecmsg.protocol.roster import NotYet

_KINDS = frozenset(Kind)
_MEMBERSHIP = (Kind.ROSTER, Kind.LEAVE)


class _Handler(Protocol):
    def apply(self, tx: Transaction, arrival: Arrival) -> Answer | None:
        """The answer, or None if that comes later. `InvalidInput` undoes all, and refuses it."""


@cache
def _handler(kind: str) -> _Handler:
    return import_module(f"ecmsg.client.mail.kinds.{kind}")


def accept(tx: Transaction, arrival: Arrival) -> None:
    _apply(tx, arrival)
    release(tx)
    snapshot.end_linking(tx)


def release(tx: Transaction) -> None:
    """Try again the held mail that a decision or a roster has woken."""
    for fingerprint, device, content in tx.held.take_woken():
        _apply(tx, Arrival(tx.peers.get(fingerprint), device, content))


def _apply(tx: Transaction, arrival: Arrival) -> None:
    peer, content, name = arrival.peer, arrival.content, arrival.peer.name
    # Who is in our groups must stay true, whoever says so.
    counts = content.kind in _MEMBERSHIP and tx.groups.by_id(content.group)
    if tx.peers.is_blocked(name) and not (counts or _is_members_summary(tx, arrival)):
        file.decline(tx, arrival)
        return
    if not peer.trusted:
        tx.held.add(peer.fingerprint, arrival.device, content, group=None)
        if peer.state == "pinned":
            text = f"{name} uses the weak curve {peer.profile.card.curve}, so mail from them is "
            text += f"set aside. To read it, run: ecmsg trust {name} --allow-weak-curve"
            notices.add(tx, "weak_curve", name, text)
        return
    seen, answer = tx.seen.content(peer.fingerprint, content.id)
    try:
        if is_new(content.kind, seen, answer):
            with tx.savepoint():
                apply = _handler(content.kind).apply if content.kind in _KINDS else _unknown
                answer = apply(tx, arrival)
            tx.seen.add_content(peer.fingerprint, content.id, answer)
    except NotYet:
        tx.held.add(peer.fingerprint, arrival.device, content, content.group)
        # A repeat that was sent again would prompt another, and the traffic would never stop.
        answer = "receipt" if content.repeat and content.kind in _MEMBERSHIP else None
    except InvalidInput:
        answer = "refusal"
    if answer:
        file.decline(tx, arrival)
        tx.channels.owe(arrival.device, content.id, answer)
    if not seen:
        catching_up.compare(tx, arrival)


def _is_members_summary(tx: Transaction, arrival: Arrival) -> bool:
    name, groups = (
        arrival.peer.name,
        tx.groups.all() if arrival.content.kind == Kind.SUMMARY else [],
    )
    return any(name in group.roster.members for group in groups)


def _unknown(tx: Transaction, arrival: Arrival) -> Answer:
    if not arrival.content.silent:
        name = arrival.peer.name
        text = f"{name} sent a kind of message that this ecmsg cannot show. Upgrade to read such."
        notices.add(tx, "unknown_kind", name, text, arrival.conversation(tx))
    return "receipt"
