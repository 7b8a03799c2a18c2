"""Linking and removing an account's devices."""

import secrets
import time
from collections.abc import Callable
from contextlib import closing, suppress

from ecmsg.client import enrolment, exchange, outbox, peers, snapshots
from ecmsg.client.local import Local
from ecmsg.client.records import Device as DeviceRecord
from ecmsg.client.uplink import Line, Uplink
from ecmsg.curves import PrivateKey, get_curve
from ecmsg.errors import EcmsgError, InvalidInput, Malformed, RelayAway, TryLater
from ecmsg.protocol import calls, linking, signing
from ecmsg.protocol.address import Address
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import ID_SIZE, encode
from ecmsg.protocol.identity import MAX_DEVICES, Device, Profile
from ecmsg.protocol.linking import LinkCode

_POLL_SECONDS = 0.2
_HANDOVER_SECONDS = 60


def listed(local: Local) -> list[DeviceRecord]:
    """The first in the list is the one that holds the identity key."""
    me = local.me
    return [
        DeviceRecord(device_id.hex(), device.label, device_id == me.id, place == 0)
        for place, (device_id, device) in enumerate(me.profile.devices.items())
    ]


def _issue(local: Local, identity: PrivateKey, devices: list[Device]) -> Profile:
    """Store the next list, and queue it for contacts. The next login publishes it if we cannot."""
    profile = Profile.issue(local.name, identity, local.me.profile.number + 1, devices)
    peers.learn(local, profile)
    enrolment.announce_devices(local)
    return profile


def remove(uplink: Uplink, typed_id: str) -> DeviceRecord:
    local, wanted = uplink.local, typed_id.strip().lower()
    identity = local.identity_key("remove devices")
    exchange.take_in(uplink)
    with local.store.transaction():
        found = [
            device
            for device in listed(local)
            if wanted == device.label.lower() or (len(wanted) >= 4 and device.id.startswith(wanted))
        ]
        if len(found) != 1:
            raise InvalidInput(
                f"{typed_id!r} does not name exactly one device",
                hint="copy its id from: ecmsg device list",
                code="unknown_id",
            )
        if found[0].current:
            raise InvalidInput(
                "this device holds the identity key, and cannot remove itself",
                hint="to move to another machine, use `ecmsg backup` and `ecmsg restore`",
            )
        kept = [d for id_, d in local.me.profile.devices.items() if id_.hex() != found[0].id]
        profile = _issue(local, identity, kept)
    uplink.call(calls.Publish(profile.encoded))
    exchange.sync(uplink)
    return found[0]


def add(uplink: Uplink, show_code: Callable[[str], None]) -> DeviceRecord:
    local = uplink.local
    identity = local.identity_key("add devices")
    exchange.sync(uplink)
    _check_room(local)
    card, address = local.me.profile.card, Address.parse(local.store.get("relay"))
    where = address.host, address.port, uplink.line().pin
    code = LinkCode(*where, card.name, card.curve, card.fingerprint, secrets.token_bytes(ID_SIZE))
    uplink.call(calls.OpenLink(code.slot))
    try:
        show_code(code.export())
        device = _await_request(uplink, code)
        device_id = card.device_id(device.key)
        with local.store.transaction():
            _check_room(local)
            profile = _issue(local, identity, [*local.me.profile.devices.values(), device])
        try:
            uplink.call(calls.Publish(profile.encoded))
            exchange.take_in(uplink)  # What came before the new list belongs in the history.
        finally:
            with local.store.transaction():
                for page in snapshots.for_new_device(local):
                    content = outbox.new_content(local, Kind.SNAPSHOT, encode(page))
                    outbox.enqueue(local, content, {}, only_device=device_id)
        _hand_over(uplink, device_id)
    finally:
        with suppress(TryLater):
            uplink.call(calls.CloseLink(code.slot))
    return next(record for record in listed(local) if record.id == device_id.hex())


def _check_room(local: Local) -> None:
    if len(local.me.profile.devices) >= MAX_DEVICES:
        raise InvalidInput(
            f"an account has at most {MAX_DEVICES} devices",
            hint="first run: ecmsg device remove ID",
            code="too_large",
        )


def _expired() -> EcmsgError:
    return EcmsgError(
        "the link code expired", hint="run `ecmsg device add` again", code="bad_link_code"
    )


def _await_request(uplink: Uplink, code: LinkCode) -> Device:
    deadline = uplink.local.clock() + linking.LIFETIME
    while uplink.local.clock() < deadline:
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
        if uplink.local.closing.wait(_POLL_SECONDS):
            break
    raise _expired()


def _hand_over(uplink: Uplink, device_id: bytes) -> None:
    """The snapshot can go once the new device has logged in and stocked its prekeys."""
    deadline = time.monotonic() + _HANDOVER_SECONDS
    sql = "SELECT 1 FROM copies WHERE device = ? AND check_at IS NULL"
    exchange.sync(uplink)
    while uplink.local.store.value(sql, device_id) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        exchange.sync(uplink)


def join(code: LinkCode, label: str) -> tuple[Address, Profile, PrivateKey]:
    """Ask to be listed, and wait until the identity key has signed a list that says so."""
    address = Address(code.host, code.port, code.pin)
    key, device = enrolment.new_device(get_curve(code.curve), label)
    request = calls.JoinLink(code.slot, code.seal_request(device))
    deadline = time.monotonic() + _HANDOVER_SECONDS
    with closing(Line(address)) as line:
        while time.monotonic() < deadline:
            profile = Profile.verify(line.call(request).profile)
            if profile.card.fingerprint != code.fingerprint:
                raise Malformed("the relay answered with another account", hint="tell its operator")
            if device in profile.devices.values():
                return address, profile, key
            time.sleep(_POLL_SECONDS)
    raise EcmsgError(
        "the first device did not answer",
        hint="run `ecmsg device add` there again, and leave it running",
        code="bad_link_code",
    )


def await_snapshot(uplink: Uplink) -> None:
    """If it takes longer than this, it comes with a later command."""
    with closing(exchange.rounds(uplink, time.monotonic() + _HANDOVER_SECONDS)) as rounds:
        for round_ in rounds:
            if round_.settled and uplink.local.store.get("snapshot_complete"):
                return
