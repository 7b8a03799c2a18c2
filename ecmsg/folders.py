"""Where ecmsg keeps things when it is not told otherwise."""

import os
from pathlib import Path

StrPath = str | os.PathLike[str]


def home(given: StrPath | None) -> Path:
    if chosen := given or os.environ.get("ECMSG_HOME"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_data_path("ecmsg", appauthor=False).absolute()


def default_relay_data() -> Path:
    import platformdirs

    return platformdirs.user_data_path("ecmsg-relay", appauthor=False)


def downloads(given: StrPath | None) -> Path:
    if given:
        return Path(given).expanduser().absolute()
    import platformdirs

    return platformdirs.user_downloads_path() / "ecmsg"


def last_relay_file() -> Path:
    """Holds the address of the relay that this user last started here."""
    import platformdirs

    return platformdirs.user_state_path("ecmsg", appauthor=False) / "last-relay"
