"""The user's say on contacts: verifying, trusting and blocking. Other devices follow."""

import re
from contextlib import suppress

from ecmsg.client import arrivals, courier, outbox, peers, problems, snapshots
from ecmsg.client.local import Local
from ecmsg.client.peers import Peer
from ecmsg.client.records import Contact
from ecmsg.client.uplink import Uplink
from ecmsg.errors import EcmsgError, InvalidInput, TryLater
from ecmsg.protocol.content import Kind
from ecmsg.protocol.identity import clean_name, safety_number
from ecmsg.protocol.snapshot import Snapshot

_DIGITS = 60


def _number(local: Local, peer: Peer) -> str:
    return safety_number(local.fingerprint, peer.fingerprint)


def describe(local: Local, peer: Peer) -> Contact:
    rivals = peers.candidates(local, peer.name)
    sql = (
        "SELECT COUNT(*) FROM held JOIN peers ON peer = fingerprint "
        "WHERE name = ? AND group_id IS NULL"
    )
    return Contact(
        name=peer.name,
        curve=peer.profile.card.curve,
        fingerprint=peer.fingerprint.hex(),
        safety_number=_number(local, peer),
        trust=(
            "changed"
            if rivals
            else "weak"
            if peer.needs_consent
            else "verified"
            if peer.verified
            else "unverified"
        ),
        blocked=peers.is_blocked(local, peer.name),
        devices=len(peer.profile.devices),
        new_safety_numbers=tuple(_number(local, rival) for rival in rivals),
        quarantined=local.store.value(sql, peer.name),
    )


def everyone(local: Local) -> list[Contact]:
    known = peers.select(local, "WHERE state = 'pinned' AND name != ? ORDER BY name", local.name)
    return [describe(local, peer) for peer in known]


def find(uplink: Uplink, typed: str, *, refresh: bool) -> Peer:
    """The pinned card, from the relay if there is none yet."""
    local, name = uplink.local, clean_name(typed)
    if name == local.name:
        raise InvalidInput(f"{name} is this account", hint="name one of your contacts")
    if peers.pinned(local, name) is None:
        courier.look_up(uplink, [name])
    elif refresh:
        with suppress(TryLater):
            courier.look_up(uplink, [name])
    peer = peers.pinned(local, name)
    if peer is None:
        raise problems.unknown_recipient(name)
    return peer


def _matching(local: Local, choices: list[Peer], typed: str) -> Peer:
    digits = re.sub(r"[\W_]", "", typed[:1000])
    if not digits.isdecimal() or len(digits) != _DIGITS:
        raise InvalidInput(
            f"a safety number has {_DIGITS} digits; that has {len(digits)} characters",
            hint="copy all twelve groups, with any spacing",
        )
    for peer in choices:
        if int(_number(local, peer).replace(" ", "")) == int(digits):
            return peer
    raise EcmsgError(
        f"the number DOES NOT MATCH the key that this account has for {choices[0].name}",
        hint="check the digits. If they are right, somebody may be in between: send nothing secret",
        code="number_mismatch",
    )


def _decide(local: Local, peer: Peer, *, verified: bool, weak_allowed: bool) -> Contact:
    with local.store.transaction():
        before = peers.pinned(local, peer.name)
        if before and before.fingerprint != peer.fingerprint:
            outbox.fail_for_card(local, before)
        peers.pin(local, peer.profile, verified=verified, weak_allowed=weak_allowed)
        peer = peers.get(local, peer.fingerprint)
        outbox.tell_own_devices(local, Kind.SNAPSHOT, Snapshot(contacts=[snapshots.contact(peer)]))
        arrivals.release(local, "peer = ?", peer.fingerprint)
    return describe(local, peer)


def verify(uplink: Uplink, typed: str, number: str) -> Contact:
    local, pinned = uplink.local, find(uplink, typed, refresh=True)
    peer = _matching(local, [pinned, *peers.candidates(local, pinned.name)], number)
    if peer != pinned:
        raise EcmsgError(
            f"the number matches {peer.name}'s NEW key, which you have not accepted yet",
            hint=f"to accept it as verified, run: ecmsg trust {peer.name} {_number(local, peer)}",
            code="key_changed",
        )
    return _decide(local, peer, verified=True, weak_allowed=peer.weak_allowed)


def trust(uplink: Uplink, typed: str, number: str | None, allow_weak_curve: bool) -> Contact:
    """Without a number the relay is not asked again, so the card is the one that was shown."""
    local, pinned = uplink.local, find(uplink, typed, refresh=number is not None)
    rivals = peers.candidates(local, pinned.name)
    if number is not None:
        peer = _matching(local, [pinned, *rivals], number)
    elif len(rivals) > 1:
        raise InvalidInput(
            f"several new keys claim to be {pinned.name}",
            hint=f"get the safety number from them, then run: ecmsg trust {pinned.name} NUMBER",
        )
    elif rivals and rivals[0].replaced:
        raise InvalidInput(
            f"that is a key of {pinned.name}'s which you replaced earlier",
            hint=f"get the safety number from them, then run: ecmsg trust {pinned.name} NUMBER",
        )
    else:
        peer = rivals[0] if rivals else pinned
    if peer.needs_consent and not allow_weak_curve:
        raise problems.weak_contact(peer.name)
    with local.store.transaction():
        # Choosing one card answers for the others. They are announced again if they return.
        sql = "UPDATE peers SET state = 'former' WHERE name = ? AND state = 'candidate'"
        local.store.query(sql, peer.name)
        verified = peer.verified or number is not None
        weak_allowed = peer.weak_allowed or allow_weak_curve
        return _decide(local, peer, verified=verified, weak_allowed=weak_allowed)


def set_blocked(local: Local, typed: str, blocked: bool) -> None:
    name = clean_name(typed)
    if name == local.name:
        raise InvalidInput(f"{name} is this account", hint="name somebody else")
    with local.store.transaction():
        peers.set_blocked(local, name, blocked)
        outbox.tell_own_devices(local, Kind.SNAPSHOT, Snapshot(blocks=[(name, blocked)]))
