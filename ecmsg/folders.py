"""Where ecmsg keeps things when it is not told otherwise, and whether a given place will do."""

import errno
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ecmsg.errors import EcmsgError, InvalidInput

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


def checked(path: StrPath) -> Path:
    """Refuse a path that the system's calls would not even look at."""
    with suppress(UnicodeEncodeError):
        if b"\0" not in os.fsencode(path):
            return Path(path)
    raise InvalidInput(
        f"{os.fspath(path)[:100]!a} cannot be a path",
        hint="give one that is valid text, without a NUL character",
    )


def of_any_length(path: Path) -> Path:
    """Spell a path so that Windows lifts its limit of 260 characters. Elsewhere it is unchanged."""
    if sys.platform != "win32" or str(path).startswith("\\\\?\\"):
        return path
    whole = os.path.normpath(path.absolute())
    return Path(rf"\\?\UNC{whole[1:]}" if whole.startswith("\\\\") else rf"\\?\{whole}")


def is_windows_device(name: str) -> bool:
    """Say whether Windows takes this name for a device, in whatever folder."""
    return bool(re.match(r"(?i)(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[0-9¹²³]) *(\.|$)", name))


def check_lockable(folder: Path) -> None:
    """Refuse a file system without locks, where every lock would seem to be another's."""
    if sys.platform == "win32":
        return
    import fcntl
    import tempfile

    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)  # The kind that `locking` takes.
            fcntl.flock(probe, fcntl.LOCK_UN)
            fcntl.lockf(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)  # And SQLite.
    except OSError as error:
        # Any other trouble is reported by the step that it stops.
        if error.errno in (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP):
            raise EcmsgError(
                f"files in {folder} cannot be locked: {error.strerror}",
                hint="use a folder on a local disk, or mount this one with locks",
                code="no_locks",
            ) from None


def expanded(path: StrPath, option: str = "a full path") -> Path:
    try:
        return checked(path).expanduser().absolute()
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


class Downloads(NamedTuple):
    """The folder that files are saved in."""

    path: Path
    is_default: bool = False

    def make(self) -> None:
        """Make it if need be. The default one is always private."""
        self.path.mkdir(0o700 if self.is_default else 0o777, parents=True, exist_ok=True)
        if self.is_default and self.path.stat().st_mode & 0o077:
            with suppress(OSError):  # Not every file system has modes.
                self.path.chmod(0o700)


def downloads(given: StrPath | None, ecmsg_home: Path) -> Downloads:
    if given:
        return Downloads(expanded(given))
    try:
        expanded("~")
    except Homeless:
        return Downloads(ecmsg_home / "downloads", is_default=True)
    import platformdirs

    return Downloads(platformdirs.user_downloads_path() / "ecmsg", is_default=True)


def last_relay_file() -> Path:
    """Holds the address of the relay that this user last started here."""
    import platformdirs

    _need_home("XDG_STATE_HOME", "--relay ADDRESS")
    return platformdirs.user_state_path("ecmsg", appauthor=False) / "last-relay"
