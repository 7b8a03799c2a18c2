"""Invitations: single-use, expiring, and stored only as hashes."""

import hashlib
import secrets
from dataclasses import dataclass

from ecmsg.errors import InvalidInput, Refused
from ecmsg.protocol.address import INVITE_SIZE
from ecmsg.server.database import Database, Transaction


@dataclass(frozen=True, slots=True)
class Invitation:
    id: str
    name: str | None
    expires: float


def create(database: Database, name: str | None, expires: float) -> tuple[Invitation, bytes]:
    """The invitation and its secret, which cannot be had again."""
    secret = secrets.token_bytes(INVITE_SIZE)
    invitation = Invitation(secrets.token_hex(6), name, expires)
    row = (invitation.id, hashlib.sha256(secret).digest(), name, expires)
    database.write(lambda tx: tx.insert("invitations (id, hash, name, expires)", [row]))
    return invitation, secret


def unused(database: Database, now: float) -> list[Invitation]:
    sql = "SELECT id, name, expires FROM invitations WHERE expires > ? ORDER BY expires"
    return [Invitation(*row) for row in database.query(sql, now)]


def revoke(database: Database, invitation_id: str) -> None:
    sql = "DELETE FROM invitations WHERE id = ? RETURNING id"
    cleaned = invitation_id.strip().lower()
    if not cleaned.isalnum() or not database.write(lambda tx: tx.query(sql, cleaned)):
        raise InvalidInput(
            f"there is no unused invitation {invitation_id!r}",
            hint="list them with: ecmsg relay invites",
        )


def redeem(tx: Transaction, secret: bytes | None, name: str, now: float) -> None:
    if secret is None:
        raise Refused("it takes new accounts by invitation only", code="invitation_needed")
    rows = tx.query(
        "DELETE FROM invitations WHERE hash = ? AND expires > ? RETURNING name",
        *(hashlib.sha256(secret).digest(), now),
    )
    if not rows:
        raise Refused("the invitation was used, revoked or has expired", code="bad_invitation")
    if rows[0][0] not in (None, name):
        raise Refused(f"the invitation is for the name {rows[0][0]}", code="bad_invitation")
