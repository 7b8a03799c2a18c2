"""Tell the user that a group is out of step, and who can help."""

from collections.abc import Sequence

from ecmsg.client.mail import notices
from ecmsg.client.store import Transaction
from ecmsg.protocol import catching_up as rules
from ecmsg.protocol.catching_up import Pair

_MAKE_A_GROUP = "ecmsg group create NAME MEMBER..."


def tell(tx: Transaction, pair: Pair, news: rules.Tell) -> None:
    name = pair.name
    match news:
        case rules.TellOfRestore(group, admins):
            text = (
                f"{group.conversation} may have changed since this store was saved. It catches up "
                f"by itself when an admin is next online. {_helpers(admins)}"
            )
            notices.add(tx, "group_behind", name, text, group.conversation)
        case rules.TellBehind(group, admins):
            text = f"{name} knows of a change to {group.conversation} that this device lacks. "
            if admins:
                text += "It catches up when an admin is next online. "
                text += _helpers(admins)
                if pair.we_are_admin(group.roster):  # They may all have forgotten it.
                    text += f". Failing that, ask {name} who is in it, and make it so."
            else:
                text += f"You are its only admin here: ask {name} who is in it, and make it so."
            notices.add(tx, "group_behind", name, text, group.conversation)
        case rules.TellOfUnknownGroup(roster, admins):
            text = f"{name} has you in a group that this device does not know of. "
            if roster is None:
                text += f"Its mail waits until an admin is online. {name} can tell you who that is."
            elif admins:
                text += f"Its mail waits until an admin of +{roster.title} is online. "
                text += _helpers(admins)
            else:  # What a device sealed no longer counts once it is removed.
                text += f"Nobody else is an admin of +{roster.title}. If it stays away, ask {name} "
                text += f"who is in it, and make it so: {_MAKE_A_GROUP}"
            notices.add(tx, "group_behind", name, text)
        case rules.TellOfSplit(group, disputed):
            text = (
                f"{group.conversation} has split: you and {name} disagree on whether "
                f"{', '.join(sorted(set(disputed)))} was removed, since an admin was removed while "
                f"making changes. Agree on who belongs, then make a new group: {_MAKE_A_GROUP}"
            )
            notices.add(tx, "group_split", name, text, group.conversation)


def _helpers(admins: Sequence[str]) -> str:
    return f"Ask {' or '.join(admins[:5])} to run: ecmsg sync"
