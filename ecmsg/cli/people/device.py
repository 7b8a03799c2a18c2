"""`ecmsg device` and `ecmsg link`."""

from dataclasses import asdict

import click

from ecmsg.cli.people.account import note_handle
from ecmsg.cli.shared import output, pasted_code
from ecmsg.cli.shared.opening import account_options, chosen, making_account, open_account
from ecmsg.cli.shared.options import json_option
from ecmsg.client import Account, Device
from ecmsg.protocol.linking import LinkCode


@click.group()
@account_options
def device() -> None:
    """Add, list and remove this account's devices."""


def _show(found: Device, text: str, as_json: bool) -> None:
    if as_json:
        output.show_json(asdict(found))
    else:
        output.show(text)


@device.command()
@json_option
@account_options
def add(as_json: bool) -> None:
    """Print a one-time code for a new device, and wait for it."""

    def show_code(code: str) -> None:
        if as_json:
            output.show_json({"code": code})
            return
        output.note("On the new device, within ten minutes, run this. Show it to nobody else.")
        output.show(f"ecmsg link {code}")
        output.note("Waiting; Ctrl-C cancels the code.")

    output.require_stdout()
    with open_account() as account:
        added = account.add_device(show_code)
    _show(added, f"Linked the device {added.id[:8]} ({added.label}).", as_json)


@device.command("list")
@json_option
@account_options
def list_devices(as_json: bool) -> None:
    """List the devices."""
    with open_account() as account:
        devices = account.devices()
    output.show_list(devices, as_json, record=asdict, header=("ID", "LABEL", "ROLE"), cells=_cells)


def _cells(found: Device) -> tuple[str, ...]:
    role = "first" if found.primary else "linked"
    return found.id[:8], found.label, f"{role}, this one" if found.current else role


@device.command()
@click.argument("device_id", metavar="ID")
@json_option
@account_options
def remove(device_id: str, as_json: bool) -> None:
    """Cut a device off. It keeps the history that it has."""
    with open_account() as account:
        removed = account.remove_device(device_id)
    _show(removed, f"Removed the device {removed.id[:8]} ({removed.label}).", as_json)


@click.command()
@click.argument("code", nargs=-1, required=True)
@click.option("--label", default="linked", help="A name for it, which contacts and the relay see.")
@json_option
@account_options
def link(code: tuple[str, ...], label: str, as_json: bool) -> None:
    """Join an account as a new device. With - as the CODE, it is read from stdin."""
    options, pasted = chosen().options, pasted_code.given(code, LinkCode)
    with making_account(
        lambda phrase: Account.link(pasted, label=label, passphrase=phrase, **options)
    ) as account:
        current = next(found for found in account.devices() if found.current)
    _show(current, f"This device is now linked to {account.name}, as {current.id[:8]}.", as_json)
    note_handle(account)
