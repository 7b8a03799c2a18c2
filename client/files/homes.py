"""Tell the files of an ecmsg home from those that may be read as a source.

A key file must not leave by accident. And SQLite's locks belong to the process, so closing any
descriptor of an open store drops them, after which another process deletes the live log.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from ecmsg.errors import InvalidInput

ACCOUNTS = b"accounts"

_in_use: WeakKeyDictionary[object, Path] = WeakKeyDictionary()


def note_in_use(home: Path, user: object) -> None:
    """Have this home's files known by inode, under whatever name, for as long as `user` exists."""
    _in_use[user] = home


class HomeFiles:
    """The files of the homes in use as they are now, and those of other homes by their place."""

    def __init__(self) -> None:
        self._inodes: set[tuple[int, int]] = set()
        for path in (path for home in set(_in_use.copy().values()) for path in _paths_in(home)):
            with suppress(OSError):
                status = os.stat(path)
                self._inodes.add((status.st_dev, status.st_ino))

    def __contains__(self, status: os.stat_result) -> bool:
        return (status.st_dev, status.st_ino) in self._inodes

    def refuse(self, path: Path, status: os.stat_result) -> None:
        """Raise if this file or folder, which the user has named, is part of a home."""
        real = Path(os.path.realpath(path))
        if status in self or any(map(holds_accounts, (real, *real.parents))):
            raise refusal(path)


def refusal(path: Path) -> InvalidInput:
    return InvalidInput(
        f"{path} belongs to an ecmsg home, whose keys and stores are never read as a file",
        hint="name something else. For a copy of an account, run: ecmsg backup FILE",
        code="home_file",
    )


def holds_accounts(folder: Path) -> bool:
    """Say whether this is the folder in which some home, in use or not, keeps its accounts."""
    with suppress(OSError):
        if os.fsencode(folder.name) == ACCOUNTS:
            return any(os.path.exists(db.with_name("key")) for db in folder.glob("*/store.db"))
    return False


def files_under(folder: str | Path) -> Iterator[str]:
    for parent, _, names in os.walk(folder):
        yield from (os.path.join(parent, name) for name in names)


def _paths_in(home: Path) -> Iterator[str | Path]:
    accounts = home / os.fsdecode(ACCOUNTS)
    yield from (home / "default", accounts)
    with suppress(OSError):
        for account in accounts.iterdir():
            yield account
            yield from files_under(account)
            # If the store is a link, its log lies beside the real file.
            store = os.path.realpath(account / "store.db")
            yield from (f"{store}-wal", f"{store}-shm")
