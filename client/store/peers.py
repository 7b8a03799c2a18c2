"""Every card that we have seen, our own among them, and the names that are blocked."""

from functools import lru_cache
from typing import Literal

from msgspec import Struct

from ecmsg.client.store.database import Damaged, Database, Tables
from ecmsg.errors import Malformed
from ecmsg.protocol.identity import Profile, is_weak

State = Literal["pinned", "candidate", "former"]

_SELECT = "SELECT fingerprint, name, state, profile, verified, weak_allowed, replaced FROM peers"


class Peer(Struct, frozen=True):
    fingerprint: bytes
    name: str
    state: State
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


@lru_cache(maxsize=1024)
def _profile(encoded: bytes) -> Profile:
    try:
        return Profile.stored(encoded)
    except Malformed:
        raise Damaged("a contact's card in this account's store") from None


class Peers(Tables):
    def __init__(self, db: Database, now: float) -> None:
        super().__init__(db, now)
        self._found: dict[tuple[object, ...], list[Peer]] = {}
        self._blocked: dict[str, bool] = {}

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

    def put(self, peer: Peer) -> Peer:
        self._found.clear()
        self._db.query(
            "INSERT INTO peers VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT (fingerprint) DO "
            "UPDATE SET state = ?3, profile = ?4, verified = ?5, weak_allowed = ?6, replaced = ?7",
            *(peer.fingerprint, peer.name, peer.state, peer.profile.encoded),
            *(peer.verified, peer.weak_allowed, peer.replaced),
        )
        return peer

    def delete(self, name: str) -> None:
        self._found.clear()
        self._db.query("DELETE FROM peers WHERE name = ?", name)

    def is_blocked(self, name: str) -> bool:
        if name not in self._blocked:
            self._blocked[name] = bool(self._db.value("SELECT 1 FROM blocked WHERE name = ?", name))
        return self._blocked[name]

    def blocked(self) -> list[str]:
        return self._db.column("SELECT name FROM blocked")

    def set_blocked(self, name: str, blocked: bool) -> None:
        self._blocked[name] = blocked
        add, drop = "INSERT OR IGNORE INTO blocked VALUES (?)", "DELETE FROM blocked WHERE name = ?"
        self._db.query(add if blocked else drop, name)

    def _select(self, clause: str, value: object) -> list[Peer]:
        if (clause, value) not in self._found:
            rows = self._db.query(f"{_SELECT} {clause}", value)
            self._found[clause, value] = [
                Peer(fingerprint, name, state, _profile(profile), *map(bool, flags))
                for fingerprint, name, state, profile, *flags in rows
            ]
        return self._found[clause, value]
