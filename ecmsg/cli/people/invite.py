"""`ecmsg invite`, `invites` and `join`."""

from dataclasses import asdict

import click

from ecmsg.cli.people.account import (
    curve_options,
    new_pin_option,
    note_next_steps,
    note_proxy,
    replace_option,
)
from ecmsg.cli.shared import (
    newcomers,
    outcomes,
    output,
    pasted_code,
    render,
    render_codes,
    typed_text,
)
from ecmsg.cli.shared.opening import (
    account_options,
    chosen,
    complete_conversation,
    join_account,
    open_account,
)
from ecmsg.cli.shared.options import history_option, json_option
from ecmsg.client import Account, Invitation
from ecmsg.errors import InvalidInput
from ecmsg.protocol.address import Address
from ecmsg.protocol.invitation import InvitationCode
from ecmsg.quantities import parse_lifetime, parse_start


def _json(invitation: Invitation) -> dict[str, object]:
    """Return it as JSON, without the code, which only `invite` prints."""
    expires = render.moment_json(invitation.expires)
    groups = invitation.groups
    return {"id": invitation.id, "name": invitation.name, "expires": expires, "groups": groups}


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option(
    "--group",
    "groups",
    multiple=True,
    metavar="GROUP",
    shell_complete=complete_conversation,
    help="Add them to this group. May be repeated.",
)
@history_option
@click.option("--guest", is_flag=True, help="Their new account cannot list users or invite.")
@click.option(
    "--expires", default="7d", show_default=True, metavar="DURATION", help="Its life, or last day."
)
@json_option
@account_options
def invite(
    names: tuple[str, ...],
    groups: tuple[str, ...],
    history: str | None,
    guest: bool,
    expires: str,
    as_json: bool,
) -> None:
    """Print a line for each name, which brings them in, verified.

    Without a NAME, the line works for any name, and its user is not verified.
    """
    life, wanted = parse_lifetime(expires), typed_text.names(names)
    aliases, since = typed_text.names(groups), parse_start(history)
    output.require_stdout()
    with open_account() as account:
        made = account.invite(wanted, groups=aliases, guest=guest, expires=life, history=since)
        relay = account.relay
        with output.showing_once(lambda: [account.revoke_invite(each.id) for each in made]):
            for invitation in made:
                if as_json:
                    output.show_json({**_json(invitation), "code": invitation.code})
                else:
                    if output.to_terminal():
                        output.note(f"For {invitation.name or 'any name'}:")
                    output.show(render_codes.join_line(invitation))
    for line in render_codes.invitation_advice(made, relay, brief=as_json):
        output.note(line)
    for line in [] if as_json else newcomers.how_to_install():
        output.note(line)


@click.group(invoke_without_command=True)
@json_option
@account_options
@click.pass_context
def invites(context: click.Context, as_json: bool) -> None:
    """List your unused invitations, or revoke one."""
    if context.invoked_subcommand:
        return
    with open_account() as account:
        unused = account.invites()
    output.show_list(
        unused,
        as_json,
        record=_json,
        header=("ID", "FOR", "GROUPS", "EXPIRES"),
        cells=render_codes.invitation_cells,
        if_none="No unused invitations. Make one with: ecmsg invite NAME",
    )


@invites.command()
@click.argument("invitation_id", metavar="ID")
@json_option
@account_options
def revoke(invitation_id: str, as_json: bool) -> None:
    """Cancel an invitation."""
    with outcomes.changing() as account:
        revoked = account.revoke_invite(invitation_id)
        if as_json:
            output.show_json({**_json(revoked), "revoked": True})
        else:
            output.show(f"Revoked the invitation {revoked.id}, for {revoked.name or 'any name'}.")


@click.command()
@click.argument("words", nargs=-1, required=True, metavar="CODE")
@click.option("--name", "new_name", metavar="NAME", help="Yours, if the code is for any name.")
@curve_options
@replace_option
@new_pin_option
@json_option
@account_options
def join(
    words: tuple[str, ...],
    new_name: str | None,
    curve: str,
    allow_weak_curve: bool,
    replace: bool,
    new_pin: bool,
    as_json: bool,
) -> None:
    """Use an invitation. With - as the CODE, it is read from stdin."""
    pasted = pasted_code.given(words, InvitationCode)
    code, before = InvitationCode.parse(pasted), Account.entries(chosen().home)
    if new_name is None and code.name is None and (handle := chosen().name):
        new_name = handle.removeprefix("@").partition("@")[0]
    keywords = {"curve": curve, "allow_weak_curve": allow_weak_curve}
    keywords |= {"replace": replace, "new_pin": new_pin}
    try:
        account = join_account(pasted, name=new_name, **keywords)
    except InvalidInput as error:
        if error.code != "name_needed" or not output.can_prompt():
            raise
        account = join_account(pasted, name=click.prompt("Your name", err=True), **keywords)
    with account:
        now = account.status()
    is_new = account.handle not in {entry.handle for entry in before}
    note_proxy(now)
    if as_json:
        facts = {"as": account.handle, "inviter": code.inviter, "registered": is_new}
        output.show_json(asdict(now) | facts)
        return
    where = Address.parse(now.relay).location
    output.show(f"{'Registered' if is_new else 'You are'} {now.name} at {where}.")
    output.show(f"{code.inviter} is verified. Any groups appear once they have next run ecmsg.")
    note_next_steps(account, code.inviter)
