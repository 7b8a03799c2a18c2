"""Make folders for unfinished work, which the next command removes if their process is killed.

Each has a lock file beside it. The system frees the lock when its holder dies, so a folder whose
lock can be had is a leftover.
"""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ecmsg import durable, folders, locking

_PREFIX = ".new-"
# Holds the path of a partial file that has to lie elsewhere.
_NOTE = "partial"


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Make a private folder in `parent`, and remove it at the end unless it was renamed."""
    folders.check_lockable(parent)
    path = parent / f"{_PREFIX}{secrets.token_hex(8)}"
    with _owning(path):
        path.mkdir(0o700)
        yield path


@contextmanager
def replacing_with_note(parent: Path, path: Path) -> Iterator[BinaryIO]:
    """Write `path` as `durable.replacing` does, with a note in `parent` of its partial file."""
    with scratch_folder(parent) as scratch:
        partial = durable.partial_beside(path.absolute())
        (scratch / _NOTE).write_bytes(os.fsencode(partial))
        with durable.replacing(path, partial) as file:
            yield file


def scratch_files(parent: Path, name: str) -> Iterator[Path]:
    """Find the files of this name in the scratch folders."""
    return parent.glob(f"{_PREFIX}*/{name}")


def remove_leftovers(parent: Path) -> None:
    for path in {found.with_suffix("") for found in parent.glob(f"{_PREFIX}*")}:
        with suppress(OSError), _owning(path):  # A lock that is taken raises a kind of OSError.
            partial = Path(os.fsdecode((path / _NOTE).read_bytes()))
            if partial.name.startswith(durable.PARTIAL_PREFIX):
                partial.unlink()


@contextmanager
def _owning(path: Path) -> Iterator[None]:
    with locking.holding(path.with_suffix(".lock"), remove=True):
        try:
            yield
        finally:
            shutil.rmtree(path, ignore_errors=True)
