"""A profile is an account's device list. We send it ourselves, since a relay could hide it."""

from ecmsg.client.mail import notices
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.outgoing import queueing
from ecmsg.client.mail.people import trust
from ecmsg.client.store import Peer, Transaction
from ecmsg.curves import PrivateKey
from ecmsg.errors import Malformed
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Kind
from ecmsg.protocol.identity import Device, Profile, Removal


def issue(tx: Transaction, identity: PrivateKey, devices: list[Device]) -> None:
    """Store the next list, to be published and sent. It passes any that this store forgot."""
    number = max(tx.me.profile.number + 1, tx.settings.restore_mark)
    trust.learn(tx, Profile.issue(tx.name, identity, number, devices))
    tx.chores.unpublished = True
    send(tx)


def send(tx: Transaction) -> None:
    known = tx.peers.all_but(tx.name)
    told = {p.name: p.fingerprint for p in known if p.trusted and not tx.peers.is_blocked(p.name)}
    queueing.enqueue(tx, queueing.new_content(tx, Kind.PROFILE, tx.me.profile.encoded), told)


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    take(tx, arrival.peer, arrival.content.body)
    return "receipt"


def take(tx: Transaction, sender: Peer, encoded: bytes) -> None:
    if encoded != sender.profile.encoded:
        profile = Profile.verify(encoded)
        if profile.card != sender.profile.card:
            raise Malformed("the profile is not the sender's")
        trust.learn(tx, profile)


def remove_again(tx: Transaction, proofs: list[Removal]) -> None:
    """Remove the devices that this account had removed, and that a restore brought back."""
    for proof in proofs:
        trust.note_removal(tx, tx.own, proof.verify(tx.card), proof)
        if (after := Profile.stored(proof.after)).number > tx.me.profile.number:
            trust.learn(tx, after)  # This store and the relay have both gone back.
            tx.chores.unpublished = True
    revived = [d.label for id_, d in tx.me.profile.devices.items() if id_ in tx.own.removed]
    if revived and (identity := tx.identity_key):
        issue(tx, identity, list(tx.own.devices.values()))
        text = f"Removed again, since you had removed it after the backup: {', '.join(revived)}."
        notices.add(tx, "caught_up", tx.name, text)
