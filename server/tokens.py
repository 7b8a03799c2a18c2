"""Tokens: senders that write to a few recipients, at their owner's cost, and get no mail.

A token has a row in `devices` while it lasts, so every check of a login covers it. It has none in
`accounts`. Its own row stays for a while after its end, to say why it no longer works.
"""

import logging

from ecmsg.errors import Malformed, Refused
from ecmsg.protocol import calls
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.envelope import Envelope
from ecmsg.protocol.identity import Profile
from ecmsg.protocol.tokens import Recipient
from ecmsg.server import audiences, blobs, roles
from ecmsg.server.database import Reader, Row, Transaction, marks
from ecmsg.server.relay import Caller, Relay, TokenScope

log = logging.getLogger("ecmsg.relay")

_COLUMNS = "name, device, recipients, created, expires, used, revoked, profile"
_LASTS = "revoked = 0 AND (expires IS NULL OR expires > ?)"
_NO_MAIL_WAITS = "NOT EXISTS (SELECT 1 FROM waiting WHERE sender = tokens.name AND envelopes > 0)"


def _check_allowed(relay: Relay, reader: Reader, owner: str) -> None:
    if not relay.limits.tokens:
        raise Refused("its operator has switched tokens off", code="tokens_off")
    roles.refuse_guest(reader, owner, "have tokens")


def _state(reader: Reader, row: Row, now: float) -> calls.TokenState:
    name, device, recipients, created, expires, used, revoked, profile = row
    names = [recipient.name for recipient in decode(recipients, list[Recipient])]
    until, last = (None if moment is None else int(moment) for moment in (expires, used))
    lasts = expires is None or expires > now
    state = "revoked" if revoked else "active" if lasts else "expired"
    granted = Profile.stored(profile).claimed_grant().groups
    groups = [group for group in granted if revoked or audiences.lasts(reader, device, group)]
    return calls.TokenState(name, device, names, state, int(created), until, last, groups)


def has_name(reader: Reader, name: str) -> bool:
    return bool(reader.query("SELECT 1 FROM tokens WHERE name = ?", name))


def usable(reader: Reader, owner: str, now: float) -> list[tuple[str, bytes]]:
    """List the name and the device of each of the owner's tokens that lasts."""
    return reader.query(f"SELECT name, device FROM tokens WHERE owner = ? AND {_LASTS}", owner, now)


def writing_to(reader: Reader, fingerprint: bytes, now: float) -> list[str]:
    """Name the tokens that last, and have this card among their recipients."""
    rows = reader.query(f"SELECT name, recipients FROM tokens WHERE {_LASTS} ORDER BY name", now)
    return [
        name
        for name, recipients in rows
        if any(each.fingerprint == fingerprint for each in decode(recipients, list[Recipient]))
    ]


# The owner's calls


def create(relay: Relay, caller: Caller, call: calls.CreateToken) -> calls.TokenState:
    profile, now = Profile.verify(call.profile), relay.clock()
    name, owner, device = profile.card.name, profile.token_owner(), profile.first
    expires = None if call.lifetime is None else now + call.lifetime
    chains = audiences.first_chains(profile, call)

    def work(tx: Transaction) -> calls.TokenState:
        tx.lock(caller.name.encode(), name.encode())
        _check_allowed(relay, tx, caller.name)
        sql = "SELECT 1 FROM accounts WHERE name = ? AND fingerprint = ?"
        if owner is None or not tx.query(sql, caller.name, owner.fingerprint):
            raise Refused("the token is not signed by this account", code="forbidden")
        if not tx.query("SELECT 1 FROM tokens WHERE name = ? AND device = ?", name, device):
            # So that `discard` also reaches the files from before it was made again.
            earlier = "SELECT device FROM tokens WHERE name = ?"
            sql = f"UPDATE blobs SET writer = ? WHERE owner = ? AND writer IN ({earlier})"
            tx.query(sql, device, caller.name, name)
            _free_name(tx, name, caller.name, now)
            _make_room(relay, tx, caller.name)
            columns = "name, owner, fingerprint, device, profile, recipients, created, expires"
            keys = profile.card.fingerprint, device, profile.encoded
            row = name, caller.name, *keys, encode(call.recipients), now, expires
            tx.insert(f"tokens ({columns})", [row])
            tx.insert("devices (id, name)", [(device, name)])
            for chain in chains:
                audiences.put(tx, chain)
        return _state(tx, tx.query(f"SELECT {_COLUMNS} FROM tokens WHERE name = ?", name)[0], now)

    state = relay.database.write(work)
    log.info("%s has made the token %s", caller.name, name)
    return state


