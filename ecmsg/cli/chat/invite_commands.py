"""The slash commands on invitations, and on the home's accounts."""

import re

from ecmsg.cli.chat import wording
from ecmsg.cli.chat.command_types import Open, Place, Reply, Say, Sheet, Switch
from ecmsg.cli.chat.message_commands import options_of
from ecmsg.cli.chat.overview import describe_other
from ecmsg.cli.people import invite as invite_cli
from ecmsg.cli.shared import newcomers, render_codes, typed_text
from ecmsg.client import Account
from ecmsg.errors import InvalidInput
from ecmsg.protocol.invitation import InvitationCode
from ecmsg.quantities import parse_lifetime, parse_start


def invite(place: Place, typed: str) -> Reply:
    """Do as `ecmsg invite`. Within a group, it is for that group unless others are named."""
    form = "[NAME...] [+GROUP...] [--history 30d] [--guest] [--expires 7d]"
    given = options_of(invite_cli.invite, typed, form)
    words, account = typed_text.names(given["names"]), place.live.account
    groups = [*(word for word in words if word.startswith("+")), *given["groups"]]
    here = [place.here] if (place.conversation or "").startswith("+") else []
    made = account.invite(
        [word for word in words if not word.startswith("+")],
        groups=groups or here,
        guest=given["guest"],
        expires=parse_lifetime(given["expires"]),
        history=parse_start(given["history"]),
    )
    lines = []
    for invitation in made:
        lines += [f"For {invitation.name or 'any name'}:", render_codes.join_line(invitation)]
    advice = map(wording.with_slashes, render_codes.invitation_advice(made, account.relay))
    copied = "\n".join(lines if len(made) > 1 else lines[1:])
    return Sheet(
        "Invitations",
        [*lines, "", *advice, *newcomers.how_to_install()],
        copied=copied,
        revoke=lambda: [account.revoke_invite(each.id) for each in made],
    )


def invites(place: Place, typed: str) -> Reply:
    match typed.lower().split():
        case []:
            lines = [
                "  ".join(render_codes.invitation_cells(i)) for i in place.live.account.invites()
            ]
            return Sheet("Unused invitations", lines or ["None. Make one with: /invite NAME"])
        case ["revoke", invitation_id]:
            revoked = place.live.account.revoke_invite(invitation_id)
            return Say(f"Revoked the invitation for {revoked.name or 'any name'}.")
    raise InvalidInput("that is no invites command", hint="use /invites, or /invites revoke ID")


def join(place: Place, typed: str) -> Reply:
    """Use a code, and go to the account that it was for."""
    live, code = place.live, InvitationCode.parse(typed)
    chosen = re.search(r"--name[\s=]+(\S+)", typed)
    is_here = live.account.relay.endswith(str(code.address).rpartition("/")[2])
    name = chosen[1] if chosen else live.account.name if is_here and not code.name else None
    with Account.join(typed, name=name, **live.accounts.options_for(live.account.handle)) as joined:
        handle = joined.handle
    return Open(code.inviter) if handle == live.account.handle else Switch(handle)


def account(place: Place, typed: str) -> Reply:
    live, wanted = place.live, typed.lower().removeprefix("@")
    if not wanted:
        others = [describe_other(other) for other in live.accounts.others]
        lines = [f"{live.account.handle} (this one)", *(f"{n}  {c}".strip() for n, c in others)]
        return Sheet("Accounts", [*lines, "", "Change to one with: /account NAME"])
    if wanted == live.account.handle:
        return Say(f"This is {wanted}.")
    if wanted not in live.accounts.handles():
        raise InvalidInput(f"there is no account {typed[:40]} here", hint="see them with: /account")
    return Switch(wanted)
