"""Store every card that we have seen, our own among them."""

from functools import lru_cache
from typing import Literal, NamedTuple

from msgspec import Struct

from ecmsg.client.store.database import Damaged, Database, Row, Tables, stored
from ecmsg.client.store.facts import Facts
from ecmsg.errors import Malformed
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.facts import BLOCKED, TRUST
from ecmsg.protocol.identity import Device, Profile, Removal, is_weak

State = Literal["pinned", "candidate", "former"]

_SELECT = (
    "SELECT fingerprint, name, state, profile, verified, weak_allowed, replaced, "
    "(SELECT group_concat(hex(device)) FROM removals WHERE peer = fingerprint), owner_name, owner "
    "FROM peers"
)
# The name of a token's owner, given its fingerprint, if the owner's card is or was the pinned one.
TOKEN_OF = (
    "SELECT o.name FROM peers t JOIN peers o ON o.fingerprint = t.owner "
    "WHERE t.fingerprint = {} AND (o.state = 'pinned' OR o.replaced)"
)


class Owner(NamedTuple):
    name: str
    fingerprint: bytes


class Peer(Struct, frozen=True):
    fingerprint: bytes
    name: str
    state: State
    profile: Profile
    verified: bool
    weak_allowed: bool
    # Whether it was once pinned and gave way to another.
    replaced: bool
    removed: frozenset[bytes] = frozenset()
    # Of a token: the card that has signed it, which may be one that we do not trust.
    owner: Owner | None = None

    @property
    def devices(self) -> dict[bytes, Device]:
        """Return the devices to write to. One that was once removed never counts again."""
        if self.owner:
            return {}
        return {id_: d for id_, d in self.profile.devices.items() if id_ not in self.removed}

    @property
    def needs_consent(self) -> bool:
        return not self.weak_allowed and is_weak(self.profile.card.curve)

    @property
    def trusted(self) -> bool:
        return self.state == "pinned" and not self.needs_consent


@lru_cache(maxsize=1024)
def _profile(encoded: bytes) -> Profile:
    try:
        return Profile.stored(encoded)
    except Malformed:
        raise Damaged("a contact's card in this account's store") from None


def _peer(row: Row) -> Peer:
    fingerprint, name, state, profile, verified, weak, replaced, removed, *signer = row
    gone = frozenset(map(bytes.fromhex, removed.split(",") if removed else ()))
    flags = bool(verified), bool(weak), bool(replaced)
    owner = Owner(*signer) if all(signer) else None
    return Peer(fingerprint, name, state, _profile(profile), *flags, gone, owner)


class Peers(Tables):
    def __init__(self, db: Database, now: float, facts: Facts) -> None:
        super().__init__(db, now)
        self._found: dict[tuple[object, ...], list[Peer]] = {}
        self._facts = facts

    def find(self, fingerprint: bytes) -> Peer | None:
        return next(iter(self._select("WHERE fingerprint = ?", fingerprint)), None)

    def get(self, fingerprint: bytes) -> Peer:
        return self._select("WHERE fingerprint = ?", fingerprint)[0]

    def pinned(self, name: str) -> Peer | None:
        return next(iter(self._select("WHERE name = ? AND state = 'pinned'", name)), None)

    def candidates(self, name: str) -> list[Peer]:
        return self._select("WHERE name = ? AND state = 'candidate' ORDER BY rowid", name)

    def all_but(self, name: str) -> list[Peer]:
        return self._select("WHERE state = 'pinned' AND name != ? ORDER BY name", name)

    def with_removals(self) -> list[Peer]:
        """List the pinned cards, our own too, of which a device is known to be removed."""
        clause = "WHERE state = ? AND fingerprint IN (SELECT peer FROM removals)"
        return self._select(clause, "pinned")

    def tokens_of(self, owner: bytes) -> list[Peer]:
        return self._select("WHERE owner = ?", owner)

    def token_of(self, peer: Peer) -> str | None:
        name: str | None = peer.owner and self._db.value(TOKEN_OF.format("?"), peer.fingerprint)
        return name

    def replaced_since(self, name: str, time: int) -> bool:
        """Say whether the name's card may have taken another's place then or later."""
        return self.key_since(name) >= time

    def key_since(self, name: str) -> int:
        """Return the latest time at which the name may have had another card, or else -1."""
        replaced = self._db.value("SELECT 1 FROM peers WHERE name = ? AND replaced", name)
        trust = self._facts.value(TRUST, name)
        return self._facts.version(TRUST, name) if replaced or (trust and trust.replaces) else -1

    def put(self, peer: Peer) -> Peer:
        self._found.clear()
        self._db.query(
            "INSERT INTO peers VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) "
            "ON CONFLICT (fingerprint) DO UPDATE SET "
            "(state, profile, verified, weak_allowed, replaced, owner_name, owner) = "
            "(?3, ?4, ?5, ?6, ?7, ?8, ?9)",
            *(peer.fingerprint, peer.name, peer.state, peer.profile.encoded),
            *(peer.verified, peer.weak_allowed, peer.replaced),
            *(peer.owner or (None, None)),
        )
        return peer

    def delete(self, name: str) -> None:
        """Delete the name's pinned card, with its channels and its held mail."""
        self._found.clear()
        self._db.query("DELETE FROM peers WHERE name = ? AND state = 'pinned'", name)

    def add_removal(self, peer: bytes, devices: set[bytes], proof: Removal) -> None:
        self._found.clear()
        rows = ((peer, device, encode(proof)) for device in devices)
        self._db.each("INSERT OR IGNORE INTO removals VALUES (?, ?, ?)", rows)

    def removals(self, peer: bytes) -> dict[bytes, Removal]:
        """Return the proof of each device's removal, oldest first."""
        sql = "SELECT device, proof FROM removals WHERE peer = ? ORDER BY rowid"
        rows = self._db.query(sql, peer)
        return {device: stored(proof, Removal) for device, proof in rows}

    def is_blocked(self, name: str) -> bool:
        """Say whether the name is blocked, or is that of a token whose owner is."""
        peer = self.pinned(name) if "." in name else None
        names = (name, peer.owner.name) if peer and peer.owner else (name,)
        return any(self._facts.value(BLOCKED, each) for each in names)

    def _select(self, clause: str, value: object) -> list[Peer]:
        if (clause, value) not in self._found:
            rows = self._db.query(f"{_SELECT} {clause}", value)
            self._found[clause, value] = list(map(_peer, rows))
        return self._found[clause, value]
