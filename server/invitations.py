"""Invitations: single-use, expiring, and known only by the hash of their ticket.

One of the operator's is deleted when it expires. One of an account's is kept for a while after
that, since the inviter's devices ask who used it, and a latecomer must be told why it fails.
"""

import hmac
import secrets
from dataclasses import dataclass
from functools import partial

from ecmsg.errors import InvalidInput, Refused
from ecmsg.protocol import calls
from ecmsg.protocol.address import INVITE_SIZE
from ecmsg.protocol.calls import RelayRole
from ecmsg.protocol.invitation import ID_SIZE, hash_of
from ecmsg.protocol.symmetric import digest
from ecmsg.server import roles
from ecmsg.server.database import Database, Reader, Transaction, marks
from ecmsg.server.relay import Caller, Relay

# Stands in `admitted_by`. It is no valid name.
OPERATOR = "(operator)"
_UNUSED = "used_by IS NULL AND revoked = 0 AND expires > ?"
_COLUMNS = "id, name, expires, role, inviter"
_USER_NAME = "(SELECT a.name FROM accounts a WHERE a.fingerprint = used_by)"


@dataclass(frozen=True, slots=True)
class Invitation:
    id: str
    name: str | None
    expires: float
    # For an account that it makes.
    role: str = RelayRole.MEMBER.value
    # None for the operator, and empty for an account that has been removed.
    inviter: str | None = None


# The operator's


def address_ticket(private_pem: bytes) -> bytes:
    """Derive the printed address's ticket, so that every node and every backup has the same.

    The pin could not serve: whoever reaches the port sees it, and every code and token holds it.
    """
    return digest("address ticket", private_pem)[:INVITE_SIZE]


def create(
    database: Database, name: str | None, expires: float, role: RelayRole = RelayRole.MEMBER
) -> tuple[Invitation, bytes]:
    """Make an invitation. Return it and its ticket, which cannot be had again."""
    ticket = secrets.token_bytes(INVITE_SIZE)
    invitation = Invitation(secrets.token_hex(ID_SIZE), name, expires, role.value)
    row = (invitation.id, hash_of(ticket), name, expires, role.value)
    database.write(lambda tx: tx.insert("invitations (id, hash, name, expires, role)", [row]))
    return invitation, ticket


def unused(database: Database, now: float) -> list[Invitation]:
    sql = f"SELECT {_COLUMNS} FROM invitations WHERE {_UNUSED} ORDER BY expires"
    return [Invitation(*row) for row in database.query(sql, now)]


def revoke(database: Database, invitation_id: str) -> None:
    sql = "UPDATE invitations SET revoked = 1 "
    sql += "WHERE id = ? AND used_by IS NULL AND revoked = 0 RETURNING id"
    cleaned = invitation_id.strip().lower()
    if cleaned.isalnum():
        if database.write(lambda tx: tx.query(sql, cleaned)):
            return
        for (user,) in database.query(
            f"SELECT {_USER_NAME} FROM invitations WHERE id = ?", cleaned
        ):
            if user:
                raise InvalidInput(
                    f"{user} has used that invitation already",
                    hint=f"to end that account, run: ecmsg relay remove {user}",
                    code="invitation_used",
                )
    raise InvalidInput(
        f"there is no unused invitation {invitation_id!r}",
        hint="list them with: ecmsg relay invites",
    )


def revoke_the_operators(tx: Transaction, now: float) -> int:
    """End the operator's unused invitations, and return how many there were."""
    sql = f"UPDATE invitations SET revoked = 1 WHERE inviter IS NULL AND {_UNUSED} RETURNING id"
    return len(tx.query(sql, now))


def revoke_all_of(tx: Transaction, inviter: str) -> None:
    tx.query("UPDATE invitations SET revoked = 1 WHERE inviter = ? AND used_by IS NULL", inviter)


def disown(tx: Transaction, inviter: str) -> None:
    """End a removed account's invitations, and hide them from whoever takes its name next."""
    revoke_all_of(tx, inviter)
    tx.query("UPDATE invitations SET inviter = '' WHERE inviter = ?", inviter)


def expire(tx: Transaction, relay: Relay) -> None:
    now = relay.clock()
    sql = "DELETE FROM invitations WHERE expires < ? AND (inviter IS NULL OR expires < ?)"
    tx.query(sql, now, now - 2 * relay.limits.retention)


# An account's


