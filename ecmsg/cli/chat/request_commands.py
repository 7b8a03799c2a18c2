"""The slash commands on requests for files."""

from functools import partial

from ecmsg.cli.chat.command_types import Place, Reply, Say, Sheet
from ecmsg.cli.shared import newcomers, render_codes
from ecmsg.defaults import MAX_REQUEST_SIZE
from ecmsg.errors import InvalidInput
from ecmsg.quantities import parse_size


def request(place: Place, typed: str) -> Reply:
    account = place.live.account
    made = account.request(max_size=parse_size(typed) if typed.strip() else MAX_REQUEST_SIZE)
    line, undo = f"ecmsg put {made.code}", f"To take it back: /requests revoke {made.id}"
    lines = [line, "", render_codes.request_terms(made), undo]
    lines += [*render_codes.locality_warning(account.relay), *newcomers.how_to_run()]
    revoke = partial(account.revoke_request, made.id)
    return Sheet(f"Request {made.id}", lines, copied=line, revoke=revoke)


def requests(place: Place, typed: str) -> Reply:
    match typed.lower().split():
        case []:
            rows = map(render_codes.request_cells, place.live.account.requests())
            lines = ["{}  made {}  up to {}  {}".format(*cells) for cells in rows]
            return Sheet("Requests", lines or ["None. Make one with: /request"])
        case ["revoke", request_id]:
            return Say(
                f"The request {place.live.account.revoke_request(request_id).id} is revoked."
            )
    raise InvalidInput("that is no requests command", hint="use /requests, or /requests revoke ID")
