"""The slash commands that find messages, pass them on and keep them."""

import re
import textwrap

from ecmsg.cli.chat.command_types import Listing, Place, Reply, Say, Sheet
from ecmsg.cli.chat.message_commands import expand_home, meant, options_of
from ecmsg.cli.messages import pass_on
from ecmsg.cli.shared import render, render_codes
from ecmsg.errors import InvalidInput
from ecmsg.protocol import paper
from ecmsg.protocol.identity import clean_conversation, clean_name
from ecmsg.quantities import parse_period, parse_start

_MAX_FOUND = 500
_FILTER = re.compile(r"(from|in|since|until):(.+)|(has):(file)s?", re.IGNORECASE)


def search(place: Place, typed: str) -> Reply:
    words, filters = [], {}
    for word in typed.split():
        if match := _FILTER.fullmatch(word):
            name, value = filter(None, match.groups())
            filters[name.lower()] = value
        else:
            words.append(word)
    since, until = parse_period(filters.get("since"), filters.get("until"))
    where = filters.get("in")
    found = place.live.account.history(
        place.here if where and where.lower() == "here" else where,
        search=" ".join(words),
        sender=filters.get("from"),
        since=since,
        until=until,
        files="has" in filters,
        limit=_MAX_FOUND,
        changes=False,
    )
    return Listing(f"Search: {typed}", found, "No message holds that.", " ".join(words))


def find(place: Place, typed: str) -> Reply:
    return search(place, f"{typed} in:{place.here}")


def files(place: Place, typed: str) -> Reply:
    if not place.live.account.history(place.here, files=True, limit=1):
        return Say(f"There are no files with {place.here}.")
    return find(place, f"{typed} has:file".strip())


def pins(place: Place, typed: str) -> Reply:
    found = place.live.account.history(place.here, pinned=True)
    if_none = "Nothing is pinned here. /pin pins a message for everybody."
    return Listing(f"Pinned: {place.here}", found, if_none, with_ids=True)


def mentions(place: Place, typed: str) -> Reply:
    found = place.live.account.history(mentions=True, limit=_MAX_FOUND)
    return Listing("Mentions", found, "Nobody has mentioned you.")


def forward(place: Place, typed: str) -> Reply:
    parts = re.fullmatch(r"(?:\^([0-9]+)\s+)?(\S+)", typed)
    if parts is None:
        raise InvalidInput("/forward takes one name", hint="write it as: /forward [^N] NAME")
    message = meant(place, parts[1] or "", lambda each: not each.deleted)
    place.live.look_up(clean_conversation(parts[2]))
    sent = place.live.account.forward(message.id, parts[2], flush=False)
    quoted = render.excerpt(sent.text or sent.name or "", 40)
    return Say(f"Forwarded to {sent.to}: {quoted}")


def export(place: Place, typed: str) -> Reply:
    made = place.live.account.export(place.here, out=expand_home(typed))
    return Sheet("Export", render.export_lines(made))


def backfill(place: Place, typed: str) -> Reply:
    """Do as `ecmsg backfill`. Within a group, it is for that group unless another is named."""
    given = options_of(pass_on.backfill, typed, "NAME [--in WITH] [--since WHEN] [--files]")
    here = place.conversation or ""
    made = place.live.account.backfill(
        given["holder"],
        conversation=given["conversation"] or (here if here.startswith("+") else None),
        since=parse_start(given["since"]),
        files=given["files"],
    )
    return Sheet("Backfill", render.backfill_lines(made, clean_name(given["holder"])))


def recovery_code(place: Place, typed: str) -> Reply:
    # It is shown only after this returns, and a pipe or a file may not take it.
    is_seen = place.live.preferences.on_terminal
    grouped = paper.grouped(place.live.account.recovery_code(kept=is_seen))
    code = textwrap.wrap(grouped.replace("-", " "), 60)
    return Sheet("Your recovery code", [*code, "", *render_codes.RECOVERY_ADVICE])
