"""`ecmsg passphrase`, `backup` and `restore`."""

from dataclasses import asdict
from pathlib import Path

import click

from ecmsg.cli.people.account import new_pin_option, note_first_use, note_handle
from ecmsg.cli.shared import output
from ecmsg.cli.shared.given_secrets import NEW_PASSPHRASE, new_passphrase
from ecmsg.cli.shared.opening import (
    account_options,
    chosen,
    open_account,
    show_warnings,
    with_passphrase,
)
from ecmsg.cli.shared.options import json_option, refuse_dash
from ecmsg.client import Account, AccountEntry, Device
from ecmsg.errors import EcmsgError, InvalidInput
from ecmsg.protocol.address import Address

# A restore adds few to the account's own conversation after the one about its record.
_RECENT_NOTICES = 100

_new_file_option = click.option(
    "--new-passphrase-file",
    type=click.Path(path_type=Path),
    help="Read the new passphrase from this file. [ECMSG_NEW_PASSPHRASE]",
)


def _new_passphrase(file: Path | None, question: str, *, may_be_present: bool) -> str:
    phrase = new_passphrase(file, NEW_PASSPHRASE)
    if phrase is None and may_be_present:
        phrase = new_passphrase(chosen().passphrase_file)
    if phrase is not None:
        return phrase
    if not output.can_prompt():
        raise InvalidInput(
            "a new passphrase is needed, and there is no terminal to ask on",
            hint="set ECMSG_NEW_PASSPHRASE, or give --new-passphrase-file",
            code="passphrase_needed",
        )
    return output.ask_secret(question, confirm=True)


@click.command()
@click.option("--remove", is_flag=True, help="Do without a passphrase from now on.")
@click.option("--remember", is_flag=True, help="Keep it in the system's keyring, and do not ask.")
@click.option("--forget", is_flag=True, help="Take it out of the keyring.")
@_new_file_option
@json_option
@account_options
def passphrase(
    remove: bool, remember: bool, forget: bool, new_passphrase_file: Path | None, as_json: bool
) -> None:
    """Set, change or remove the passphrase on this device."""
    if remove + remember + forget > 1:
        raise click.UsageError("give only one of --remove, --remember and --forget")
    if new_passphrase_file and forget:
        raise click.UsageError("--forget sets no passphrase, so it takes no --new-passphrase-file")
    options = {"listener": show_warnings, **chosen().options}
    account, phrase = with_passphrase(
        lambda phrase: (Account.open(chosen().name, passphrase=phrase, **options), phrase)
    )
    with account:
        is_bare = not _entry(account).locked
        if remove:
            account.set_passphrase(None)
            done = "has no passphrase now"
        elif forget:
            account.forget_passphrase()
            done = "has no passphrase" if is_bare else "needs its passphrase for every command"
        elif remember and not is_bare and not new_passphrase_file:
            done = "is locked with its passphrase"
        else:
            phrase = _new_passphrase(new_passphrase_file, "New passphrase", may_be_present=is_bare)
            account.set_passphrase(phrase)
            done = "is locked with the new passphrase, which nobody can recover"
        if remember and phrase:  # Without one, it is the keyring that has opened the account.
            try:
                account.remember_passphrase(phrase)
            except EcmsgError as error:
                cause = f"{account.name} {done}, but {error}"
                raise EcmsgError(cause, hint=error.hint, code=error.code) from None
    entry = _entry(account)
    if as_json:
        state = {"locked": entry.locked, "remembered": entry.remembered}
        output.show_json({"name": account.name, **state})
        return
    output.show(f"{account.name} {done}.")
    if entry.remembered:
        output.show("The system's keyring remembers it. Keep it too, since a keyring can be lost.")


def _entry(account: Account) -> AccountEntry:
    return next(e for e in Account.entries(chosen().home) if e.handle == account.handle)


@click.command()
@click.argument("file", type=click.Path(path_type=Path), callback=refuse_dash)
@click.option("--force", is_flag=True, help="Replace an earlier backup of that name.")
@_new_file_option
@json_option
@account_options
def backup(file: Path, force: bool, new_passphrase_file: Path | None, as_json: bool) -> None:
    """Write identity, contacts, groups and history to a file."""
    with open_account() as account:
        account.check_backup(file, overwrite=force)
        question = "Passphrase for the backup"
        phrase = _new_passphrase(new_passphrase_file, question, may_be_present=True)
        account.backup(file, phrase, overwrite=force)
    if as_json:
        output.show_json({"name": account.name, "path": str(file.absolute())})
    else:
        output.show(f"Backed up {account.name} to {file}, under its passphrase.")


@click.command()
@click.argument("file", type=click.Path(path_type=Path), callback=refuse_dash)
@click.option("--relay", metavar="ADDRESS", help="If the relay has moved since the backup.")
@new_pin_option
@json_option
@account_options
def restore(file: Path, relay: str | None, new_pin: bool, as_json: bool) -> None:
    """Make this the account's first device, from a backup."""
    options = chosen().options
    with with_passphrase(
        lambda phrase: Account.restore(
            file, relay=relay, new_pin=new_pin, passphrase=phrase, **options
        ),
        "Passphrase of the backup",
    ) as account:
        if new_pin:
            note_first_use(relay or Address.parse(account.relay).location, account.relay)
        name, kept = account.name, [device for device in account.devices() if not device.current]
        proxy, news = account.config("proxy")["proxy"], news_of_record(account)
    is_locked = _entry(account).locked
    if as_json:
        output.show_json({"name": name, "locked": is_locked, "devices": list(map(asdict, kept))})
    else:
        output.show(f"Restored {name}. This device replaces the old first one, which is cut off.")
        show_kept_devices(kept)
        output.note(
            "It is locked with the backup's passphrase. To change that, run: ecmsg passphrase"
            if is_locked
            else "To lock the account here, run: ecmsg passphrase"
        )
    if news:
        output.note(news)
    if proxy != "off":
        output.note(f"It uses the backup's proxy, {proxy}. To change that: ecmsg config proxy URL")
    note_handle(account)
    note_theft(name)


def news_of_record(account: Account) -> str | None:
    """Return what a restore or a recovery has just found in the account's record."""
    latest = reversed(account.history(account.name, limit=_RECENT_NOTICES))
    found = (m.text for m in latest if m.event in ("record_read", "record_missing"))
    return output.visible(next(found, None) or "") or None


def show_kept_devices(kept: list[Device]) -> None:
    for device in kept:
        output.show(f"Kept the linked device {output.visible(device.label)} ({device.id[:8]}).")
    if kept:
        output.note("If one of them should be gone, run: ecmsg device remove ID")


def note_theft(name: str) -> None:
    output.note(
        "This is not enough against theft: a thief has the identity key too. If the old device "
        "was stolen, first name another admin in each group where you are the only one. Then have "
        f"the operator run `ecmsg relay remove {name}`, and run `ecmsg register {name} --replace` "
        "here."
    )
