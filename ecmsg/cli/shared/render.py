"""Messages and contacts as lines or JSON. Every line is safe to print as it is."""

import ipaddress
import os
import shutil
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from ecmsg import terminal_text
from ecmsg.cli.shared import output
from ecmsg.client import (
    Backfill,
    Contact,
    Departure,
    Export,
    Group,
    Invitation,
    Message,
    Request,
    Share,
)
from ecmsg.protocol.address import Address
from ecmsg.protocol.snapshot import DEPARTED
from ecmsg.quantities import count_text, duration_text, size_text
from ecmsg.quantities import local_time as local_time
from ecmsg.readable import may_exist

# No first line of a message begins like this, so text cannot pose as another message.
CONTINUED = "    | "
_STRANGER = " (stranger)"
_MAX_LISTED = 20
_QUOTED = 60
# The notices that quote their message, and how.
_QUOTING = {"reacted": "in reaction to ", "pinned": "", "unpinned": ""}
# Room for the colours and the progress that may stand before a text's first words.
_EXCERPTED = 20_000
SKIPPED = "skipped, not a readable file or part of an ecmsg home"
NOT_HERE = "not here any more: it was moved or deleted, or lies on another device"
OUTDATED = "[its author has changed it; another backfill brings the new text]"
RECOVERY_ADVICE = (
    "This code IS your identity: whoever has it can write as you, and cut your devices off.",
    "Keep it away from this device, on paper or in a password manager. It holds no messages.",
    "If this device is lost, run `ecmsg recover` on a linked one or a new one.",
    "It does not help against theft of this device, since the thief has the same key.",
)


def path_text(path: Path) -> str:
    """As UTF-8 even where the locale is not."""
    return os.fsencode(path).decode(errors="surrogateescape")


def message_json(message: Message, account: str | None = None) -> dict[str, object]:
    return message.to_json() | ({"account": account} if account else {})


def moment_json(moment: datetime | None) -> str | None:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ") if moment else None


def time_text(moment: datetime, dated: bool = False) -> str:
    """Today's date is left out, unless it is to be `dated`."""
    local = local_time(moment)
    is_today = local.date() == datetime.now().date()
    return local.strftime("%H:%M" if is_today and not dated else "%Y-%m-%d %H:%M")


def _listed(label: str, entries: list[str]) -> list[str]:
    more = len(entries) - _MAX_LISTED
    lines = [f"{label}: {entry}" for entry in entries[:_MAX_LISTED]]
    return lines + ([f"{label}: {more:,} more, which --json lists"] if more > 0 else [])


def renamed_lines(renamed: dict[str, str]) -> list[str]:
    return _listed("renamed", [f"{old} -> {new}" for old, new in renamed.items()])


def excerpt(text: str, length: int) -> str:
    start = terminal_text.plain(text[:_EXCERPTED])
    words = " ".join(start[: 4 * length].split())
    return words if len(words) <= length else f"{words[:length]}…"


def quote_text(message: Message) -> str | None:
    """What a reply answers, or a reaction or a pin is for."""
    if not (message.reply_to or (message.about and message.event in _QUOTING)):
        return None
    if (quote := message.quote) is None:
        return "a message that is not here"
    giver = f" (backfilled by {quote.backfilled_by})" if quote.backfilled_by else ""
    return (
        f"{quote.sender}{giver}: {'[deleted]' if quote.deleted else excerpt(quote.text, _QUOTED)}"
    )


def reactions_text(message: Message) -> str:
    return "  ".join(f"{emoji} {', '.join(names)}" for emoji, names in message.reactions.items())


def labels_text(message: Message) -> str:
    """Say what is special about a message: that it was forwarded, or has a timer of its own."""
    labels = ["forwarded"] if message.forwarded else []
    if message.own_timer:
        labels.append(f"disappears after {duration_text(message.timer)}")
    return "" if message.deleted else ", ".join(labels)


