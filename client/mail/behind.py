"""Telling the user that a group is out of step, and who can help."""

from ecmsg.client.mail import notices
from ecmsg.client.store import Doubt, StoredGroup, Transaction
from ecmsg.protocol import roster as rules
from ecmsg.protocol.roster import Role, Roster


def tell_of_restore(tx: Transaction, group: StoredGroup) -> None:
    if admins := other_admins(tx, group.roster):
        text = f"{group.conversation} may have changed since this store was saved. It catches up "
        text += f"by itself when an admin is next online. {_helpers(admins, group)}"
        notices.add(tx, "group_behind", tx.name, text, group.conversation)


def tell(tx: Transaction) -> None:
    """Call when the mailbox is empty, so that what was only overtaken has come."""
    for doubt in tx.catch_ups.take_untold():
        group, theirs, name = tx.groups.by_id(doubt.topic), doubt.roster, doubt.name
        if tx.peers.is_blocked(name) and not group:
            continue
        if group is None or group.roster.role_of(tx.card) == Role.GONE:
            if tx.held.waits_for(doubt.topic) or (theirs and not group):
                _tell_of_unknown_group(tx, name, theirs)
            elif group and theirs and (seats := _contested(group.roster, theirs, name)):
                _tell_of_split(tx, group, name, seats)
        elif theirs and (seats := _contested(group.roster, theirs, name)):
            _tell_of_split(tx, group, name, seats)
        elif _is_behind(tx, group.roster, doubt):
            admins = other_admins(tx, group.roster)
            text = f"{name} knows of a change to {group.conversation} that this device lacks. "
            if admins:
                text += f"It catches up when an admin is next online. {_helpers(admins, group)}"
                if group.roster.role_of(tx.card) == Role.ADMIN:  # They may all have forgotten it.
                    text += f". Failing that, ask {name} who is in it, and make it so."
            else:
                text += f"You are its only admin here: ask {name} who is in it, and make it so."
            notices.add(tx, "group_behind", name, text, group.conversation)


def _is_behind(tx: Transaction, ours: Roster, doubt: Doubt) -> bool:
    if (seat := ours.seat(doubt.name)) and seat.role == Role.GONE:
        return False
    if doubt.roster:
        return rules.has_news(ours, doubt.roster)
    return doubt.epoch > ours.epoch or (seat is None and tx.held.waits_for(ours.id))


def _contested(ours: Roster, theirs: Roster, name: str) -> list[str]:
    """Whom one of two members holds removed, where the other never will."""
    seats = rules.contested(theirs, ours)
    if name in ours.members:
        return [seat.name for seat in (*seats, *rules.contested(ours, theirs))]
    # Somebody who was removed counts only for having removed its own remover.
    remover = (ours.seat(name) or ours.seats[0]).fingerprint
    return [seat.name for seat in seats if ours.members[seat.name].fingerprint == remover]


def _tell_of_split(tx: Transaction, group: StoredGroup, name: str, disputed: list[str]) -> None:
    text = (
        f"{group.conversation} has split: you and {name} disagree on whether "
        f"{', '.join(sorted(set(disputed)))} was removed, since an admin was removed while making "
        "changes. Agree on who belongs, then make a new group: ecmsg group create NAME MEMBER..."
    )
    notices.add(tx, "group_split", name, text, group.conversation)


def _tell_of_unknown_group(tx: Transaction, name: str, theirs: Roster | None) -> None:
    text = f"{name} has you in a group that this device does not know of. "
    if theirs is None:
        text += f"Its mail waits until an admin is online. {name} can tell you who that is."
    elif admins := other_admins(tx, theirs):
        text += f"Its mail waits until an admin of +{theirs.title} is online. "
        text += _helpers(admins, None)
    else:  # What a device sealed no longer counts once it is removed.
        text += f"Nobody else is an admin of +{theirs.title}. If it stays away, ask {name} who is "
        text += "in it, and make it so: ecmsg group create NAME MEMBER..."
    notices.add(tx, "group_behind", name, text)


def other_admins(tx: Transaction, roster: Roster | None) -> list[str]:
    seats = roster.members.values() if roster else ()
    return [seat.name for seat in seats if seat.role == Role.ADMIN and seat.name != tx.name]


def _helpers(admins: list[str], group: StoredGroup | None) -> str:
    return (
        f"Ask {' or '.join(admins[:5])} to run `ecmsg sync`, or if they use ecmsg 1.0.0: "
        f"ecmsg group admin {group.alias if group else 'GROUP'} THEIR-OWN-NAME"
    )
