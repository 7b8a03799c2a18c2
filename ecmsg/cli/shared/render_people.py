"""Contacts, groups and safety numbers as lines."""

from ecmsg.client import Contact, Departure, Group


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