def body_lines(message: Message) -> list[str]:
    if message.deleted:
        lines = ["[deleted]"]
    elif message.text == "" and message.backfilled_by:
        lines = [OUTDATED]
    elif message.kind == "file":
        lines = [f"[file] {message.name} ({size_text(message.size or 0)})"]
        if message.path and may_exist(message.path):
            lines.append(f"saved to {path_text(message.path)}")
            if message.path_until:
                lines.append(f"it disappears from there at {time_text(message.path_until)}")
        elif message.path:
            lines.append(NOT_HERE)
        elif message.waiting and not message.reasons:
            lines.append(f"not downloaded yet; run: ecmsg fetch {message.id[:8]}")
        lines += _listed(SKIPPED, message.skipped)
        lines += renamed_lines(message.renamed)
    else:
        lines = terminal_text.plain(message.text or "").split("\n")
    if message.edited:
        lines[-1] += " (edited)"
    if message.pinned:
        lines.append("(pinned)")
    if labels := labels_text(message):
        lines.append(f"({labels})")
    if quoted := quote_text(message):
        lines.append(f"({_QUOTING.get(message.event or '', 'in answer to ')}{quoted})")
    if message.reactions:
        lines.append(f"(reactions: {reactions_text(message)})")
    for name, error in message.problems().items():
        state = message.recipients.get(name, "not saved")
        lines.append(f"{state}: {error}; {error.hint}")
    return [output.visible(line) for line in lines]


def status_text(message: Message) -> str:
    each = {n: "read" if n in message.read_by else s for n, s in message.recipients.items()}
    each = {n: s for n, s in each.items() if message.reasons.get(n) not in DEPARTED}
    each = each or {n: "gone" for n, reason in message.reasons.items() if reason == "gone"}
    if len(set(each.values())) <= 1:
        return next(iter(each.values()), message.status)
    return ", ".join(f"{name} {status}" for name, status in each.items())


def sender_text(message: Message) -> str:
    """Mark a stranger and a request, and tell a token from an account with such a name."""
    if message.request:
        return f"{message.sender} (nobody known)"
    token = f" (token of {message.token_of})" if message.token_of else ""
    return f"{message.sender}{token}{_STRANGER * message.stranger}"


def _heading(message: Message, dated: bool) -> str:
    if message.kind == "notice":
        who = f"*** {message.to}" if message.to.startswith("+") else "***"
        who += _STRANGER * message.stranger
    elif message.backfilled_by:  # In the heading, where no text can push it from view.
        who = f"{message.sender} -> {message.to} (backfilled by {message.backfilled_by}):"
    elif message.outgoing:
        who = f"{message.sender} -> {message.to} [{status_text(message)}]:"
    elif message.to.startswith("+"):
        who = f"{sender_text(message)} -> {message.to}:"
    else:
        who = f"{sender_text(message)}:"
    return f"{time_text(message.time, dated)} {who} "


def message_lines(message: Message, dated: bool = False) -> list[str]:
    first, *rest = body_lines(message)
    return [_heading(message, dated) + first, *(CONTINUED + line for line in rest)]


def show_message(
    message: Message,
    *,
    as_json: bool,
    with_id: bool = False,
    account: str | None = None,
    dated: bool = False,
) -> None:
    output.require_stdout()  # Its caller may go on to mark it read.
    if as_json:
        output.show_json(message_json(message, account))
        return
    label = (f"[{account}] " if account else "") + (f"{message.id[:8]} " if with_id else "")
    lines = message_lines(message, dated)
    lines[0] = label + lines[0]
    if output.to_terminal():
        columns = max(20, shutil.get_terminal_size().columns)
        if terminal_text.has_colours(message.text or ""):
            _show_in_colour(lines, label + _heading(message, dated), message.text or "", columns)
            return
        lines = [part for line in lines for part in output.wrapped(line, CONTINUED, columns)]
    for line in lines:
        output.show(line)


def _show_in_colour(lines: list[str], heading: str, text: str, columns: int) -> None:
    """Print a message's lines, and colour only what its sender wrote."""
    from rich.text import Text

    rows = [Text(output.visible(line)) for line in lines]
    for number, said in enumerate(terminal_text.styled_lines(text)):
        start = len(CONTINUED if number else output.visible(heading))
        rows[number].spans = [span.move(start) for span in said.spans]
    output.show_styled(rows, CONTINUED, columns)


def export_lines(made: Export) -> list[str]:
    contents = f"{count_text(made.messages, 'message')} and {count_text(made.files, 'file')}"
    lines = [f"Exported {contents}, unencrypted. Open {path_text(made.page)}"]
    if made.disappearing:
        lines.append(f"Left out {count_text(made.disappearing, 'disappearing message')}.")
    listed = {"changed": made.changed, "unreadable": made.unreadable}
    listed = {"missing": made.missing - sum(listed.values()), **listed}
    for state, count in (listed | {"unchecked": made.unchecked}).items():
        if count:
            lines.append(f"Listed {count_text(count, 'file')} as {state}.")
    return lines


