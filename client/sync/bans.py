"""Find out which keys the relay has banned, without telling it which ones we know."""

from collections.abc import Callable

from ecmsg.client.sync import paging
from ecmsg.protocol import calls

# A list that never ends must not keep a command from its work.
_MAX_BANS = 400 * calls.MAX_BATCH


def listed(call: Callable[[calls.ListBans], calls.Bans]) -> list[calls.Ban]:
    return paging.read_all(
        lambda after: call(calls.ListBans(after)).bans, lambda ban: ban.fingerprint, _MAX_BANS
    )


def among(call: Callable[[calls.ListBans], calls.Bans], keys: set[bytes]) -> set[bytes]:
    """Return those of these fingerprints that are banned."""
    return keys & {ban.fingerprint for ban in listed(call)} if keys else set()
