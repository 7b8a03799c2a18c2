"""Making an account, and the commands that report on it."""

import os
import threading
from dataclasses import asdict

import click

from ecmsg import folders
from ecmsg.cli.shared import output
from ecmsg.cli.shared.every_account import EveryAccount, all_option
from ecmsg.cli.shared.opening import account_options, chosen, open_account, register_account
from ecmsg.cli.shared.options import F, json_option, yes_option
from ecmsg.cli.shared.watching import Watching
from ecmsg.client import Account, AccountStatus
from ecmsg.protocol.address import Address
from ecmsg.protocol.identity import DEFAULT_CURVE
from ecmsg.quantities import size_text

replace_option = click.option(
    "--replace", is_flag=True, help="A new identity, keeping history and contacts."
)
new_pin_option = click.option(
    "--new-pin", is_flag=True, help="Accept that the relay has a new certificate."
)


def curve_options(command: F) -> F:
    curve = click.option(
        "--curve", default=DEFAULT_CURVE, show_default=True, help="See: ecmsg curve list."
    )
    weak = click.option("--allow-weak-curve", is_flag=True, help="Accept an order under 2^250.")
    return curve(weak(command))


@click.command()
@click.argument("new_name", metavar="NAME")
@click.option(
    "--relay",
    metavar="ADDRESS",
    envvar="ECMSG_RELAY",
    help="Default: the relay that you last started here. [ECMSG_RELAY]",
)
@curve_options
@replace_option
@new_pin_option
@json_option
@account_options
def register(
    new_name: str,
    relay: str | None,
    curve: str,
    allow_weak_curve: bool,
    replace: bool,
    new_pin: bool,
    as_json: bool,
) -> None:
    """Make an account on a relay."""
    with register_account(
        new_name,
        relay=relay,
        curve=curve,
        allow_weak_curve=allow_weak_curve,
        replace=replace,
        new_pin=new_pin,
    ) as account:
        made = account.status()
    note_first_use(relay, made.relay)
    note_proxy(made)
    if as_json:
        output.show_json({**asdict(made), "as": account.handle})
        return
    output.show(f"Registered {made.name} on {made.curve}, at {Address.parse(made.relay).location}.")
    note_next_steps(account, "NAME")


def note_handle(account: Account) -> None:
    if account.handle != account.name:
        output.note(f"This home has another {account.name}, so this one is: --as {account.handle}")


def note_next_steps(account: Account, contact: str) -> None:
    """Say how to go on with an account that is new here."""
    note_handle(account)
    default, prefix = Account.entries(chosen().home)[0].handle, "ecmsg"
    if default != account.handle:
        output.note(f"{default} stays the default here. The chat and `recv --all` show them all.")
        prefix = f"ecmsg --as {account.handle}"
        output.note(f'Next: {prefix} send {contact} "Hello!", or {prefix} chat')
    else:
        output.note(f'Next: ecmsg send {contact} "Hello!", ecmsg recv, or ecmsg chat')
    output.note(f"To get the account back if this device is lost, keep: {prefix} recovery-code")


def note_proxy(made: AccountStatus) -> None:
    if made.proxy and chosen().proxy:
        output.note("To use this proxy for every command, run: ecmsg config proxy URL")


def note_first_use(typed: str | None, stored: str) -> None:
    if typed and Address.parse(typed).pin is None:
        output.note(f"That address had no pin, so the one that answered is now trusted: {stored}")
        output.note("Compare it with the address that the relay's operator has.")


@click.command()
@click.option("--default", "default", metavar="NAME", help="Make this the default account.")
@json_option
@account_options
def accounts(default: str | None, as_json: bool) -> None:
    """List this home's accounts, or choose the default."""
    if default is not None:
        Account.set_default(default, chosen().home)
    rows = [asdict(entry) for entry in Account.entries(chosen().home, relays=True)]
    for row in rows:
        row["as"] = row.pop("handle")
        flags = [flag for flag in ("default", "locked", "remembered") if row[flag]]
        where = f", at {Address.parse(row['relay']).location}" if row["relay"] else ""
        if as_json:
            output.show_json(row)
        else:
            output.show(row["as"] + (f" ({', '.join(flags)})" if flags else "") + where)
    if not rows and not as_json:
        home = folders.home(chosen().home)
        output.note(f"No account in {home} yet. Make one with: ecmsg register NAME")


