"""Record the facts from which `store/strangers.py` tells who is a stranger.

Between colleagues none is written.
"""

from ecmsg.client.store import Transaction
from ecmsg.protocol.facts import ACCEPTED, BROUGHT_BY, GUEST, next_version


def accept(tx: Transaction, topic: str) -> None:
    tx.facts.put(ACCEPTED.fact(1, None, topic))


def note_written(tx: Transaction, topic: str) -> None:
    """Accept a guest, or a stranger's group, that the user writes to."""
    if tx.facts.value(GUEST, topic) or tx.facts.value(BROUGHT_BY, topic):
        accept(tx, topic)


def note_role(tx: Transaction, name: str, guest: bool) -> None:
    """Take the relay's word on whether the name is a guest's."""
    if name != tx.name and guest != tx.facts.value(GUEST, name):
        tx.facts.put(GUEST.fact(next_version(tx.facts.version(GUEST, name), tx.time), guest, name))
        accept_if_dealt_with(tx, name)


def accept_if_dealt_with(tx: Transaction, name: str) -> None:
    """Accept a guest whom the user wrote to, or invited, before they were known as one."""
    if tx.facts.value(GUEST, name):
        peer, joiners = tx.peers.pinned(name), {each.joiner for each in tx.invitations.all()}
        if tx.messages.has_written_in(name) or (peer and peer.fingerprint in joiners):
            accept(tx, name)


def note_added(tx: Transaction, topic: str, by: str) -> None:
    """Note a new group as a stranger's, if it is one who has added us."""
    if by in tx.strangers().names:
        tx.facts.put(BROUGHT_BY.fact(1, by, topic))
