"""The steps in which tokens are made, used and revoked, and what must hold of their alerts.

An alert has no sender that could repeat it, so it is kept apart from the ledger's acts.
"""

from dataclasses import dataclass
from unittest.mock import patch

from ecmsg.client import Account
from ecmsg.client.sync import flow
from ecmsg.errors import EcmsgError
from tests.simulation.steps import DEVICE, FIRST, GROUP, NAME, one_of, step
from tests.simulation.system import PassedOver, Token
from tests.simulation.verdicts import Check, Limit

_ENDED = {"token_revoked", "token_unknown", "not_admin"}
_UNREACHABLE = {"key_changed", "unknown_recipient", "gone", "stale", "no_prekey"}
# The relay may lose waiting mail in these.
_LOSSES = {"meddle", "roll_back", "jump", "stay_away", "wait"}


@dataclass
class Alert:
    token: Token
    id: str
    in_group: bool
    # The names that it was sealed for, and their devices for which the relay took it.
    names: set
    devices: list
    # How many steps had been taken by then.
    after: int


@step(1.5, FIRST, GROUP, NAME)
def make_token(system, device, title, person):
    system.relay_back()
    group, name = device.group(title), f"ci{system.count}"
    if made := system.run(device, "create_token", name, [f"+{group.name}", person]):
        system.tokens.append(Token(made.token, name, device, group.id, f"+{group.name}", person))


@step(0.5, DEVICE)
def revoke_token(system, device):
    system.relay_back()
    crash, system.crash = system.crash, None
    listed = {token.name for token in system.run(device, "tokens") or ()}
    system.crash = crash
    own = [t for t in system.tokens if t.owner.key == device.key and t.name in listed]
    if not own:
        raise PassedOver
    system.run(device, "revoke_token", own[0].name)
    own[0].may_be_revoked = True
    own[0].revoked |= system.succeeded


@step(4, one_of("group", "group", "group", "person"), is_command=False)
def alert(system, whom):
    """A job runs twice under one id, with any of the tokens."""
    system.relay_back()
    _run(system, system.tokens[system.count % len(system.tokens)], whom == "group")


def _run(system, token, in_group):
    """Return the alert, or None if the token could not send it."""
    to, text = token.alias if in_group else token.person, f"alert {len(system.alerts)}"
    try:
        with patch.object(flow, "timeout", lambda: 0):
            for _ in range(2):
                options = {"id": text, "clock": system.world.clock}
                [sent] = Account.send_with_token(token.code, to, text, **options)
    except EcmsgError as error:
        if error.code not in (_ENDED if in_group else _ENDED | _UNREACHABLE):
            raise
        return None
    excuse = Limit.RELAY_BEHIND if system.rolled_back else None
    system.judge(Check.SUCCESS, not token.revoked, f"{token} sends though revoked", excuse)
    reached = [d for d in system.devices.values() if sent.recipients.get(d.name) == "sent"]
    made = Alert(token, sent.id, in_group, {*sent.recipients}, reached, len(system.taken))
    system.alerts.append(made)
    if in_group:
        _check_removals(system, made)
    return made


def _check_removals(system, made):
    """A removal holds for every token from the moment that its command has returned."""
    group, ledger = made.token.group, system.ledger
    for (id_, name), (admin, at) in system.removals.items():
        if id_ != group or (group, name) in system.added_anew:
            continue
        # What an admin or a device does while it is being removed is undone.
        is_undone = (group, admin.name) in ledger.unseated or any(
            admin.id == unlinked for *_, unlinked in system.unlinked
        )
        excuse = Limit.RELAY_BEHIND if "roll_back" in system.taken[at:] else None
        excuse = excuse or (Limit.ADMIN_GONE if is_undone else None)
        detail = f"{made.token} sealed for {name}, whom {admin} had removed"
        system.judge(Check.AUDIENCE, name not in made.names, detail, excuse)


def write_afresh(system):
    """Once all is quiet, each token writes to exactly the members of its group."""
    for token in system.tokens:
        views = [g for d in system.devices.values() if (g := d.view.groups.get(token.group))]
        states = {(group.members, group.admins) for group in views if group.joined}
        made, owner = _run(system, token, in_group=True), token.owner
        if len(states) != 1:
            continue  # That has a check of its own.
        [(members, admins)] = states
        if made:
            is_right = made.names == {*members} and owner.name in admins
            is_right &= {*made.devices} == {d for n in members for d in system.devices_of(n)}
            detail = f"{token} wrote to {made.names} on {made.devices}, not to {members}"
            system.judge(Check.AUDIENCE, is_right, detail, _why_astray(system, token))
        else:
            is_gone = (token.group, owner.name) in system.ledger.unseated
            has_ended = token.may_be_revoked or is_gone or owner.name in system.rekeyed
            is_lost = "roll_back" in system.taken and token is not system.tokens[0]
            excuse = Limit.RELAY_BEHIND if is_lost else None
            system.judge(Check.AUDIENCE, has_ended, f"{token} cannot write", excuse)
    system.settle()


def _why_astray(system, token):
    told = (
        notice.text
        for store in system.stores
        for notice in store.notices("token_audience")
        if f"{token.owner.name}.{token.name} " in notice.text
    )
    return Limit.CHAIN if any("ecmsg token revoke" in t or "group add" in t for t in told) else None


def check(system):
    for made in system.alerts:
        for store in system.stores:
            if made.id in store.had_alerts:
                system.judge(Check.PRIVATE, store.name in made.names, f"{store} has {made}")
        for device in made.devices:
            count, detail = device.had_alerts.get(made.id, 0), f"{device} and {made}"
            system.judge(Check.ONCE, count <= 1, detail)
            system.judge(Check.ALERT, count, detail, _why_missing(system, made, device))


def _why_missing(system, made, device):
    owner, group, ledger = made.token.owner.name, made.token.group, system.ledger
    if device.lost:
        return Limit.FORGOTTEN
    if _LOSSES & {*system.taken[made.after :]}:
        return Limit.NOT_KEPT
    # A folder that was put back lacks the prekey that the relay hands out, until it is online.
    was_put_back = device.gone_back and "put_back" in system.taken[: made.after]
    told = [n for n in device.notices("messages_missing") if n.sender.startswith(f"{owner}.")]
    if was_put_back and told:
        return Limit.NOT_KEPT
    if (device.name, owner) in ledger.blocks:
        return Limit.BLOCKED
    if owner in system.rekeyed:
        return Limit.KEY
    if made.in_group and {(group, owner), (group, device.name)} & ledger.unseated:
        return Limit.SEAT
    return None