def invite(relay: Relay, caller: Caller, call: calls.Invite) -> calls.Invited:
    now, role = relay.clock(), RelayRole.GUEST if call.guest else RelayRole.MEMBER
    wanted = {hashed[:ID_SIZE].hex(): (hashed, name) for hashed, name in call.tickets}
    names = [name for _, name in wanted.values()]

    def work(tx: Transaction) -> calls.Invited:
        tx.lock(caller.name.encode())
        roles.refuse_guest(tx, caller.name, "invite")
        sql = f"SELECT name FROM accounts WHERE name IN ({marks(names)})"
        registered = [name for (name,) in tx.query(sql, *names)]
        if any(name not in registered for name in names):
            _check_admitting(relay, tx, caller.name)
        sql = f"SELECT id FROM invitations WHERE id IN ({marks(list(wanted))})"
        new = wanted.keys() - {id_ for (id_,) in tx.query(sql, *wanted)}
        _make_room(relay, tx, caller.name, len(new))
        rows = [(id_, *wanted[id_], now + call.seconds, role.value, caller.name) for id_ in new]
        tx.insert("invitations (id, hash, name, expires, role, inviter)", rows)
        return calls.Invited(registered)

    return relay.database.write(work)


def _check_admitting(relay: Relay, reader: Reader, inviter: str) -> None:
    if relay.registration == "closed":
        raise Refused("it takes no new accounts", code="registration_closed")
    if relay.registration == "invite" and roles.role_of(reader, inviter) != RelayRole.INVITER:
        raise Refused(f"{inviter} is no inviter, and cannot admit new people", code="not_inviter")


def _make_room(relay: Relay, tx: Transaction, inviter: str, count: int) -> None:
    """Refuse more than the limit of unused invitations, and drop the oldest that have ended."""
    sql = f"SELECT id, {_UNUSED} FROM invitations WHERE inviter = ? ORDER BY expires DESC"
    rows, most = tx.query(sql, relay.clock(), inviter), relay.limits.invitations
    ended = [id_ for id_, is_unused in rows if not is_unused]
    if len(rows) - len(ended) + count > most:
        text = f"an account may have at most {most} unused invitations"
        raise Refused(text, code="too_many_invitations")
    if oldest := ended[max(most, calls.MAX_BATCH) :]:
        tx.query(f"DELETE FROM invitations WHERE id IN ({marks(oldest)})", *oldest)


def look_up(relay: Relay, caller: Caller, call: calls.LookUpInvitations) -> calls.InvitationStates:
    ids = [id_.hex() for id_ in call.ids]
    sql = f"SELECT id, {_UNUSED}, used_by, {_USER_NAME} FROM invitations "
    sql += f"WHERE inviter = ? AND id IN ({marks(ids)})"
    rows = relay.database.query(sql, relay.clock(), caller.name, *ids) if ids else []
    found = {id_: calls.InvitationState(bool(usable), *user) for id_, usable, *user in rows}
    return calls.InvitationStates([found.get(id_) for id_ in ids])


def end_own(relay: Relay, caller: Caller, call: calls.EndInvitations) -> calls.InvitationStates:
    def work(tx: Transaction) -> None:
        for id_, used_by in call.endings:
            sql = "UPDATE invitations SET revoked = 1, used_by = COALESCE(used_by, ?) "
            tx.query(f"{sql} WHERE inviter = ? AND id = ?", used_by, caller.name, id_.hex())

    relay.database.write(work)
    return look_up(relay, caller, calls.LookUpInvitations([id_ for id_, _ in call.endings]))


def usable_ids(reader: Reader, inviter: str, now: float) -> list[bytes]:
    sql = f"SELECT id FROM invitations WHERE inviter = ? AND {_UNUSED}"
    return [bytes.fromhex(id_) for (id_,) in reader.query(sql, inviter, now)]


def reused(reader: Reader, inviter: str) -> list[bytes]:
    """Return the ids of the account's invitations that a second party has tried."""
    sql = "SELECT id FROM invitations WHERE inviter = ? AND reused = 1 "
    sql += "ORDER BY expires DESC LIMIT ?"
    return [bytes.fromhex(id_) for (id_,) in reader.query(sql, inviter, calls.MAX_BATCH)]


# Using one


def check(relay: Relay, peer: str, call: calls.CheckInvitation) -> calls.CurrentProfile:
    if not relay.invitation_rate.allows(peer):
        raise Refused("too many invitations were tried from this address", code="rate_limited")
    note_attempt(relay.database, call.ticket, call.fingerprint)
    inviter = _usable(relay, relay.database, call.ticket, call.fingerprint).inviter
    rows = relay.database.query("SELECT profile FROM accounts WHERE name = ?", inviter)
    if not rows:
        raise _revoked()
    return calls.CurrentProfile(rows[0][0])


