"""Giving a store its keys, and making them known to a relay."""

import secrets
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from ecmsg import folders
from ecmsg.client import history, outbox, peers
from ecmsg.client.local import Local
from ecmsg.client.store import Store
from ecmsg.client.uplink import Line, log_in
from ecmsg.curves import PRIME_CURVES, Curve, PrivateKey, get_curve
from ecmsg.errors import InvalidCurve, InvalidInput, WeakCurve, WrongPin
from ecmsg.protocol import calls
from ecmsg.protocol.address import Address
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import ID_SIZE
from ecmsg.protocol.identity import Device, Profile, is_weak

DEFAULT_CURVE = "Curve25519"


def account_curve(typed: str, allow_weak: bool) -> Curve:
    curve = get_curve(typed)
    if curve.name not in PRIME_CURVES:
        raise InvalidCurve(
            f"{curve.name} is for study only", hint=f"choose one of {', '.join(PRIME_CURVES)}"
        )
    if is_weak(curve.name) and not allow_weak:
        raise WeakCurve(
            f"{curve.name} is too weak for today: its order is under 2^250",
            hint=f"use {DEFAULT_CURVE}, or add --allow-weak-curve if this is for study",
        )
    return curve


def relay_address(typed: str | None) -> Address:
    if typed is None:
        path = folders.last_relay_file()
        if not path.is_file():
            raise InvalidInput(
                "no relay was given, and none has been started here",
                hint="run `ecmsg serve` in another terminal, or add --relay ecmsg://HOST:PORT/PIN",
                code="no_relay",
            )
        typed = path.read_text("utf-8", "replace")
    return Address.parse(typed)


def pinned(address: Address) -> Address:
    """The address of a relay that has answered, with the pin that it showed."""
    with closing(Line(address)) as line:
        return replace(address, pin=line.pin)


def new_device(curve: Curve, label: str) -> tuple[PrivateKey, Device]:
    label = label.strip()
    if not 0 < len(label) <= 64 or not label.isprintable():
        raise InvalidInput("a label is 1 to 64 printable characters", hint="try --label laptop")
    key = PrivateKey.generate(curve)
    return key, Device(key.public_key.to_bytes(), label)


def install(
    store: Store,
    folder: Path,
    clock: Callable[[], float],
    address: Address,
    profile: Profile,
    device_key: PrivateKey,
    identity: PrivateKey | None,
) -> Local:
    """Make the store that of a new device."""
    with store.transaction():
        store.set(
            name=profile.card.name,
            relay=str(address),
            invite=address.invite,
            identity_key=identity and identity.export_scalar(),
            device_key=device_key.export_scalar(),
            device_id=profile.card.device_id(device_key.public_key.to_bytes()),
            token=secrets.token_bytes(ID_SIZE),
            next_token=secrets.token_bytes(ID_SIZE),
        )
        local = Local(folder, store, clock)
        peers.pin(local, profile, verified=True, weak_allowed=True)
    return local


def new_identity(name: str, curve: Curve) -> tuple[Profile, PrivateKey, PrivateKey]:
    """A first profile, its device key and its identity key."""
    identity, (device_key, device) = PrivateKey.generate(curve), new_device(curve, "first")
    return Profile.issue(name, identity, 1, [device]), device_key, identity


def replace_identity(local: Local, address: Address, curve: Curve) -> None:
    """The old identity stays until the relay has taken the new one."""
    store = local.store
    if store.get("next_curve") != curve.name:
        profile, device_key, identity = new_identity(local.name, curve)
        with store.transaction():
            store.set(next_curve=curve.name, next_profile=profile.encoded)
            store.set(next_device=device_key.export_scalar(), next_key=identity.export_scalar())
    profile = Profile.stored(store.get("next_profile"))
    keys = [PrivateKey.from_scalar(curve, store.get(name)) for name in ("next_device", "next_key")]
    with closing(Line(address)) as line:
        line.call(calls.Publish(profile.encoded, address.invite))
        address = replace(address, pin=line.pin)
    with store.transaction():
        store.note_erasure()
        outbox.fail_where(local, "interrupted", "TRUE")
        store.query("DELETE FROM outbox WHERE cursor IS NULL")
        for table in ("copies", "prekeys", "sessions", "answers_due", "releases"):
            store.query(f"DELETE FROM {table}")
        store.query("UPDATE streams SET state = NULL, due = NULL")
        store.query("DELETE FROM peers WHERE name = ?", local.name)
        store.set(next_curve=None, next_profile=None, next_device=None, next_key=None)
        install(store, local.folder, local.clock, address, profile, keys[0], keys[1])
        text = "This account has a new identity. Contacts must trust it, and groups add it again."
        history.notice(local, "identity_replaced", local.name, text, unread=False)
    store.scrub_log()


def announce_devices(local: Local) -> None:
    """Tell contacts ourselves, since a relay could keep showing them the old list."""
    known = peers.select(local, "WHERE state = 'pinned' AND name != ?", local.name)
    told = {
        p.name: p.fingerprint for p in known if p.trusted and not peers.is_blocked(local, p.name)
    }
    outbox.enqueue(local, outbox.new_content(local, Kind.PROFILE, local.me.profile.encoded), told)


def move(local: Local, typed: str, new_pin: bool) -> None:
    """Follow the relay to `typed`. Nothing changes unless it lets us in."""
    store, address = local.store, Address.parse(typed)
    old_pin = Address.parse(store.get("relay")).pin
    with closing(Line(address)) as line, local.lock("login"):
        if line.pin != old_pin and not new_pin:
            raise WrongPin(
                "that relay has another certificate than the one that this account knows",
                hint="if its operator confirms that it was rebuilt, add --new-pin",
            )
        log_in(local, line, address.invite)
        with store.transaction():
            store.set(relay=str(replace(address, pin=line.pin)))
            store.query("UPDATE copies SET check_at = 0 WHERE check_at IS NOT NULL")
