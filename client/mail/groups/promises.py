"""Keep the name that an invitation has promised for its group, and for no invented one."""

from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.store import Transaction
from ecmsg.protocol.facts import PROMISE, next_version
from ecmsg.protocol.invitation import PROMISE_WAIT, InvitationCode, Promise
from ecmsg.protocol.roster import NotYet, Roster


def keep(tx: Transaction, code: InvitationCode) -> None:
    """Store each promise, unless an earlier code has its name or still awaits its group."""
    for group_id, name, admins in code.groups:
        topic = f"+{group_id.hex()}"
        if name not in kept_names(tx, but_for=topic) and not _is_awaited(tx, topic):
            version = next_version(tx.facts.version(PROMISE, topic), tx.time)
            tx.facts.put(PROMISE.fact(version, Promise(name, code.fingerprint, admins), topic))


def kept_names(tx: Transaction, but_for: str = "") -> set[str]:
    """Return the promised names, other than that of the group with this topic."""
    topics = set(tx.facts.subjects(PROMISE)) - {but_for}
    return {promise.name for topic in topics if (promise := tx.facts.value(PROMISE, topic))}


def name_earned(tx: Transaction, arrival: Arrival, roster: Roster) -> str | None:
    """Return the promised name if this first roster earns it. Raise if a better one may come."""
    promise = tx.facts.value(PROMISE, roster.topic)
    if promise is None:
        return None
    is_ours = arrival.is_own(tx) or arrival.content.to  # Our account has taken it before.
    if is_ours or promise.is_kept_by(roster, arrival.peer.profile.card):
        return promise.name
    if _is_awaited(tx, roster.topic) and not tx.groups.by_id(roster.id):
        raise NotYet
    return None


def _is_awaited(tx: Transaction, topic: str) -> bool:
    made = tx.facts.get(PROMISE, topic)
    return made is not None and abs(tx.time - made.version) < PROMISE_WAIT * 1000
