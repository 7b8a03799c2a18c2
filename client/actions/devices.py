"""Link and remove an account's devices."""

import secrets
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

from ecmsg.client.actions import enrolment, online, opening
from ecmsg.client.mail import inviting, requests
from ecmsg.client.mail.people import profile as profiles
from ecmsg.client.models import Device as DeviceRecord
from ecmsg.client.models import Warned
from ecmsg.client.store import Transaction
from ecmsg.client.sync import loop, posting
from ecmsg.client.sync.uplink import Uplink
from ecmsg.curves import PrivateKey, get_curve
from ecmsg.errors import EcmsgError, InvalidInput, Malformed, RelayAway, TryLater
from ecmsg.protocol import calls, linking, signing
from ecmsg.protocol.address import Address
from ecmsg.protocol.encoding import ID_SIZE
from ecmsg.protocol.identity import MAX_DEVICES, Device, Profile, new_device
from ecmsg.protocol.linking import LinkCode
from ecmsg.readable import explaining_os_errors

_POLL_SECONDS = 0.2
_HANDOVER_SECONDS = 60


def listed(tx: Transaction) -> list[DeviceRecord]:
    """List the devices. The first is the one that holds the identity key."""
    return [
        DeviceRecord(device_id.hex(), device.label, device_id == tx.me.id, place == 0)
        for place, (device_id, device) in enumerate(tx.me.profile.devices.items())
        if device_id not in tx.own.removed
    ]


def identity_key(tx: Transaction, purpose: str) -> PrivateKey:
    if key := tx.identity_key:
        return key
    raise EcmsgError(
        f"only the first device can {purpose}",
        hint="run this there; `ecmsg device list` shows which it is. "
        "If that is lost, make this one the first with: ecmsg recover",
        code="not_primary",
    )


def remove(uplink: Uplink, typed_id: str) -> DeviceRecord:
    identity, wanted = identity_key(uplink.store.read(), "remove devices"), typed_id.strip().lower()
    loop.take_in(uplink)
    with uplink.store.write() as tx:
        found = [
            device
            for device in listed(tx)
            if wanted == device.label.lower() or (len(wanted) >= 4 and device.id.startswith(wanted))
        ]
        if len(found) != 1:
            which = "several devices have" if found else "no device has"
            raise InvalidInput(
                f"{which} the id or label {typed_id!r}",
                hint="copy its id from: ecmsg device list",
                code="unknown_id",
            )
        [removed] = found
        if removed.current:
            raise InvalidInput(
                "this is the first device, which cannot remove itself",
                hint="to move to another machine, use `ecmsg backup` and `ecmsg restore`",
            )
        kept = [d for id_, d in tx.own.devices.items() if id_.hex() != removed.id]
        profiles.issue(tx, identity, kept)
        inviting.revoke(tx, unused := inviting.still_open(tx))
        open_requests = requests.revoke_open(tx)
    if open_requests:
        text = f"That device may know your open requests, so they are revoked ({open_requests})."
        uplink.tell(Warned("requests_revoked", f"{text} Make new ones with: ecmsg request"))
    if unused:
        text = f"That device knew your unused invitations, so they are revoked ({len(unused)})."
        uplink.tell(Warned("invitations_revoked", f"{text} Make new ones with: ecmsg invite"))
    posting.publish(uplink)
    loop.sync(uplink)
    return removed


def add(
    uplink: Uplink, show_code: Callable[[str], None], stop: threading.Event | None
) -> DeviceRecord:
    store, identity = uplink.store, identity_key(uplink.store.read(), "add devices")
    loop.sync(uplink)
    _check_room(tx := store.read())
    card, address = tx.card, Address.parse(tx.settings.relay)
    where = address.host, address.port, uplink.connection().pin
    code = LinkCode(*where, card.name, card.curve, card.fingerprint, secrets.token_bytes(ID_SIZE))
    uplink.call(calls.OpenLink(code.slot))
    try:
        show_code(code.export())
        device = _await_request(uplink, code, stop)
        device_id = card.device_id(device.key)
        with store.write() as tx:
            _check_room(tx)
            profiles.issue(tx, identity, [*tx.own.devices.values(), device])
            tx.chores.history_owed_to = device_id
        posting.publish(uplink)
        _hand_over(uplink, device_id)
    finally:
        with suppress(TryLater):
            uplink.call(calls.CloseLink(code.slot))
    return next(record for record in listed(store.read()) if record.id == device_id.hex())


