"""Finding out early that a file cannot be read, and saying why."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ecmsg.errors import EcmsgError, InvalidInput


def explained(error: OSError) -> EcmsgError:
    subject = f"{os.fsdecode(error.filename)}: " if error.filename else ""
    hint = "check the path, its permissions and the free space, then try again"
    return EcmsgError(f"{subject}{error.strerror or error}", hint=hint, code="os_error")


@contextmanager
def explaining_os_errors() -> Iterator[None]:
    """Raise each `OSError` of a block or a function as an `EcmsgError`."""
    try:
        yield
    except OSError as error:
        raise explained(error) from None


class Unreadable(InvalidInput):
    code = "unreadable_file"


def unreadable(error: OSError) -> Unreadable:
    return Unreadable(
        f"cannot read {os.fsdecode(error.filename or 'the file')}: {error.strerror}",
        hint="check the path and its permissions",
    )


def exists(path: Path) -> bool:
    """Say whether something is there, and raise if that cannot be told.

    `Path.exists` would say no then, from Python 3.14 on.
    """
    try:
        path.stat()
    except FileNotFoundError:
        return False
    return True


def may_exist(path: str | bytes | Path) -> bool:
    """Say no only if there is no such name, and yes if a folder on the way is closed to us."""
    try:
        os.lstat(path)
    except (OSError, ValueError) as error:
        return isinstance(error, PermissionError)
    return True


def check_readable(path: Path) -> None:
    """A quick look, which leaves a pipe unopened and a folder unwalked."""
    try:
        path.stat()
        if not os.access(path, os.R_OK):
            path.open("rb").close()  # Raises with the system's own reason.
    except OSError as error:
        raise unreadable(error) from None
