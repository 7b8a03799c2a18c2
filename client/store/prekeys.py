"""Store this device's prekeys, and the sessions that each last-resort one has opened."""

from collections.abc import Iterable
from typing import NamedTuple

from ecmsg.client.store.database import AMONG_IDS, Tables, batch, stored
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.handshake import OwnPrekey


class InStock(NamedTuple):
    id: bytes
    last_resort: bool
    created: float
    # Only a last-resort one outlasts its use.
    used: bool


class Prekeys(Tables):
    def in_stock(self) -> list[InStock]:
        """Return the prekeys that have not been withdrawn."""
        used = "EXISTS (SELECT 1 FROM handshakes WHERE prekey = id)"
        sql = f"SELECT id, last_resort, created, {used} FROM prekeys WHERE withdrawn IS NULL"
        return [InStock(*row) for row in self._db.query(sql)]

    def add(self, prekeys: Iterable[OwnPrekey]) -> None:
        rows = ((prekey.id, prekey.last_resort, self._now, encode(prekey)) for prekey in prekeys)
        self._db.each("INSERT INTO prekeys VALUES (?, ?, ?, NULL, ?, NULL)", rows)

    def withdraw(self, ids: Iterable[bytes]) -> None:
        """Withdraw these prekeys. They stay a while, since a handshake may be on its way."""
        sql = f"UPDATE prekeys SET withdrawn = ? WHERE id {AMONG_IDS}"
        self._db.query(sql, self._now, batch(ids))

    def leaving(self) -> set[bytes]:
        """Return the withdrawn last-resort prekeys that the relay may still hand out."""
        sql = "SELECT id FROM prekeys WHERE last_resort AND withdrawn IS NOT NULL"
        return set(self._db.column(f"{sql} AND unstocked IS NULL"))

    def note_unstocked(self, ids: Iterable[bytes]) -> None:
        sql = f"UPDATE prekeys SET unstocked = ? WHERE id {AMONG_IDS}"
        self._db.query(sql, self._now, batch(ids))

    def unstocked_by(self, time: float) -> list[bytes]:
        """Return the last-resort prekeys that the relay has not had since this time."""
        return self._db.column("SELECT id FROM prekeys WHERE unstocked <= ?", time)

    def unspent(self, prekey: bytes, session: bytes) -> OwnPrekey | None:
        spent = self._db.value("SELECT 1 FROM handshakes WHERE session = ?", session)
        secret = self._db.value("SELECT secret FROM prekeys WHERE id = ?", prekey)
        return None if spent or secret is None else stored(secret, OwnPrekey)

    def spend(self, prekey: OwnPrekey, session: bytes) -> None:
        if prekey.last_resort:
            self._db.query("INSERT INTO handshakes VALUES (?, ?)", session, prekey.id)
        else:
            self.delete(prekey.id)

    def delete(self, prekey: bytes) -> None:
        self._db.query("DELETE FROM prekeys WHERE id = ?", prekey)

    def forget(self, before: float) -> None:
        self._db.query("DELETE FROM prekeys WHERE withdrawn < ?", before)

    def clear(self) -> None:
        self._db.query("DELETE FROM prekeys")
