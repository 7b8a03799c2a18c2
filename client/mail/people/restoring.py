"""Tell others that this device has taken the first one's place."""

from ecmsg.client.mail.outgoing import asking
from ecmsg.client.mail.people import profile as profiles
from ecmsg.client.store import Transaction
from ecmsg.protocol.catching_up import RESTORED


def announce(tx: Transaction) -> None:
    """Send the contacts our list, without any device that was removed before, and catch up."""
    profiles.remove_again(tx, [])
    profiles.send(tx)
    asking.ask(tx, RESTORED)


def await_contact(tx: Transaction) -> None:
    """Give the linked devices nothing until one of the present contacts has confirmed our list.

    A relay that lies, or has gone back, may show a list and a record from before a removal.
    """
    people = [peer for peer in tx.peers.all_but(tx.name) if not peer.owner]  # No token answers.
    if known := [p for p in people if p.trusted and not tx.peers.is_blocked(p.name)]:
        tx.settings.confirmers = b"".join(peer.fingerprint for peer in known)
        tx.settings.unconfirmed_devices = b"".join(list(tx.own.devices)[1:])
