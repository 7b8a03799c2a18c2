"""These modules carry out what a user asks for.

Each is imported when it is first used, as `actions.NAME`, since a command needs few of them.
"""

import importlib.util
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ecmsg.client.actions import (  # noqa: F401
        accepting,
        backfilling,
        backups,
        config,
        contacts,
        conversing,
        departing,
        devices,
        enrolment,
        exporting,
        following,
        forwarding,
        getting,
        groups,
        inviting,
        joining,
        online,
        opening,
        passphrases,
        putting,
        reading,
        receiving,
        recovery,
        requests,
        sending,
        shares,
        status,
        takeover,
        token_sending,
        tokens,
    )
else:

    def __getattr__(name: str) -> ModuleType:
        if not importlib.util.find_spec(f"{__name__}.{name}"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(f"{__name__}.{name}")