def _free_name(tx: Transaction, name: str, owner: str, now: float) -> None:
    """Refuse a name that is in use, and drop the owner's ended token of that name."""
    sql = "SELECT 1 FROM accounts WHERE name = ? UNION ALL "
    sql += "SELECT 1 FROM tokens WHERE name = ? AND owner NOT IN (?, '')"
    if tx.query(sql, name, name, owner):
        raise Refused(f"the name {name} is taken", code="name_taken")
    if tx.query(f"SELECT 1 FROM tokens WHERE name = ? AND {_LASTS}", name, now):
        raise Refused(f"there is a token named {name} already", code="token_exists")
    _drop_device(tx, name)
    tx.query("DELETE FROM tokens WHERE name = ?", name)


def _make_room(relay: Relay, tx: Transaction, owner: str) -> None:
    """Refuse more than the limit of tokens, and forget the oldest that have ended."""
    most, now = relay.limits.tokens, relay.clock()
    if len(usable(tx, owner, now)) >= most:
        raise Refused(f"an account may have at most {most} tokens", code="too_many_tokens")
    sql = f"SELECT name FROM tokens WHERE owner = ? AND NOT ({_LASTS}) AND {_NO_MAIL_WAITS} "
    for (name,) in tx.query(f"{sql} ORDER BY expires DESC", owner, now)[most:]:
        _drop_device(tx, name)
        tx.query("DELETE FROM tokens WHERE name = ?", name)


def listed(relay: Relay, caller: Caller, call: calls.ListTokens) -> calls.TokenPage:
    sql = f"SELECT {_COLUMNS} FROM tokens WHERE owner = ? AND name > ? ORDER BY name LIMIT ?"
    rows = relay.database.query(sql, caller.name, call.after or "", calls.MAX_BATCH)
    return calls.TokenPage([_state(relay.database, row, relay.clock()) for row in rows])


def revoke(relay: Relay, caller: Caller, call: calls.RevokeToken) -> calls.TokenState:
    now = relay.clock()

    def work(tx: Transaction) -> tuple[calls.TokenState, list[bytes]]:
        tx.lock(call.name.encode())
        sql = "SELECT device FROM tokens WHERE name = ? AND owner = ?"
        for (device,) in tx.query(sql, call.name, caller.name):
            if call.device not in (None, device):
                break
            end(tx, call.name, now)
            if call.discard:
                _discard_mail(tx, call.name)
            written = blobs.select(tx, "owner = ? AND writer = ?", caller.name, device)
            # Without `discard`, the files that a recipient has been offered stay.
            delete = blobs.delete_rows if call.discard else blobs.delete_unclaimed
            gone = delete(tx, [blob.id for blob in written])
            [row] = tx.query(f"SELECT {_COLUMNS} FROM tokens WHERE name = ?", call.name)
            return _state(tx, row, now), gone
        raise Refused(f"this account has no token named {call.name}", code="token_unknown")

    state, gone = relay.database.write(work)
    blobs.delete_chunks(relay, gone)
    log.info("%s has revoked the token %s", caller.name, call.name)
    return state


def _discard_mail(tx: Transaction, name: str) -> None:
    devices = [
        device for (device,) in tx.query("SELECT device FROM waiting WHERE sender = ?", name)
    ]
    tx.lock(*devices)
    for device in devices:
        for table in ("envelopes", "waiting"):
            tx.query(f"DELETE FROM {table} WHERE device = ? AND sender = ?", device, name)


# Ending


def end(tx: Transaction, name: str, now: float) -> None:
    sql = f"UPDATE tokens SET revoked = 1, expires = ? WHERE name = ? AND {_LASTS}"
    tx.query(sql, now, name, now)
    _drop_device(tx, name)


def disown(tx: Transaction, owner: str, now: float) -> None:
    """End a removed account's tokens, and hide them from whoever takes its name next."""
    for (name,) in tx.query("UPDATE tokens SET owner = '' WHERE owner = ? RETURNING name", owner):
        end(tx, name, now)


def _drop_device(tx: Transaction, name: str) -> None:
    for (device,) in tx.query("DELETE FROM devices WHERE name = ? RETURNING id", name):
        tx.query("DELETE FROM claims WHERE device = ?", device)
        audiences.delete(tx, device)


def expire(tx: Transaction, relay: Relay) -> None:
    now = relay.clock()
    for (name,) in tx.query(
        "SELECT name FROM tokens JOIN devices USING (name) WHERE expires <= ?", now
    ):
        _drop_device(tx, name)
    sql = f"DELETE FROM tokens WHERE expires < ? AND {_NO_MAIL_WAITS}"
    tx.query(sql, now - relay.limits.retention)


# A token's own calls


def profile_for(reader: Reader, call: calls.Login) -> Profile | None:
    """Return the profile of the token that a login is for, if it is for one."""
    sql = "SELECT profile FROM tokens WHERE name = ? AND fingerprint = ?"
    for (encoded,) in reader.query(sql, call.name, call.fingerprint):
        if call.device not in (profile := Profile.stored(encoded)).devices:
            raise _revoked()  # It was made again.
        return profile
    return None


