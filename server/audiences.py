"""Tokens' audiences in groups. The relay checks each link, so that no bad one can break a chain."""

from ecmsg.errors import Refused
from ecmsg.protocol import calls
from ecmsg.protocol.audience import Chain
from ecmsg.protocol.encoding import ID_SIZE, decode, encode
from ecmsg.protocol.identity import Profile
from ecmsg.protocol.roster import Role
from ecmsg.server.database import Reader, Transaction
from ecmsg.server.relay import Caller, Relay

# Of all the audiences of one account's tokens. Anybody can make up long ones, for admins to read.
_MAX_OWNERS_SIZE = 8 * 2**20
# The seats of one account: by its name, and only with its present key.
_SEATS_OF = (
    "audience_seats s JOIN accounts a ON a.name = s.name AND a.fingerprint = s.fingerprint "
    "JOIN audiences c ON c.id = s.audience WHERE s.name = ?"
)


def first_chains(token: Profile, call: calls.CreateToken) -> list[Chain]:
    """Check that a new token has somebody to write to, and a first link for each of its groups."""
    groups = token.claimed_grant().groups if token.token_owner() else []
    if not len(set(groups)) == len(groups) == len(call.links) or not (groups or call.recipients):
        raise Refused("the token's audiences do not fit its grant", code="forbidden")
    pairs = zip(groups, call.links, strict=True)
    return [Chain.verify(token, group, [link]) for group, link in pairs]


def put(tx: Transaction, chain: Chain) -> None:
    """Store the chain, and who may read it: its members, and whoever was an admin in it."""
    head = chain.head
    id_, members = head.token + head.group, head.roster.members.values()
    tx.query("DELETE FROM audiences WHERE id = ?", id_)
    tx.query("DELETE FROM audience_seats WHERE audience = ?", id_)
    row = id_, head.token, head.roster.digest, encode(chain.encoded)
    tx.insert("audiences (id, token, members, links)", [row])
    sql = "SELECT SUM(length(links)) FROM audiences JOIN tokens ON device = token WHERE owner = ?"
    if head.seats and tx.query(sql, chain.owner.name)[0][0] > _MAX_OWNERS_SIZE:
        cause = f"{chain.owner.name}'s tokens have too much stored for their groups"
        raise Refused(cause, hint="they can revoke some", code="too_many_tokens")
    seated = {(seat.name, seat.fingerprint) for seat in members}
    admins = {
        (seat.name, seat.fingerprint)
        for link in (chain.links if seated else ())
        for seat in link.roster.members.values()
        if seat.role == Role.ADMIN
    }
    rows = [(id_, *card, int(card in seated), int(card in admins)) for card in seated | admins]
    tx.insert("audience_seats (audience, name, fingerprint, seated, admin)", rows)


def delete(tx: Transaction, token: bytes) -> None:
    for (id_,) in tx.query("DELETE FROM audiences WHERE token = ? RETURNING id", token):
        tx.query("DELETE FROM audience_seats WHERE audience = ?", id_)


def lasts(reader: Reader, token: bytes, group: bytes) -> bool:
    """Say whether the token still writes to the group. A chain that has ended seats nobody."""
    return bool(
        reader.query("SELECT 1 FROM audience_seats WHERE audience = ? LIMIT 1", token + group)
    )


def seated(reader: Reader, token: bytes) -> set[tuple[str, bytes]]:
    """Return the name and the fingerprint of everybody in the token's groups."""
    sql = "SELECT name, fingerprint FROM audiences JOIN audience_seats ON audience = id "
    return set(reader.query(f"{sql} WHERE token = ? AND seated = 1", token))


def heads(
    reader: Reader, name: str, after: bytes = b"", *, admin: bool
) -> list[calls.AudienceHead]:
    sql = f"SELECT c.id, members FROM {_SEATS_OF} AND admin >= ? AND c.id > ? ORDER BY c.id LIMIT ?"
    rows = reader.query(sql, name, int(admin), after, calls.MAX_BATCH)
    return [calls.AudienceHead(id_[:ID_SIZE], id_[ID_SIZE:], members) for id_, members in rows]


def listed(relay: Relay, caller: Caller, call: calls.ListAudiences) -> calls.AudienceHeads:
    after = call.after.token + call.after.group if call.after else b""
    return calls.AudienceHeads(heads(relay.database, caller.name, after, admin=False))


def read(relay: Relay, caller: Caller, call: calls.ReadAudience) -> calls.Audience:
    return _read(relay.database, caller, call.token + call.group)


def _read(reader: Reader, caller: Caller, id_: bytes) -> calls.Audience:
    is_own = caller.token and id_.startswith(caller.device)
    if is_own or reader.query(f"SELECT 1 FROM {_SEATS_OF} AND c.id = ?", caller.name, id_):
        sql = "SELECT profile, links FROM audiences JOIN tokens ON device = token WHERE id = ?"
        for profile, links in reader.query(sql, id_):
            return calls.Audience(profile, decode(links, list[bytes]))
    return calls.Audience()


def extend(relay: Relay, caller: Caller, call: calls.ExtendAudience) -> calls.Extended:
    def work(tx: Transaction) -> bool:
        id_ = call.token + call.group
        if not (token := _read(tx, caller, id_).token):
            return False
        profile = Profile.stored(token)
        tx.lock(profile.card.name.encode())  # As making and revoking the token do.
        if not (links := _read(tx, caller, id_).links):
            return False
        chain = Chain(profile.claimed_grant().owner, links)
        if chain.head.number != call.after:
            return links[-1] == call.link
        chain = chain.extended(call.link)
        if chain.head.device != caller.device:
            raise Refused("the link is not signed by this device", code="forbidden")
        put(tx, chain)
        return True

    return calls.Extended(relay.database.write(work))
