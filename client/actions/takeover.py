"""Put a device in the place of an account's first one, for a restore and a recovery alike."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from ecmsg.client.actions import enrolment, online, opening
from ecmsg.client.mail import catching_up, repeating, transcript
from ecmsg.client.mail.people import restoring, trust
from ecmsg.client.mail.record import writing
from ecmsg.client.store import Transaction
from ecmsg.client.sync import loop
from ecmsg.client.sync.uplink import Uplink
from ecmsg.curves import PrivateKey, get_curve
from ecmsg.errors import EcmsgError, Refused
from ecmsg.protocol import backup, calls
from ecmsg.protocol.address import Address
from ecmsg.protocol.identity import Profile, new_device
from ecmsg.protocol.recovery import with_first
from ecmsg.protocol.snapshot import Snapshot


def as_new_device(
    options: opening.Options,
    saved: backup.Identity,
    pages: Iterable[Snapshot] | None,
    relay: str | None,
    new_pin: bool,
    passphrase: str | None = None,
) -> str:
    """Store a new first device, and return its handle. The relay hears of it at its first login.

    `pages` are those of a backup. A recovery code has none.
    """
    home, profile = opening.home_of(options), Profile.verify(saved.profile)
    name, curve = profile.card.name, get_curve(profile.card.curve)
    address = Address.parse(relay) if relay else replace(Address.parse(saved.relay), pin=None)
    handle = opening.new_handle(name, Address.parse(saved.relay), options, profile.card.fingerprint)
    with closing(opening.dial(address, options, saved.proxy)) as connection:
        address = enrolment.check_relay(connection, address, saved.relay, new_pin)
        current = Profile.verify(
            connection.call(calls.Publish(profile.encoded, address.invite)).profile
        )
    if current.card == profile.card and current.number > profile.number:
        profile = current
    identity = PrivateKey.from_scalar(curve, saved.scalar)
    device_key, device = new_device(curve, "recovered" if pages is None else "restored")
    replaced, profile = profile, with_first(profile, identity, device, home.clock())
    with home.creating(handle, passphrase) as tx:
        enrolment.install(tx, address, profile, device_key, identity)
        tx.preferences.proxy = saved.proxy or opening.home_proxy(options)
        changing = []
        for page in pages or ():
            transcript.take(tx, page)
            changing += page.changing
        # It announces itself once it has read the account's record, and so knows its contacts.
        tx.record.replaced_list, tx.settings.has_way_back = replaced.number, True
        catching_up.mark_restore(tx, at_least=profile.number)
        tx.settings.restored_at = tx.now
        restoring.await_contact(tx)
        repeating.resume(tx, changing)
    return handle


def as_linked_device(uplink: Uplink, identity: PrivateKey) -> None:
    """Make a linked device the first. It keeps its own key, and so its sessions and its mail.

    The relay takes the list before the store does. Otherwise two devices that did this at once
    could each go on with a list of their own, under the same number.
    """
    with _telling_if_cut_off():
        loop.take_in(uplink)  # What the old first device sent counts only while that is listed.
        tx = uplink.store.read()
        profile = tx.me.profile
        if not _is_first(tx):  # It is, if an earlier attempt was cut short just here.
            profile = with_first(profile, identity, profile.devices[tx.me.id], tx.now)
            if uplink.call(calls.Publish(profile.encoded, None)).profile != profile.encoded:
                raise _overtaken()
    with uplink.store.write() as tx:
        trust.learn(tx, profile)
        if not _is_first(tx):
            raise _overtaken()
        tx.settings.identity_key = identity.export_scalar()
        tx.settings.has_way_back = True
        if tx.record.incomplete or tx.record.head != uplink.record_head:
            # It reads the record as a new device would, with the identity key, and then announces.
            writing.begin_anew(tx)
            tx.record.replaced_list = profile.number
        else:
            restoring.announce(tx)
        # Only the old first device would have heard how its last texts fared, or sent them again.
        tx.settings.restored_at = tx.settings.resend_at = tx.now


def finish(uplink: Uplink) -> None:
    """Exchange mail as the first device, and raise if another has taken that place meanwhile."""
    try:
        with _telling_if_cut_off():
            online.sync(uplink)
    except EcmsgError as error:
        if error.code == "overtaken" and not uplink.store.read().settings.registered:
            uplink.close()  # It never logged in, so it holds nothing but what it was made from.
            opening.home_around(uplink.store).discard(uplink.store.folder.name)
            raise _overtaken() from None
        raise
    if not _is_first(uplink.store.read()):
        raise _overtaken()


def _is_first(tx: Transaction) -> bool:
    return tx.me.profile.first == tx.me.id


def _overtaken() -> EcmsgError:
    return EcmsgError(
        "another device became the account's first one at the same time, and stays that",
        hint="use that one, or run this again to take its place",
        code="overtaken",
    )


@contextmanager
def _telling_if_cut_off() -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        if refusal.code != "device_removed":
            raise
        raise EcmsgError(
            "this device is cut off: it was removed, or another has become the first in its place",
            hint="its history still works. To take the account back, run this with a new --home",
            code="overtaken",
        ) from None
