"""Store the relay's bans as it last listed them, since a restored relay may have lost some."""

from ecmsg.client.store.database import Tables
from ecmsg.protocol.calls import Ban


class Bans(Tables):
    def all(self) -> set[Ban]:
        return {Ban(*row) for row in self._db.query("SELECT fingerprint, proof FROM bans")}

    def replace(self, listed: set[Ban]) -> bool:
        """Keep these, and say whether that is a change."""
        kept = self.all()
        dropped = ((ban.fingerprint,) for ban in kept - listed)
        self._db.each("DELETE FROM bans WHERE fingerprint = ?", dropped)
        added = ((ban.fingerprint, ban.proof) for ban in listed - kept)
        self._db.each("INSERT OR REPLACE INTO bans VALUES (?, ?)", added)
        return listed != kept
