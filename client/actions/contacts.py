"""Verify, trust and block contacts. The account's other devices follow."""

import math
import re
from contextlib import suppress
from typing import Literal

from msgspec.structs import replace

from ecmsg.client import problems
from ecmsg.client.mail import facts
from ecmsg.client.mail.groups import vouch
from ecmsg.client.mail.people import departures
from ecmsg.client.mail.transit import applying
from ecmsg.client.models import Contact, Warned
from ecmsg.client.store import Peer, Transaction
from ecmsg.client.sync import directory, loop
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import EcmsgError, InvalidInput, KeyChanged, TryLater
from ecmsg.protocol.address import as_pasted
from ecmsg.protocol.facts import BLOCKED, REQUEST
from ecmsg.protocol.identity import clean_name, safety_number
from ecmsg.protocol.requests import id_in

_DIGITS = 60


def _number(tx: Transaction, peer: Peer) -> str:
    return safety_number(tx.card.fingerprint, peer.fingerprint)


def describe(tx: Transaction, peer: Peer) -> Contact:
    return _describe(tx, peer, vouch.standing(tx), tx.strangers().names, tx.absences.gone())


def _describe(
    tx: Transaction, peer: Peer, vouched_by: dict[str, str], strangers: set[str], gone: set[str]
) -> Contact:
    rivals = tx.peers.candidates(peer.name)
    known: Literal["verified", "unverified"] = "verified" if peer.verified else "unverified"
    return Contact(
        name=peer.name,
        curve=peer.profile.card.curve,
        fingerprint=peer.fingerprint.hex(),
        safety_number=_number(tx, peer),
        trust="changed" if rivals else "weak" if peer.needs_consent else known,
        blocked=tx.peers.is_blocked(peer.name),
        devices=len(peer.devices),
        new_safety_numbers=tuple(_number(tx, rival) for rival in rivals),
        quarantined=tx.held.quarantined(peer.name),
        post_quantum=not peer.owner and all(_rekeys(tx, device) for device in peer.devices),
        token_of=tx.peers.token_of(peer),
        vouched_by=vouched_by.get(peer.name),
        stranger=peer.name in strangers,
        gone=peer.name in gone,
    )


def _rekeys(tx: Transaction, device: bytes) -> bool:
    channel = tx.channels.get(device)
    return channel is not None and channel.state.heard and channel.state.rekeys is not False


def everyone(tx: Transaction) -> list[Contact]:
    vouched_by, strangers, gone = vouch.standing(tx), tx.strangers().names, tx.absences.gone()
    return [_describe(tx, peer, vouched_by, strangers, gone) for peer in tx.peers.all_but(tx.name)]


def find(uplink: Uplink, typed: str, *, refresh: bool) -> tuple[Transaction, Peer]:
    """Return the name's pinned card, asking the relay if there is none yet."""
    before, name = uplink.store.read(), clean_name(typed)
    if name == before.name:
        raise InvalidInput(f"{name} is this account", hint="name one of your contacts")
    if id_in(name):
        raise problems.OneWay(name, None)
    if before.peers.pinned(name) is None:
        if name not in directory.look_up(uplink, [name]):
            loop.take_in(uplink)  # A token's card comes only with its mail.
    elif refresh:
        with suppress(TryLater):
            directory.look_up(uplink, [name])
    tx = uplink.store.read()
    if peer := tx.peers.pinned(name):
        return tx, peer
    raise problems.unknown_recipient(name)


def addressee(uplink: Uplink, name: str, reached: bool) -> Peer | None:
    """Return the card to write to, or None if the relay is away and the name is new to us."""
    if id_in(name):
        raise problems.OneWay(name, None)
    tx = uplink.store.read()
    peer, key_changed = tx.peers.pinned(name), bool(tx.peers.candidates(name))
    if reached and (peer is None or key_changed or name in tx.absences.gone()):
        with suppress(TryLater):
            peer = directory.look_up(uplink, [name]).get(name)
            if peer is None:
                is_gone = name in uplink.store.read().absences.gone()
                error = problems.gone(name) if is_gone else problems.unknown_recipient(name)
                if tx.groups.by_alias(name):
                    error.hint = f"for your group of that name, write +{name}"
                raise error
            key_changed = peer.state != "pinned"
    if key_changed:
        raise KeyChanged(name)
    if peer and peer.owner:
        raise problems.OneWay(name, peer.owner.name)
    if peer and peer.needs_consent:
        raise problems.weak_contact(name)
    return peer


