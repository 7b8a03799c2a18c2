"""Make, list and revoke an account's tokens. The relay keeps the list, so all devices see it."""

import dataclasses
from collections.abc import Iterable
from datetime import UTC, datetime

from ecmsg.client.actions import contacts, online, sending
from ecmsg.client.records import Token
from ecmsg.client.sync import loop
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import EcmsgError, InvalidInput, Refused, RelayAway
from ecmsg.protocol import calls, tokens
from ecmsg.protocol.address import Address
from ecmsg.protocol.facts import Ending
from ecmsg.protocol.identity import clean_conversation
from ecmsg.protocol.tokens import MAX_RECIPIENTS, Recipient, TokenCode


def create(uplink: Uplink, typed: str, to: Iterable[str], seconds: float | None) -> Token:
    tx = uplink.store.read()
    name, identity = tokens.full_name(tx.name, typed), tx.identity_key
    names = list(dict.fromkeys(map(clean_conversation, sending.several(to))))
    if not 0 < len(names) <= MAX_RECIPIENTS or any(each.startswith("+") for each in names):
        cause = f"a token writes to between 1 and {MAX_RECIPIENTS} people, and to no group"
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
        recipients = [_recipient(uplink, each) for each in names]
        relay, number = Address.parse(tx.settings.relay), max(1, tx.time)
        code = TokenCode.issue(relay, tx.card, identity, name, recipients, number)
        try:
            with online.revoking_if_cut(uplink, code.device()[0].first, Ending(None)):
                state = uplink.call(calls.CreateToken(code.profile, recipients, lifetime))
        except Refused as refusal:
            if refusal.code == "name_taken":
                refusal.hint = "somebody else has that name, so give the token another"
            raise
        except RelayAway as error:
            hint = "the relay may have made the token. Nobody has its code, and this device "
            hint += "revokes it when it next reaches the relay. Run this again later"
            raise EcmsgError(str(error), hint=hint, code=error.code) from None
    return dataclasses.replace(_described(tx.name, state), token=code.export())


def _recipient(uplink: Uplink, name: str) -> Recipient:
    """Return the name's pinned card, and raise as writing to them would."""
    if name != uplink.store.read().name:
        contacts.find(uplink, name, refresh=True)
    if peer := contacts.addressee(uplink, name, reached=True):
        return Recipient(name, peer.fingerprint, peer.profile.number)
    raise RelayAway("the relay is out of reach")


def listed(uplink: Uplink) -> list[Token]:
    found: list[calls.TokenState] = []
    while True:
        after = found[-1].name if found else None
        page = uplink.call(calls.ListTokens(after)).tokens
        found += page
        if len(page) < calls.MAX_BATCH or found[-1].name <= (after or ""):
            # The relay remembers a revoked one only to tell its holder.
            owner = uplink.store.read().name
            return [_described(owner, state) for state in found if state.state != "revoked"]


def revoke(uplink: Uplink, typed: str, discard: bool) -> Token:
    owner = uplink.store.read().name
    name = tokens.full_name(owner, typed)
    with online.keeping_nothing("the token may NOT be revoked yet; run this again"):
        state = uplink.call(calls.RevokeToken(name, discard))
        online.record_ending(uplink, state.device, Ending(None, discard))
    return _described(owner, state)


def _described(owner: str, state: calls.TokenState) -> Token:
    def moment(seconds: int | None) -> datetime | None:
        return None if seconds is None else datetime.fromtimestamp(seconds, UTC)

    return Token(
        name=state.name.removeprefix(f"{owner}."),
        sender=state.name,
        to=tuple(state.recipients),
        state=state.state,
        created=datetime.fromtimestamp(state.created, UTC),
        expires=moment(state.expires),
        last_used=moment(state.used),
    )