def backfill_lines(given: list[Backfill], name: str) -> list[str]:
    lines = []
    for each in given:
        line = f"{each.conversation}: {count_text(each.messages, 'message')}"
        line += f" and {count_text(each.files, 'file')}" if each.files else ""
        lines.append(f"{line} {'sent' if each.sent else 'queued'} to {name}.")
        if each.missing:
            lines.append(f"  Left out {count_text(each.missing, 'file')}: not here, or changed.")
        if each.withheld:
            why = "that may have been for an earlier key of theirs"
            if each.conversation.startswith("+"):
                why = "from before they joined: ask an admin"
            lines.append(f"  Left out {count_text(each.withheld, 'message')} {why}.")
    if not all(each.sent for each in given):
        lines.append("The rest goes as they make room, with `ecmsg sync` or an open chat.")
    return lines or [f"You have no such messages to give {name}."]


def mute_text(conversation: str, seconds: int | None) -> str:
    if seconds == 0:
        return f"{conversation} is not muted."
    length = f" for {duration_text(seconds)}" if seconds else ""
    return f"{conversation} is muted{length}. A mention still notifies you."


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


def trust_text(contact: Contact) -> str:
    if contact.gone:
        return "gone"
    if contact.token_of:
        return f"token of {contact.token_of}{', stranger' * contact.stranger}"
    if contact.stranger:
        return f"{contact.trust}, stranger"
    if contact.trust == "unverified" and contact.vouched_by:
        return f"unverified, vouched for by {contact.vouched_by}"
    return contact.trust


def standings(group: Group) -> dict[str, tuple[str, ...]]:
    """Return the members under each word that is shown beside a name. `gone` stands alone."""
    known = {"verified": group.verified, "vouched for": group.vouched}
    here = {how: tuple(n for n in names if n not in group.gone) for how, names in known.items()}
    return here | {"gone": group.gone}


def members_text(group: Group) -> str:
    if not group.joined:
        return "you are no longer a member"
    marks = {"admin": group.admins, **standings(group)}
    notes = {n: ", ".join(m for m, names in marks.items() if n in names) for n in group.members}
    return ", ".join(f"{name} ({note})" if note else name for name, note in notes.items())


def departure_lines(done: Departure) -> list[str]:
    name, where = done.name, ", ".join(f"+{group}" for group in done.removed_from)
    none = f"{name} is in no group that you are an admin of."
    lines = [f"Removed {name} from {where}." if where else none]
    if tokens := ", ".join(done.ended_tokens):
        lines.append(f"Ended there: {tokens}. For a new one: ecmsg token create NAME --to +GROUP")
    for group, admins in done.left_to.items():
        if admins:
            who = " or ".join(admins)
            lines.append(f"Left for {who}, in +{group}: ecmsg group remove --all {name}")
        else:
            lines.append(f"+{group} has no other admin, so its members must make a new group.")
    if done.on_relay is False:
        lines.append(f"{name} is not on the relay, so nothing is left for its operator.")
    else:
        lines.append(f"Left for the relay's operator: ecmsg relay remove {name}")
    return lines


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


def regroup_advice(group: Group, me: str) -> str | None:
    """For a group that still has somebody's earlier key."""
    if not (group.joined and group.outdated):
        return None
    name, admins = group.outdated[0], [a for a in group.admins if a not in group.outdated]
    cause, step = (
        f"+{group.name} still has {name}'s old key.",
        f"ecmsg group add {group.name} {name}",
    )
    if not admins:
        return f"{cause} As {name} was its only admin, make a new group."
    return f"{cause} {'Run' if me in admins else f'Ask {admins[0]} to run'}: {step}"


def _number_lines(number: str) -> list[str]:
    groups = number.split()
    return ["    " + " ".join(groups[start : start + 4]) for start in range(0, len(groups), 4)]


def safety_lines(contact: Contact) -> list[str]:
    name = contact.name
    if not contact.new_safety_numbers:
        heading = f"Your safety number with {name} ({trust_text(contact)}):"
        return [heading, *_number_lines(contact.safety_number)]
    lines = [f"{name}'s identity key has CHANGED."]
    for number in contact.new_safety_numbers:
        lines += ["With the new key, your safety number is:", *_number_lines(number)]
    return [*lines, "With the old key it was:", *_number_lines(contact.safety_number)]


def qr_lines(number: str) -> list[str]:
    """Draw the light modules as blocks, to be shown white on black."""
    import segno

    code = segno.make_qr(number.replace(" ", ""))
    rows = [list(row) for row in code.matrix_iter(border=2)]
    rows.append([0] * len(rows[0]))
    return [
        "".join("█▀▄ "[2 * top + bottom] for top, bottom in zip(upper, lower, strict=True))
        for upper, lower in zip(rows[::2], rows[1::2], strict=False)
    ]
