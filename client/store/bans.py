"""Store the relay's bans as it last listed them, since a restored relay may have lost some."""

from collections.abc import Iterable

from ecmsg.client.store.database import Tables
from ecmsg.protocol.calls import Ban


class Bans(Tables):
    def all(self) -> set[Ban]:
        return {Ban(*row) for row in self._db.query("SELECT fingerprint, proof FROM bans")}

    def change(self, added: Iterable[Ban], dropped: Iterable[Ban]) -> None:
        for sql, bans in (
            ("DELETE FROM bans WHERE fingerprint = ? AND proof = ?", dropped),
            ("INSERT OR REPLACE INTO bans VALUES (?, ?)", added),
        ):
            self._db.each(sql, ((ban.fingerprint, ban.proof) for ban in bans))