def _matching(tx: Transaction, choices: list[Peer], typed: str) -> Peer:
    digits = re.sub(r"[\W_]", "", as_pasted(typed))
    if not digits.isdecimal() or len(digits) != _DIGITS:
        raise InvalidInput(
            f"a safety number has {_DIGITS} digits; that has {len(digits)} characters",
            hint="copy all twelve groups, with any spacing",
        )
    for peer in choices:
        if int(_number(tx, peer).replace(" ", "")) == int(digits):
            return peer
    raise EcmsgError(
        f"the number DOES NOT MATCH the key that this account has for {choices[0].name}",
        hint="check the digits. If they are right, somebody may be in between: send nothing secret",
        code="number_mismatch",
    )


def _decide(uplink: Uplink, peer: Peer, rivals: list[Peer]) -> Contact:
    if peer.owner and peer.verified:
        raise problems.OneWay(peer.name, peer.owner.name)
    with uplink.store.write() as tx:
        # Choosing one card rejects the others. They are announced again if they return.
        for rival in rivals:
            tx.peers.put(replace(tx.peers.get(rival.fingerprint), state="former"))
        peer = facts.decide_trust(tx, peer)
        applying.release(tx)
        contact = describe(tx, peer)
    with suppress(TryLater):
        loop.sync(uplink)
    return contact


def verify(uplink: Uplink, typed: str, number: str) -> Contact:
    tx, pinned = find(uplink, typed, refresh=True)
    peer = _matching(tx, [pinned, *tx.peers.candidates(pinned.name)], number)
    if peer != pinned:
        raise EcmsgError(
            f"the number matches {peer.name}'s NEW key, which you have not accepted yet",
            hint=f"to accept it as verified, run: ecmsg trust {peer.name} {_number(tx, peer)}",
            code="key_changed",
        )
    return _decide(uplink, replace(peer, verified=True), [])


def trust(uplink: Uplink, typed: str, number: str | None, allow_weak_curve: bool) -> Contact:
    """Accept a changed key or a weak curve.

    Without a number only a card that was known before counts, since the user has seen no other.
    """
    known = {rival.fingerprint for rival in uplink.store.read().peers.candidates(clean_name(typed))}
    with suppress(TryLater):  # What the old key has sent counts only while that is trusted.
        loop.take_in(uplink, math.inf)
    tx, pinned = find(uplink, typed, refresh=number is not None)
    rivals = [r for r in tx.peers.candidates(pinned.name) if number or r.fingerprint in known]
    if number is not None:
        peer = _matching(tx, [pinned, *rivals], number)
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
    verified, weak_allowed = peer.verified or bool(number), peer.weak_allowed or allow_weak_curve
    return _decide(uplink, replace(peer, verified=verified, weak_allowed=weak_allowed), rivals)


def set_blocked(uplink: Uplink, typed: str, blocked: bool) -> None:
    name = clean_name(typed)
    with uplink.store.write() as tx:
        if name == tx.name:
            raise InvalidInput(f"{name} is this account", hint="name somebody else")
        facts.decide(tx, BLOCKED, blocked, name)
    with suppress(TryLater):
        loop.sync(uplink)
    if blocked and not _is_known(uplink.store.read(), name):
        text = f"{name} is not one of your contacts; check the spelling."
        uplink.tell(Warned("not_a_contact", text))


def _is_known(tx: Transaction, name: str) -> bool:
    """Say whether it is a contact, a fellow member, a token of either, or a request of ours."""
    if request := id_in(name):
        return tx.facts.get(REQUEST, request) is not None
    people = {tx.name, *departures.known_keys(tx)}
    is_token = any(name.startswith(f"{owner}.") for owner in people)
    return name in people or is_token or tx.peers.pinned(name) is not None
