"""Use an invitation code. Each step can be repeated, so an interrupted join is simply run again."""

from contextlib import closing
from dataclasses import replace as with_fields
from typing import NamedTuple

from msgspec.structs import replace

from ecmsg.client import problems
from ecmsg.client.actions import enrolment, opening
from ecmsg.client.mail import facts, inviting, notices
from ecmsg.client.mail.groups import promises
from ecmsg.client.mail.people import trust
from ecmsg.client.mail.transit import applying
from ecmsg.client.store import Transaction, name_in
from ecmsg.client.sync.connection import RelayConnection
from ecmsg.client.sync.uplink import Uplink
from ecmsg.curves import Curve
from ecmsg.errors import (
    EcmsgError,
    InvalidInput,
    KeyChanged,
    Refused,
    TryLater,
    WeakCurve,
    WrongPassphrase,
)
from ecmsg.protocol import calls
from ecmsg.protocol.address import Address
from ecmsg.protocol.identity import Profile, clean_name, is_weak, new_identity
from ecmsg.protocol.invitation import InvitationCode
from ecmsg.readable import explaining_os_errors


class Terms(NamedTuple):
    """What the user has chosen beside the code."""

    name: str | None
    curve: Curve
    allow_weak: bool
    # Whether an existing account is to get a new identity, or to accept a rebuilt relay.
    replacing: bool
    new_pin: bool


@explaining_os_errors()
def join(pasted: str, terms: Terms, options: opening.Options) -> str:
    """Verify the inviter and queue our proof. Return the handle of the account that did."""
    code = InvitationCode.parse(pasted)
    asked = None if terms.name is None else clean_name(terms.name)
    if asked and code.name not in (None, asked):
        raise _for_another(code, f"leave out --name, or ask {code.inviter} for one of your own")
    try:
        handle = _account_at_relay(code, asked, terms.new_pin, options)
        inviter = None
        if handle is None:
            handle, inviter = _make_account(code, asked, terms, options)
        elif terms.replacing or terms.new_pin:
            with closing(opening.open_account(handle, options)) as uplink:
                _come_back(uplink, code, terms)
        with closing(opening.open_account(handle, options)) as uplink:
            _use(uplink, code, inviter, terms.allow_weak)
    except TryLater as error:
        error.hint = "run the same `ecmsg join` again later; it goes on from where it stopped"
        raise
    return handle


def _for_another(code: InvitationCode, hint: str) -> InvalidInput:
    text = f"this invitation is for the name {code.name}"
    return InvalidInput(text, hint=hint, code="invitation_for_another")


def _account_at_relay(
    code: InvitationCode, asked: str | None, new_pin: bool, options: opening.Options
) -> str | None:
    """Return the handle of the home's account that should use the code, if it has one."""
    wanted, others, locked = asked or code.name, [], None
    for handle in opening.home_of(options).handles():
        is_meant = wanted in (None, name_in(handle))
        if asked and not is_meant:
            continue
        try:
            relay, fingerprint = opening.whereabouts(handle, options)
        except WrongPassphrase as error:
            locked = locked or (error if is_meant else None)
            continue
        if relay.pin == code.pin or (new_pin and relay.location == code.address.location):
            if is_meant and fingerprint != code.fingerprint:
                return handle
            others.append(name_in(handle))
    if locked:
        raise locked
    if code.inviter in others:
        hint = "send it to the person whom it is for. To try it here, give another --home"
        raise InvalidInput("this invitation is your own", hint=hint, code="own_invitation")
    if others:
        hint = f"you are {others[0]} on that relay, so ask {code.inviter} to invite {others[0]}. "
        raise _for_another(code, f"{hint}For a second account, add: --name {code.name}")
    return None


def _make_account(
    code: InvitationCode, asked: str | None, terms: Terms, options: opening.Options
) -> tuple[str, Profile]:
    """Make a folder, once the relay has said that the code holds. Return it and the inviter."""
    with closing(opening.dial(code.address, options)) as connection:
        inviter = _check(connection, code, None, terms.allow_weak)
    if (name := asked or code.name) is None:
        raise InvalidInput(
            "this invitation is for any name, so choose yours",
            hint="add: --name NAME",
            code="name_needed",
        )
    handle = opening.new_handle(name, code.address, options)
    with opening.home_of(options).creating(handle, options.get("passphrase")) as tx:
        enrolment.install(tx, _address_with_ticket(code), *new_identity(name, terms.curve))
        tx.preferences.proxy = opening.home_proxy(options)
        promises.keep(tx, code)
    return handle, inviter


def _address_with_ticket(code: InvitationCode) -> Address:
    return with_fields(code.address, invite=code.ticket)


