"""Where ecmsg keeps things when it is not told otherwise."""

import os
from pathlib import Path


def default_home() -> Path:
    if home := os.environ.get("ECMSG_HOME"):
        return Path(home).expanduser()
    import platformdirs

    return platformdirs.user_data_path("ecmsg", appauthor=False)


def default_relay_data() -> Path:
    import platformdirs

    return platformdirs.user_data_path("ecmsg-relay", appauthor=False)


def default_downloads() -> Path:
    import platformdirs

    return platformdirs.user_downloads_path() / "ecmsg"


def last_relay_file() -> Path:
    """Holds the address of the relay that this user last started here."""
    import platformdirs

    return platformdirs.user_state_path("ecmsg", appauthor=False) / "last-relay"
