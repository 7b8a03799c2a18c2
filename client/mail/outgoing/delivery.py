"""Track how each recipient of an item stands, from its addressing to its receipt or failure."""

from collections.abc import Iterable

from msgspec.structs import replace

from ecmsg.client import problems
from ecmsg.client.mail import notices
from ecmsg.client.mail.outgoing import queueing
from ecmsg.client.store import Item, Peer, Recipients, Route, Transaction
from ecmsg.protocol.channel import Answered, SendAgain, numbered
from ecmsg.protocol.content import MAX_RECEIPTS, Kind
from ecmsg.protocol.snapshot import DEPARTED, Status

_REASONS = {"refusal": "refused"}


def address(tx: Transaction) -> None:
    """Give each open delivery a copy for every device of its recipient."""
    copies, ended, unaddressed = [], [], tx.deliveries.unaddressed()
    gone = tx.absences.gone() if unaddressed else set()
    for (name, fingerprint, only_device, is_open), items in unaddressed.items():
        peer, routes, devices = tx.peers.pinned(name), [(item, name) for item in items], set()
        if is_open:
            if peer is None or name in gone:
                continue  # The relay is asked about them first.
            if fingerprint and fingerprint != peer.fingerprint:
                meant = tx.peers.find(fingerprint)
                fail(tx, routes, "old_key" if meant and meant.replaced else "key_changed")
            elif peer.needs_consent:
                fail(tx, routes, "weak_curve")
            else:
                fingerprint = peer.fingerprint
                devices = {d for d in peer.devices if only_device in (None, d)} - {tx.me.id}
                if not devices:
                    _set_status(tx, routes, "delivered")
        copies += [(item, name, device) for item in items for device in devices]
        ended += [] if devices else items
        tx.deliveries.addressed(items, name, fingerprint)
    if copies:
        tx.copies.add(sorted(copies))
        tx.copies.end_pauses({device for *_, device in copies})  # New mail learns why it waits.
    settle(tx, ended)


def fail(tx: Transaction, routes: list[Route], reason: str) -> None:
    """End these deliveries. One that has arrived stays delivered."""
    if reason == "cancelled":  # An edit would bring the message all the same.
        routes = routes + tx.outbox.edits_behind(routes)
    tx.copies.delete(tx.copies.of(routes))
    _set_status(tx, routes, "failed", reason)
    settle(tx, (item for item, _ in routes))


def requeue(tx: Transaction, item: int, recipients: Recipients) -> None:
    """Queue an item again for those of these recipients for whom it has failed."""
    tx.deliveries.requeue(item, recipients)
    _tell_own_devices(tx, [route for route in tx.deliveries.queued(item) if route[1] in recipients])


def deposited(tx: Transaction, routes: list[Route]) -> None:
    tx.deliveries.set_status(routes, "sent", None)
    settle(tx, (item for item, _ in routes))


def answered(tx: Transaction, peer: Peer, device: bytes, effect: Answered) -> None:
    routes = tx.deliveries.routes_of(effect.ids, peer.name, peer.fingerprint)
    without_copies = tx.copies.delete(tx.copies.of(routes, device))
    if effect.answer == "receipt":
        _set_status(tx, routes, "delivered")
    else:
        _set_status(tx, without_copies, "failed", _REASONS.get(effect.answer, effect.answer))
    settle(tx, (item for item, _ in routes))


def send_again(tx: Transaction, device: bytes, effect: SendAgain) -> None:
    seal_anew(tx, [n for n, copy in tx.copies.sealed_for(device).items() if effect.covers(copy)])


def seal_anew(tx: Transaction, copies: list[int]) -> None:
    give_up(tx, tx.copies.unseal(copies), "no_receipt")


def give_up(tx: Transaction, copies: list[int], reason: str) -> None:
    """Delete these copies, and fail each delivery that is left without one."""
    fail(tx, tx.copies.delete(copies), reason)


