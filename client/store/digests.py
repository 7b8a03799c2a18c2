"""Keep the digest of what we share with each card, so that a packet need not work it out."""

from ecmsg.client.store.database import Tables


class Digests(Tables):
    def get(self, ends: bytes) -> bytes | None:
        digest: bytes | None = self._db.value("SELECT digest FROM digests WHERE ends = ?", ends)
        return digest

    def put(self, ends: bytes, digest: bytes) -> None:
        self._db.query("INSERT INTO digests VALUES (?, ?)", ends, digest)

    def clear(self) -> None:
        """Call this whenever a roster or a conversation's fact changes."""
        self._db.query("DELETE FROM digests")
