"""A saved file's identity: how to tell that a path still leads to what came, and to remove it."""

import hashlib
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from ecmsg.client.files import scanning, sources
from ecmsg.client.files.sources import Identity, NotTheSame, Source
from ecmsg.durable import sync_folder
from ecmsg.errors import InvalidInput
from ecmsg.folders import of_any_length
from ecmsg.protocol.encoding import Record


class Survey(NamedTuple):
    """What can be said of a file or a folder without reading it."""

    entries: int
    size: int
    # Differs if anything in it was touched since.
    stamp: bytes


def survey(path: Path) -> Survey:
    if not stat.S_ISDIR((status := path.lstat()).st_mode):
        return Survey(0, status.st_size, sources.stamp_of(status))
    root, stamps, size = os.fsencode(of_any_length(path)), [], 0
    unvisited = [root]
    while unvisited:
        with os.scandir(unvisited.pop()) as listing:
            for entry in listing:
                stamps.append(entry.path[len(root) :] + b"\0")
                if entry.is_dir(follow_symlinks=False):
                    unvisited.append(entry.path)
                else:
                    status = os.lstat(entry.path)
                    stamps[-1] += sources.stamp_of(status)
                    size += status.st_size
    return Survey(len(stamps), size, hashlib.sha256(b"".join(sorted(stamps))).digest())


def _birthmark(path: Path) -> int:
    """Tell this file from a later copy at the same path. A file's inode is soon used again."""
    status = path.lstat()
    return status.st_ino if stat.S_ISDIR(status.st_mode) else status.st_mtime_ns


def has_hash(path: Path, hash_: bytes) -> bool:
    with suppress(InvalidInput, OSError):
        scanning.scan_original(path, Identity(hash_)).verify()
        return True
    return False


class SavedFile(Record, frozen=True):
    hash: bytes
    entries: int
    size: int
    stamp: bytes
    birthmark: int
    time: float
    # Whether it lies in the default folder. In any other, it is the user's and is never removed.
    belongs_to_message: bool

    @classmethod
    def at(
        cls, path: Path, hash_: bytes, surveyed: Survey | None, time: float, belongs: bool
    ) -> Self:
        path = of_any_length(path)
        return cls(hash_, *(surveyed or survey(path)), _birthmark(path), time, belongs)

    def source(self, path: Path) -> tuple[Source, bool]:
        """Return it as a source that checks itself as it is read, and whether it is untouched."""
        with suppress(OSError):
            found = survey(path)
            if found.entries == self.entries and found.size == self.size:
                source = scanning.scan_original(path, Identity(self.hash))
                return source, found.stamp == self.stamp
        raise NotTheSame(path)

    def is_changed(self, path: Path) -> bool:
        """Say whether something else lies at the path. It is read only if it was touched."""
        try:
            found = survey(path)
        except OSError:
            return os.access(path, os.R_OK)
        if found.entries != self.entries or found.size != self.size:
            return True
        is_touched = found.stamp != self.stamp
        return is_touched and os.access(path, os.R_OK) and not has_hash(path, self.hash)

    def remove(self, path: Path) -> None:
        """Remove it, unless it has changed. After a crash this finishes the job."""
        path = of_any_length(path)
        aside = path.with_name(f".ecmsg-{self.hash[:6].hex()}{self.birthmark:x}.gone")
        with suppress(FileNotFoundError, NotADirectoryError):
            if self._is_as_saved(path):
                # A folder that was half removed would look changed, and would stay.
                if path.is_dir():
                    path.rename(aside)
                else:
                    path.unlink()
                sync_folder(path.parent)
        shutil.rmtree(aside, ignore_errors=True)

    def _is_as_saved(self, path: Path) -> bool:
        if path.is_symlink() or _birthmark(path) != self.birthmark:
            return False
        before = survey(path)
        is_alike = before.entries == self.entries and before.size == self.size
        return is_alike and has_hash(path, self.hash) and survey(path) == before
