"""`ecmsg group`."""

from collections.abc import Callable
from dataclasses import asdict

import click

from ecmsg.cli.shared import outcomes, output, render_people, typed_text
from ecmsg.cli.shared.opening import account_options, complete_conversation, open_account
from ecmsg.cli.shared.options import history_option, json_option
from ecmsg.client import Account, Group
from ecmsg.quantities import parse_start

_group_argument = click.argument("alias", metavar="NAME", shell_complete=complete_conversation)
_member_argument = click.argument("member", shell_complete=complete_conversation)
_members_argument = click.argument(
    "members", nargs=-1, required=True, metavar="MEMBER...", shell_complete=complete_conversation
)


@click.group()
@account_options
def group() -> None:
    """Make and change groups. Write to one as +NAME."""


def _show(found: Group, as_json: bool) -> None:
    if as_json:
        output.show_json(asdict(found))
        return
    output.show(f"+{found.name}: {render_people.members_text(found)}")


def _change(change: Callable[[Account], Group], as_json: bool) -> None:
    with outcomes.changing() as account:
        _show(change(account), as_json)


@group.command()
@click.argument("alias", metavar="NAME")
@click.argument("members", nargs=-1, metavar="MEMBER...", shell_complete=complete_conversation)
@json_option
@account_options
def create(alias: str, members: tuple[str, ...], as_json: bool) -> None:
    """Make a group, with you as its admin."""
    names = typed_text.names(members)
    _change(lambda account: account.create_group(alias, names), as_json)


@group.command()
@_group_argument
@_members_argument
@history_option
@json_option
@account_options
def add(alias: str, members: tuple[str, ...], history: str | None, as_json: bool) -> None:
    """Add members. Without --history, they read only what is sent from now on."""
    names, since = typed_text.names(members), parse_start(history)
    _change(lambda account: account.add_members(alias, names, history=since), as_json)


@group.command()
@_group_argument
@click.argument("members", nargs=-1, metavar="MEMBER...", shell_complete=complete_conversation)
@click.option(
    "--all",
    "everywhere",
    is_flag=True,
    help="NAME is a person, who leaves every group that you are an admin of.",
)
@json_option
@account_options
def remove(alias: str, members: tuple[str, ...], everywhere: bool, as_json: bool) -> None:
    """Remove members, or with --all one person from all your groups."""
    if everywhere == bool(members) or (everywhere and alias.strip().startswith("+")):
        raise click.UsageError("give either a group and its MEMBERs, or --all and one person")
    if not everywhere:
        _change(lambda account: account.remove_members(alias, typed_text.names(members)), as_json)
        return
    with outcomes.changing() as account:
        done = account.remove_from_all_groups(alias)
        if as_json:
            output.show_json(asdict(done))
        else:
            for line in render_people.departure_lines(done):
                output.show(line)


@group.command()
@_group_argument
@_member_argument
@json_option
@account_options
def admin(alias: str, member: str, as_json: bool) -> None:
    """Make a member an admin."""
    _change(lambda account: account.make_admin(alias, member), as_json)


@group.command()
@_group_argument
@json_option
@account_options
def leave(alias: str, as_json: bool) -> None:
    """Leave a group. Its history stays."""
    _change(lambda account: account.leave_group(alias), as_json)


@group.command()
@_group_argument
@click.argument("new_name", metavar="NEW")
@json_option
@account_options
def rename(alias: str, new_name: str, as_json: bool) -> None:
    """Change your own name for a group. The others keep theirs."""
    with open_account() as account:
        _show(account.rename_group(alias, new_name), as_json)


@group.command("list")
@json_option
@account_options
def list_groups(as_json: bool) -> None:
    """List your groups."""
    with open_account() as account:
        groups = account.groups()
    for found in groups:
        _show(found, as_json)
    if not groups and not as_json:
        output.note("No groups yet. Make one with: ecmsg group create NAME MEMBER...")
