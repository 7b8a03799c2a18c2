"""Store, for each device that we may hear from, its channel, its sessions and its due answers."""

from collections.abc import Iterable
from types import MappingProxyType
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import asdict, replace

from ecmsg.client.store.database import (
    AMONG_IDS,
    LIMIT,
    Damaged,
    Database,
    Tables,
    batch,
    refuse_write,
    stored,
)
from ecmsg.protocol import channel as rules
from ecmsg.protocol.channel import Answer, Channel, Standing
from ecmsg.protocol.content import MAX_RECEIPTS
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.handshake import Session
from ecmsg.protocol.identity import Device

_MAX_SESSIONS = 8
_SUPERSEDED_SECONDS = 3600


class OpenChannel(Struct):
    """A channel that is changed in memory, and saved when its transaction ends."""

    device: bytes
    peer: bytes
    key: bytes
    state: Channel = Channel()
    # Oldest first.
    sessions: dict[bytes, Session] = {}
    retired: set[bytes] = field(default_factory=set)
    # Whether some of it could not be read, and was left out.
    damaged: bool = False

    def standings(self) -> dict[bytes, Standing]:
        live = {
            id_: Standing.OFFERED if session.handshake else Standing.ANSWERED
            for id_, session in self.sessions.items()
        }
        return live | dict.fromkeys(self.retired & live.keys(), Standing.RETIRED)


class _FixedChannel(OpenChannel):
    """A channel loaded outside a transaction. It refuses changes, which would be lost."""

    __setattr__ = refuse_write


class _Loaded(NamedTuple):
    """A channel, and the stored values that it was loaded from."""

    channel: OpenChannel
    state: bytes | None
    # For each session's id: whether it is retired, and its state.
    sessions: dict[bytes, tuple[bool, bytes]]


