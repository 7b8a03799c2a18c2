"""The slash commands on conversations, contacts and groups."""

import re
from contextlib import suppress

from ecmsg.cli.chat import wording
from ecmsg.cli.chat.command_types import Open, Place, Reply, Say, Sheet
from ecmsg.cli.shared import render_people
from ecmsg.client import Account, Contact, Group
from ecmsg.errors import InvalidInput, TryLater
from ecmsg.protocol.identity import clean_conversation, clean_name
from ecmsg.quantities import parse_start

WEAK_FLAG = "--allow-weak-curve"
_MEMBER_CHANGES = {"add": Account.add_members, "remove": Account.remove_members}
GROUP_ACTIONS = ("create", *_MEMBER_CHANGES, "admin", "rename", "leave", "list")


def _is_unknown_group(account: Account, name: str) -> bool:
    return name.startswith("+") and name[1:] not in {group.name for group in account.groups()}


def await_group(account: Account, typed: str) -> None:
    """Take in mail if `typed` is an unknown group, since its roster may wait at the relay."""
    if _is_unknown_group(account, clean_conversation(typed)):
        with suppress(TryLater):
            account.sync()


def conversation_named(account: Account, typed: str) -> str:
    """Whether a person exists is the relay's to say, and is not checked here."""
    name = clean_conversation(typed)
    if _is_unknown_group(account, name):
        raise InvalidInput(f"you have no group named {name}", hint="see them with: /group list")
    return name


def open_conversation(place: Place, typed: str) -> Reply:
    return Open(conversation_named(place.live.account, typed))


def conversations(place: Place, typed: str) -> Reply:
    lines = [
        entry.name + f", {entry.unread} unread" * bool(entry.unread) + ", muted" * entry.muted
        for entry in place.live.account.conversations()
    ]
    return Sheet("Conversations", lines or ["None yet. Start one with: /open NAME"])


def users(place: Place, typed: str) -> Reply:
    found = place.live.account.users()
    return Sheet("On this relay", [f"{name}  {curve}" for name, curve in found.items()])


def trust_text(contact: Contact) -> str:
    trust = {"changed": "KEY CHANGED", "weak": "weak curve"}.get(
        contact.trust
    ) or render_people.trust_text(contact)
    return f"{trust}, blocked" if contact.blocked else trust


def contacts(place: Place, typed: str) -> Reply:
    lines = [
        f"{c.name}  {c.curve}  {trust_text(c)}" + "  post-quantum ratchet" * c.post_quantum
        for c in place.live.account.contacts()
    ]
    return Sheet("Contacts", lines or ["None yet. See who is on the relay with: /users"])


def _person(place: Place, typed: str) -> str:
    if not typed and place.here.startswith("+"):
        raise InvalidInput(f"{place.here} is a group", hint="name one of its members")
    return clean_name(typed or place.here)


def _person_and_number(place: Place, typed: str) -> tuple[str, str]:
    first, *rest = typed.split(maxsplit=1) or [""]
    known = {contact.name for contact in place.live.account.contacts()}
    if first in known or any(char.isalpha() for char in first):
        return _person(place, first), "".join(rest)
    return _person(place, ""), typed


def verify(place: Place, typed: str) -> Reply:
    account, (name, number) = place.live.account, _person_and_number(place, typed)
    if number:
        account.verify(name, number)
        return Say(f"The numbers match: {name} is verified.")
    contact = account.contact(name)
    lines = render_people.safety_lines(contact)
    step = "trust" if contact.new_safety_numbers else "verify"
    lines += ["", "Compare in person or by phone. Then enter:", f"/{step} {name} NUMBER"]
    # With a rival key there are two numbers, and one code would not say whose it is.
    code = [] if contact.new_safety_numbers else render_people.qr_lines(contact.safety_number)
    return Sheet(f"Verify {name}", lines, qr_code=code)


def trust(place: Place, typed: str) -> Reply:
    name, number = _person_and_number(place, typed.replace(WEAK_FLAG, "").strip())
    contact = place.live.account.trust(name, number or None, allow_weak_curve=WEAK_FLAG in typed)
    account, done = place.live.account, f"{name}'s present key is accepted, and is {contact.trust}."
    behind = (group for group in account.groups() if name in group.outdated)
    advice = next(
        filter(None, (render_people.regroup_advice(g, account.name) for g in behind)), None
    )
    return Say(f"{done} {wording.with_slashes(advice)}" if advice else done)


def accept(place: Place, typed: str) -> Reply:
    name = clean_conversation(typed or place.here)
    place.live.account.accept(name)
    return Say(f"{name} is accepted.")


def block(place: Place, typed: str) -> Reply:
    name = _person(place, typed)
    place.live.account.block(name)
    return Say(f"Mail from {name} is dropped from now on. To undo that: /unblock {name}")


def unblock(place: Place, typed: str) -> Reply:
    name = _person(place, typed)
    place.live.account.unblock(name)
    return Say(f"Mail from {name} is accepted again.")


def _members(group: Group) -> Reply:
    return Say(f"+{group.name}: {render_people.members_text(group)}")


def group(place: Place, typed: str) -> Reply:
    """As `ecmsg group`, but within a group its name may be left out."""
    account = place.live.account
    typed, *history = re.split(r"\s--history[\s=]+", typed, maxsplit=1)
    action, *words = typed.replace(",", " ").split() or ["list"]
    here = [place.here] if (place.conversation or "").startswith("+") else []
    if action == "list" and not words:
        lines = [f"+{each.name}: {render_people.members_text(each)}" for each in account.groups()]
        return Sheet("Groups", lines or ["None yet. Make one with: /group create NAME MEMBER..."])
    if action == "create" and words:
        return Open(f"+{account.create_group(words[0], words[1:]).name}")
    if action == "leave" and len(words or here) == 1:
        return Say(f"You have left +{account.leave_group(*(words or here)).name}.")
    if action == "rename" and len(names := here + words if len(words) == 1 else words) == 2:
        return Open(f"+{account.rename_group(*names).name}")
    if action == "admin" and len(names := here + words if len(words) == 1 else words) == 2:
        return _members(account.make_admin(*names))
    if action == "remove" and "--all" in words and len(words) == 2:
        words.remove("--all")
        return Sheet(
            "Leaving", render_people.departure_lines(account.remove_from_all_groups(*words))
        )
    if action in _MEMBER_CHANGES and words:
        known = {each.name for each in account.groups()}
        is_named = len(words) > 1 and (words[0].startswith("+") or words[0].lower() in known)
        alias, *members = words if is_named else here + words
        if members and history and action == "add":
            return _members(account.add_members(alias, members, history=parse_start(history[0])))
        if members:
            return _members(_MEMBER_CHANGES[action](account, alias, members))
    raise InvalidInput(
        "that is not a group command",
        hint="use create NAME MEMBER..., add|remove [NAME] MEMBER..., admin [NAME] MEMBER, "
        "remove --all MEMBER, rename [NAME] NEW, leave [NAME] or list",
    )