def settle(tx: Transaction, numbers: Iterable[int]) -> None:
    """Start the timers of the messages that have left, and drop what is no longer needed."""
    if not (numbers := set(numbers)):
        return
    items = tx.outbox.items(numbers)
    left, placed, done = [], [], []
    for number, item in items.items():
        ends = item.shown(tx.name).values()
        if item.cursor and any(status != "queued" for status, _ in ends):
            left.append(item.cursor)
        statuses = {status for status, _ in item.deliveries.values()}
        if "queued" not in statuses and not item.undeposited:
            placed.append(number)
            may_retry = item.cursor and any(
                s == "failed" and why not in DEPARTED for s, why in ends
            )
            if not item.copies and "sent" not in statuses and not may_retry:
                done.append(number)
                _tell_of_failure(tx, item)
    tx.messages.start_timers(left)
    # Our own claim kept the blob while its recipients were being named.
    tx.blobs.release(tx.outbox.unclaim(placed))
    tx.outbox.delete(done)
    tx.chores.untrimmed_changes += len(items) - len(done)


def drop(tx: Transaction, items: list[int]) -> None:
    tx.blobs.release(tx.outbox.unclaim(items))
    tx.outbox.delete(items)


def drop_spare_copies(tx: Transaction) -> None:
    """Drop the oldest copies for a device that stays away, so that it costs a bounded amount.

    What the relay holds still reaches it.
    """
    for device, copies in tx.copies.spare(tx.name).items():
        if channel := tx.channels.get(device):
            # The numbers that are skipped tell it how much it has missed.
            for _ in range(list(copies.values()).count(False)):
                channel.state, _ = numbered(channel.state)
        routes = tx.copies.delete(copies)
        _set_status(tx, routes, "delivered")
        settle(tx, (item for item, _ in routes))


def withdraw_spare_files(tx: Transaction) -> bool:
    """Withdraw the files that every recipient has. Return whether there were any."""
    spare = tx.copies.spare_files(tx.name)
    drop(tx, list(spare))
    tx.blobs.withdraw(spare.values())
    return bool(spare)


def disappear(tx: Transaction, cursors: list[int], *, by_timer: bool) -> None:
    """Erase these messages' contents. What the relay holds may yet arrive, so we wait to hear."""
    items = tx.outbox.items_of(cursors) + tx.outbox.edits_of(cursors)
    for number, item in tx.outbox.items(items).items():
        if item.cursor:
            conversation, time = tx.messages.sent_at(item.cursor)
            which = "disappearing" if by_timer else "erased"
            tx.outbox.describe(number, conversation, f"Your {which} message of {time:%F %R} UTC")
        unsent = tx.copies.delete(tx.outbox.erase_content(number))
        unsent += [(number, name) for name, (s, _) in item.deliveries.items() if s == "queued"]
        tx.blobs.release(tx.outbox.unclaim([number]))
        fail(tx, unsent, "disappeared" if by_timer else "cancelled")
        settle(tx, [number])


def _tell_of_failure(tx: Transaction, item: Item) -> None:
    for name, (status, reason) in item.deliveries.items():
        failed = status == "failed" and reason not in DEPARTED and name != tx.name
        if failed and reason and item.about and item.conversation:
            cause = problems.explain(reason, name, item.conversation, item.id.hex(), queued=False)
            text = f"{item.about} may not have reached {name}: {cause}."
            notices.add(tx, "not_delivered", name, text, item.conversation)


def _set_status(
    tx: Transaction, routes: list[Route], status: Status, reason: str | None = None
) -> None:
    _tell_own_devices(tx, tx.deliveries.set_status(routes, status, reason))


def _tell_own_devices(tx: Transaction, routes: list[Route]) -> None:
    for outcome in tx.deliveries.outcomes(routes) if len(tx.own.devices) > 1 else ():
        for start in range(0, len(outcome.ids), MAX_RECEIPTS):
            part = replace(outcome, ids=outcome.ids[start : start + MAX_RECEIPTS])
            queueing.tell_own_devices(tx, Kind.OUTCOME, part)
