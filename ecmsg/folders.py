"""Where ecmsg keeps things when it is not told otherwise."""

import os
from pathlib import Path

from ecmsg.errors import InvalidInput

StrPath = str | os.PathLike[str]


class Homeless(InvalidInput):
    code = "no_home"

    def __init__(self, option: str) -> None:
        super().__init__(
            "this user has no home folder: HOME is not set, and the system knows of none",
            hint=f"set HOME, or give {option}",
        )


def _need_home(variable: str, option: str) -> None:
    if not os.environ.get(variable):
        expanded("~", option)


def expanded(path: StrPath, option: str = "a full path") -> Path:
    try:
        return Path(path).expanduser().absolute()
    except RuntimeError:
        raise Homeless(option) from None


def home(given: StrPath | None) -> Path:
    if chosen := given or os.environ.get("ECMSG_HOME"):
        return expanded(chosen)
    import platformdirs

    _need_home("XDG_DATA_HOME", "--home DIR")
    return platformdirs.user_data_path("ecmsg", appauthor=False).absolute()


def default_relay_data() -> Path:
    import platformdirs

    _need_home("XDG_DATA_HOME", "--data DIR")
    return platformdirs.user_data_path("ecmsg-relay", appauthor=False)


def downloads(given: StrPath | None, ecmsg_home: Path) -> Path:
    if given:
        return expanded(given)
    try:
        expanded("~")
    except Homeless:
        return ecmsg_home / "downloads"
    import platformdirs

    return platformdirs.user_downloads_path() / "ecmsg"


def last_relay_file() -> Path:
    """Holds the address of the relay that this user last started here."""
    import platformdirs

    _need_home("XDG_STATE_HOME", "--relay ADDRESS")
    return platformdirs.user_state_path("ecmsg", appauthor=False) / "last-relay"
