"""Emptying the outbox: sealing copies, depositing them, and acting on the relay's verdicts."""

from msgspec import Struct

from ecmsg.client import history, outbox, peers
from ecmsg.client.store import marks
from ecmsg.client.streams import Stream
from ecmsg.client.uplink import Uplink
from ecmsg.errors import InvalidInput, Malformed
from ecmsg.protocol import calls, envelope, handshake
from ecmsg.protocol.calls import Parcel, Verdict
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.handshake import Session
from ecmsg.protocol.identity import Profile
from ecmsg.protocol.signing import Signed
from ecmsg.trace import Observer, Step, Trace

# How long a receipt may take once the relay has let go of the envelope. It doubles each time.
GRACE_SECONDS = 120
_HELD_RECHECK_SECONDS = 3600
# A file with no receipt may only be unfetched. After this many offers we wait while its blob does.
_OFFER_RESENDS = 4
_LONGEST_WAIT = GRACE_SECONDS << outbox.MAX_RESENDS


class _Posted(Struct, frozen=True):
    copy: int
    item: int | None
    parcel: Parcel


def look_up(uplink: Uplink, names: list[str]) -> dict[str, peers.Peer]:
    """The card that the relay gives for each name that it knows, pinned here or not."""
    found = {}
    for start in range(0, len(names), calls.MAX_BATCH):
        asked = names[start : start + calls.MAX_BATCH]
        for name, encoded in zip(asked, uplink.call(calls.LookUp(asked)).profiles, strict=False):
            if peer := _learn_from_relay(uplink, name, encoded):
                found[name] = peer
    return found


def _learn_from_relay(uplink: Uplink, name: str, encoded: bytes | None) -> peers.Peer | None:
    if encoded is None:
        return None
    try:
        profile = Profile.verify(encoded)
        if profile.card.name != name:
            raise Malformed("it is another name's")
        return peers.learn(uplink.local, profile)
    except InvalidInput:
        text = f"The relay gave a false card for {name}. It was not used."
        history.notice(uplink.local, "relay_tampered", name, text)
        return None


def flush(uplink: Uplink) -> None:
    local, store = uplink.local, uplink.local.store
    work = (
        "SELECT 1 FROM deliveries WHERE NOT addressed UNION ALL SELECT 1 FROM releases UNION ALL "
        "SELECT 1 FROM copies WHERE check_at IS NULL UNION ALL "
        "SELECT 1 FROM streams WHERE due <= ? LIMIT 1"
    )
    if not store.value(work, local.clock()):
        return
    with local.lock("outbox"):
        names = outbox.unknown_names(local)
        for name in set(names) - look_up(uplink, names).keys():
            with store.transaction():
                outbox.fail_where(local, "unknown_recipient", "name = ?", name)
        run = _Run(uplink)
        while run.post_batch():
            pass
        while blobs := store.column("SELECT blob FROM releases LIMIT ?", calls.MAX_BATCH):
            uplink.call(calls.ReleaseBlobs(blobs))
            store.query(f"DELETE FROM releases WHERE blob IN ({marks(blobs)})", *blobs)


def chase(uplink: Uplink) -> None:
    """Queue again what has no receipt though the relay no longer holds it."""
    local, store, now = uplink.local, uplink.local.store, uplink.local.clock()
    # A date too far ahead was set by a clock that has been corrected since.
    sql = (
        f"SELECT n, device, envelope_id, CASE WHEN attempts >= {_OFFER_RESENDS} THEN blob END "
        "FROM copies JOIN outbox USING (item) WHERE n IN "
        "(SELECT n FROM copies WHERE check_at <= ? UNION ALL "
        "SELECT n FROM copies WHERE check_at > ? LIMIT ?)"
    )
    while rows := store.query(sql, now, now + 2 * _LONGEST_WAIT, calls.MAX_BATCH):
        held = uplink.call(calls.StillHeld([row[1:] for row in rows])).held
        with store.transaction(durable=False):
            for index, (n, device, envelope_id, _) in enumerate(rows):
                if index < len(held) and not held[index]:
                    outbox.send_again(local, device, "n = ? AND envelope_id = ?", n, envelope_id)
                store.query(
                    "UPDATE copies SET check_at = ? WHERE n = ? AND check_at IS NOT NULL",
                    *(now + _HELD_RECHECK_SECONDS, n),
                )


