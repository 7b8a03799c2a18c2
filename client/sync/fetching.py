"""Take envelopes from the relay. They are acknowledged only once they are stored."""

from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from ecmsg.client.files import room
from ecmsg.client.mail.people import strangers
from ecmsg.client.mail.transit import reports, token_mail, unsealing
from ecmsg.client.store import Busy, Transaction
from ecmsg.client.sync import directory, invitations, record
from ecmsg.client.sync.connection import RelayConnection
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import TryLater
from ecmsg.protocol.calls import BATCH_BYTES, LAST_RESORT_GRACE, MAX_BATCH, Letter
from ecmsg.protocol.requests import id_in

# What a device deposited before its removal is still read, until the mailbox has been seen
# empty. This bounds how long a relay that never shows it empty can stretch that.
_REMOVED_DEVICE_GRACE = 3600


class DiskFull(TryLater):
    code = "disk_full"


class Batch(NamedTuple):
    letters: int
    # Whether the mailbox is empty now.
    last: bool


def take_batch(uplink: Uplink) -> Batch:
    """Fetch and store one batch of letters."""
    store, before = uplink.store, uplink.store.read()
    # Read before the fetch, so that all mail for these is in the mailbox by then.
    old_prekeys = before.prekeys.unstocked_by(before.now - LAST_RESORT_GRACE)
    removed, (connection, letters) = before.channels.removed(), uplink.fetch()
    size = sum(len(letter.envelope) for letter in letters)
    last = sum(letter.weight for letter in letters) < MAX_BATCH and size < BATCH_BYTES
    overdue = [d for d, at in removed.items() if abs(before.now - at) > _REMOVED_DEVICE_GRACE]
    _end_grace(uplink, overdue if letters else [])
    connection.reading = record.read(uplink, connection.reading)
    if letters and not room.for_mail(store.folder):
        _merge_record(uplink, connection)  # Mail still leaves, and must obey it.
        _drop_only_the_blocked(uplink, connection, letters)
        return Batch(len(letters), last=False)
    if letters:
        _store(uplink, connection, letters)
        uplink.stored(connection, letters, last=last)
    if last:
        _merge_record(uplink, connection)
        _end_grace(uplink, list(removed))
        _erase_prekeys(uplink, old_prekeys)
        invitations.settle_joins(uplink)
    return Batch(len(letters), last)


def _merge_record(uplink: Uplink, connection: RelayConnection) -> None:
    record.merge(uplink, connection.reading)
    connection.reading = None


def _end_grace(uplink: Uplink, devices: list[bytes]) -> None:
    if devices:
        with uplink.store.write() as tx:
            tx.channels.delete_removed(devices)


def _erase_prekeys(uplink: Uplink, prekeys: list[bytes]) -> None:
    if prekeys:
        with suppress(Busy), uplink.store.write(seconds=0) as tx:
            for prekey in prekeys:
                tx.prekeys.delete(prekey)
            tx.note_erasure()


def _store(uplink: Uplink, connection: RelayConnection, letters: list[Letter]) -> None:
    store, before = uplink.store, uplink.store.read()
    mail = [unsealing.parse(letter, uplink.device) for letter in letters if letter.sender]
    reported = reports.among(letters)
    headers = [envelope.header for _, envelope in mail if envelope]
    # A store that was put back may lack a sender whose handshake it once had.
    greeting = {header.sender_device for header in headers if header.handshake}
    known = greeting | before.channels.known({header.sender_device for header in headers})
    unknown = {header.sender for header in headers if header.sender_device not in known}
    roles = _roles(before, mail)
    tokens = [*map(token_mail.carried_by, headers), *reports.tokens_in(reported)]
    directory.look_up(uplink, sorted(unknown | token_mail.unknown_owners(before, tokens)))
    with store.write() as tx:
        for name, guest in roles.items():
            strangers.note_role(tx, name, guest)
        traces = unsealing.take(tx, mail, uplink.observer is not None)
        reports.take(tx, reported)
        tx.copies.end_pauses({header.sender_device for header in headers})
    if greeting:
        connection.prekeys_checked = None
    uplink.report(traces)


def _roles(tx: Transaction, mail: list[unsealing.Received]) -> dict[str, bool]:
    """Say of each sender whether it is a guest. A token stands for its owner.

    One who has left the relay stays what they were. If we never knew them, they count as a guest.
    """
    roles = {}
    for letter, envelope in mail:
        if envelope and not id_in(letter.sender):  # What comes by a request was asked for.
            token = token_mail.carried_by(envelope.header)
            name = token.owner.name if token else letter.sender
            if letter.guest is not None or not tx.peers.pinned(name):
                roles[name] = letter.guest is not False
    return roles


def _drop_only_the_blocked(
    uplink: Uplink, connection: RelayConnection, letters: list[Letter]
) -> None:
    peers = uplink.store.read().peers
    if blocked := [letter for letter in letters if peers.is_blocked(letter.sender)]:
        uplink.stored(connection, blocked, last=False)
        return
    senders = (letter.sender for letter in letters for _ in range(letter.weight))
    [(busiest, _)] = Counter(senders).most_common(1)
    whose = f"; most of it is from {busiest}" if busiest else ""
    blocking = f". If that mail is unwanted, run: ecmsg block {busiest}" if busiest else ""
    raise DiskFull(
        f"the disk is nearly full, so new mail waits at the relay{whose}",
        hint=f"free some space{blocking}",
    )
