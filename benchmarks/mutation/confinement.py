"""Keep a mutant that has lost its check of a path from changing the developer's files.

This sees only the calls that Python audits, in the processes that import a probed file.
It is no sandbox.
"""

import errno
import os
import sys
import tempfile
from pathlib import Path

_SINKS = os.devnull, "/dev/full"
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# For each audit event, which of its arguments are paths that it changes.
_CHANGING_AN_ENTRY = {
    "os.link": [1],
    "os.mkdir": [0],
    "os.remove": [0],
    "os.rename": [0, 1],
    "os.rmdir": [0],
    "os.symlink": [1],
}
_FOLLOWING_A_LINK = {"open", "os.chmod", "os.truncate", "os.utime", "shutil.rmtree"}


def _changed_by(event, arguments):
    if event in _CHANGING_AN_ENTRY:
        paths = [Path(os.fsdecode(arguments[place])) for place in _CHANGING_AN_ENTRY[event]]
        return [os.path.normpath(Path(os.path.realpath(path.parent), path.name)) for path in paths]
    if event not in _FOLLOWING_A_LINK or isinstance(arguments[0], int):
        return []
    if event == "open" and not arguments[2] & _WRITING:
        return []
    return [os.path.realpath(os.fsdecode(arguments[0]))]


def confine_to(folder):
    """From now on, refuse to change a file outside `folder`, which takes the temporary files."""
    folder = tempfile.tempdir = os.path.realpath(folder)

    def check(event, arguments):
        for path in _changed_by(event, arguments):
            # Creating a folder that exists changes nothing, and `exist_ok` relies on its error.
            is_harmless = path in _SINKS or (event == "os.mkdir" and os.path.lexists(path))
            if not (is_harmless or Path(path).is_relative_to(folder)):
                raise PermissionError(errno.EACCES, "outside the benchmark's folder", path)

    sys.addaudithook(check)