class _Run:
    """One pass over the outbox. A device that stalls is left alone for the rest of it."""

    def __init__(self, uplink: Uplink) -> None:
        self._uplink = uplink
        self._local = uplink.local
        self._store = uplink.local.store
        self._stalled: list[bytes] = []
        self._prekeys: dict[bytes, bytes | None] = {}
        self._traces: list[Trace] = []

    def post_batch(self) -> bool:
        """False when nothing is left that could move."""
        outbox.address(self._local)
        self._add_bare_packets()
        devices = {row[2] for row in self._pending()}
        if not devices:
            return False
        self._claim_prekeys(devices)
        with self._store.transaction():
            batch = self._seal_batch()
        while self._traces and self._local.observer:
            self._local.observer(self._traces.pop(0))
        if batch:
            self._record(batch, self._uplink.call(calls.Deposit([p.parcel for p in batch])))
        return True

    def _pending(self) -> list[tuple[int, int | None, bytes]]:
        return self._store.query(
            "SELECT n, item, device FROM copies WHERE check_at IS NULL "
            f"AND device NOT IN ({marks(self._stalled)}) ORDER BY n LIMIT ?",
            *(*self._stalled, calls.MAX_BATCH),
        )

    def _add_bare_packets(self) -> None:
        """For devices that are owed a packet, and have no content coming to carry it."""
        for device, fingerprint in self._store.query(
            "SELECT device, peer FROM streams s WHERE due <= ? AND NOT EXISTS "
            "(SELECT 1 FROM copies INDEXED BY copies_by_check "
            "WHERE check_at IS NULL AND device = s.device)",
            self._local.clock(),
        ):
            peer = peers.get(self._local, fingerprint)
            if peer.trusted and not peers.is_blocked(self._local, peer.name):
                with self._store.transaction(durable=False):
                    self._store.query("INSERT INTO copies (device) VALUES (?)", device)

    def _claim_prekeys(self, devices: set[bytes]) -> None:
        streams = (Stream.load(self._local, device) for device in devices - self._prekeys.keys())
        wanted = [s.device for s in streams if s and s.session(s.state.session) is None]
        if wanted:
            claimed = self._uplink.call(calls.ClaimPrekeys(wanted)).prekeys
            self._prekeys |= dict.fromkeys(wanted) | dict(zip(wanted, claimed, strict=False))
            # A device with no prekey may have been removed, or its whole account.
            lacking = (Stream.load(self._local, d) for d in wanted if self._prekeys[d] is None)
            self._recheck({stream.peer.name for stream in lacking if stream})

    def _recheck(self, names: set[str]) -> None:
        found = look_up(self._uplink, sorted(names))
        with self._store.transaction():
            for name in names:
                if name not in found:
                    outbox.hold_up(self._local, "unknown_recipient", "name = ?2", name)
                else:
                    self._follow_card(found[name])

    def _follow_card(self, served: peers.Peer) -> None:
        """If the relay now serves another card, what was meant for the pinned one cannot go."""
        if served.state != "pinned":
            outbox.fail_where(self._local, "key_changed", "name = ?", served.name)
            devices = "SELECT device FROM streams JOIN peers ON peer = fingerprint WHERE name = ?"
            self._stalled += self._store.column(devices, served.name)

    def _seal_batch(self) -> list[_Posted]:
        batch: list[_Posted] = []
        streams: dict[bytes, Stream | None] = {}
        size = 0
        for n, item, device in self._pending():
            if device not in streams:
                streams[device] = Stream.load(self._local, device)
            stream = streams[device]
            if stream is None:
                self._store.query("DELETE FROM copies WHERE n = ?", n)
            elif device not in self._stalled and (parcel := self._parcel(n, stream)):
                batch.append(_Posted(n, item, parcel))
                size += len(parcel.envelope)
                if size >= calls.BATCH_BYTES:
                    break
        for stream in filter(None, streams.values()):
            stream.save()
        return batch

    def _parcel(self, n: int, stream: Stream) -> Parcel | None:
        [(sequence, envelope_id, wire, content_id, content, blob)] = self._store.query(
            "SELECT sequence, envelope_id, wire, id, content, blob FROM copies "
            "LEFT JOIN outbox USING (item) WHERE n = ?",
            n,
        )
        peer = stream.peer
        if wire is None:
            steps: list[Step] = []
            observer = steps.append if self._local.observer and content else None
            session = self._session(stream, observer)
            if session is None:
                return None
            if content is not None and sequence is None:
                sequence = stream.state.next_sequence
                stream.state.next_sequence += 1
                self._store.query("UPDATE copies SET sequence = ? WHERE n = ?", sequence, n)
            packet = stream.next_packet(content, sequence or 0)
            session, sealed = envelope.seal(self._local.me, session, encode(packet), observer)
            stream.keep(session, new=False)
            envelope_id, wire = sealed.id, sealed.wire
            self._store.query(
                "UPDATE copies SET session = ?, envelope_id = ?, wire = ? WHERE n = ?",
                *(session.id, envelope_id, wire, n),
            )
            if packet.broken:
                # What we sent before the repair may be as unreadable as what we got.
                condition = "check_at IS NOT NULL AND session != ?"
                outbox.send_again(self._local, stream.device, condition, session.id)
            if steps:
                self._traces.append(Trace(content_id.hex(), peer.name, True, tuple(steps)))
        addressee = peer.name, peer.fingerprint, peer.profile.number, stream.device
        return Parcel(*addressee, envelope_id, wire, blob)

    def _session(self, stream: Stream, observer: Observer) -> Session | None:
        if session := stream.session(stream.state.session):
            return session
        if stream.device not in self._prekeys:
            return None  # Another process retired it just now; the next batch claims a prekey.
        name, prekey = stream.peer.name, self._prekeys.pop(stream.device)
        if prekey is not None:
            try:
                signed, profile = decode(prekey, Signed), stream.peer.profile
                session = handshake.initiate(
                    self._local.me, profile, stream.device, signed, observer
                )
            except InvalidInput:
                text = f"The relay gave a false prekey for {name}. It was not used."
                history.notice(self._local, "relay_tampered", name, text)
            else:
                stream.state.session = session.id
                stream.keep(session, new=True)
                return session
        self._stalled.append(stream.device)
        outbox.hold_up(self._local, "no_prekey", "name = ?2 AND reason IS NULL", name)
        return None

    def _record(self, batch: list[_Posted], reply: calls.Verdicts) -> None:
        if len(reply.verdicts) != len(batch):
            raise Malformed("the relay's answer does not fit the deposit", hint="tell its operator")
        local, store, now = self._local, self._store, self._local.clock()
        # Depositing twice is harmless, so this need not wait for the disk.
        with store.transaction(durable=False):
            refused: dict[bytes, tuple[Parcel, Verdict]] = {}
            sent = []
            for posted, verdict in zip(batch, reply.verdicts, strict=True):
                parcel = posted.parcel
                if verdict != Verdict.STORED:
                    refused.setdefault(parcel.device, (parcel, verdict))
                elif posted.item is None:
                    store.query("DELETE FROM copies WHERE n = ?", posted.copy)
                elif store.value(
                    "UPDATE copies SET wire = NULL, check_at = ? + (? << attempts) "
                    "WHERE n = ? AND envelope_id = ? RETURNING 1",
                    *(now, GRACE_SECONDS, posted.copy, parcel.id),
                ):
                    outbox.set_status(local, posted.item, parcel.name, "sent")
                    sent.append(posted.item)
            self._heed(list(refused.values()), reply.profiles)
            outbox.settle(local, sent)

    def _heed(self, refused: list[tuple[Parcel, Verdict]], profiles: list[bytes]) -> None:
        stale = dict.fromkeys(parcel.name for parcel, v in refused if v == Verdict.STALE)
        for name, encoded in zip(stale, profiles, strict=False):
            if served := _learn_from_relay(self._uplink, name, encoded):
                self._follow_card(served)
        for parcel, verdict in refused:
            peer = peers.get(self._local, parcel.fingerprint)
            if verdict != Verdict.STALE or peer.profile.number <= parcel.number:
                self._stalled.append(parcel.device)
                outbox.hold_up(self._local, verdict.value, "name = ?2", parcel.name)
