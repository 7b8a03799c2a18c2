"""Tell the user that a group is out of step, and who can help."""

from collections.abc import Sequence

from ecmsg.client.mail import notices
from ecmsg.client.mail.arrival import pair_with
from ecmsg.client.store import StoredGroup, Transaction
from ecmsg.protocol import catching_up as rules
from ecmsg.protocol.catching_up import Unsettled
from ecmsg.protocol.facts import BLOCKED
from ecmsg.protocol.roster import Role, Roster

_MAKE_A_GROUP = "ecmsg group create NAME MEMBER..."


def tell_of_restore(tx: Transaction) -> None:
    for group in tx.groups.all():
        admins = rules.other_admins(tx.card, group.roster)
        if admins and group.roster.role_of(tx.card) != Role.GONE:
            text = (
                f"{group.conversation} may have changed since this store was saved. It catches up "
                f"by itself when an admin is next online. {_helpers(admins)}"
            )
            notices.add(tx, "group_behind", tx.name, text, group.conversation)


def tell_unsettled(tx: Transaction) -> None:
    """Tell the user of the differences that remain. Call this when the mailbox is empty."""
    blocked = set(filter(tx.peers.is_blocked, tx.facts.subjects(BLOCKED)))
    for difference in tx.catch_ups.take_untold():
        name, theirs = difference.name, difference.roster
        group, mail_waits = (
            tx.groups.by_id(difference.subject),
            tx.held.waits_for(difference.subject),
        )
        ours = group.roster if group else None
        found = rules.unsettled(
            pair_with(tx, name), ours, difference, blocked, mail_waits=mail_waits
        )
        if found is Unsettled.UNKNOWN_GROUP:
            _tell_of_unknown_group(tx, name, theirs)
        elif found is Unsettled.SPLIT and group and theirs:
            _tell_of_split(tx, name, group, theirs)
        elif found is Unsettled.BEHIND and group:
            _tell_behind(tx, name, group)


def _tell_of_unknown_group(tx: Transaction, name: str, theirs: Roster | None) -> None:
    text = f"{name} has you in a group that this device does not know of. "
    if theirs is None:
        text += f"Its mail waits until an admin is online. {name} can tell you who that is."
    elif admins := rules.other_admins(tx.card, theirs):
        text += f"Its mail waits until an admin of +{theirs.title} is online. {_helpers(admins)}"
    else:  # What a device sealed no longer counts once it is removed.
        text += f"Nobody else is an admin of +{theirs.title}. If it stays away, ask {name} "
        text += f"who is in it, and make it so: {_MAKE_A_GROUP}"
    notices.add(tx, "group_behind", name, text)


def _tell_of_split(tx: Transaction, name: str, group: StoredGroup, theirs: Roster) -> None:
    disputed = ", ".join(sorted(set(rules.disputed(group.roster, theirs, name))))
    text = (
        f"{group.conversation} has split: you and {name} disagree on whether {disputed} was "
        "removed, since an admin was removed while making changes. Agree on who belongs, then "
        f"make a new group: {_MAKE_A_GROUP}"
    )
    notices.add(tx, "group_split", name, text, group.conversation)


def _tell_behind(tx: Transaction, name: str, group: StoredGroup) -> None:
    text = f"{name} knows of a change to {group.conversation} that this device lacks. "
    if admins := rules.other_admins(tx.card, group.roster):
        text += f"It catches up when an admin is next online. {_helpers(admins)}"
        if group.roster.role_of(tx.card) == Role.ADMIN:  # They may all have forgotten it.
            text += f". Failing that, ask {name} who is in it, and make it so."
    else:
        text += f"You are its only admin here: ask {name} who is in it, and make it so."
    notices.add(tx, "group_behind", name, text, group.conversation)


def _helpers(admins: Sequence[str]) -> str:
    return f"Ask {' or '.join(admins[:5])} to run: ecmsg sync"
