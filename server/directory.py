"""Names, their cards and their devices."""

import logging
import time
from dataclasses import dataclass, field
from functools import partial

from ecmsg.errors import InvalidInput, Refused
from ecmsg.protocol import calls, signing
from ecmsg.protocol.calls import RelayRole
from ecmsg.protocol.identity import Card, Profile
from ecmsg.protocol.reports import Loss
from ecmsg.protocol.requests import id_in
from ecmsg.server import bans, invitations, losses, record, requests, roles, shares, tokens
from ecmsg.server.database import Database, Reader, Transaction, marks
from ecmsg.server.relay import Caller, Relay

log = logging.getLogger("ecmsg.relay")


@dataclass(frozen=True, slots=True)
class Removed:
    """What a removal has ended. Shares, requests and invitations are given by their ids."""

    # False if the name was a token's.
    account: bool
    tokens: list[str]
    shares: list[str] = field(default_factory=list)
    requests: list[str] = field(default_factory=list)
    invitations: list[str] = field(default_factory=list)
    # Other people's tokens that were made to write to the account. They go on.
    tokens_to_them: list[str] = field(default_factory=list)


def publish(relay: Relay, peer: str, call: calls.Publish) -> calls.CurrentProfile:
    """The profile is signed, so it needs no login: a device that was restored has none yet."""
    if not relay.registration_rate.allows(peer):
        raise Refused("too many registrations from this address", code="rate_limited")
    profile = Profile.verify(call.profile)
    card, now = profile.card, relay.clock()
    if profile.token_owner():
        raise Refused("a token cannot become an account", code="forbidden")

    def work(tx: Transaction) -> bytes:
        tx.lock(card.name.encode(), card.fingerprint)
        bans.refuse_if_banned(tx, card.fingerprint)
        current = profile_of(tx, card.name)
        if current is None or current.card != card:
            # First, so that nobody who is not let in learns which names are taken.
            role, admitted_by = invitations.admit(
                relay, tx, call.invite, card.name, card.fingerprint
            )
            if current or tokens.has_name(tx, card.name) or id_in(card.name):
                raise Refused(f"the name {card.name} is taken", code="name_taken")
            tx.query(
                "INSERT INTO accounts VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                *(card.name, card.fingerprint, card.curve, profile.number, profile.encoded, now),
                *(role, admitted_by),
            )
        elif profile.number <= current.number:
            return current.encoded
        else:
            tx.query(
                "UPDATE accounts SET number = ?, profile = ? WHERE name = ?",
                *(profile.number, profile.encoded, card.name),
            )
        before = current.devices if current else {}
        added = [device for device in profile.devices if device not in before]
        tx.insert("devices (id, name)", [(device, card.name) for device in added])
        gone = [device for device in before if device not in profile.devices]
        _drop_devices(tx, card, gone, now, heir=added[0] if added else None)
        # A linked device knew their secrets. The first one goes only by a restore.
        if set(gone) & set(list(before)[1:]):
            invitations.revoke_all_of(tx, card.name)
            requests.revoke_all_of(tx, card.name, now)
        return profile.encoded

    try:
        holds = relay.database.write(work)
    except Refused:
        if call.invite:
            invitations.note_attempt(relay.database, call.invite, card.fingerprint)
        raise
    if holds == profile.encoded:
        log.info("%s is registered with device list %d, from %s", card.name, profile.number, peer)
    return calls.CurrentProfile(holds)


def look_up(relay: Relay, caller: Caller, call: calls.LookUp) -> calls.Profiles:
    sql = f"SELECT name, profile FROM accounts WHERE name IN ({marks(call.names)})"
    found: dict[str, bytes] = dict(relay.database.query(sql, *call.names) if call.names else [])
    missing = [name for name in call.names if name not in found]
    is_guest = not caller.token and roles.role_of(relay.database, caller.name) == RelayRole.GUEST
    if is_guest and not relay.guest_misses.allows(caller.name, missing):
        raise Refused("this guest has looked up too many unknown names", code="rate_limited")
    guests = [n for n, guest in roles.are_guests(relay.database, list(found)).items() if guest]
    return calls.Profiles([found.get(name) for name in call.names], guests)


def list_users(relay: Relay, caller: Caller, call: calls.ListUsers) -> calls.UserPage:
    roles.refuse_guest(relay.database, caller.name, "list its users")
    sql = "SELECT name, curve FROM accounts WHERE name > ? ORDER BY name LIMIT ?"
    after = call.after.partition("\0")[0]  # PostgreSQL's text cannot hold a NUL.
    return calls.UserPage(relay.database.query(sql, after, calls.MAX_BATCH))


def unregister(relay: Relay, caller: Caller, call: calls.Unregister) -> calls.Done:
    """A linked device may be lost or lent, so its login is not enough."""
    if profile := profile_of(relay.database, caller.name):
        key = signing.signing_key(profile.card.curve, profile.card.key)
        signing.verify(key, "unregister", signing.Signed(relay.pin, call.signature))
        remove(relay.database, caller.name)
        log.info("%s has unregistered", caller.name)
    return calls.Done()