def _come_back(uplink: Uplink, code: InvitationCode, terms: Terms) -> None:
    """Have the relay take an existing account again, with a new key or under a new certificate."""
    tx, address = uplink.store.read(), _address_with_ticket(code)
    _refuse_other_pin(tx, code)
    # If an earlier run has used the code and ended its replacing, there is no more to replace.
    is_due = _is_unused(uplink, code, terms.allow_weak) or tx.settings.next_profile is not None
    if terms.replacing and is_due:
        enrolment.replace_identity(uplink, address, terms.curve, terms.new_pin)
    elif terms.new_pin:
        enrolment.move(uplink, address.with_invitation(), new_pin=True)


def _is_unused(uplink: Uplink, code: InvitationCode, allow_weak: bool) -> bool:
    """Say whether nobody has used the code. Raise if anything else is wrong with it."""
    with closing(RelayConnection(code.address, uplink.proxy_to(code.address))) as connection:
        try:
            _check(connection, code, None, allow_weak)
        except Refused as refusal:
            if refusal.code != "invitation_used":
                raise
            return False
    return True


def _check(
    connection: RelayConnection, code: InvitationCode, joiner: bytes | None, allow_weak: bool
) -> Profile:
    """Return the inviter's profile, if the code can be used and has that profile's fingerprint."""
    profile = Profile.verify(connection.call(calls.CheckInvitation(code.ticket, joiner)).profile)
    if (profile.card.name, profile.card.fingerprint) != (code.inviter, code.fingerprint):
        raise EcmsgError(
            f"the relay gives ANOTHER KEY for {code.inviter} than the invitation has, "
            "so somebody may be in between. The invitation was not used",
            hint=f"tell {code.inviter} in person or by phone",
            code="inviter_mismatch",
        )
    if is_weak(profile.card.curve) and not allow_weak:
        text = str(problems.weak_contact(code.inviter))
        raise WeakCurve(text, hint="if you accept that, add --allow-weak-curve")
    return profile


def _use(uplink: Uplink, code: InvitationCode, inviter: Profile | None, allow_weak: bool) -> None:
    store = uplink.store
    try:
        inviter = inviter or _check_for_existing(uplink, code, allow_weak)
        # A new account's first login gives the relay the ticket, and this then changes nothing.
        uplink.call(calls.Redeem(code.ticket))
    except Refused as refusal:
        settings = store.read().settings
        if not settings.registered and settings.invite == code.ticket:
            uplink.close()
            opening.home_around(store).discard(store.folder.name)
        if refusal.code == "account_removed":
            refusal.hint = "to come back with a new key, run: ecmsg join CODE --replace"
        elif refusal.code == "name_taken":
            elsewhere = f"if that account is yours, run this there. If not, tell {code.inviter}"
            refusal.hint = elsewhere if code.name else "choose another with --name"
        raise
    with store.write() as tx:
        _refuse_other_pin(tx, code)
        peer = trust.learn(tx, inviter)
        weak_allowed = peer.weak_allowed or is_weak(inviter.card.curve)
        peer = facts.decide_trust(tx, replace(peer, verified=True, weak_allowed=weak_allowed))
        promises.keep(tx, code)
        applying.release(tx)
        inviting.send_join(tx, code, peer)
        text = f"You used {peer.name}'s invitation, so {peer.name} is verified. "
        text += f"Any groups appear once {peer.name} has next run ecmsg."
        notices.add(tx, "joined", peer.name, text, unread=False)


def _check_for_existing(uplink: Uplink, code: InvitationCode, allow_weak: bool) -> Profile:
    tx = uplink.store.read()
    _refuse_other_pin(tx, code)
    if tx.peers.is_blocked(code.inviter):
        hint = f"first run: ecmsg unblock {code.inviter}"
        raise InvalidInput(f"you have blocked {code.inviter}", hint=hint, code="blocked")
    allow_weak = allow_weak or bool((known := tx.peers.find(code.fingerprint)) and known.trusted)
    with closing(RelayConnection(Address.parse(tx.settings.relay), uplink.proxy)) as connection:
        inviter = _check(connection, code, tx.card.fingerprint, allow_weak)
    # The relay may not have this account: an earlier attempt was cut short, or it lost its data.
    with uplink.store.write() as tx:
        tx.settings.invite = code.ticket
    return inviter


def _refuse_other_pin(tx: Transaction, code: InvitationCode) -> None:
    """Refuse to replace a pinned key on the word of a code, which anybody can send."""
    if (pinned := tx.peers.pinned(code.inviter)) and pinned.fingerprint != code.fingerprint:
        raise KeyChanged(code.inviter)
