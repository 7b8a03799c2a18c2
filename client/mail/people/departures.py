"""Act on the relay's word that it does not know somebody.

They are gone if it has banned their key, or has lacked them for as long as it keeps mail. Until
then their mail waits, since a relay that was restored gets each account back when that logs in.
A relay can lie, so being gone changes no trust and no roster, and ends when it knows them again.
"""

from ecmsg.client.mail import notices
from ecmsg.client.mail.outgoing import delivery
from ecmsg.client.store import StoredGroup, Transaction
from ecmsg.protocol.roster import Role


def known_keys(tx: Transaction) -> dict[str, bytes]:
    """Return the fingerprint of each contact and fellow member, by name."""
    seats = (seat for group in _joined(tx) for seat in group.roster.members.values())
    keys = {seat.name: seat.fingerprint for seat in seats if seat.name != tx.name}
    return keys | {p.name: p.fingerprint for p in tx.peers.all_but(tx.name)}


def keys_of(tx: Transaction, names: set[str]) -> dict[str, bytes]:
    """Return the fingerprints of those of these names that we know to have had an account."""
    known = known_keys(tx)
    keys = {n: known.get(n) or tx.deliveries.fingerprint_for(n) for n in names - {tx.name}}
    people = {name: key for name, key in keys.items() if key}
    return {
        n: key for n, key in people.items() if not ((peer := tx.peers.find(key)) and peer.owner)
    }


def note_absent(tx: Transaction, name: str, *, is_banned: bool) -> None:
    """Let the name's mail wait, or fail it if they are gone."""
    is_overdue = tx.absences.note(name) > tx.settings.retention
    if name not in tx.absences.gone():
        if not (is_banned or is_overdue):
            tx.deliveries.delay_all(name, "unknown_recipient")
            return
        tx.absences.set_gone(name)
        _tell(tx, name)
    delivery.fail(tx, tx.deliveries.of_groups_to(name), "gone")
    delivery.fail(tx, tx.deliveries.routes_to([name]), "unknown_recipient")


def advice(tx: Transaction, name: str) -> str:
    """Say that somebody is gone, and what is left to do about it."""
    text = f"The relay says that {name} is gone, so they get no more mail."
    if groups := _groups_with(tx, name):
        is_admin = any(group.roster.role_of(tx.card) == Role.ADMIN for group in groups)
        text += f" They are still listed in {', '.join(group.conversation for group in groups)}. "
        text += f"{'Run' if is_admin else 'An admin can run'}: ecmsg group remove --all {name}"
    return text


def _tell(tx: Transaction, name: str) -> None:
    """Add one notice, in a conversation that is there already."""
    places = [group.conversation for group in _groups_with(tx, name)]
    if tx.conversations.has(name) and not tx.peers.is_blocked(name):
        places.append(name)
    if places:
        notices.add(tx, "gone", name, advice(tx, name), places[0])


def _joined(tx: Transaction) -> list[StoredGroup]:
    return [group for group in tx.groups.all() if group.roster.role_of(tx.card) != Role.GONE]


def _groups_with(tx: Transaction, name: str) -> list[StoredGroup]:
    return [group for group in _joined(tx) if name in group.roster.members]