def admit(relay: Relay, call: calls.Login) -> Caller:
    """Let in a token whose signature has held. It then holds a seat of its owner's tokens."""
    now = relay.clock()
    sql = "SELECT owner, recipients, expires, revoked, profile, generation FROM tokens "
    sql += "LEFT JOIN devices ON id = device WHERE tokens.name = ? AND device = ?"
    rows = relay.database.query(sql, call.name, call.device)
    if not rows or rows[0][3]:
        raise _revoked()
    [(owner, recipients, expires, _, profile, generation)] = rows
    if expires is not None and expires <= now:
        raise Refused("the token has expired", code="token_expired")
    _check_allowed(relay, relay.database, owner)
    if not relay.token_rate.allows(owner):
        raise Refused(f"{owner}'s tokens have logged in too often", code="rate_limited")
    sql = "UPDATE tokens SET used = ? WHERE name = ?"
    relay.database.write(lambda tx: tx.query(sql, now, call.name))
    relay.token_seats.take(owner)
    cards = {each.name: each.fingerprint for each in decode(recipients, list[Recipient])}
    scope = TokenScope(owner, cards, expires, bytes(profile))
    return Caller(call.name, call.device, generation, scope)


def _revoked() -> Refused:
    return Refused("the token was revoked, or its owner's account is gone", code="token_revoked")


def check_call(relay: Relay, scope: TokenScope, call: object) -> None:
    """Refuse everything but what it takes to write to the token's recipients."""
    if scope.expires is not None and scope.expires <= relay.clock():
        raise Refused("this login has ended", code="logged_out")
    match call:
        case calls.BeginBlob() | calls.PutChunks() | calls.FinishBlob() | calls.ReleaseBlobs():
            allowed = True
        case calls.ListBans() | calls.ReadAudience():  # It is shown only its own audiences.
            allowed = True
        case calls.LookUp():
            allowed = _are_recipients(relay, scope, call.names)
        case calls.Deposit():
            cards = _cards(relay, scope)
            allowed = all(
                (parcel.name, parcel.fingerprint) in cards and not _poses_as_another(scope, parcel)
                for parcel in call.parcels
            )
        case calls.ClaimPrekeys():
            allowed = _are_recipients(relay, scope, _names_of(relay, call.devices))
        case _:
            allowed = False
    if not allowed:
        raise Refused("a token can only write as itself, to its own recipients", code="forbidden")


def _poses_as_another(scope: TokenScope, parcel: calls.Parcel) -> bool:
    """Say whether the envelope has a card other than the token's, to pass for an account."""
    try:
        handshake = Envelope.from_bytes(parcel.envelope).header.handshake
    except Malformed:
        return False  # No reader takes it.
    return handshake is None or handshake.profile != scope.profile


def _cards(relay: Relay, scope: TokenScope) -> set[tuple[str, bytes]]:
    """Return whom it may write to. Its groups' members are read afresh, since they change."""
    cards, token = set(scope.recipients.items()), Profile.stored(scope.profile)
    if not scope.room and token.claimed_grant().groups:  # A request has no grant.
        cards |= audiences.seated(relay.database, token.first)
    return cards


def _are_recipients(relay: Relay, scope: TokenScope, names: list[str]) -> bool:
    return {name for name, _ in _cards(relay, scope)} >= set(names)


def _names_of(relay: Relay, devices: list[bytes]) -> list[str]:
    """Name the owners of these devices. One that has just been removed has none."""
    sql = f"SELECT name FROM devices WHERE id IN ({marks(devices)})"
    return [name for (name,) in relay.database.query(sql, *devices)] if devices else []


# Mail


def is_addressee(reader: Reader, parcel: calls.Parcel) -> bool:
    sql = "SELECT 1 FROM tokens WHERE name = ? AND fingerprint = ?"
    return bool(reader.query(sql, parcel.name, parcel.fingerprint))


def waiting_beside(reader: Reader, caller: Caller, device: bytes) -> tuple[int, int]:
    """Count the envelopes and bytes in the room that a token shares in a mailbox.

    A token shares it with its owner and their other tokens. Requests share a room of their own.
    Otherwise the owner's mail for one idle device could fill it, and block every sending.
    """
    table, beside = ("requests", caller.name) if caller.room else ("tokens", caller.account)
    [(envelopes, size)] = reader.query(
        "SELECT SUM(envelopes), SUM(size) FROM waiting WHERE device = ? "
        f"AND (sender = ? OR sender IN (SELECT name FROM {table} WHERE owner = ?))",
        *(device, beside, caller.account),
    )
    return int(envelopes or 0), int(size or 0)
