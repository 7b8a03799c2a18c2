"""Taking envelopes from the relay: check, decrypt and store, and only then acknowledge."""

from ecmsg.client import arrivals, courier, history, outbox, peers, prekeys, streams
from ecmsg.client.local import Local
from ecmsg.client.store import marks
from ecmsg.client.streams import Stream
from ecmsg.client.uplink import Uplink
from ecmsg.errors import InvalidInput, InvalidPoint, Malformed, Undecryptable
from ecmsg.protocol import calls, handshake, signing
from ecmsg.protocol.content import Content, Packet
from ecmsg.protocol.encoding import decode
from ecmsg.protocol.envelope import AuthenticEnvelope, Envelope
from ecmsg.protocol.identity import Profile
from ecmsg.trace import Observer, Step, Trace

# What a device deposited before its removal is still read, until the mailbox has been seen
# empty. This bounds how long a relay that never shows it empty can stretch that.
_REMOVED_DEVICE_GRACE = 3600


class _RemovedDevice(InvalidInput):
    pass


def take_batch(uplink: Uplink) -> bool:
    """False if the mailbox was empty."""
    local, store = uplink.local, uplink.local.store
    removed = store.query("SELECT device, removed FROM streams WHERE removed IS NOT NULL")
    letters = uplink.fetch()
    line = uplink.line()
    for device, since in removed:
        if not letters or abs(local.clock() - since) > _REMOVED_DEVICE_GRACE:
            store.query("DELETE FROM streams WHERE device = ? AND removed IS NOT NULL", device)
    if not letters:
        return False
    parsed = [(letter.sender, _parse(local, letter)) for letter in letters]
    envelopes = [envelope for _, envelope in parsed if envelope]
    _meet_strangers(uplink, envelopes)
    traces: list[Trace] = []
    with store.transaction():
        for sender, envelope in parsed:
            _take(local, sender, envelope, traces)
    if any(envelope.header.handshake for envelope in envelopes):
        line.prekeys_checked = False
    while traces and local.observer:
        local.observer(traces.pop(0))
    uplink.stored(line, letters)
    return True


def _parse(local: Local, letter: calls.Letter) -> Envelope | None:
    try:
        envelope = Envelope.from_bytes(letter.envelope)
    except Malformed:
        return None
    # The relay's word on the sender keeps one user from being first to claim another's name.
    header = envelope.header
    addressed = (header.sender, header.recipient_device) == (letter.sender, local.me.id)
    return envelope if addressed else None


def _meet_strangers(uplink: Uplink, envelopes: list[Envelope]) -> None:
    """A store that was put back may lack a sender whose handshake it once had."""
    headers = [envelope.header for envelope in envelopes]
    devices = list({header.sender_device for header in headers})
    sql = f"SELECT device FROM streams WHERE device IN ({marks(devices)})"
    known = set(uplink.local.store.column(sql, *devices))
    known.update(header.sender_device for header in headers if header.handshake)
    courier.look_up(uplink, sorted({h.sender for h in headers if h.sender_device not in known}))


def _take(local: Local, sender: str, envelope: Envelope | None, traces: list[Trace]) -> None:
    """Only the envelope's own faults are caught. Ours undo the batch, so it is fetched again."""
    try:
        if envelope is None:
            raise Malformed("not an envelope for this device")
        if not _is_duplicate(local, envelope):
            _open(local, envelope, traces)
    except InvalidInput as fault:
        _reject(local, sender, fault)


def _reject(local: Local, sender: str, fault: InvalidInput) -> None:
    if not peers.is_blocked(local, sender):
        removed = isinstance(fault, _RemovedDevice)
        why = "came from a device that is not in the list" if removed else "was altered or forged"
        text = f"An envelope said to be from {sender} {why}, and was discarded."
        history.notice(local, "envelope_rejected", sender, text)


