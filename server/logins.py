"""Proving to be a device, and noticing when two folders claim to be the same one."""

import logging

from ecmsg.errors import InvalidSignature, Refused
from ecmsg.protocol import calls, signing
from ecmsg.protocol.identity import Profile
from ecmsg.server import audiences, bans, directory, invitations, prekeys, requests, shares, tokens
from ecmsg.server.database import Transaction
from ecmsg.server.relay import Caller, Relay

log = logging.getLogger("ecmsg.relay")

# Mismatches further apart than this are separate restores, not one copy in use twice.
_MISMATCH_MEMORY = 7 * 86400


def log_in(
    relay: Relay, peer: str, nonce: bytes, call: calls.Login
) -> tuple[Caller, calls.LoggedIn]:
    """The caller then holds one of its account's seats."""
    profile = directory.profile_of(relay.database, call.name)
    if profile is None and (token := tokens.profile_for(relay.database, call)):
        _check_signature(relay, peer, nonce, call, token)
        return tokens.admit(relay, call), calls.LoggedIn(None, 0)
    if profile is None or profile.card.fingerprint != call.fingerprint:
        bans.refuse_if_banned(relay.database, call.fingerprint)
        profile = None  # Whether somebody else has the name is for `Publish` to say.
    if profile is None or profile.number < call.number:
        raise Refused("it does not have this device list", code="not_published")
    if call.device not in profile.devices:
        raise _device_removed()
    _check_signature(relay, peer, nonce, call, profile)
    now, reused = relay.clock(), invitations.reused(relay.database, call.name)
    usable = calls.Usable(
        invitations.usable_ids(relay.database, call.name, now),
        tokens.usable(relay.database, call.name, now),
        shares.usable_ids(relay.database, call.name),
        requests.usable_ids(relay.database, call.name, now),
    )
    heads = audiences.heads(relay.database, call.name, admin=True)
    bans_mark = bans.mark(relay.database)
    relay.seats.take(call.name)
    try:
        generation, mismatches = relay.database.write(
            lambda tx: _rotate_marker(tx, call, now, relay.idle_since)
        )
    except Exception:
        relay.seats.leave(call.name)
        raise
    if mismatches:
        log.warning("a device of %s was restored or copied (%d this week)", call.name, mismatches)
    newer = profile.encoded if profile.number > call.number else None
    keep_ticket = relay.registration == "address"
    reply = calls.LoggedIn(newer, mismatches, reused, usable, keep_ticket, heads, bans_mark)
    return Caller(call.name, call.device, generation), reply


def _check_signature(
    relay: Relay, peer: str, nonce: bytes, call: calls.Login, profile: Profile
) -> None:
    # By address too, so that strangers cannot use up a device's logins from elsewhere.
    if not relay.login_rate.allows((peer, call.device)):
        raise Refused("too many logins", code="rate_limited")
    statement = calls.login_statement(relay.pin, nonce, call.device)
    try:
        signing.verify(
            profile.device_key(call.device), "login", signing.Signed(statement, call.signature)
        )
    except InvalidSignature:
        log.warning("a login as %s from %s had a bad signature", call.name, peer)
        raise Refused("the login's signature is wrong", code="bad_login") from None


def log_out(relay: Relay, caller: Caller) -> None:
    if caller.room:
        relay.share_seats.leave(caller.account)
    else:
        (relay.token_seats if caller.token else relay.seats).leave(caller.account)


def check_current(relay: Relay, caller: Caller) -> None:
    """Asked on every call, so that a removal on any node or by any command acts at once."""
    rows = relay.database.query("SELECT generation FROM devices WHERE id = ?", caller.device)
    if rows != [(caller.generation,)]:
        raise logged_out()


def logged_out() -> Refused:
    return Refused("this login has ended", code="logged_out")


def _rotate_marker(
    tx: Transaction, call: calls.Login, now: float, idle_since: float | None
) -> tuple[int, int]:
    tx.lock(call.device)
    columns = "marker, seen, generation, mismatches, mismatched"
    rows = tx.query(f"SELECT {columns} FROM devices WHERE id = ?", call.device)
    if not rows:
        raise _device_removed()
    marker, seen, generation, mismatches, mismatched = rows[0]
    tx.query(
        "UPDATE devices SET marker = ?, seen = ? WHERE id = ?", call.next_marker, now, call.device
    )
    # `next_marker` is what we hold if the device never got our last answer.
    if marker == call.next_marker and seen == mismatched:  # That answer told of a mismatch.
        tx.query("UPDATE devices SET mismatched = ? WHERE id = ?", now, call.device)
        return generation, mismatches
    if marker in (None, call.marker, call.next_marker):
        return generation, 0
    if idle_since is not None and seen <= idle_since:  # It may have logged in while we were idle.
        prekeys.forget_those_of_a_copy(tx, idle_since)
    mismatches = mismatches + 1 if now - mismatched < _MISMATCH_MEMORY else 1
    tx.query(
        "UPDATE devices SET generation = ?, mismatches = ?, mismatched = ? WHERE id = ?",
        *(generation + 1, mismatches, now, call.device),
    )
    tx.wake([call.device])
    return generation + 1, mismatches


def _device_removed() -> Refused:
    return Refused("this device was removed from its account", code="device_removed")
