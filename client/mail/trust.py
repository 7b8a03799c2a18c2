"""Which card is the one for each name, and which others have claimed it."""

from msgspec.structs import replace

from ecmsg.client.mail import delivery, notices
from ecmsg.client.store import Peer, Transaction
from ecmsg.errors import Malformed
from ecmsg.protocol.identity import Profile

# Each holds quarantined mail, so their number is bounded.
_MAX_CANDIDATES = 8


def learn(tx: Transaction, profile: Profile) -> Peer:
    """Take note of a verified profile. It never replaces a pin, nor a newer device list."""
    known = tx.peers.find(profile.card.fingerprint)
    peer = known if known and known.state != "former" else _meet(tx, profile, known)
    if known is None or profile.number > known.profile.number:
        peer = tx.peers.put(replace(peer, profile=profile))
        tx.outbox.delete_copies_for(tx.channels.follow(profile))
        tx.outbox.readdress(peer.fingerprint)
        if known and known.state == "pinned" and profile.devices.keys() - known.profile.devices:
            who = "Your account" if profile.card == tx.card else peer.name
            notices.add(tx, "new_device", peer.name, f"{who} has a new device.")
    return peer


def pin(tx: Transaction, profile: Profile, *, verified: bool, weak_allowed: bool) -> Peer:
    """Make this card the one for its name, by the user's word."""
    if before := tx.peers.pinned(profile.card.name):
        replaced = before.profile.card != profile.card
        tx.peers.put(replace(before, state="former", replaced=replaced))
        if replaced:  # Nothing that was meant for a card goes to its successor.
            delivery.fail(tx, tx.outbox.routes(fingerprint=before.fingerprint), "key_changed")
    peer = tx.peers.put(replace(learn(tx, profile), verified=verified, weak_allowed=weak_allowed))
    tx.held.wake(peer=peer.fingerprint)
    return peer


def _meet(tx: Transaction, profile: Profile, known: Peer | None) -> Peer:
    name = profile.card.name
    peer = known or Peer(profile.card.fingerprint, name, "former", profile, False, False, False)
    if tx.peers.pinned(name) is None:
        return tx.peers.put(replace(peer, state="pinned"))
    if name == tx.name or len(tx.peers.candidates(name)) >= _MAX_CANDIDATES:
        raise Malformed(f"yet another key claims the name {name}")
    text = f"{name}'s identity key has CHANGED. Mail from the new key is set aside. Compare "
    text += f"safety numbers (ecmsg verify {name}), then run: ecmsg trust {name}"
    notices.add(tx, "key_changed", name, text)
    return tx.peers.put(replace(peer, state="candidate"))
