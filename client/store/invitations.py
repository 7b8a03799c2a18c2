"""Store the account's invitations, as facts, and the joins that wait for the relay's word."""

from msgspec.structs import replace

from ecmsg.client.store.database import Database, Tables
from ecmsg.client.store.facts import Facts
from ecmsg.protocol.facts import INVITATION, JOINER, REUSED, REVOKED, of_invitation
from ecmsg.protocol.invitation import IssuedInvitation, Join

# From one card. Anybody can send a join, and each costs a place in a call to the relay.
_MAX_JOINS = 4


class Invitations(Tables):
    def __init__(self, db: Database, now: float, facts: Facts) -> None:
        super().__init__(db, now)
        self._facts = facts

    def find(self, id_: bytes) -> IssuedInvitation | None:
        """Put an invitation together from its facts."""
        facts, subject = self._facts, id_.hex()
        made = facts.value(INVITATION, subject)
        return made and replace(
            made,
            joiner=facts.value(JOINER, subject),
            revoked=bool(facts.get(REVOKED, subject)),
            reused=bool(facts.get(REUSED, subject)),
        )

    def all(self) -> list[IssuedInvitation]:
        found = (self.find(bytes.fromhex(id_)) for id_ in self._facts.subjects(INVITATION))
        return sorted(filter(None, found), key=lambda invitation: invitation.expires)

    def put(self, invitation: IssuedInvitation) -> None:
        for fact in of_invitation(invitation):
            self._facts.put(fact)

    def delete(self, id_: bytes) -> None:
        for setting in (INVITATION, JOINER, REVOKED, REUSED):
            self._facts.delete(setting, id_.hex())

    def forget(self, before: float) -> None:
        for invitation in self.all():
            if invitation.expires < before:
                self.delete(invitation.id)

    def add_join(self, joiner: bytes, join: Join) -> None:
        if self._db.value("SELECT COUNT(*) FROM joins WHERE peer = ?", joiner) < _MAX_JOINS:
            sql = "INSERT OR REPLACE INTO joins VALUES (?, ?, ?)"
            self._db.query(sql, joiner, join.id, join.proof)

    def joins(self, limit: int) -> list[tuple[bytes, Join]]:
        """List the oldest joins, each with its sender's fingerprint."""
        rows = self._db.query("SELECT peer, id, proof FROM joins ORDER BY rowid LIMIT ?", limit)
        return [(joiner, Join(id_, proof)) for joiner, id_, proof in rows]

    def take_join(self, joiner: bytes, join: Join) -> bool:
        """Delete the join. Return False if another process has taken it."""
        sql = "DELETE FROM joins WHERE peer = ? AND id = ? RETURNING 1"
        return bool(self._db.value(sql, joiner, join.id))