class Channels(Tables):
    def __init__(self, db: Database, now: float) -> None:
        super().__init__(db, now)
        self._open: dict[bytes, _Loaded] = {}

    def get(self, device: bytes) -> OpenChannel | None:
        if device not in self._open:
            self._load(device)
        if not (loaded := self._open.get(device)):
            return None
        if self._db.writable:
            return loaded.channel
        fields = asdict(loaded.channel)
        fields["sessions"] = MappingProxyType(fields["sessions"])
        fields["retired"] = frozenset(fields["retired"])
        return _FixedChannel(**fields)

    def _load(self, device: bytes) -> None:
        rows = self._db.query(
            "SELECT peer, key, c.state, id, retired, s.state FROM channels c "
            "LEFT JOIN sessions s USING (device) WHERE device = ? ORDER BY s.rowid",
            device,
        )
        if not rows:
            return
        peer, key, state, *_ = rows[0]
        sessions = {id_: (retired, encoded) for *_, id_, retired, encoded in rows if id_}
        channel = OpenChannel(device, peer, key)
        try:
            channel.state = stored(state, Channel) if state else Channel()
        except Damaged:
            channel.damaged = True
        for id_, (retired, encoded) in sessions.items():
            try:
                channel.sessions[id_] = stored(encoded, Session)
                channel.retired |= {id_} if retired else set()
            except Damaged:
                channel.damaged = True
        self._open[device] = _Loaded(channel, state, sessions)

    def save(self) -> None:
        """Write what has changed, and no more, since a needless write wakes every reader."""
        for device, (channel, loaded, rows) in self._open.items():
            if (state := encode(channel.state)) != loaded:
                sql = "UPDATE channels SET state = ?, due = ? WHERE device = ?"
                self._db.query(sql, state, rules.due(channel.state, self._now), device)
            kept = {*list(channel.sessions)[-_MAX_SESSIONS:], channel.state.session}
            for id_ in rows.keys() - (kept & channel.sessions.keys()):
                self._db.query("DELETE FROM sessions WHERE device = ? AND id = ?", device, id_)
            for id_, session in channel.sessions.items():
                row = id_ in channel.retired, encode(session)
                if id_ in kept and rows.get(id_) != row:
                    self._db.query(
                        "INSERT INTO sessions VALUES (?1, ?2, ?3, ?4, ?5) "
                        "ON CONFLICT DO UPDATE SET used = ?3, retired = ?4, state = ?5",
                        *(device, id_, self._now, *row),
                    )

    def known(self, devices: Iterable[bytes]) -> set[bytes]:
        sql = f"SELECT device FROM channels WHERE device {AMONG_IDS}"
        return set(self._db.column(sql, batch(devices)))

    def follow(self, peer: bytes, devices: dict[bytes, Device]) -> list[bytes]:
        """Give each listed device a channel. Return the devices that this removes."""
        self._db.each(
            "INSERT INTO channels (device, peer, key) VALUES (?, ?, ?) "
            "ON CONFLICT (device) DO UPDATE SET removed = NULL",
            ((id_, peer, device.key) for id_, device in devices.items()),
        )
        return self._db.column(
            "UPDATE channels SET removed = ? WHERE peer = ? AND removed IS NULL "
            f"AND device NOT {AMONG_IDS} RETURNING device",
            *(self._now, peer, batch(devices)),
        )

    def removed(self) -> dict[bytes, float]:
        sql = "SELECT device, removed FROM channels WHERE removed IS NOT NULL"
        return dict(self._db.query(sql))

    def delete_removed(self, devices: Iterable[bytes]) -> None:
        sql = f"DELETE FROM channels WHERE removed IS NOT NULL AND device {AMONG_IDS}"
        self._db.query(sql, batch(devices))

    def due(self) -> list[tuple[bytes, bytes]]:
        """List the devices that are owed a packet now, each with its card's fingerprint."""
        return self._db.query(
            "SELECT device, peer FROM channels WHERE removed IS NULL AND device IN "
            "(SELECT device FROM channels WHERE due <= ? UNION ALL SELECT device FROM answers_due)",
            self._now,
        )

    def owe(self, device: bytes | None, content: bytes, answer: Answer) -> None:
        """Owe the device a receipt or a refusal, unless it is gone."""
        self._db.query(
            "INSERT OR REPLACE INTO answers_due SELECT device, ?, ? FROM channels "
            "WHERE device = ? AND removed IS NULL",
            *(content, answer, device),
        )

    def take_answers(self, device: bytes) -> dict[bytes, Answer]:
        """Remove and return as many of the device's due answers as fit a packet."""
        sql = (
            "DELETE FROM answers_due WHERE device = ?1 AND id IN "
            f"(SELECT id FROM answers_due WHERE device = ?1 {LIMIT}) RETURNING id, answer"
        )
        return dict(self._db.query(sql, device, MAX_RECEIPTS))

    def forget(self, before: float) -> None:
        """Erase the sessions last used before then, and the skipped keys made before then."""
        self._db.query("DELETE FROM sessions WHERE used < ?", before)
        for device in self._db.column("SELECT DISTINCT device FROM sessions"):
            channel = Channels(self._db, self._now).get(device)
            if channel and channel.state.session and not channel.state.gaps:
                # Its chain could open an envelope that was lost, and sent again in another session.
                self._db.query(
                    "DELETE FROM sessions WHERE device = ? AND id != ? AND used < ?",
                    *(device, channel.state.session, self._now - _SUPERSEDED_SECONDS),
                )
            for session in channel.sessions.values() if channel else ():
                if (kept := session.forgetting(before)) != session:
                    sql = "UPDATE sessions SET state = ? WHERE device = ? AND id = ?"
                    self._db.query(sql, encode(kept), device, session.id)

    def retire_sessions(self) -> None:
        """Never send on the present sessions again. They still receive."""
        for device in self._db.column("SELECT DISTINCT device FROM sessions"):
            if channel := self.get(device):
                channel.retired |= channel.sessions.keys()
                channel.state = replace(channel.state, session=None)

    def note_loss(self, device: bytes, loss: int) -> bool:
        """Record the number that the device gives its latest loss. Return whether that is news."""
        sql = "UPDATE channels SET loss = ?1 WHERE device = ?2 AND loss != ?1 RETURNING 1"
        return bool(self._db.value(sql, loss, device))

    def clear(self) -> None:
        self._db.query("DELETE FROM sessions")
        self._db.query("DELETE FROM answers_due")
        self._db.query("UPDATE channels SET state = NULL, due = NULL")
