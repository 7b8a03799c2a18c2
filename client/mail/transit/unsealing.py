"""Check and decrypt envelopes. Only their own faults are caught: ours undo the batch."""

from collections.abc import Iterator
from typing import NamedTuple

from ecmsg.client.mail import catching_up, notices
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.people import trust
from ecmsg.client.mail.transit import applying, effects, token_mail
from ecmsg.client.store import Damaged, OpenChannel, Transaction
from ecmsg.errors import InvalidInput, InvalidPoint, Malformed, Undecryptable
from ecmsg.protocol import calls, handshake, released, signing
from ecmsg.protocol import channel as rules
from ecmsg.protocol.catching_up import is_current
from ecmsg.protocol.content import Packet
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.envelope import AuthenticEnvelope, Envelope
from ecmsg.protocol.handshake import OwnPrekey
from ecmsg.protocol.identity import Profile
from ecmsg.protocol.ratchet import Superseded
from ecmsg.trace import Observer, Step, Trace


class _RemovedDevice(InvalidInput):
    pass


class Received(NamedTuple):
    letter: calls.Letter
    # None if the letter holds no envelope for this device.
    envelope: Envelope | None


def parse(letter: calls.Letter, own_device: bytes) -> Received:
    try:
        envelope = Envelope.from_bytes(letter.envelope)
    except Malformed:
        return Received(letter, None)
    # The relay's word on the sender keeps one user from being first to claim another's name.
    header = envelope.header
    addressed = (header.sender, header.recipient_device) == (letter.sender, own_device)
    return Received(letter, envelope if addressed else None)


def take(tx: Transaction, mail: list[Received], observed: bool) -> list[Trace]:
    """Open these envelopes, and apply their contents."""
    ids = [envelope.id if envelope else b"" for _, envelope in mail]
    seen, traces = tx.seen.envelopes(ids), []
    latest: dict[bytes, Packet] = {}
    for id_, (letter, envelope) in zip(ids, mail, strict=True):
        steps: list[Step] = []
        try:
            if envelope is None:
                raise Malformed("not an envelope for this device")
            if id_ in seen:
                _answer_again(tx, envelope.header.sender_device, seen[id_])
                continue
            observer = steps.append if observed else None
            packet, arrivals = _open(tx, envelope, letter.weight, observer)
        except InvalidInput as fault:
            _reject(tx, letter.sender, fault)
            continue
        if packet:
            latest[envelope.header.sender_device] = packet
        seen[id_] = [arrival.content.id for arrival in arrivals]
        tx.seen.add_envelope(id_, seen[id_])
        for arrival in arrivals:
            # An earlier content may have changed how its sender stands.
            if peer := tx.peers.find(arrival.peer.fingerprint):
                applying.accept(tx, Arrival(peer, arrival.device, arrival.content))
            if steps:
                traces.append(Trace(arrival.content.id.hex(), letter.sender, False, tuple(steps)))
    for device in {envelope.header.sender_device for _, envelope in mail if envelope}:
        _erase_skipped_keys(tx.channels.get(device))
    for device, packet in latest.items():
        if channel := tx.channels.get(device):
            _compare(tx, channel, packet)
    return traces


def _compare(tx: Transaction, channel: OpenChannel, packet: Packet) -> None:
    """See whether a device's latest packet shows something that we lack.

    Call this only after a whole batch, which may hold the change that a digest shows.
    """
    is_own = channel.peer == tx.own.fingerprint
    if is_own and packet.decided and not tx.facts.has(packet.decided):
        tx.record.decision_missed = encode(packet.decided)
    if packet.digest and is_current(channel.state, packet):
        catching_up.compare_digests(tx, tx.peers.get(channel.peer), channel.device, packet.digest)


def _erase_skipped_keys(channel: OpenChannel | None) -> None:
    """Erase the channel's skipped keys if nothing is missing.

    Call this only after a whole batch, since a repeat that shows no gap can overtake a new message.
    """
    if channel and not channel.state.gaps:
        channel.sessions = {id_: s.without_skipped_keys() for id_, s in channel.sessions.items()}


def _reject(tx: Transaction, sender: str, fault: InvalidInput) -> None:
    if not tx.peers.is_blocked(sender):
        removed = isinstance(fault, _RemovedDevice)
        why = "came from a device that is not in the list" if removed else "was altered or forged"
        text = f"An envelope said to be from {sender} {why}, and was discarded."
        notices.add(tx, "envelope_rejected", sender, text)


def _answer_again(tx: Transaction, device: bytes, contents: list[bytes]) -> None:
    if channel := tx.channels.get(device):
        for content in contents:
            if answer := tx.seen.answer(channel.peer, content):
                tx.channels.owe(device, content, answer)


