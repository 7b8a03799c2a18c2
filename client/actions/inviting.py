"""Make, list and revoke the user's invitations."""

import re
import secrets
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

from ecmsg.client.actions import groups
from ecmsg.client.mail import inviting
from ecmsg.client.mail.groups import seating
from ecmsg.client.models import Invitation, Warned
from ecmsg.client.store import StoredGroup, Transaction
from ecmsg.client.sync import invitations, loop
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import InvalidInput, Refused, TryLater
from ecmsg.protocol import calls
from ecmsg.protocol import invitation as rules
from ecmsg.protocol.address import Address
from ecmsg.protocol.encoding import ID_SIZE
from ecmsg.protocol.invitation import InvitationCode, IssuedInvitation

_ID_HINT = "copy its id from: ecmsg invites"


def invite(
    uplink: Uplink,
    names: Iterable[str],
    aliases: Iterable[str],
    guest: bool,
    seconds: float,
    history: int | None,
) -> list[Invitation]:
    """Make an invitation for each name, or one for any name."""
    wanted, aliases = groups.clean_names(names), groups.clean_names(aliases, "+")
    _check_request(uplink.store.read(), wanted, aliases, seconds)
    if history is not None and not aliases:
        raise InvalidInput("only a group has a history to give", hint="add --group GROUP")
    loop.take_in(uplink)
    # Stored first, so that the relay holds none that this device could not revoke.
    with uplink.store.write() as tx:
        chosen = [groups.named(tx, alias) for alias in aliases]
        for group in chosen:
            seating.check_change(tx, group, wanted)
        epochs = [(group.roster.id, group.roster.epoch) for group in chosen]
        codes = [
            _code(tx, secrets.token_bytes(ID_SIZE), name, chosen) for name in wanted or (None,)
        ]
        expires = int(tx.now + seconds)
        made = [
            IssuedInvitation(c.id, c.secret, c.name, expires, epochs, history=history)
            for c in codes
        ]
        for invitation in made:
            tx.invitations.put(invitation)
    tickets = [(rules.hash_of(code.ticket), code.name) for code in codes]
    try:
        registered = uplink.call(calls.Invite(tickets, int(seconds), guest)).registered
    except Refused as refusal:
        with uplink.store.write() as tx:
            for invitation in made:
                tx.invitations.delete(invitation.id)
        if refusal.code == "not_inviter":
            refusal.hint = f"ask its operator to run: ecmsg relay role {tx.name} inviter"
        raise
    with suppress(TryLater):
        loop.send_out(uplink, drained=False)
    for name in (name for name in wanted if name in registered):
        text = f"{name} has an account on this relay already. Only that account can use the code"
        uplink.tell(Warned("name_registered", f"{text}{', and it keeps its role' * guest}."))
    return [_describe(uplink.store.read(), invitation) for invitation in made]


def _check_request(tx: Transaction, names: list[str], aliases: list[str], seconds: float) -> None:
    rules.check_life(seconds)
    if tx.name in names:
        raise InvalidInput(f"{tx.name} is this account", hint="name somebody else")
    if len(names) > calls.MAX_BATCH or len(aliases) > rules.MAX_GROUPS:
        raise InvalidInput(
            f"one command invites at most {calls.MAX_BATCH} names, to {rules.MAX_GROUPS} groups",
            hint="run it several times",
            code="too_large",
        )


def _code(
    tx: Transaction, secret: bytes, name: str | None, to: list[StoredGroup]
) -> InvitationCode:
    relay = Address.parse(tx.settings.relay)
    where = relay.host, relay.port, relay.pin or b""
    promised = tuple((g.roster.id, g.alias, rules.admins_digest(g.roster)) for g in to)
    return InvitationCode(*where, tx.name, tx.card.fingerprint, secret, name, promised)


def _describe(tx: Transaction, invitation: IssuedInvitation) -> Invitation:
    known = list(filter(None, (tx.groups.by_id(id_) for id_, _ in invitation.groups)))
    return Invitation(
        id=invitation.id.hex(),
        code=_code(tx, invitation.secret, invitation.name, known).export(),
        name=invitation.name,
        expires=datetime.fromtimestamp(invitation.expires, UTC),
        groups=tuple(group.alias for group in known),
    )


def unused(uplink: Uplink) -> list[Invitation]:
    """List those that can still be used, as far as is known here if the relay is away."""
    usable = None
    with suppress(TryLater):
        loop.sync(uplink)
        ids = [invitation.id for invitation in inviting.still_open(uplink.store.read())]
        usable = {id_ for id_, state in invitations.states(uplink, ids).items() if state.usable}
    tx = uplink.store.read()
    return [_describe(tx, i) for i in inviting.still_open(tx) if usable is None or i.id in usable]


def revoke(uplink: Uplink, typed: str) -> Invitation:
    """End an invitation before any mail is taken in, since that could seat whoever has used it."""
    typed_id = _id_in(typed)
    if not _matching(uplink.store.read(), typed_id):
        with suppress(TryLater):
            loop.sync(uplink)  # Another of our devices may have made it.
            _revoke_forgotten(uplink, typed)
    with uplink.store.write() as tx:
        found = _matching(tx, typed_id)
        if len(found) != 1:
            which = "several invitations have" if found else "no invitation has"
            raise InvalidInput(f"{which} the id {typed_id!r}", hint=_ID_HINT, code="unknown_id")
        [invitation] = found
        if invitation.joiner:
            name = joiner.name if (joiner := tx.peers.find(invitation.joiner)) else None
            hint = f"to take them out of a group, run: ecmsg group remove GROUP {name or 'NAME'}"
            raise _used(name, hint)
        inviting.revoke(tx, found)
    state = None
    with suppress(TryLater):
        state = next(iter(uplink.call(calls.EndInvitations([(invitation.id, None)])).states), None)
        loop.sync(uplink)
    if state and state.used_by:
        hint = "this device will not verify them, or add them to a group. To end their account, "
        hint += f"ask the operator to run: ecmsg relay remove {state.user_name or 'NAME'}"
        raise _used(state.user_name, hint)
    return _describe(uplink.store.read(), invitation)


def _used(name: str | None, hint: str) -> InvalidInput:
    text = f"{name or 'somebody'} has used that invitation already"
    return InvalidInput(text, hint=hint, code="invitation_used")


def _revoke_forgotten(uplink: Uplink, typed: str) -> None:
    """Revoke a code that only the relay knows as ours, such as one that a lost device made."""
    try:
        code = InvitationCode.parse(typed)
    except InvalidInput:  # An id alone cannot be stored without its secret.
        return
    state = invitations.states(uplink, [code.id]).get(code.id)
    with uplink.store.write() as tx:
        if state and (state.usable or state.used_by) and not tx.invitations.find(code.id):
            forgotten = IssuedInvitation(code.id, code.secret, code.name, int(tx.now), groups=[])
            inviting.revoke(tx, [forgotten])


def _id_in(typed: str) -> str:
    """Return the start of an id as it was typed, or the id of a pasted code."""
    if re.fullmatch("[0-9a-f]{1,32}", start := typed.strip().lower()):
        return start
    try:
        return InvitationCode.parse(typed).id.hex()
    except InvalidInput:  # What was typed may be most of a code, so it is not repeated.
        raise InvalidInput("that is no invitation's id", hint=_ID_HINT, code="unknown_id") from None


def _matching(tx: Transaction, typed_id: str) -> list[IssuedInvitation]:
    return [i for i in tx.invitations.all() if i.id.hex().startswith(typed_id)]
