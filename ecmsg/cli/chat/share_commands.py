"""The slash commands on shares."""

from functools import partial

from ecmsg.cli.chat.command_types import Place, Reply, Say, Sheet
from ecmsg.cli.chat.message_commands import exclusions_in, paths_in
from ecmsg.cli.shared import newcomers, render, render_codes
from ecmsg.errors import InvalidInput


def share(place: Place, typed: str) -> Reply:
    paths, rest = paths_in(typed)
    exclusions, rest = exclusions_in(rest, paths)
    if len(paths) != 1 or rest or not (paths[0].is_file() or paths[0].is_dir()):
        hint = "Tab completes a path. For a text or more downloads, use: ecmsg share"
        raise InvalidInput("/share takes one file or folder", hint=hint)
    made = place.live.account.share(file=paths[0], **exclusions)
    line = f"ecmsg get {made.code}"
    undo = f"To take it back: /shares revoke {made.id[:8]}"
    lines = [line, "", render_codes.share_terms(made), undo]
    lines += [*render_codes.locality_warning(place.live.account.relay), *newcomers.how_to_run()]
    lines += [f"{render.SKIPPED}: {name}" for name in made.skipped]
    revoke = partial(place.live.account.revoke_share, made.id)
    return Sheet(f"Shared {made.name}", lines, copied=line, revoke=revoke)


def shares(place: Place, typed: str) -> Reply:
    match typed.lower().split():
        case []:
            rows = map(render_codes.share_cells, place.live.account.shares())
            lines = ["{}  {}  fetched {}, opened {}  {}".format(*cells) for cells in rows]
            return Sheet("Shares", lines or ["None. Make one with: /share PATH"])
        case ["revoke", share_id]:
            return Say(f"The share {place.live.account.revoke_share(share_id).id[:8]} is deleted.")
    raise InvalidInput("that is no shares command", hint="use /shares, or /shares revoke ID")
