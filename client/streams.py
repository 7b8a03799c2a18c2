"""What passes between this device and one other: its sessions, sequence numbers and debts."""

from typing import Self

import msgspec

from ecmsg.client import history, peers
from ecmsg.client.local import Local
from ecmsg.client.peers import Peer
from ecmsg.protocol.content import MAX_BROKEN_SESSIONS, MAX_GAPS, MAX_RECEIPTS, Packet
from ecmsg.protocol.encoding import MAX_COUNT, decode, encode
from ecmsg.protocol.handshake import Session
from ecmsg.quantities import count_text

_MAX_SESSIONS = 8
# Two repairs go at once, as both ends may have been restored. Later ones wait ever longer.
_REPAIR_DELAYS = (0, 0, 0, 10, 60, 600, 3600)
_REPEATED_REQUEST_DELAY = 60
_CALM_SECONDS = 86400


class _State(msgspec.Struct, omit_defaults=True):
    session: bytes | None = None
    next_sequence: int = 1
    highest: int = 0
    gaps: list[tuple[int, int]] = []
    ask_for_gaps: bool = False
    tell_floor: bool = False
    broken: list[bytes] = []
    repaired: list[bytes] = []
    repairs: int = 0
    repaired_at: float = 0


class Stream(msgspec.Struct):
    """Loaded, changed and saved within one transaction."""

    local: Local
    device: bytes
    peer: Peer
    key: bytes
    state: _State

    @classmethod
    def load(cls, local: Local, device: bytes) -> Self | None:
        sql = "SELECT peer, key, state FROM streams WHERE device = ?"
        for fingerprint, key, state in local.store.query(sql, device):
            loaded = decode(state, _State) if state else _State()
            return cls(local, device, peers.get(local, fingerprint), key, loaded)
        return None

    def save(self) -> None:
        self.local.store.query(
            # A needless write would wake every other reader of the store.
            "UPDATE streams SET state = ?1, due = CASE WHEN removed IS NULL THEN ?2 END "
            "WHERE device = ?3 AND (state IS NOT ?1 OR due IS NOT ?2)",
            *(encode(self.state), self._due(), self.device),
        )

    def session(self, session_id: bytes | None) -> Session | None:
        sql = "SELECT state FROM sessions WHERE device = ? AND id = ?"
        state = self.local.store.value(sql, self.device, session_id)
        return decode(state, Session) if state else None

    def keep(self, session: Session, *, new: bool) -> None:
        self.local.store.query(
            "INSERT INTO sessions (device, id, used, state) VALUES (?, ?, ?, ?) "
            "ON CONFLICT DO UPDATE SET used = excluded.used, state = excluded.state",
            *(self.device, session.id, self.local.clock(), encode(session)),
        )
        if new:
            self.local.store.query(
                "DELETE FROM sessions WHERE rowid IN (SELECT rowid FROM sessions "
                "WHERE device = ? AND id IS NOT ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
                *(self.device, self.state.session, _MAX_SESSIONS),
            )

    def heard_on(self, session: Session, *, new: bool) -> None:
        """Choose the session to send on, so that both ends come to the same one."""
        if session.id == self.state.session:
            return
        sql = "SELECT retired FROM sessions WHERE device = ? AND id = ?"
        if self.local.store.value(sql, self.device, session.id):
            return
        active = self.session(self.state.session)
        # A new handshake replaces an answered session. Between rivals the lower id wins.
        if active is None or (new and active.handshake is None) or session.id < active.id:
            self.state.session = session.id

    def retire(self, session_id: bytes) -> None:
        sql = "UPDATE sessions SET retired = 1 WHERE device = ? AND id = ?"
        self.local.store.query(sql, self.device, session_id)
        if self.state.session == session_id:
            self.state.session = None

    def note_broken(self, session_id: bytes) -> None:
        """The device signed an envelope in this session that we cannot open."""
        state = self.state
        if session_id in state.broken:
            return
        state.broken = [*state.broken, session_id][-MAX_BROKEN_SESSIONS:]
        if session_id not in state.repaired:
            self.retire(session_id)
            state.session = None
            if self.peer.trusted:
                text = f"A message from {self.peer.name} could not be decrypted. A new session"
                text += " is being opened, and the message will be sent again."
                history.notice(self.local, "session_repaired", self.peer.name, text)

    def note_sequence(self, packet: Packet) -> None:
        state = self.state
        # After a restore our own counter is behind what the other end has seen.
        state.next_sequence = max(state.next_sequence, min(packet.highest + 1, MAX_COUNT // 2))
        reach = max(packet.sequence, packet.floor - 1)
        gaps = [*state.gaps, (state.highest + 1, reach)]
        state.ask_for_gaps |= packet.sequence > state.highest + 1
        state.highest = max(state.highest, reach)
        arrived = packet.sequence
        pieces = [
            piece
            for low, high in gaps
            for piece in ((low, min(high, arrived - 1)), (max(low, arrived + 1), high))
            if piece[0] <= piece[1]
        ]
        lost = sum(max(0, min(high + 1, packet.floor) - low) for low, high in pieces)
        open_gaps = [(max(low, packet.floor), high) for low, high in pieces if high >= packet.floor]
        state.gaps = open_gaps[:MAX_GAPS]
        state.ask_for_gaps &= bool(state.gaps)
        if lost and self.peer.trusted:
            text = f"Up to {count_text(lost, 'message')} from {self.peer.name} did not reach this"
            text += " store and can no longer be sent again."
            history.notice(self.local, "messages_missing", self.peer.name, text)

    def next_packet(self, content: bytes | None, sequence: int) -> Packet:
        """A packet with everything that the device is owed, which is then owed no more."""
        store, state = self.local.store, self.state
        sql = "SELECT id, answer FROM answers_due WHERE device = ? LIMIT ?"
        answers = store.query(sql, self.device, MAX_RECEIPTS)
        for id_, _ in answers:
            store.query("DELETE FROM answers_due WHERE device = ? AND id = ?", self.device, id_)
        oldest = store.value("SELECT MIN(sequence) FROM copies WHERE device = ?", self.device)
        packet = Packet(
            content=content,
            sequence=sequence,
            floor=oldest or state.next_sequence,
            highest=state.highest,
            receipts=[id_ for id_, answer in answers if answer == "receipt"],
            refusals=[id_ for id_, answer in answers if answer == "refusal"],
            missing=state.gaps if state.ask_for_gaps else [],
            broken=state.broken,
        )
        if state.broken:
            state.repairs = self._recent_repairs() + 1
            state.repaired_at = self.local.clock()
            state.repaired = list(dict.fromkeys(state.repaired + state.broken))
            state.repaired = state.repaired[-MAX_BROKEN_SESSIONS:]
        state.broken, state.ask_for_gaps, state.tell_floor = [], False, False
        return packet

    def _recent_repairs(self) -> int:
        calm = abs(self.local.clock() - self.state.repaired_at) > _CALM_SECONDS
        return 0 if calm else self.state.repairs

    def _due(self) -> float | None:
        state = self.state
        sql = "SELECT 1 FROM answers_due WHERE device = ? LIMIT 1"
        if state.ask_for_gaps or state.tell_floor or self.local.store.value(sql, self.device):
            return 0
        if not state.broken:
            return None
        delay = _REPAIR_DELAYS[min(self._recent_repairs(), len(_REPAIR_DELAYS) - 1)]
        if set(state.broken) <= set(state.repaired):
            delay = max(delay, _REPEATED_REQUEST_DELAY)
        return min(state.repaired_at, self.local.clock()) + delay if delay else 0


def owe(local: Local, device: bytes | None, content_id: bytes, answer: str) -> None:
    """Owe the device a receipt or a refusal, unless it is gone."""
    sql = "UPDATE streams SET due = 0 WHERE device = ? AND removed IS NULL RETURNING 1"
    if local.store.value(sql, device):
        sql = "INSERT OR REPLACE INTO answers_due VALUES (?, ?, ?)"
        local.store.query(sql, device, content_id, answer)
