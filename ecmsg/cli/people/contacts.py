"""Who is there, and how far each is trusted."""

from dataclasses import asdict

import click

from ecmsg.cli.shared import output, render_people
from ecmsg.cli.shared.opening import account_options, complete_conversation, open_account
from ecmsg.cli.shared.options import json_option
from ecmsg.client import Contact
from ecmsg.protocol.identity import clean_conversation, clean_name
from ecmsg.quantities import count_text

_contact_argument = click.argument("who", metavar="NAME", shell_complete=complete_conversation)
_number_argument = click.argument("number", nargs=-1, metavar="[NUMBER]")


@click.command()
@json_option
@account_options
def users(as_json: bool) -> None:
    """List who is on the relay."""
    with open_account() as account:
        found = account.users()
    if as_json:
        for name, curve in found.items():
            output.show_json({"name": name, "curve": curve})
    else:
        output.show_table(("NAME", "CURVE"), found.items())


@click.command()
@json_option
@account_options
def contacts(as_json: bool) -> None:
    """List whom you know, with curve and trust."""
    with open_account() as account:
        known = account.contacts()
    output.show_list(
        known,
        as_json,
        record=asdict,
        header=("NAME", "CURVE", "DEVICES", "PQ RATCHET", "TRUST"),
        cells=_cells,
        if_none="No contacts yet. `ecmsg users` shows whom you can write to.",
    )
    for contact in known:
        if contact.trust == "changed" and not as_json:
            held = count_text(contact.quarantined, "message")
            output.note(f"{contact.name}: {held} set aside. Next: ecmsg verify {contact.name}")


def _cells(contact: Contact) -> tuple[object, ...]:
    alarms = {"changed": "KEY CHANGED", "weak": "weak curve, not accepted"}
    trust = alarms.get(contact.trust, render_people.trust_text(contact))
    renews = "yes" if contact.post_quantum else "not seen"
    trust += ", blocked" if contact.blocked else ""
    return contact.name, contact.curve, contact.devices, renews, trust


@click.command()
@_contact_argument
@_number_argument
@json_option
@account_options
def verify(who: str, number: tuple[str, ...], as_json: bool) -> None:
    """Show a safety number, or compare one and mark it verified."""
    with open_account() as account:
        contact = account.verify(who, " ".join(number)) if number else account.contact(who)
    if as_json:
        output.show_json(asdict(contact))
        return
    if number:
        output.show(f"The numbers match. {contact.name} is verified.")
        return
    if (owner := contact.token_of) and not contact.new_safety_numbers:
        output.show(f"{contact.name} is a token that {owner} has signed. See: ecmsg verify {owner}")
        return
    for line in render_people.safety_lines(contact):
        output.show(line)
    if output.to_terminal():
        for line in render_people.qr_lines((*contact.new_safety_numbers, contact.safety_number)[0]):
            output.show_white_on_black(line)
    command = "trust" if contact.new_safety_numbers else "verify"
    output.note(f"{contact.name} sees the same with: ecmsg verify {account.name}")
    output.note(f"Get theirs in person or by phone, then: ecmsg {command} {contact.name} NUMBER")


@click.command()
@_contact_argument
@_number_argument
@click.option("--allow-weak-curve", is_flag=True, help="Accept their curve's order under 2^250.")
@json_option
@account_options
def trust(who: str, number: tuple[str, ...], allow_weak_curve: bool, as_json: bool) -> None:
    """Accept a contact's changed key."""
    with open_account() as account:
        contact = account.trust(who, " ".join(number) or None, allow_weak_curve=allow_weak_curve)
        behind = [group for group in account.groups() if contact.name in group.outdated]
    for group in behind:
        if advice := render_people.regroup_advice(group, account.name):
            output.note(advice)
    if as_json:
        output.show_json(asdict(contact))
        return
    output.show(f"{contact.name}'s key is accepted.")
    for line in render_people.safety_lines(contact):
        output.show(line)
    output.note("`ecmsg recv` shows what was set aside, and `ecmsg outbox` what did not go.")


@click.command()
@_contact_argument
@json_option
@account_options
def accept(who: str, as_json: bool) -> None:
    """Stop treating a guest or a +group as a stranger.

    A stranger's messages are marked, and their files wait for fetch.
    Writing to them accepts them too.
    """
    with open_account() as account:
        account.accept(who)
        name = clean_conversation(who)
        is_blocked = any(each.name == name and each.blocked for each in account.contacts())
    if is_blocked:
        output.note(f"{name} is still blocked. To end that: ecmsg unblock {name}")
    if as_json:
        output.show_json({"name": name, "stranger": False})
    else:
        output.show(f"{name} is accepted. `ecmsg recv` saves any files that waited for that.")


def _show_block(who: str, blocked: bool, as_json: bool) -> None:
    name = clean_name(who)
    if as_json:
        output.show_json({"name": name, "blocked": blocked})
    else:
        output.show(f"Messages from {name} are {'dropped' if blocked else 'accepted'} from now on.")


@click.command()
@_contact_argument
@json_option
@account_options
def block(who: str, as_json: bool) -> None:
    """Drop a sender's messages."""
    with open_account() as account:
        account.block(who)
    _show_block(who, True, as_json)


@click.command()
@_contact_argument
@json_option
@account_options
def unblock(who: str, as_json: bool) -> None:
    """Accept a sender's messages again."""
    with open_account() as account:
        account.unblock(who)
    _show_block(who, False, as_json)
