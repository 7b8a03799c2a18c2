"""The cards that we know: the one pinned for each name, and others that have claimed it."""

from functools import lru_cache
from typing import Literal

from msgspec import Struct

from ecmsg.client import history
from ecmsg.client.local import Local
from ecmsg.errors import Malformed
from ecmsg.protocol.identity import Profile, is_weak

# Each holds quarantined mail, so their number is bounded.
_MAX_CANDIDATES = 8

_stored_profile = lru_cache(maxsize=1024)(Profile.stored)


class Peer(Struct, frozen=True):
    fingerprint: bytes
    name: str
    state: Literal["pinned", "candidate", "former"]
    profile: Profile
    verified: bool
    weak_allowed: bool
    # Whether it was once pinned and gave way to another.
    replaced: bool

    @property
    def needs_consent(self) -> bool:
        return not self.weak_allowed and is_weak(self.profile.card.curve)

    @property
    def trusted(self) -> bool:
        return self.state == "pinned" and not self.needs_consent


def select(local: Local, clause: str, *values: object) -> list[Peer]:
    sql = "SELECT fingerprint, name, state, profile, verified, weak_allowed, replaced FROM peers"
    return [
        Peer(fingerprint, name, state, _stored_profile(profile), *map(bool, flags))
        for fingerprint, name, state, profile, *flags in local.store.query(
            f"{sql} {clause}", *values
        )
    ]


def get(local: Local, fingerprint: bytes) -> Peer:
    return select(local, "WHERE fingerprint = ?", fingerprint)[0]


def pinned(local: Local, name: str) -> Peer | None:
    return next(iter(select(local, "WHERE name = ? AND state = 'pinned'", name)), None)


def candidates(local: Local, name: str) -> list[Peer]:
    return select(local, "WHERE name = ? AND state = 'candidate' ORDER BY rowid", name)


def is_blocked(local: Local, name: str) -> bool:
    return bool(local.store.value("SELECT 1 FROM blocked WHERE name = ?", name))


def set_blocked(local: Local, name: str, blocked: bool) -> None:
    add, drop = "INSERT OR IGNORE INTO blocked VALUES (?)", "DELETE FROM blocked WHERE name = ?"
    local.store.query(add if blocked else drop, name)


def learn(local: Local, profile: Profile) -> Peer:
    """Take note of a verified profile. It never replaces a pin, nor a newer device list."""
    name, fingerprint = profile.card.name, profile.card.fingerprint
    with local.store.transaction():
        known = next(iter(select(local, "WHERE fingerprint = ?", fingerprint)), None)
        if known is None or known.state == "former":
            _meet(local, profile)
        if known is None or profile.number > known.profile.number:
            sql = "UPDATE peers SET profile = ? WHERE fingerprint = ?"
            local.store.query(sql, profile.encoded, fingerprint)
            _follow_devices(local, profile)
            if known and known.state == "pinned" and profile.devices.keys() - known.profile.devices:
                who = "Your account" if name == local.name else name
                history.notice(local, "new_device", name, f"{who} has a new device.")
        return get(local, fingerprint)


def pin(local: Local, profile: Profile, *, verified: bool, weak_allowed: bool) -> None:
    """Make this card the one for its name, by the user's word."""
    name, fingerprint = profile.card.name, profile.card.fingerprint
    local.store.query(
        "UPDATE peers SET state = 'former', replaced = fingerprint != ? "
        "WHERE name = ? AND state = 'pinned'",
        *(fingerprint, name),
    )
    learn(local, profile)
    local.store.query(
        "UPDATE peers SET state = 'pinned', verified = ?, weak_allowed = ? WHERE fingerprint = ?",
        *(verified, weak_allowed, fingerprint),
    )


def _meet(local: Local, profile: Profile) -> None:
    name = profile.card.name
    first = pinned(local, name) is None
    if not first and (name == local.name or len(candidates(local, name)) >= _MAX_CANDIDATES):
        raise Malformed(f"yet another key claims the name {name}")
    state = "pinned" if first else "candidate"
    local.store.query(
        "INSERT INTO peers (fingerprint, name, state, profile) VALUES (?, ?, ?, ?) "
        "ON CONFLICT (fingerprint) DO UPDATE SET state = excluded.state",
        *(profile.card.fingerprint, name, state, profile.encoded),
    )
    if not first:
        history.notice(
            local,
            "key_changed",
            name,
            f"{name}'s identity key has CHANGED. Mail from the new key is set aside. Compare "
            f"safety numbers (ecmsg verify {name}), then run: ecmsg trust {name}",
        )


def _follow_devices(local: Local, profile: Profile) -> None:
    store, fingerprint = local.store, profile.card.fingerprint
    sql = "SELECT device FROM streams WHERE peer = ? AND removed IS NULL"
    for device in set(store.column(sql, fingerprint)) - profile.devices.keys():
        sql = "UPDATE streams SET removed = ?, due = NULL WHERE device = ?"
        store.query(sql, local.clock(), device)
        store.query("DELETE FROM copies WHERE device = ?", device)
    for device_id, device in profile.devices.items():
        store.query(
            "INSERT INTO streams (device, peer, key) VALUES (?, ?, ?) "
            "ON CONFLICT (device) DO UPDATE SET removed = NULL",
            *(device_id, fingerprint, device.key),
        )
    store.query("UPDATE deliveries SET addressed = 0 WHERE fingerprint = ?", fingerprint)
