"""Copy a file or a folder so that only its owner can read the copy, and any disk can hold it."""

import os
import shutil
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from ecmsg.client.files import placing
from ecmsg.client.files.sources import Source, text_name
from ecmsg.folders import of_any_length
from ecmsg.protocol.files import EntryKind


class Names:
    """Gives out names for one folder that differ even where case and accents' forms do not."""

    def __init__(self) -> None:
        # Each name in its folded form, with the last number that a namesake was given.
        self._taken: dict[str, int] = {}

    def free(self, wanted: str) -> str:
        name = placing.spelling(wanted, 1)
        first = _folded(name)
        while _folded(name) in self._taken:
            self._taken[first] += 1
            name = placing.spelling(wanted, self._taken[first])
        self._taken[_folded(name)] = 1
        return name


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def copy_privately(source: Source, target: Path) -> None:
    """Copy just what was scanned to `target`, with its dates. If that fails, nothing is left."""
    target = of_any_length(target)
    try:
        _copy(source, target)
        source.check()
    except Exception:
        shutil.rmtree(target, ignore_errors=True)
        target.unlink(missing_ok=True)
        raise
    status = Path(os.fsdecode(source.path)).stat()
    os.utime(target, ns=(status.st_mtime_ns, status.st_mtime_ns))


def _copy(source: Source, target: Path) -> None:
    if source.folder:
        target.mkdir(0o700)
    folders, dates = {0: (target, Names())}, []
    for number, (entry, pieces) in enumerate(source.entries(), 1):
        if entry is None:
            _write(target, pieces)
            continue
        parent, names = folders[entry.parent]
        path = parent / names.free(placing.portable(text_name(os.fsdecode(entry.name)), top=False))
        if entry.kind == EntryKind.FOLDER:
            path.mkdir(0o700)
            folders[number] = path, Names()
        else:
            _write(path, pieces)
        dates.append((path, entry.modified))
    for path, modified in dates:  # Last, since filling a folder changes its date.
        os.utime(path, (modified, modified))


def _write(path: Path, pieces: Iterator[bytes]) -> None:
    path.touch(0o600, exist_ok=False)
    with path.open("wb") as file:
        file.writelines(pieces)
