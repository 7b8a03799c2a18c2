"""Empty the outbox: deposit parcels, and act on the relay's verdicts."""

from collections import defaultdict
from itertools import islice

from ecmsg.client.mail.outgoing import delivery
from ecmsg.client.mail.people import departures
from ecmsg.client.mail.transit import sealing
from ecmsg.client.mail.transit.sealing import Sealer
from ecmsg.client.store import Copy, Overdue, Peer, Transaction
from ecmsg.client.sync import directory, linking
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import Malformed, TryLater
from ecmsg.protocol import calls
from ecmsg.protocol.calls import Parcel, Verdict

_RECHECK_SECONDS = 3600
_SWEEP_SECONDS = 86400
# A file with no receipt may only be unfetched. After this many offers we wait while its blob does.
_OFFER_RESENDS = 4
_FEW_COPIES = 8


def flush(uplink: Uplink) -> None:
    store = uplink.store
    if not _has_work(store.read()):
        return
    end_claims(uplink)  # This waits for no lock.
    with store.locks.holding("outbox", "sending this account's mail"):
        sealer = Sealer(uplink.observer is not None)
        while _post_batch(uplink, sealer) and _has_work(store.read()):
            pass
        release_blobs(uplink)


def end_claims(uplink: Uplink) -> None:
    """Tell the relay who may no longer fetch our files. Each moment's delay gives them more."""
    store = uplink.store
    if not store.read().blobs.has_news_for_relay():
        return
    while bars := store.read().blobs.bars_to_tell():
        bar_readers(uplink, bars)
    while blobs := store.read().blobs.queued(withdrawn=True):
        uplink.call(calls.WithdrawBlobs(blobs))
        with store.write(durable=False) as tx:
            tx.blobs.unqueue(blobs, withdrawn=True)


def bar_readers(uplink: Uplink, bars: list[calls.Bar]) -> set[str]:
    """Tell the relay of these bars. Return the names that had fetched some of their file."""
    fetchers = set[str]()
    for start in range(0, len(bars), calls.MAX_BATCH):
        fetchers.update(uplink.call(calls.BarReaders(bars[start : start + calls.MAX_BATCH])).names)
    with uplink.store.write(durable=False) as tx:
        tx.blobs.bars_told(bars)
    return fetchers & {bar.name for bar in bars}


def release_blobs(uplink: Uplink) -> None:
    end_claims(uplink)
    while blobs := uplink.store.read().blobs.queued(withdrawn=False):
        uplink.call(calls.ReleaseBlobs(blobs))
        with uplink.store.write(durable=False) as tx:
            tx.blobs.unqueue(blobs)


def chase(uplink: Uplink) -> None:
    """Queue again what has no receipt though the relay no longer holds it."""
    while copies := (tx := uplink.store.read()).copies.overdue():
        # A relay that claims to hold an envelope past its retention is not believed.
        too_old = tx.now - tx.settings.retention - _SWEEP_SECONDS
        if _is_away(uplink, copies, too_old):
            with uplink.store.write(durable=False) as tx:
                tx.copies.postpone(copies[0].device, tx.now + _RECHECK_SECONDS)
            continue
        asked = [
            (c.device, c.envelope_id, c.blob if c.erased or c.attempts >= _OFFER_RESENDS else None)
            for c in copies
        ]
        held = uplink.call(calls.StillHeld(asked)).held
        gone = {copy.n for copy, still in zip(copies, held, strict=False) if not still}
        gone |= {copy.n for copy in copies if copy.deposited and copy.deposited < too_old}
        with uplink.store.write(durable=False) as tx:
            later = tx.now + _RECHECK_SECONDS
            waiting = tx.copies.check_at(later, {copy.n: copy.envelope_id for copy in copies})
            delivery.seal_anew(tx, [copy for copy in waiting if copy in gone])


def _is_away(uplink: Uplink, copies: list[Overdue], too_old: float) -> bool:
    """Say whether the first copy's device has many copies, and has not fetched even the oldest."""
    first = copies[0]
    many = sum(copy.device == first.device for copy in copies) > _FEW_COPIES
    if not many or not first.deposited or not too_old <= first.deposited <= uplink.store.clock():
        return False
    return uplink.call(calls.StillHeld([(first.device, first.envelope_id, None)])).held == [True]


def publish(uplink: Uplink) -> None:
    """Give the relay our latest device list, and queue the history for a device that it adds."""
    if (before := uplink.store.read()).chores.unpublished:
        uplink.call(calls.Publish(before.me.profile.encoded))
        with uplink.store.write() as tx:
            tx.chores.unpublished = tx.me.profile.number != before.me.profile.number
    if before.chores.history_owed_to:
        linking.queue_history(uplink, before.chores.history_owed_to)


def _has_work(tx: Transaction) -> bool:
    if tx.chores.vouching_due:
        return True
    paused = [device for device, is_paused in tx.copies.stalls().items() if is_paused]
    return tx.outbox.has_work(paused) or bool(sealing.owed_a_packet(tx) or tx.catch_ups.due())


