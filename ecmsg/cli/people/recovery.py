"""`ecmsg recovery-code` and `recover`."""

from dataclasses import asdict

import click

from ecmsg.cli.people.account import new_pin_option, note_first_use, note_handle
from ecmsg.cli.people.safekeeping import news_of_record, note_theft, show_kept_devices
from ecmsg.cli.shared import output, pasted_code, render_codes
from ecmsg.cli.shared.opening import (
    account_options,
    chosen,
    making_account,
    open_account,
    show_warnings,
)
from ecmsg.cli.shared.options import json_option
from ecmsg.client import Account
from ecmsg.protocol import paper
from ecmsg.protocol.address import Address
from ecmsg.protocol.recovery import RecoveryCode

_MOST_NAMED = 8


@click.command("recovery-code")
@json_option
@account_options
def recovery_code(as_json: bool) -> None:
    """Print the code that brings a lost account back."""
    output.require_stdout()
    with open_account() as account:
        code = account.recovery_code(kept=False)
        if as_json:
            output.show_json({"name": account.name, "code": code})
        else:
            output.show(paper.grouped(code))
        output.sync_stdout()
        account.recovery_code(kept=True)
    for line in () if as_json else render_codes.RECOVERY_ADVICE:
        output.note(line)


@click.command()
@click.argument("source", metavar="[-]", required=False)
@click.option("--relay", metavar="ADDRESS", help="If the relay has moved since the code was made.")
@new_pin_option
@click.option("--add", is_flag=True, help="Add the account to a home that has others.")
@json_option
@account_options
def recover(source: str | None, relay: str | None, new_pin: bool, add: bool, as_json: bool) -> None:
    """Make this the account's first device, by its code.

    It asks for the code, or reads it from stdin. A linked device keeps its history, and an empty
    home starts with none. The old first device is cut off.
    """
    if source not in (None, "-"):
        raise click.UsageError(
            "the code is not taken as an argument, where other programs could see it. "
            "Run `ecmsg recover` alone, and paste it there"
        )
    code = pasted_code.given(["-"], RecoveryCode)
    before = {entry.handle for entry in Account.entries(chosen().home)}
    options = {"listener": show_warnings, **chosen().options}
    with making_account(
        lambda phrase: Account.recover(
            code,
            name=chosen().name,
            relay=relay,
            new_pin=new_pin,
            add=add,
            passphrase=phrase,
            **options,
        )
    ) as account:
        if new_pin:
            note_first_use(relay or Address.parse(account.relay).location, account.relay)
        name, kept = account.name, [device for device in account.devices() if not device.current]
        news, loss = news_of_record(account), [] if account.handle in before else _loss(account)
    if news:
        output.note(news)
    if as_json:
        output.show_json({"name": name, "devices": list(map(asdict, kept))})
        return
    output.show(f"Recovered {name}. This is the first device now, and the old one is cut off.")
    show_kept_devices(kept)
    for line in loss:
        output.show(line)
    note_handle(account)
    note_theft(name)


def _loss(account: Account) -> list[str]:
    """Say what an empty home lacks, and who can give it back."""
    people = [each.name for each in account.contacts() if not (each.token_of or each.blocked)]
    helpers = ["your other devices"] * (len(account.devices()) > 1) + people[:_MOST_NAMED]
    helpers += ["others"] * (len(people) > _MOST_NAMED)
    lines = ["Your past messages and files are not here: the code and the relay hold none."]
    if helpers:
        lines.append(f"Those who have them can give them back: {', '.join(helpers)}.")
        lines.append(f"Ask each to run: ecmsg backfill {account.name} --files")
    return lines
