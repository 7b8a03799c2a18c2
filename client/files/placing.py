"""Turn names that somebody else chose into new files inside one folder, and nowhere else."""

import bisect
import errno
import itertools
import os
import re
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ecmsg.durable import sync_folder
from ecmsg.folders import is_windows_device, of_any_length

_UNSAFE = re.compile("[/\\\\\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ufffd]")
# What FAT, exFAT, NTFS and their network shares refuse, or drop at a name's end.
_UNPORTABLE = re.compile(r'[:*?"<>|]|[. ]\Z')
_UNFIT = (errno.EINVAL, errno.EILSEQ)
_MAX_NAME_BYTES = 255


def safe_name(name: str, *, top: bool) -> str:
    """Make a name one plain path component. At the top it is neither hidden nor an option."""
    name = _UNSAFE.sub("_", name)
    if top:
        name = re.sub(r"\A[.-]", "_", name)
    if not name.strip(". ") or (os.name == "nt" and is_windows_device(name)):
        name = f"_{name}"
    return name if os.name == "posix" else _UNPORTABLE.sub("_", name)


def portable(name: str, *, top: bool) -> str:
    """Return a name that every common file system takes, for a copy that may be carried around."""
    name = _UNPORTABLE.sub("_", safe_name(name, top=top))
    return f"_{name}" if is_windows_device(name) else name


def plainer(name: str, error: OSError) -> str:
    """Return a name for the file system that refused this one.

    Raise if that was not the trouble.
    """
    simpler = _UNPORTABLE.sub("_", name)
    if simpler == name:
        simpler = re.sub("[^ -~]", "_", name)
    if error.errno not in _UNFIT or simpler == name:
        raise error
    return simpler


def spelling(name: str, number: int) -> str:
    """Return `a.txt`, `a (2).txt` and so on, short enough for a file system, in UTF-8."""
    stem, dot, extension = name.rpartition(".")
    if not stem or len(extension) > 16:
        stem, dot, extension = name, "", ""
    ending = f"{f' ({number})' if number > 1 else ''}{dot}{extension}".encode()
    start = stem.encode()[: _MAX_NAME_BYTES - len(ending)].decode(errors="ignore")
    return os.fsdecode(start.encode() + ending)


def free_path(folder: Path, name: str) -> Path:
    """Return a path for the name that is not taken.

    It is found by doubling and halving, so that many files of one name take no quadratic time.
    """

    def path(number: int) -> Path:
        return folder / spelling(safe_name(name, top=True), number)

    def is_free(number: int) -> bool:
        return not os.path.lexists(of_any_length(path(number)))

    high = next(filter(is_free, (2**power for power in itertools.count())))
    return path(bisect.bisect(range(high), False, lo=high // 2 + 1, key=is_free))


def name_of(path: Path) -> str:
    """Return the last component as it is on disk, whatever the locale."""
    return os.fsencode(path.name).decode()


def top_renamed(name: str, path: Path) -> dict[str, str]:
    return {} if name_of(path) == name else {name: name_of(path)}


def move_new(source: Path, target: Path) -> None:
    """Give `source` the name `target` for good, or raise `FileExistsError` if that is taken."""
    target = of_any_length(target)
    if source.is_dir():
        _move_folder(source, target)
    else:
        _move_file(source, target)
    sync_folder(target.parent)


def _move_folder(source: Path, target: Path) -> None:
    """A rename replaces nothing but an empty folder, which must have been made this instant."""
    try:
        if not os.path.lexists(target):
            source.rename(target)
            return
    except OSError:
        if not os.path.lexists(target):
            raise
    raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target))


def _move_file(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except (FileExistsError, FileNotFoundError):
        raise
    except OSError:  # This file system has no hard links, so an empty file holds the name.
        target.touch(0o600, exist_ok=False)
        try:
            source.replace(target)
        except OSError:
            with suppress(OSError):
                target.unlink()
            raise
    else:
        source.unlink()


def give_name(folder: Path, name: str, move: Callable[[Path], None]) -> Path:
    """Have `move` bring a finished download to a free path for `name`, as `move_new` does."""
    while True:
        try:
            move(path := free_path(folder, name))
            return path
        except FileExistsError:
            continue
        except OSError as error:
            name = plainer(name, error)


def mode_for(executable: bool, private: bool) -> int:
    """Return the mode to make a file with. A folder counts as executable."""
    return (0o777 if executable else 0o666) & (0o700 if private else 0o777)


def set_mode(path: Path, mode: int) -> None:
    """Give it the mode that it would have, had it been made with this one."""
    # Only making something shows the umask: `os.umask` would change it for other threads too.
    probe = path.with_suffix(".mode")
    with suppress(OSError):  # Not every file system has modes.
        probe.mkdir(exist_ok=True)
        allowed = probe.stat().st_mode
        probe.rmdir()
        path.chmod(mode & allowed | path.stat().st_mode & stat.S_ISGID)
