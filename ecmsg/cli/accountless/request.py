"""`ecmsg request` and `requests`."""

import click

from ecmsg.cli.shared import newcomers, output, render, render_codes
from ecmsg.cli.shared.opening import account_options, open_account
from ecmsg.cli.shared.options import json_option
from ecmsg.client import Request
from ecmsg.defaults import MAX_REQUEST_SIZE
from ecmsg.quantities import parse_lifetime, parse_size


def _json(found: Request) -> dict[str, object]:
    return {
        "id": found.id,
        **({"code": found.code} if found.code else {}),
        "state": found.state,
        "created": render.moment_json(found.created),
        "expires": render.moment_json(found.expires),
        "max_size": found.max_size,
    }


@click.command()
@click.option("--expires", default="7d", metavar="DURATION", help="Its life, or a last day. [7d]")
@click.option("--max-size", metavar="SIZE", help="The most that it takes, in all. [1G]")
@json_option
@account_options
def request(expires: str, max_size: str | None, as_json: bool) -> None:
    """Let anybody send you a text and files, once.

    This prints a line to pass on. What is sent with it arrives by `recv`.
    """
    seconds = parse_lifetime(expires)
    limit = MAX_REQUEST_SIZE if max_size is None else parse_size(max_size)
    output.require_stdout()
    with open_account() as account:
        made = account.request(expires=seconds, max_size=limit)
        with output.showing_once(lambda: account.revoke_request(made.id)):
            if as_json:
                output.show_json(_json(made))
                return
            output.show(f"ecmsg put {made.code}")
        warning = render_codes.locality_warning(account.relay)
    output.note(render_codes.request_terms(made))
    output.note(f"To take it back, run: ecmsg requests revoke {made.id}")
    for line in [*warning, *newcomers.how_to_run()]:
        output.note(line)


@click.group(invoke_without_command=True)
@json_option
@account_options
@click.pass_context
def requests(context: click.Context, as_json: bool) -> None:
    """List your requests, or revoke one."""
    if context.invoked_subcommand:
        return
    with open_account() as account:
        found = account.requests()
    output.show_list(
        found,
        as_json,
        record=_json,
        header=("ID", "MADE", "UP TO", "STATE"),
        cells=render_codes.request_cells,
        if_none="No requests. Make one with: ecmsg request",
    )


@requests.command()
@click.argument("request_id", metavar="ID")
@json_option
@account_options
def revoke(request_id: str, as_json: bool) -> None:
    """End a request at once."""
    with open_account() as account:
        ended = account.revoke_request(request_id)
    if as_json:
        output.show_json(_json(ended))
    else:
        output.show(f"The request {ended.id} is revoked.")
