"""Find out which keys the relay has banned, without telling it which ones we know."""

from collections.abc import Callable

from ecmsg.protocol import calls

# A list that never ends must not keep a command from its work.
_MAX_PAGES = 400


def among(call: Callable[[calls.ListBans], calls.Bans], keys: set[bytes]) -> set[bytes]:
    found, after = set[bytes](), None
    for _ in range(_MAX_PAGES if keys else 0):
        page = call(calls.ListBans(after)).fingerprints
        found |= keys.intersection(page)
        if len(page) < calls.MAX_BATCH:
            break
        after = page[-1]
    return found
