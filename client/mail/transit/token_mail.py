"""Take in mail from tokens. It is one-way, so nothing is kept of it but its messages.

Each envelope opens its own session, which is dropped at once. Its id is kept for as long as the
prekey, which stops a replay.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from ecmsg.client.mail import notices, requests
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.messages import expiry
from ecmsg.client.mail.people import trust
from ecmsg.client.store import Damaged, Peer, Transaction
from ecmsg.errors import InvalidInput, InvalidPoint, Malformed, Undecryptable
from ecmsg.protocol import handshake, released, tokens
from ecmsg.protocol.content import Kind
from ecmsg.protocol.envelope import AuthenticEnvelope, Envelope, Header
from ecmsg.protocol.handshake import Handshake
from ecmsg.protocol.identity import Card, Profile
from ecmsg.protocol.requests import id_in
from ecmsg.trace import Observer


class CarriedToken(NamedTuple):
    profile: Profile
    owner: Card


def carried_by(header: Header) -> CarriedToken | None:
    """Return the token whose profile the envelope carries, if both of its signatures hold."""
    return checked(header.handshake.profile) if header.handshake else None


def one_way_sender(header: Header) -> Profile | None:
    """Return the profile of the token or the request that has sent the envelope, if one has."""
    if id_in(header.sender):
        return Profile.verify(header.handshake.profile if header.handshake else b"")
    token = carried_by(header)
    return token.profile if token else None


@lru_cache(maxsize=64)
def checked(encoded: bytes) -> CarriedToken | None:
    """Return the token of this profile, if both of its signatures hold."""
    try:
        owner = Profile.stored(encoded).token_owner()
        return CarriedToken(Profile.verify(encoded), owner) if owner else None
    except InvalidInput:
        return None


def unknown_owners(tx: Transaction, carried: Iterable[CarriedToken | None]) -> set[str]:
    """Name the owners to look up: a token's own word never pins one, nor claims a change of key."""
    owners = {token.owner for token in carried if token}
    known = {owner for owner in owners if tx.peers.find(owner.fingerprint)}
    return {owner.name for owner in owners - known} - {tx.name}


def open_envelope(
    tx: Transaction, envelope: Envelope, profile: Profile, observer: Observer
) -> Arrival | None:
    """Decrypt a token's envelope, and return its content if a token may send such."""
    header = envelope.header
    if profile.card.name != header.sender or header.handshake is None:
        raise Malformed("the envelope carries another name's card")
    authentic = envelope.authenticate(profile.device_key(header.sender_device), observer)
    is_request = id_in(header.sender) is not None
    peer = requests.meet(tx, profile) if is_request else trust.learn(tx, profile)
    if tx.messages.expired():
        expiry.erase_expired(tx)  # That frees their ids, one of which this may use again.
    try:
        plaintext = _decrypt(tx, peer, authentic, header.handshake, observer)
    except (Undecryptable, InvalidPoint):
        if not tx.peers.is_blocked(peer.name):
            text = f"An envelope from {peer.name} could not be decrypted. A token cannot send it"
            notices.add(tx, "messages_missing", peer.name, f"{text} again.")
        return None
    if len(contents := released.decode_packet(plaintext).contents) != 1:
        raise Malformed("a token's envelope holds one content")
    [(_, encoded)] = contents
    content = released.decode_content(encoded)
    if is_request:
        is_sending = content.kind == Kind.SENDING and content.group is None
        return Arrival(peer, header.sender_device, content) if is_sending else None
    allowed = tokens.allows(profile.claimed_grant(), content, tx.card)
    return Arrival(peer, header.sender_device, content) if allowed else None


def _decrypt(
    tx: Transaction, peer: Peer, envelope: AuthenticEnvelope, offered: Handshake, observer: Observer
) -> bytes:
    header, prekey = envelope.header, None
    try:
        prekey = tx.prekeys.unspent(offered.prekey_id, header.session)
    except Damaged:
        tx.prekeys.delete(offered.prekey_id)
    if prekey is None:
        raise Undecryptable("the handshake's prekey is gone")
    sender = peer.fingerprint, header.sender_device
    session = handshake.respond(tx.me, *sender, prekey, offered, observer)
    _, plaintext = envelope.open(session, tx.now, observer)
    tx.prekeys.spend(prekey, session.id)
    return plaintext
