"""Finding out early that a file cannot be read, and saying why."""

import os
from pathlib import Path

from ecmsg.errors import InvalidInput


def unreadable(error: OSError) -> InvalidInput:
    return InvalidInput(
        f"cannot read {os.fsdecode(error.filename or 'the file')}: {error.strerror}",
        hint="check the path and its permissions",
        code="unreadable_file",
    )


def check_readable(path: Path) -> None:
    """A quick look, which leaves a pipe unopened and a folder unwalked."""
    try:
        path.stat()
        if not os.access(path, os.R_OK):
            path.open("rb").close()  # Raises with the system's own reason.
    except OSError as error:
        raise unreadable(error) from None