def redeem(relay: Relay, caller: Caller, call: calls.Redeem) -> calls.Done:
    """Use an invitation for an account that exists. Its role stays as it is."""
    rows = relay.database.query("SELECT fingerprint FROM accounts WHERE name = ?", caller.name)
    for (fingerprint,) in rows:
        note_attempt(relay.database, call.ticket, fingerprint)
        relay.database.write(partial(_use, relay, call.ticket, caller.name, fingerprint))
    return calls.Done()


def admit(
    relay: Relay, tx: Transaction, ticket: bytes | None, name: str, fingerprint: bytes
) -> tuple[str, str | None]:
    """Let a new account in, or refuse it. Return its role, and who admitted it."""
    if relay.registration == "closed":
        raise Refused("it takes no new accounts", code="registration_closed")
    if ticket is None:
        if relay.registration == "invite":
            raise Refused("it takes new accounts by invitation only", code="invitation_needed")
        if relay.registration == "address":
            text = "it takes new accounts only by its whole address, or by invitation"
            raise Refused(text, code="address_needed")
        return RelayRole.MEMBER.value, None
    if relay.address_ticket and hmac.compare_digest(ticket, relay.address_ticket):
        return RelayRole.MEMBER.value, None
    if tx.query(
        "SELECT 1 FROM invitations WHERE hash = ? AND inviter IS NOT NULL", hash_of(ticket)
    ):
        invitation = _use(relay, ticket, name, fingerprint, tx)
        # The inviter's role, or the relay's mode, may have changed since it was made.
        _check_admitting(relay, tx, invitation.inviter or "")
        return invitation.role, invitation.inviter
    sql = f"UPDATE invitations SET used_by = ? WHERE hash = ? AND {_UNUSED} "
    sql += "AND (name IS NULL OR name = ?) RETURNING role"
    if rows := tx.query(sql, fingerprint, hash_of(ticket), relay.clock(), name):
        return rows[0][0], OPERATOR
    if relay.registration == "open":
        return RelayRole.MEMBER.value, None
    sql = f"SELECT name FROM invitations WHERE hash = ? AND {_UNUSED}"
    if rows := tx.query(sql, hash_of(ticket), relay.clock()):
        raise Refused(f"the invitation is for the name {rows[0][0]}", code="bad_invitation")
    raise Refused("the invitation was used, revoked or has expired", code="bad_invitation")


def note_attempt(database: Database, ticket: bytes, fingerprint: bytes | None) -> None:
    """If somebody else has used this ticket, have its inviter told at their next login."""
    where = "WHERE hash = ? AND reused = 0 AND used_by <> ?"
    values = hash_of(ticket), fingerprint or b""
    if database.query(f"SELECT 1 FROM invitations {where}", *values):
        database.write(lambda tx: tx.query(f"UPDATE invitations SET reused = 1 {where}", *values))


def _use(relay: Relay, ticket: bytes, name: str, fingerprint: bytes, tx: Transaction) -> Invitation:
    tx.lock(hash_of(ticket))
    invitation = _usable(relay, tx, ticket, fingerprint)
    if invitation.name not in (None, name):
        text = f"the invitation is for the name {invitation.name}"
        raise Refused(text, code="invitation_for_another")
    # Asked again, since a revocation takes no lock, and must know whether it came too late.
    sql = "UPDATE invitations SET used_by = ? WHERE id = ? AND (revoked = 0 OR used_by = ?) "
    if not tx.query(f"{sql} RETURNING id", fingerprint, invitation.id, fingerprint):
        raise _revoked()
    return invitation


def _usable(relay: Relay, reader: Reader, ticket: bytes, fingerprint: bytes | None) -> Invitation:
    """Return an account's invitation. Whoever has used it may do so again, even past its expiry."""
    sql = f"SELECT revoked, used_by, {_COLUMNS} FROM invitations "
    rows = reader.query(f"{sql} WHERE hash = ? AND inviter IS NOT NULL", hash_of(ticket))
    if not rows:
        raise Refused("it does not know this invitation", code="invitation_unknown")
    (revoked, used_by), invitation = rows[0][:2], Invitation(*rows[0][2:])
    if used_by not in (None, fingerprint):
        raise Refused("the invitation has been used already", code="invitation_used")
    if used_by is None and revoked:
        raise _revoked()
    if used_by is None and invitation.expires <= relay.clock():
        raise Refused("the invitation has expired", code="invitation_expired")
    return invitation


def _revoked() -> Refused:
    return Refused("the invitation was revoked", code="invitation_revoked")
