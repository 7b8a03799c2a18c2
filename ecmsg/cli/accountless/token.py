"""`ecmsg token`."""

import click

from ecmsg.cli.shared import output, render, render_codes, typed_text
from ecmsg.cli.shared.opening import account_options, complete_conversation, open_account
from ecmsg.cli.shared.options import json_option
from ecmsg.client import Token
from ecmsg.quantities import parse_lifetime


@click.group()
@account_options
def token() -> None:
    """Let a job with no home send to a few people or groups."""


def _json(found: Token) -> dict[str, object]:
    return {
        "name": found.name,
        **({"token": found.token} if found.token else {}),
        "from": found.sender,
        "to": found.to,
        "state": found.state,
        "created": render.moment_json(found.created),
        "expires": render.moment_json(found.expires),
        "last_used": render.moment_json(found.last_used),
    }


@token.command()
@click.argument("token_name", metavar="NAME")
@click.option(
    "--to",
    multiple=True,
    required=True,
    metavar="WHO",
    shell_complete=complete_conversation,
    help="A name or a +group that it may write to. May be repeated.",
)
@click.option("--expires", metavar="DURATION", help="End it after 90d, 1y, or on a date.")
@json_option
@account_options
def create(token_name: str, to: tuple[str, ...], expires: str | None, as_json: bool) -> None:
    """Print a token, which sends as YOU.NAME."""
    seconds = None if expires is None else parse_lifetime(expires)
    output.require_stdout()
    with open_account() as account:
        made = account.create_token(token_name, typed_text.names(to), expires=seconds)
        with output.showing_once(lambda: account.revoke_token(made.name)):
            if as_json:
                output.show_json(_json(made))
                return
            output.show(made.token or "")
        warning = render_codes.locality_warning(account.relay)
    until = (
        f"until {render.time_text(made.expires, True)}" if made.expires else "until you revoke it"
    )
    output.note(f"Whoever has this can write to {', '.join(made.to)} as {made.sender}, {until}.")
    output.note("It is not shown again. Keep it as the secret ECMSG_TOKEN, and then run:")
    output.note(f'    ecmsg send {made.to[0]} "hello"')
    for line in warning:
        output.note(line)


@token.command("list")
@json_option
@account_options
def list_tokens(as_json: bool) -> None:
    """List the tokens, with their recipients and last use."""
    with open_account() as account:
        found = account.tokens()
    output.show_list(
        found,
        as_json,
        record=_json,
        header=("NAME", "TO", "LAST USED", "EXPIRES"),
        cells=_cells,
        if_none="No tokens. Make one with: ecmsg token create NAME --to WHO",
    )


def _cells(found: Token) -> tuple[str, ...]:
    used, expires = (
        render.time_text(moment, True) if moment else "never"
        for moment in (found.last_used, found.expires)
    )
    to = ", ".join(found.to) or "nobody any more"
    return found.name, to, used, "expired" if found.state == "expired" else expires


@token.command()
@click.argument("token_name", metavar="NAME")
@click.option("--discard", is_flag=True, help="Also delete what it has sent and still waits.")
@json_option
@account_options
def revoke(token_name: str, discard: bool, as_json: bool) -> None:
    """End a token at once."""
    with open_account() as account:
        ended = account.revoke_token(token_name, discard=discard)
    if as_json:
        output.show_json(_json(ended))
    else:
        fate = "was deleted, if it still waited" if discard else "is still delivered"
        output.show(f"{ended.sender} is revoked. What it has sent {fate}.")
