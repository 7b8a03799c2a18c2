"""`ecmsg relay`: the operator's commands. They work on the relay's data, running or not."""

import functools
import shlex
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ecmsg import folders
from ecmsg.cli.shared import newcomers, output
from ecmsg.cli.shared.options import json_option
from ecmsg.errors import InvalidInput
from ecmsg.quantities import count_text, duration_text, parse_lifetime, size_text

if TYPE_CHECKING:
    from ecmsg.server.directory import Removed
    from ecmsg.server.storage import Location

Command = Callable[..., None]

_FILE = click.Path(dir_okay=False, allow_dash=True, path_type=Path)
_PIPE = Path("-")
_ROLES = click.Choice(["inviter", "member", "guest"], case_sensitive=False)


def variable_option(flag: str, **details: Any) -> Callable[[Command], Command]:
    """An option that its environment variable can stand in for: `--data` is ECMSG_DATA."""
    variable = "ECMSG_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, envvar=variable, show_envvar=True, show_default=True, **details)


blobs_option = variable_option("--blobs", metavar="URL", help="s3:// or file://, to hold files.")


def located(command: Command) -> Command:
    """Give the command a `location`, from --data, --database and, where it has it, --blobs."""

    @variable_option(
        "--data", type=click.Path(file_okay=False, path_type=Path), help="The relay's folder."
    )
    @variable_option("--database", metavar="URL", help="postgresql://, in place of the folder.")
    @functools.wraps(command)
    def wrapper(data: Path | None, database: str | None, blobs: str = "", **rest: Any) -> None:
        from ecmsg.server.storage import Location

        folder = data.expanduser().absolute() if data else folders.default_relay_data()
        urls = ((url or "").strip() or None for url in (database, blobs))
        command(location=Location(folder, *urls), **rest)

    return wrapper


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def _show(records: list[dict[str, Any]], as_json: bool, if_none: str) -> None:
    if as_json:
        for record in records:
            output.show_json(record)
    elif records:
        rows = (["-" if cell is None else cell for cell in record.values()] for record in records)
        output.show_table([key.upper().replace("_", " ") for key in records[0]], rows)
    else:
        output.note(if_none)


@click.group()
def relay() -> None:
    """Look after a relay: invitations, users, roles and backups."""


@relay.command()
@click.option(
    "--name", "names", multiple=True, help="The only name that it can register. May be repeated."
)
@click.option("--role", type=_ROLES, default="member", help="See: ecmsg relay role --help.")
@click.option(
    "--expires", default="7d", show_default=True, metavar="DURATION", help="Its life, or last day."
)
@located
@json_option
def invite(
    location: "Location", names: tuple[str, ...], role: str, expires: str, as_json: bool
) -> None:
    """Make a single-use invitation, as a command to pass on."""
    from ecmsg.protocol.calls import RelayRole
    from ecmsg.protocol.identity import clean_name
    from ecmsg.protocol.invitation import check_life
    from ecmsg.server import census, directory, invitations

    wanted, life = list(dict.fromkeys(map(clean_name, names))), parse_lifetime(expires)
    check_life(life)
    output.require_stdout()
    with location.open_database(create=False) as database:
        address, registration = census.last_start(database)
        for name in wanted:
            if directory.profile_of(database, name):
                raise InvalidInput(
                    f"the name {name} is taken",
                    hint=f"choose another, or free it with: ecmsg relay remove {name}",
                    code="name_taken",
                )
        end = time.time() + life
        made = [invitations.create(database, n, end, RelayRole(role)) for n in wanted or (None,)]

        def revoke_all() -> None:
            for invitation, _ in made:
                invitations.revoke(database, invitation.id)

        with output.showing_once(revoke_all):
            for invitation, ticket in made:
                link = replace(address, invite=ticket).with_invitation()
                command = f"ecmsg register {invitation.name or 'NAME'} --relay {shlex.quote(link)}"
                if as_json:
                    record = {**asdict(invitation), "expires": _time(invitation.expires)}
                    output.show_json({**record, "address": link, "command": command})
                else:
                    output.show(command)
                    output.note(
                        f"Invitation {invitation.id} works once, within {duration_text(life)}."
                    )
    if not as_json:
        output.note("Send that privately. It cannot be shown again.")
        for line in newcomers.how_to_install():
            output.note(line)
    if registration == "closed":
        output.note("Registration is closed: restart with --registration invite for it to work.")


@relay.command()
@located
@json_option
def invites(location: "Location", as_json: bool) -> None:
    """List the invitations that can still be used."""
    from ecmsg.server import invitations

    with location.open_database(create=False) as database:
        unused = invitations.unused(database, time.time())
    records = [{**asdict(one), "expires": _time(one.expires)} for one in unused]
    _show(records, as_json, "No unused invitations. Make one with: ecmsg relay invite")


@relay.command()
@click.argument("invitation", metavar="ID")
@located
def revoke(location: "Location", invitation: str) -> None:
    """Cancel an unused invitation."""
    from ecmsg.server import invitations

    with location.open_database(create=False) as database:
        invitations.revoke(database, invitation)
    output.show("Revoked.")


@relay.command()
@located
@json_option
def users(location: "Location", as_json: bool) -> None:
    """List the accounts, with their roles and what each of them stores."""
    from ecmsg.server import census

    with location.open_database(create=False) as database:
        found = census.users(database)
    records = [{**asdict(u), "created": _time(u.created), "seen": _time(u.seen)} for u in found]
    for record in () if as_json else records:
        for kind in ("mail", "file"):
            record[f"{kind} size"] = size_text(record.pop(f"{kind}_bytes"))
    _show(records, as_json, "Nobody has registered yet.")


