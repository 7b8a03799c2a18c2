"""Turn copies into parcels for the relay."""

from msgspec.structs import replace

from ecmsg.client.mail import catching_up, notices
from ecmsg.client.mail.groups import vouch
from ecmsg.client.mail.outgoing import delivery
from ecmsg.client.mail.transit import bundling, effects
from ecmsg.client.store import Copy, OpenChannel, Peer, Transaction, stored
from ecmsg.errors import InvalidInput
from ecmsg.protocol import channel as rules
from ecmsg.protocol import envelope, handshake
from ecmsg.protocol.calls import MAX_BATCH, Parcel
from ecmsg.protocol.content import MAX_RECEIPTS, Decision
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.handshake import Session
from ecmsg.protocol.signing import Signed
from ecmsg.trace import Observer, Step, Trace


class Sealer:
    """Makes one pass over the outbox. A device that stalls is left out of the rest of it."""

    def __init__(self, observed: bool) -> None:
        self._observed = observed
        self.stalled: set[bytes] = set()
        # Those that stalled in an earlier pass get one parcel, until that has gone.
        self.on_trial: set[bytes] = set()
        # Those whose mailbox had no room for several contents, but may have for one.
        self.singly: set[bytes] = set()
        # Fellow members whose card we lack, and the relay too for now.
        self.awaited: set[str] = set()
        # Devices that need a prekey, with their cards, and what the relay then gave for each.
        self.needing_prekeys: dict[bytes, Peer] = {}
        self.prekeys: dict[bytes, bytes | None] = {}
        self.traces: list[Trace] = []
        self._oldest: dict[bytes, int | None] = {}
        self._owed_no_answers: set[bytes] = set()
        self._without_prekey: dict[bytes, Peer] = {}

    def next_batch(self, tx: Transaction) -> list[tuple[list[Copy], Parcel]] | None:
        """Seal the copies for one deposit. Return None when nothing is left that could move."""
        catching_up.send_due(tx)
        vouch.send_due(tx)
        delivery.address(tx)
        self.stalled |= catching_up.unconfirmed_devices(tx)
        for device in owed_a_packet(tx):
            tx.copies.add_bare_packet(device)
        self._oldest, self._owed_no_answers = {}, set()
        batch: list[tuple[list[Copy], Parcel]] = []
        stalls = tx.copies.stalls()
        self.on_trial = stalls.keys() - self.stalled
        self.stalled |= {device for device, paused in stalls.items() if paused}
        copies, probed = tx.copies.next_batch(self.stalled, self.on_trial), set()
        for bundle in bundling.bundles(copies, self.singly):
            first = bundle[0]
            if first.device in probed or len(batch) == MAX_BATCH:
                continue
            probed |= {first.device} & self.on_trial
            channel = tx.channels.get(first.device)
            if channel is None:
                tx.copies.delete(copy.n for copy in bundle)
            elif first.device not in self.stalled and first.device not in self.needing_prekeys:
                if first.wire is None:
                    self._seal(tx, channel, bundle)
                if first.wire and first.envelope_id:
                    peer = tx.peers.get(channel.peer)
                    to = peer.name, peer.fingerprint, peer.profile.number, first.device
                    parcel = Parcel(*to, first.envelope_id, first.wire, first.blob, len(bundle))
                    batch.append((bundle, parcel))
        self.stall(tx, self._without_prekey, "no_prekey")
        self._without_prekey = {}
        return batch if copies else None

    def stall(self, tx: Transaction, devices: dict[bytes, Peer], reason: str) -> None:
        """Delay these devices' mail. It fails after as long as the relay would have kept it."""
        if devices:
            self.stalled.update(devices)
            for name in {peer.name for peer in devices.values()}:
                tx.deliveries.delay_all(name, reason)
            delivery.give_up(tx, tx.copies.stall(devices, tx.now - tx.settings.retention), reason)

    def _seal(self, tx: Transaction, channel: OpenChannel, bundle: list[Copy]) -> None:
        steps: list[Step] = []
        first, device = bundle[0], channel.device
        observer = steps.append if self._observed and first.content else None
        session = self._session(tx, channel, observer)
        if session is None:
            return
        state, contents = channel.state, []
        for copy in bundle:
            if copy.content is not None:
                if copy.sequence is None:
                    state, copy.sequence = rules.numbered(state)
                contents.append((copy.sequence, copy.content))
        if device not in self._oldest:
            self._oldest[device] = tx.copies.oldest_sequence(device)
        oldest = self._oldest[device] = self._oldest[device] or first.sequence
        answers = {} if device in self._owed_no_answers else tx.channels.take_answers(device)
        if len(answers) < MAX_RECEIPTS:
            self._owed_no_answers.add(device)
        state, packet, caused = rules.sending(state, contents, oldest, answers, tx.now)
        packet = replace(packet, digest=catching_up.digest_for(tx, tx.peers.get(channel.peer)))
        if channel.peer == tx.own.fingerprint and tx.record.decision_recorded:
            packet = replace(packet, decided=stored(tx.record.decision_recorded, Decision))
        channel.sessions[session.id], sealed = envelope.seal(
            tx.me, session, encode(packet), tx.now, observer
        )
        for copy in bundle:
            copy.session, copy.envelope_id = session.id, sealed.id
        first.wire, first.weight = sealed.wire, len(bundle)
        tx.copies.sealed(bundle)
        effects.carry_out(tx, channel, state, caused)
        if steps:
            name = tx.peers.get(channel.peer).name
            ids = [copy.content_id.hex() for copy in bundle if copy.content_id]
            self.traces += [Trace(id_, name, True, tuple(steps)) for id_ in ids]

    def _session(self, tx: Transaction, channel: OpenChannel, observer: Observer) -> Session | None:
        if session := channel.sessions.get(channel.state.session or b""):
            return session
        peer, device = tx.peers.get(channel.peer), channel.device
        if device not in self.prekeys:
            self.needing_prekeys[device] = peer
            effects.carry_out(tx, channel, channel.state, [])
            return None
        try:
            if prekey := self.prekeys.pop(device):
                signed = decode(prekey, Signed)
                session = handshake.initiate(tx.me, peer.profile, device, signed, observer)
                channel.state = rules.opened(channel.state, session.id)
                return session
        except InvalidInput:
            text = f"The relay gave a false prekey for {peer.name}. It was not used."
            notices.add(tx, "relay_tampered", peer.name, text)
        self.stalled.add(device)
        self._without_prekey[device] = peer
        return None


def owed_a_packet(tx: Transaction) -> list[bytes]:
    """List the devices that are owed a packet. An untrusted card or a blocked name gets none."""
    due = ((device, tx.peers.get(fingerprint)) for device, fingerprint in tx.channels.due())
    return [device for device, peer in due if peer.trusted and not tx.peers.is_blocked(peer.name)]
