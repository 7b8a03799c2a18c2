"""A backup: the identity key and a snapshot, always encrypted, and never a session or prekey."""

import itertools
import secrets
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from ecmsg.client import enrolment, history, snapshots
from ecmsg.client.home import Home
from ecmsg.client.local import Local
from ecmsg.client.uplink import Line
from ecmsg.client.vault import Vault
from ecmsg.curves import PrivateKey, get_curve
from ecmsg.durable import replacing
from ecmsg.errors import InvalidInput, Malformed, Undecryptable
from ecmsg.protocol import calls, symmetric
from ecmsg.protocol.address import Address
from ecmsg.protocol.encoding import decode, encode, labelled
from ecmsg.protocol.identity import Profile
from ecmsg.protocol.ratchet import Secret
from ecmsg.protocol.snapshot import Snapshot

_MAGIC = b"ecmsg backup\n"
_MAX_RECORD = 128 * 2**20


class _Identity(Secret, frozen=True):
    profile: bytes
    scalar: bytes
    relay: str


def _place(index: int) -> bytes:
    return labelled("backup", index.to_bytes(8))


def check_target(path: Path, overwrite: bool) -> None:
    if path.exists() and not _is_backup(path):
        raise InvalidInput(f"{path} exists and is not a backup", hint="choose another name")
    if path.exists() and not overwrite:
        raise InvalidInput(
            f"{path} is a backup already", hint="choose another name, or add --force to replace it"
        )


def write(local: Local, path: Path, passphrase: str, overwrite: bool) -> None:
    check_target(path, overwrite)
    scalar = local.identity_key("make a backup").export_scalar()
    key = secrets.token_bytes(symmetric.KEY_SIZE)
    vault = encode(Vault.holding(key, passphrase))
    identity = _Identity(local.me.profile.encoded, scalar, local.store.get("relay"))
    with replacing(path) as file:
        file.write(_MAGIC + len(vault).to_bytes(4) + vault)
        for index, record in enumerate(itertools.chain([identity], snapshots.for_backup(local))):
            box = symmetric.encrypt(key, encode(record), _place(index))
            file.write(len(box).to_bytes(4) + box)


def _is_backup(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def _record(file: BinaryIO) -> bytes:
    size = int.from_bytes(file.read(4))
    record = file.read(size) if size <= _MAX_RECORD else b""
    if not record or len(record) != size:
        raise Malformed("a record is cut short")
    return record


def _pages(file: BinaryIO, key: bytes) -> Iterator[Snapshot]:
    for index in itertools.count(1):
        page = decode(symmetric.decrypt(key, _record(file), _place(index)), Snapshot)
        yield page
        if page.last:
            return


def restore(
    home: Home, path: Path, passphrase: str | None, relay: str | None, clock: Callable[[], float]
) -> str:
    """The account's name. The relay hears of it only after the whole file has been read."""
    with path.open("rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise _bad(path, "is not an ecmsg backup")
        try:
            vault = decode(_record(file), Vault)
            if vault.stretch is None:
                raise Malformed("a backup is always encrypted")
            key = vault.key(passphrase)
            identity = decode(symmetric.decrypt(key, _record(file), _place(0)), _Identity)
            start = file.tell()
            for _ in _pages(file, key):
                pass
        except (Malformed, Undecryptable):
            raise _bad(path, "is cut short or damaged") from None
        file.seek(start)
        return _take_over(home, identity, _pages(file, key), relay, clock)


def _bad(path: Path, fault: str) -> InvalidInput:
    return InvalidInput(
        f"{path} {fault}; nothing was changed",
        hint="use a whole, unaltered copy of what `ecmsg backup` wrote",
        code="bad_backup",
    )


def _take_over(
    home: Home,
    saved: _Identity,
    pages: Iterator[Snapshot],
    relay: str | None,
    clock: Callable[[], float],
) -> str:
    profile = Profile.verify(saved.profile)
    name, curve = profile.card.name, get_curve(profile.card.curve)
    home.refuse_existing(name)
    address = Address.parse(relay or saved.relay)
    with closing(Line(address)) as line:
        current = Profile.verify(line.call(calls.Publish(profile.encoded, address.invite)).profile)
        address = replace(address, pin=line.pin)
    if current.card == profile.card and current.number > profile.number:
        profile = current
    identity = PrivateKey.from_scalar(curve, saved.scalar)
    device_key, device = enrolment.new_device(curve, "restored")
    linked = list(profile.devices.values())[1:]
    # Contacts may hold a newer list than the backup and a rebuilt relay do. The time is past both.
    number = max(profile.number + 1, int(clock()))
    profile = Profile.issue(name, identity, number, [device, *linked])
    with home.creating(name, None) as (store, folder), store.transaction():
        local = enrolment.install(store, folder, clock, address, profile, device_key, identity)
        for page in pages:
            snapshots.apply(local, page)
        for message in history.select(local, "WHERE status = 'queued'"):
            details = history.details_of(local, message.cursor)
            for member, status in message.recipients.items():
                if status == "queued":
                    details.recipients[member], details.reasons[member] = "failed", "interrupted"
            history.set_details(local, message.cursor, details)
        enrolment.announce_devices(local)
    return name