def _is_duplicate(local: Local, envelope: Envelope) -> bool:
    rows = local.store.query("SELECT content FROM seen_envelopes WHERE id = ?", envelope.id)
    if rows and rows[0][0]:
        device = envelope.header.sender_device
        sql = "SELECT answer FROM seen JOIN streams USING (peer) WHERE device = ? AND id = ?"
        if answer := local.store.value(sql, device, rows[0][0]):
            streams.owe(local, device, rows[0][0], answer)
    return bool(rows)


def _open(local: Local, envelope: Envelope, traces: list[Trace]) -> None:
    steps: list[Step] = []
    observer = steps.append if local.observer else None
    stream, authentic = _authenticate(local, envelope, observer)
    content = None
    try:
        packet = _decrypt(stream, authentic, observer)
        _heed(stream, packet)
        content = decode(packet.content, Content) if packet.content is not None else None
    except Undecryptable:
        stream.note_broken(envelope.header.session)
    except Malformed as fault:
        _reject(local, stream.peer.name, fault)
    stream.save()
    local.store.query(
        "INSERT INTO seen_envelopes VALUES (?, ?, ?)",
        *(envelope.id, content and content.id, local.clock()),
    )
    if content is not None:
        arrivals.accept(local, stream.peer, stream.device, content)
        if steps:
            traces.append(Trace(content.id.hex(), stream.peer.name, False, tuple(steps)))


def _authenticate(
    local: Local, envelope: Envelope, observer: Observer
) -> tuple[Stream, AuthenticEnvelope]:
    header = envelope.header
    stream = Stream.load(local, header.sender_device)
    carried = header.handshake and header.handshake.profile
    if carried and not (stream and stream.peer.profile.encoded == carried):
        profile = Profile.verify(carried)
        if profile.card.name != header.sender:
            raise Malformed("the envelope carries another name's card")
        authentic = envelope.authenticate(profile.device_key(header.sender_device), observer)
        peers.learn(local, profile)
        stream = Stream.load(local, header.sender_device)
    elif stream:
        if stream.peer.name != header.sender:
            raise Malformed("the device belongs to another name")
        key = signing.signing_key(stream.peer.profile.card.curve, stream.key)
        authentic = envelope.authenticate(key, observer)
        if stream.peer.state == "former":
            stream.peer = peers.learn(local, stream.peer.profile)
    if stream is None:
        raise _RemovedDevice("the device is not in its account's list")
    return stream, authentic


def _decrypt(stream: Stream, envelope: AuthenticEnvelope, observer: Observer) -> Packet:
    """Nothing is written until the message has authenticated."""
    local, header = stream.local, envelope.header
    session, prekey = stream.session(header.session), None
    if session is None:
        if header.handshake is None:
            raise Undecryptable("the session is unknown")
        prekey = prekeys.for_handshake(local, header.handshake.prekey_id, header.session)
        try:
            session = handshake.respond(
                local.me, stream.peer.fingerprint, stream.device, prekey, header.handshake, observer
            )
        except InvalidPoint:
            raise Undecryptable("the ephemeral key is not a usable point") from None
    session, plaintext = envelope.open(session, local.clock(), observer)
    if prekey:
        prekeys.spend(local, prekey, session.id)
    stream.keep(session, new=prekey is not None)
    packet = decode(plaintext, Packet)
    for broken in packet.broken:
        stream.retire(broken)
    stream.heard_on(session, new=prekey is not None)
    return packet


def _heed(stream: Stream, packet: Packet) -> None:
    local, device = stream.local, stream.device
    stream.note_sequence(packet)
    outbox.answered(local, stream.peer, device, packet.receipts, ok=True)
    outbox.answered(local, stream.peer, device, packet.refusals, ok=False)
    for broken in packet.broken:
        outbox.send_again(local, device, "session = ?", broken)
    for low, high in packet.missing:
        outbox.send_again(local, device, "wire IS NULL AND sequence BETWEEN ? AND ?", low, high)
    # Even with nothing to send again, the asker learns what it must stop waiting for.
    stream.state.tell_floor |= bool(packet.missing)
