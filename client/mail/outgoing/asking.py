"""Note whom this device is to compare itself with, before its next mail leaves."""

from ecmsg.client.store import Transaction
from ecmsg.protocol.catching_up import Cause, Whom
from ecmsg.protocol.roster import Role


def ask(tx: Transaction, cause: Cause, *them: str) -> None:
    """Have a summary sent to each name that the cause calls for. Many asks make one summary."""
    names = set(them if Whom.THEM in cause.whom else ())
    if Whom.OWN_DEVICES in cause.whom:
        names.add(tx.name)
    if Whom.CONTACTS in cause.whom:
        names.update(peer.name for peer in tx.peers.all_but(tx.name) if not peer.owner)
    if Whom.FELLOW_MEMBERS in cause.whom:
        for group in tx.groups.all():
            if group.roster.role_of(tx.card) != Role.GONE:
                names.update(group.roster.members)
    tx.catch_ups.ask(names, after_loss=cause.is_loss)