def _post_batch(uplink: Uplink, sealer: Sealer) -> bool:
    with uplink.store.write() as tx:
        batch = sealer.next_batch(tx)
        names = [name for name in tx.deliveries.unknown_names() if name not in sealer.awaited]
    uplink.report(sealer.traces)
    if batch:
        _deposit(uplink, sealer, batch)
    if sealer.needing_prekeys:
        _claim_prekeys(uplink, sealer)
    if nobodys := set(names) - directory.look_up(uplink, names).keys():
        with uplink.store.write() as tx:
            sealer.awaited |= departures.keys_of(tx, nobodys).keys() - tx.absences.gone()
            routes = tx.deliveries.routes_to(nobodys - sealer.awaited)
            delivery.fail(tx, routes, "unknown_recipient")
    return batch is not None or bool(names)


def _deposit(uplink: Uplink, sealer: Sealer, batch: list[tuple[list[Copy], Parcel]]) -> None:
    end_claims(uplink)  # A bar that was lifted just now must not meet its reader's offer.
    parcels = [parcel for _, parcel in batch]
    try:
        reply = uplink.call(calls.Deposit(parcels))
    except TryLater as refusal:
        if refusal.code != "storage_full":
            raise
        # As with a full mailbox, all else goes on: it is by reading that the relay gets room.
        with uplink.store.write(durable=False) as tx:
            devices = {parcel.device: tx.peers.get(parcel.fingerprint) for parcel in parcels}
            sealer.stall(tx, devices, refusal.code)
        return
    if len(reply.verdicts) != len(batch):
        raise Malformed("the relay's reply does not fit the deposit", hint="tell its operator")
    # Depositing twice is harmless, so this need not wait for the disk.
    with uplink.store.write(durable=False) as tx:
        unknown = _record(tx, sealer, batch, reply)
    _ask_after(uplink, sealer, unknown)


def _claim_prekeys(uplink: Uplink, sealer: Sealer) -> None:
    # The next batch finds that the others still need one.
    wanted = dict(islice(sealer.needing_prekeys.items(), calls.MAX_BATCH))
    sealer.needing_prekeys = {}
    claimed = uplink.call(calls.ClaimPrekeys(list(wanted))).prekeys
    sealer.prekeys |= dict.fromkeys(wanted) | dict(zip(wanted, claimed, strict=False))
    lacking = {device: peer for device, peer in wanted.items() if sealer.prekeys[device] is None}
    _ask_after(uplink, sealer, lacking)


def _ask_after(uplink: Uplink, sealer: Sealer, devices: dict[bytes, Peer]) -> None:
    """Find out whether these devices have been removed, or their whole accounts."""
    if not devices:
        return
    found = directory.look_up(uplink, sorted({peer.name for peer in devices.values()}))
    absent = {device: peer for device, peer in devices.items() if peer.name not in found}
    with uplink.store.write() as tx:
        for served in found.values():
            _follow_card(tx, sealer, served)
        sealer.stall(tx, absent, "unknown_recipient")


def _follow_card(tx: Transaction, sealer: Sealer, served: Peer) -> None:
    """Fail what was meant for the pinned card, if the relay now serves another."""
    if served.state != "pinned" and (pinned := tx.peers.pinned(served.name)):
        delivery.fail(tx, tx.deliveries.routes(name=served.name), "key_changed")
        sealer.stalled.update(pinned.profile.devices)


def _record(
    tx: Transaction, sealer: Sealer, batch: list[tuple[list[Copy], Parcel]], reply: calls.Verdicts
) -> dict[bytes, Peer]:
    """Store the verdicts. Return the devices that the relay does not know."""
    stored, refused = [], dict[bytes, tuple[Parcel, Verdict]]()
    for (bundle, parcel), verdict in zip(batch, reply.verdicts, strict=True):
        if verdict == Verdict.STORED:
            stored += bundle
        else:
            refused.setdefault(parcel.device, (parcel, verdict))
    delivery.deposited(tx, tx.copies.deposited(stored))
    tx.absences.end({parcel.name for _, parcel in batch} - {p.name for p, _ in refused.values()})
    if moving := sealer.on_trial & {copy.device for copy in stored}:
        tx.copies.end_stalls(moving)
    stale = dict.fromkeys(parcel.name for parcel, v in refused.values() if v == Verdict.STALE)
    for name, encoded in zip(stale, reply.profiles, strict=False):
        if served := directory.learn(tx, name, encoded):
            _follow_card(tx, sealer, served)
    stalled: defaultdict[Verdict, dict[bytes, Peer]] = defaultdict(dict)
    for parcel, verdict in refused.values():
        peer = tx.peers.get(parcel.fingerprint)
        if verdict == Verdict.FULL and parcel.weight > 1:
            sealer.singly.add(parcel.device)
        elif verdict != Verdict.STALE or peer.profile.number <= parcel.number:
            stalled[verdict][parcel.device] = peer
    for verdict, devices in stalled.items():
        sealer.stall(tx, devices, verdict.value)
    return stalled[Verdict.UNKNOWN]
