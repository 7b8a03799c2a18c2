"""What is said of invitations, shares, requests and recovery codes."""

import ipaddress
from contextlib import suppress

from ecmsg.cli.shared import output
from ecmsg.cli.shared.render import time_text
from ecmsg.client import Invitation, Request, Share
from ecmsg.protocol.address import Address
from ecmsg.quantities import count_text, size_text

RECOVERY_ADVICE = (
    "This code IS your identity: whoever has it can write as you, and cut your devices off.",
    "Keep it away from this device, on paper or in a password manager. It holds no messages.",
    "If this device is lost, run `ecmsg recover` on a linked one or a new one.",
    "If it is stolen, the code cannot lock the thief out: you then need a new identity key.",
)


def share_terms(share: Share) -> str:
    times = "once" if share.downloads == 1 else count_text(share.downloads, "time")
    return f"Whoever runs that can download it {times}, until {time_text(share.expires, True)}."


def share_cells(share: Share) -> tuple[str, ...]:
    what = share.name or ("a text" if share.kind else "(from another device)")
    state = f"until {time_text(share.expires, True)}" if share.state == "active" else share.state
    fetched = f"{share.fetched} of {share.downloads}"
    return share.id[:8], output.visible(what), fetched, str(share.opened), state


def request_terms(request: Request) -> str:
    limits = f"up to {size_text(request.max_size)}, once, until {time_text(request.expires, True)}"
    return f"Whoever adds a text or --file PATH to that can send you {limits}."


def request_cells(request: Request) -> tuple[str, ...]:
    until = f"until {time_text(request.expires, True)}"
    state = until if request.state == "active" else request.state
    return request.id, time_text(request.created, True), size_text(request.max_size), state


def join_line(invitation: Invitation) -> str:
    """Return the line to pass on. Its label is in the code's word, where `join` passes over it."""
    label = f"-for-{invitation.name}" if invitation.name else ""
    return f"ecmsg join {invitation.code}{label}"


def invitation_cells(invitation: Invitation) -> tuple[str, ...]:
    groups = " ".join(f"+{group}" for group in invitation.groups)
    return (
        invitation.id,
        invitation.name or "any name",
        groups or "-",
        time_text(invitation.expires),
    )


def locality_warning(relay: str) -> list[str]:
    """Return a warning for a code or a token whose relay no other machine could find."""
    host, lines = Address.parse(relay).host, []
    is_local = host == "localhost"
    with suppress(ValueError):
        is_local = ipaddress.ip_address(host).is_loopback
    if is_local:
        lines.append(f"It names the relay as {host}, so it works only on this machine.")
        lines.append("For others, first give its public address to: ecmsg set-relay ADDRESS")
    return lines


def invitation_advice(made: list[Invitation], relay: str, *, brief: bool = False) -> list[str]:
    """Return what to say about new invitations. With `brief`, only what may be wrong."""
    lines = locality_warning(relay)
    if brief:
        return lines
    who = "verified as that name" if made[0].name else "let in, but not verified"
    return [
        f"Send each line privately: whoever uses it first is {who}.",
        f"It works once, until {time_text(made[0].expires)}. To see or revoke it: ecmsg invites",
        *lines,
    ]
