"""The limits that hold where the user has set no other."""

import os

from ecmsg.errors import InvalidInput

MAX_DOWNLOAD_SIZE = 2 * 2**30
MAX_REQUEST_SIZE = 2**30
TARGET_TIMEOUT_SECONDS = 20  # How long the function under `analyze leak` may hang.


def timeout() -> float:
    """How long the relay may stay silent."""
    typed = os.environ.get("ECMSG_TIMEOUT") or "15"
    try:
        if 0 < float(typed) <= 3600:
            return float(typed)
    except ValueError:
        pass
    raise InvalidInput(f"ECMSG_TIMEOUT is {typed!r}", hint="give a number of seconds, up to 3600")