def _check_room(tx: Transaction) -> None:
    if len(tx.me.profile.devices) >= MAX_DEVICES:
        raise InvalidInput(
            f"an account has at most {MAX_DEVICES} devices",
            hint="first run: ecmsg device remove ID",
            code="too_large",
        )


def _expired() -> EcmsgError:
    return EcmsgError(
        "the link code expired", hint="run `ecmsg device add` again", code="bad_link_code"
    )


def _await_request(uplink: Uplink, code: LinkCode, stop: threading.Event | None) -> Device:
    deadline = uplink.store.clock() + linking.LIFETIME
    while uplink.store.clock() < deadline:
        with suppress(RelayAway):
            if request := uplink.call(calls.OpenLink(code.slot)).request:
                try:
                    device = code.open_request(request)
                    signing.signing_key(code.curve, device.key)
                except InvalidInput:
                    raise EcmsgError(
                        "something that does not have the code tried to link; nothing was added",
                        hint="run `ecmsg device add` again",
                        code="bad_link_code",
                    ) from None
                return device
        if uplink.closing.wait(_POLL_SECONDS) or (stop and stop.is_set()):
            break
    raise _expired()


def _hand_over(uplink: Uplink, device_id: bytes) -> None:
    """Send the history, which can go once the new device has logged in and stocked its prekeys."""
    deadline = time.monotonic() + _HANDOVER_SECONDS
    loop.sync(uplink)
    while uplink.store.read().copies.has_undeposited(device_id):
        if time.monotonic() >= deadline:
            raise TryLater(
                "the new device is listed, but has not come online to get its history",
                hint="run `ecmsg sync` there, then here. If it has no account, run "
                f"`ecmsg device remove {device_id.hex()[:8]}` here, and link it again",
                code="link_unfinished",
            )
        time.sleep(_POLL_SECONDS)
        online.exchange(uplink)


@explaining_os_errors()
def link(typed_code: str, label: str, options: opening.Options) -> str:
    """Join an account as a new device, and return the account's handle."""
    home, code = opening.home_of(options), LinkCode.parse(typed_code)
    handle = opening.new_handle(code.name, code.address, options, code.fingerprint)
    with home.creating(handle, options.get("passphrase")) as tx:
        enrolment.install(tx, *_join(code, label, options), None)
        tx.settings.linked_at = tx.now
        tx.preferences.proxy = opening.home_proxy(options)
    return handle


def _join(
    code: LinkCode, label: str, options: opening.Options
) -> tuple[Address, Profile, PrivateKey]:
    """Ask to be listed, and wait until the identity key has signed a list that says so."""
    address = Address(code.host, code.port, code.pin)
    key, device = new_device(get_curve(code.curve), label)
    request = calls.JoinLink(code.slot, code.seal_request(device))
    deadline = time.monotonic() + _HANDOVER_SECONDS
    with closing(opening.dial(address, options)) as connection:
        while time.monotonic() < deadline:
            profile = Profile.verify(connection.call(request).profile)
            if profile.card.fingerprint != code.fingerprint:
                raise Malformed("the relay answered with another account", hint="tell its operator")
            if device in profile.devices.values():
                return address, profile, key
            time.sleep(_POLL_SECONDS)
    raise EcmsgError(
        "the first device did not answer",
        hint="run `ecmsg device add` there again, and leave it running. "
        "If `ecmsg device list` there shows this attempt, remove it",
        code="bad_link_code",
    )


def await_history(uplink: Uplink) -> None:
    """Wait for the first device's history, for as long as its pages keep coming."""
    deadline = time.monotonic() + _HANDOVER_SECONDS
    while not uplink.store.read().settings.snapshot_complete:
        if time.monotonic() >= deadline:
            raise TryLater(
                "this device is linked, but its contacts, groups and history have not come",
                hint="run `ecmsg sync` on the first device, then here",
                code="link_unfinished",
            )
        with closing(loop.rounds(uplink, deadline)) as rounds:
            for round_ in rounds:
                if not round_.settled:
                    deadline = time.monotonic() + _HANDOVER_SECONDS
                elif uplink.store.read().settings.snapshot_complete:
                    return