@click.command()
@all_option
@json_option
@account_options
def status(every: bool, as_json: bool) -> int:
    """Show this account's relay, outbox and quota."""
    printing = threading.Lock()

    def show(account: Account, watching: Watching) -> None:
        now = account.status()
        with printing:
            if as_json:
                output.show_json(asdict(now) | ({"account": account.handle} if every else {}))
            else:
                heading = [f"[{account.handle}]"] if every else []
                lines = _status_lines(now)
                if account.needs_way_back():
                    lines.append(("Recovery", "no code or backup yet; see: ecmsg recovery-code"))
                for line in heading + [f"{label:<9}{text}" for label, text in lines]:
                    output.show(line)
        if not now.online and watching.away:
            raise watching.away

    if every:
        return EveryAccount(show, as_json).run()
    with Watching() as watching, open_account(**watching.hooks) as account:
        show(account, watching)
    return 0


def _status_lines(now: AccountStatus) -> list[tuple[str, str]]:
    through = f" through {now.proxy}" if now.proxy else ""
    unread = str(now.unread)
    if now.waiting:
        unread = f"at most {unread}, of which {now.waiting} still wait unopened at the relay"
    lines = [
        ("Account", f"{now.name}, on {now.curve}, device {now.device[:8]}"),
        ("Card", now.fingerprint),
        ("Relay", now.relay),
        ("State", ("connected" if now.online else "out of reach") + through),
        ("Unread", unread),
        ("Outbox", f"{now.queued} queued, {now.sent} awaiting a receipt, {now.failed} failed"),
    ]
    if now.record_behind:
        lines.append(("Record", "behind: a recovery would lack your latest changes"))
    if now.blob_bytes is not None and now.blob_quota is not None:
        lines.append(("Files", f"{size_text(now.blob_bytes)} of {size_text(now.blob_quota)} used"))
    return lines


@click.command("set-relay")
@click.argument("address")
@new_pin_option
@json_option
@account_options
def set_relay(address: str, new_pin: bool, as_json: bool) -> None:
    """Follow a relay that moved or was rebuilt."""
    with open_account() as account:
        before = account.relay
        account.set_relay(address, new_pin=new_pin)
        relay = account.relay
    if relay != before:
        output.note(
            "Tokens, shares, requests, invitations and a recovery code name the old address. "
            "Make anew those that you need."
        )
    if new_pin:
        note_first_use(address, relay)
    if as_json:
        output.show_json({"name": account.name, "relay": relay})
    else:
        output.show(f"{account.name} now uses {relay}")


@click.command()
@click.argument("setting", metavar="[NAME]", required=False)
@click.argument("value", required=False)
@json_option
@account_options
def config(setting: str | None, value: str | None, as_json: bool) -> None:
    """Show or change this device's settings.

    \b
    read-receipts  on or off: tell senders when you have read their message
    notify         name, text or off: what the chat's notifications say
    proxy          a URL as for --proxy, or off. By default ALL_PROXY counts
    out            the folder where files are saved

    The VALUE `default` undoes a change.
    """
    with open_account() as account:
        if setting and value is not None:
            account.set_config(setting, value)
        settings = account.config(setting)
    if as_json:
        output.show_json(settings)
        return
    for name, present in settings.items():
        output.show(present if setting and value is None else f"{name:<15}{present}")


@click.command()
@click.option("--local", is_flag=True, help="Only erase it here, and leave the relay alone.")
@click.option("--drop-unsent", is_flag=True, help="Go ahead though some mail cannot be sent.")
@yes_option
@json_option
@account_options
def unregister(local: bool, drop_unsent: bool, yes: bool, as_json: bool) -> None:
    """Delete this account, at the relay and here."""
    where = "on this device" if local else "at the relay and here"
    with open_account() as account:
        unread = sum(conversation.unread for conversation in account.conversations())
        unsent = sum(m.status == "queued" for m in account.outbox()) if drop_unsent else 0
        counts = [f"{n:,} {state}" for n, state in ((unread, "unread"), (unsent, "unsent")) if n]
        messages = f"all messages ({', '.join(counts)})" if counts else "all messages"
        output.confirm(f"Delete {account.name} {where}, with its keys and {messages}?", yes)
        if not account.unregister(local=local, drop_unsent=drop_unsent):
            where = "on this device"
    if as_json:
        output.show_json({"name": account.name, "deleted": True})
    else:
        output.show(f"{account.name} is deleted {where}. Saved files and backups stay.")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], False), required=False)
@click.pass_context
def completion(context: click.Context, shell: str | None) -> None:
    """Print the shell's completion script.

    For bash or zsh, put this in its start-up file: eval "$(ecmsg completion)"
    """
    from click.shell_completion import get_completion_class

    kind = get_completion_class(shell or os.environ.get("SHELL", "").rpartition("/")[2])
    if kind is None:
        raise click.UsageError("name your shell: bash, zsh or fish")
    for line in (
        kind(context.find_root().command, {}, "ecmsg", "_ECMSG_COMPLETE").source().split("\n")
    ):
        output.show(line)
