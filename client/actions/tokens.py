"""Make, list and revoke an account's tokens. The relay keeps the list, so all devices see it."""

import dataclasses
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

from ecmsg.client.actions import contacts, groups, online, sending
from ecmsg.client.mail import audiences, facts
from ecmsg.client.models import Token
from ecmsg.client.store import StoredGroup, Transaction
from ecmsg.client.sync import loop, paging
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import EcmsgError, InvalidInput, Refused, RelayAway, TryLater
from ecmsg.protocol import audience, calls, tokens
from ecmsg.protocol.address import Address
from ecmsg.protocol.facts import TOKEN, Ending
from ecmsg.protocol.identity import MAX_RECIPIENTS, clean_conversation
from ecmsg.protocol.roster import Role
from ecmsg.protocol.tokens import NamedGroup, Recipient, TokenCode


def create(uplink: Uplink, typed: str, to: Iterable[str], seconds: float | None) -> Token:
    tx = uplink.store.read()
    name, identity = tokens.full_name(tx.name, typed), tx.identity_key
    names = list(dict.fromkeys(map(clean_conversation, sending.several(to))))
    if not 0 < len(names) <= MAX_RECIPIENTS:
        cause = f"a token writes to between 1 and {MAX_RECIPIENTS} people and groups"
        raise InvalidInput(cause, hint="name each of them with --to")
    lifetime = None if seconds is None else online.lifetime(seconds)
    if identity is None:
        raise EcmsgError(
            "only the first device can make a token",
            hint="run this there. Any device can list and revoke tokens",
            code="not_primary",
        )
    with online.keeping_nothing("no token was made; run this again later"):
        loop.sync(uplink)  # The mail may tell of a recipient's new key.
        recipients = [_recipient(uplink, each) for each in names if not each.startswith("+")]
        tx = uplink.store.read()
        chosen = [_group(tx, each) for each in names if each.startswith("+")]
        named = [NamedGroup(group.alias, group.roster.id) for group in chosen]
        relay, number = Address.parse(tx.settings.relay), max(1, tx.time)
        code = TokenCode.issue(relay, tx.card, identity, name, recipients, number, named)
        token = code.device()[0]
        links = [
            audience.first_link(
                token, roster, audiences.floors(tx, roster), tx.me.profile, identity
            )
            for roster in (group.roster for group in chosen)
        ]
        try:
            with online.revoking_if_cut(uplink, token.first, Ending(None)):
                state = uplink.call(calls.CreateToken(code.profile, recipients, lifetime, links))
                _announce(uplink, name, chosen)
        except Refused as refusal:
            if refusal.code == "name_taken":
                refusal.hint = "somebody else has that name, so give the token another"
            raise
        except RelayAway as error:
            hint = "the relay may have made the token. Nobody has its code, and this device "
            hint += "revokes it when it next reaches the relay. Run this again later"
            raise EcmsgError(str(error), hint=hint, code=error.code) from None
    return dataclasses.replace(_described(uplink.store.read(), state), token=code.export())


def _group(tx: Transaction, name: str) -> StoredGroup:
    group = groups.named(tx, name)
    if group.roster.role_of(tx.card) != Role.ADMIN or tx.groups.by_id(group.roster.id) != group:
        hint = "ask one of them: `ecmsg group list` shows who they are"
        raise InvalidInput(
            f"only an admin can make a token for {name}", hint=hint, code="not_admin"
        )
    return group


def _announce(uplink: Uplink, name: str, chosen: list[StoredGroup]) -> None:
    """Tell the members of the token, and catch any change that has crossed its making."""
    if chosen:
        with uplink.store.write() as tx:
            for group in chosen:
                facts.decide(tx, TOKEN, name, scope=group.roster.topic)
                audiences.make_due(tx, group.roster)
        with suppress(TryLater):  # It is queued.
            loop.sync(uplink)


def _recipient(uplink: Uplink, name: str) -> Recipient:
    """Return the name's pinned card, and raise as writing to them would."""
    if name != uplink.store.read().name:
        contacts.find(uplink, name, refresh=True)
    if peer := contacts.addressee(uplink, name, reached=True):
        return Recipient(name, peer.fingerprint, peer.profile.number)
    raise RelayAway("the relay is out of reach")


def listed(uplink: Uplink) -> list[Token]:
    found = paging.read_all(
        lambda after: uplink.call(calls.ListTokens(after)).tokens, lambda state: state.name
    )
    # The relay remembers a revoked one only to tell its holder.
    tx = uplink.store.read()
    return [_described(tx, state) for state in found if state.state != "revoked"]


def revoke(uplink: Uplink, typed: str, discard: bool) -> Token:
    name = tokens.full_name(uplink.store.read().name, typed)
    with online.keeping_nothing("the token may NOT be revoked yet; run this again"):
        state = uplink.call(calls.RevokeToken(name, discard))
        online.record_ending(uplink, state.device, Ending(None, discard))
    return _described(uplink.store.read(), state)


def _described(tx: Transaction, state: calls.TokenState) -> Token:
    def moment(seconds: int | None) -> datetime | None:
        return None if seconds is None else datetime.fromtimestamp(seconds, UTC)

    known = filter(None, map(tx.groups.by_id, state.groups))
    open_to_it = [g.conversation for g in known if g.roster.role_of(tx.card) == Role.ADMIN]
    return Token(
        name=state.name.removeprefix(f"{tx.name}."),
        sender=state.name,
        to=(*state.recipients, *open_to_it),
        state=state.state,
        created=datetime.fromtimestamp(state.created, UTC),
        expires=moment(state.expires),
        last_used=moment(state.used),
    )