@relay.command()
@click.argument("name")
@click.argument("new_role", metavar="inviter|member|guest", type=_ROLES)
@located
@json_option
def role(location: "Location", name: str, new_role: str, as_json: bool) -> None:
    """Say what an account may do here.

    \b
    inviter  Admits new people with `ecmsg invite`
    member   Lists the users, and invites those who have an account
    guest    Only exchanges mail

    A lesser role than before ends the account's unused invitations.
    """
    from ecmsg.protocol.calls import RelayRole
    from ecmsg.protocol.identity import clean_name
    from ecmsg.server import directory

    name = clean_name(name)
    with location.open_database(create=False) as database:
        directory.set_role(database, name, RelayRole(new_role))
    if as_json:
        output.show_json({"name": name, "role": new_role})
    else:
        output.show(f"{name} is now {'an' if new_role == 'inviter' else 'a'} {new_role}.")


@relay.command()
@click.argument("name")
@located
@json_option
def remove(location: "Location", name: str, as_json: bool) -> None:
    """Free a name, ban its key, and end all that it has here."""
    from ecmsg.protocol.identity import clean_name
    from ecmsg.server import directory

    name = clean_name(name)
    with location.open_database(create=False) as database:
        removed = directory.remove(database, name)
    if as_json:
        output.show_json({"name": name, **asdict(removed)})
    elif removed.account:
        _show_removed(name, removed)
    else:
        output.show(f"Revoked the token {name}.")


def _show_removed(name: str, removed: "Removed") -> None:
    output.show(f"Removed {name}. The name is free, and its old key is banned.")
    ended = {
        "token": removed.tokens,
        "share": [id_[:8] for id_ in removed.shares],
        "request": removed.requests,
        "invitation": removed.invitations,
    }
    for kind, each in ended.items():
        if each:
            output.show(f"Ended {count_text(len(each), kind)}: {', '.join(each)}")
    if removed.tokens:
        output.show("Left for those tokens' jobs: they fail until somebody makes them new ones.")
    if others := ", ".join(removed.tokens_to_them):
        output.show(f"Left for the owners of {others}: what those send to {name} fails.")
    output.show(f"Left for each admin of {name}'s groups: ecmsg group remove --all {name}")


@relay.command()
@located
@json_option
def status(location: "Location", as_json: bool) -> None:
    """Show the relay's address and what it holds."""
    from ecmsg.server import census

    with location.open_database(create=False) as database:
        address, registration = census.last_start(database)
        totals = census.totals(database)
        free, shortage = database.free_space(), census.shortage(location, database)
    printed = address.with_invitation()
    if as_json:
        record = {"address": printed, "registration": registration, **asdict(totals)}
        refused = [what for what, cause in asdict(shortage).items() if cause]
        output.show_json({**record, "free_bytes": free, "refuses": refused})
        return
    output.show(f"Address       {printed}")
    output.show(f"Registration  {registration}")
    output.show(f"Accounts      {totals.accounts:,}, with {count_text(totals.devices, 'device')}")
    output.show(f"Envelopes     {totals.envelopes:,} ({size_text(totals.envelope_bytes)})")
    output.show(f"Files         {totals.blobs:,} ({size_text(totals.blob_bytes)})")
    if free is not None:
        output.show(f"Free space    {size_text(free)}")
    for line in shortage.lines():
        output.show(f"Warning       {line}")


@relay.command()
@click.argument("file", type=_FILE)
@located
@blobs_option
def backup(location: "Location", file: Path) -> None:
    """Write the whole relay to FILE, or with - to stdout."""
    from ecmsg.server.backup import write, write_to

    if file != _PIPE:
        write(location, file)
        output.show(f"Wrote {file} ({size_text(file.stat().st_size)}).")
    elif output.to_terminal():
        raise click.UsageError("- would write the backup to the terminal; add a pipe")
    else:
        write_to(location, sys.stdout.buffer, location.scratch)
    output.note("It holds the relay's private key, so keep it where only you can read it.")


@relay.command()
@click.argument("file", type=_FILE)
@click.option(
    "--moving",
    is_flag=True,
    help="The old relay stopped before the backup, so its shares and your invitations go on.",
)
@located
@blobs_option
def restore(location: "Location", file: Path, moving: bool) -> None:
    """Fill an empty place from FILE, or with - from stdin."""
    from ecmsg.server import backup, census

    if file == _PIPE:
        ended = backup.restore_from(location, sys.stdin.buffer, moving=moving)
    else:
        ended = backup.restore(location, file, moving=moving)
    output.show(f"Restored {'the relay' if file == _PIPE else file}.")
    if any(ended):
        output.note(
            f"Ended {count_text(ended.shares, 'share')} and "
            f"{count_text(ended.invitations, 'invitation')} of yours, which may have been used or "
            "revoked since. If the old relay stopped before the backup, restore it with --moving."
        )
    if not moving:
        with location.open_database(create=False) as database:
            names = [user.name for user in census.users(database)]
        output.note(f"It lets in {', '.join(names) or 'nobody yet'}.")
        output.note(
            "Repeat each `relay remove` and `relay role` that you ran after the backup. Otherwise "
            "a removed account works until a device that has heard of the removal logs in."
        )
    output.note("Start it by giving `ecmsg serve` the same storage options.")