def _open(
    tx: Transaction, envelope: Envelope, weight: int, observer: Observer
) -> tuple[Packet | None, list[Arrival]]:
    """Decrypt an envelope, and return its packet and contents. Raise if it is not authentic."""
    if profile := token_mail.one_way_sender(envelope.header):
        arrival = token_mail.open_envelope(tx, envelope, profile, observer)
        return None, [arrival] if arrival else []
    channel, authentic = _authenticate(tx, envelope, observer)
    peer, session = tx.peers.get(channel.peer), envelope.header.session
    try:
        new, before = session not in channel.sessions, channel.state
        packet = released.decode_packet(_decrypt(tx, channel, authentic, observer))
        if len(packet.contents) > weight:
            raise Malformed("the envelope holds more than the relay has counted")
        step = rules.received(channel.state, packet, session, new, channel.standings())
        effects.carry_out(tx, channel, *step)
        return packet, list(_arrivals(tx, channel, before, packet))
    except Superseded:
        pass
    except Undecryptable:
        effects.carry_out(tx, channel, *rules.undecryptable(channel.state, session))
    except Malformed as fault:
        _reject(tx, peer.name, fault)
    return None, []


def _arrivals(
    tx: Transaction, channel: OpenChannel, before: rules.Channel, packet: Packet
) -> Iterator[Arrival]:
    """Decode the packet's contents. A bad one costs only itself."""
    peer = tx.peers.get(channel.peer)
    for sequence, encoded in packet.contents:
        try:
            content = released.decode_content(encoded)
        except Malformed as fault:
            _reject(tx, peer.name, fault)
            continue
        # What a blocked name sends is not recorded as seen.
        again = rules.has_had(before, sequence) and not tx.peers.is_blocked(peer.name)
        if again and not tx.seen.has(peer.fingerprint, content.id):
            effects.carry_out(tx, channel, channel.state, [rules.OutOfStep()])
        yield Arrival(peer, channel.device, content)


def _authenticate(
    tx: Transaction, envelope: Envelope, observer: Observer
) -> tuple[OpenChannel, AuthenticEnvelope]:
    header, device = envelope.header, envelope.header.sender_device
    channel = tx.channels.get(device)
    peer = tx.peers.get(channel.peer) if channel else None
    carried = header.handshake and header.handshake.profile
    if carried and not (peer and peer.profile.encoded == carried):
        profile = Profile.verify(carried)
        if profile.card.name != header.sender:
            raise Malformed("the envelope carries another name's card")
        authentic = envelope.authenticate(profile.device_key(device), observer)
        trust.learn(tx, profile)
        channel = tx.channels.get(device)
    elif channel and peer:
        if peer.name != header.sender:
            raise Malformed("the device belongs to another name")
        key = peer.profile.devices.get(device, channel).key
        authentic = envelope.authenticate(
            signing.signing_key(peer.profile.card.curve, key), observer
        )
        if peer.state == "former":
            trust.learn(tx, peer.profile)
    if channel is None:
        raise _RemovedDevice("the device is not in its account's list")
    return channel, authentic


def _decrypt(
    tx: Transaction, channel: OpenChannel, envelope: AuthenticEnvelope, observer: Observer
) -> bytes:
    """Return the plaintext. Nothing is kept until the message has authenticated."""
    header = envelope.header
    session, prekey = channel.sessions.get(header.session), None
    if session is None:
        if header.handshake is None:
            raise Undecryptable("the session is unknown")
        prekey = _prekey(tx, channel, header.handshake.prekey_id, header.session)
        try:
            session = handshake.respond(
                tx.me, channel.peer, channel.device, prekey, header.handshake, observer
            )
        except InvalidPoint:
            raise Undecryptable("the ephemeral key is not a usable point") from None
    channel.sessions[session.id], plaintext = envelope.open(session, tx.now, observer)
    if session.ratchet.seed and not channel.sessions[session.id].ratchet.seed:
        accepted = header.position.answer is not None
        effects.carry_out(tx, channel, *rules.offer_met(channel.state, accepted))
    elif header.position.offer:
        channel.state = rules.offer_made(channel.state)
    if prekey:
        tx.prekeys.spend(prekey, session.id)
    return plaintext


def _prekey(tx: Transaction, channel: OpenChannel, prekey_id: bytes, session: bytes) -> OwnPrekey:
    try:
        if prekey := tx.prekeys.unspent(prekey_id, session):
            return prekey
    except Damaged:
        tx.prekeys.delete(prekey_id)
        channel.damaged = True
    raise Undecryptable("the handshake's prekey is gone, or has opened this session before")