def remove(database: Database, name: str) -> Removed:
    """Free the name, ban its key, and drop what waits for it. What it sent is still delivered.

    Given a token's name, revoke that token.
    """
    now = time.time()

    def work(tx: Transaction) -> Removed:
        if tokens.has_name(tx, name):
            tokens.end(tx, name, now)
            return Removed(account=False, tokens=[name])
        profile = _locked_profile(tx, name)
        removed = _what_ends_with(tx, profile.card, now)
        _remove_account(tx, profile, now)
        bans.add(tx, profile.card.fingerprint)
        return removed

    return database.write(work)


def repeat_bans(relay: Relay, caller: Caller, call: calls.RepeatBans) -> calls.Done:
    def work(tx: Transaction, key: bytes) -> None:
        tx.lock(key)
        sql = "SELECT name FROM accounts WHERE fingerprint = ?"
        tx.lock(*(name.encode() for (name,) in tx.query(sql, key)))
        # Asked again, since the name may have changed hands before it was locked.
        for (name,) in tx.query(sql, key):
            _remove_account(tx, _locked_profile(tx, name), relay.clock())
        bans.add(tx, key)

    for key in bans.forgotten(relay.database, call.bans):
        relay.database.write(partial(work, key=key))
        log.info("%s has brought back the forgotten ban of %s", caller.name, key.hex()[:16])
    return calls.Done()


def _remove_account(tx: Transaction, profile: Profile, now: float) -> None:
    name = profile.card.name
    invitations.disown(tx, name)
    tx.query("DELETE FROM accounts WHERE name = ?", name)
    tx.query("DELETE FROM links WHERE name = ?", name)
    tokens.disown(tx, name, now)
    shares.disown(tx, name)
    requests.disown(tx, name, now)
    record.delete(tx, name)
    # Or whoever takes the name next could withdraw them, and would pay their quota.
    tx.query("UPDATE blobs SET owner = '' WHERE owner = ?", name)
    _drop_devices(tx, profile.card, list(profile.devices), now, heir=None)


def _what_ends_with(reader: Reader, card: Card, now: float) -> Removed:
    own = sorted(token for token, _ in tokens.usable(reader, card.name, now))
    to_them = tokens.writing_to(reader, card.fingerprint, now)
    return Removed(
        account=True,
        tokens=own,
        shares=[id_.hex() for id_ in shares.active_ids(reader, card.name, now)],
        requests=[id_.hex() for id_ in requests.usable_ids(reader, card.name, now)],
        invitations=[id_.hex() for id_ in invitations.usable_ids(reader, card.name, now)],
        tokens_to_them=[token for token in to_them if token not in own],
    )


def set_role(database: Database, name: str, role: RelayRole) -> None:
    """Give an account a role. A lesser one than before ends its unused invitations."""

    def work(tx: Transaction) -> None:
        _locked_profile(tx, name)
        if role == RelayRole.GUEST or roles.role_of(tx, name) == RelayRole.INVITER != role:
            invitations.revoke_all_of(tx, name)
        if role == RelayRole.GUEST:
            # A guest can have no tokens or requests, so their logins end.
            tx.query(
                "UPDATE devices SET generation = generation + 1 WHERE name IN (SELECT name "
                "FROM tokens WHERE owner = ? UNION ALL SELECT name FROM requests WHERE owner = ?)",
                *(name, name),
            )
        tx.query("UPDATE accounts SET role = ? WHERE name = ?", role.value, name)

    database.write(work)


def _locked_profile(tx: Transaction, name: str) -> Profile:
    tx.lock(name.encode())
    if profile := profile_of(tx, name):
        return profile
    raise InvalidInput(
        f"nobody named {name} is on this relay",
        hint="list the names with: ecmsg relay users",
        code="unknown_recipient",
    )


def profile_of(reader: Reader, name: str) -> Profile | None:
    rows = reader.query("SELECT profile FROM accounts WHERE name = ?", name)
    return Profile.stored(rows[0][0]) if rows else None


def _drop_devices(
    tx: Transaction, card: Card, devices: list[bytes], now: float, heir: bytes | None
) -> None:
    """A device that replaces another inherits its blobs, whose messages will be sent again."""
    if not devices:
        return
    tx.lock(*devices)
    among = f"IN ({marks(devices)})"
    if heir is not None:
        sql = f"SELECT DISTINCT blob FROM claims WHERE device {among}"
        tx.insert("claims (blob, device)", [(blob, heir) for (blob,) in tx.query(sql, *devices)])
    dropped = losses.about_to_drop(tx, f"device {among}", *devices)
    for table in ("claims", "prekeys", "envelopes", "waiting"):
        tx.query(f"DELETE FROM {table} WHERE device {among}", *devices)
    tx.query(f"DELETE FROM devices WHERE id {among}", *devices)
    tx.wake(devices)
    reader = card.name, card.fingerprint
    losses.tell(tx, dropped, Loss.DEVICE_GONE, reader=reader, heir=heir, now=now)
