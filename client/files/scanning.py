"""List what a file or a folder holds, as the source of a stream.

Paths are plain bytes here, since `pathlib` would take longer than the files of a large folder.
"""

import hashlib
import os
import stat
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from ecmsg.client.files.sources import Identity, NotTheSame, Source, part_of, text_name
from ecmsg.errors import InvalidInput
from ecmsg.folders import of_any_length
from ecmsg.protocol import files
from ecmsg.protocol.files import Entry, EntryKind
from ecmsg.readable import unreadable


def scan(path: Path, exclude: Sequence[str] = ()) -> Source:
    """Scan a file or a folder, but for the entries that match a pattern in `exclude`."""
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            source = _scan_folder(of_any_length(path), exclude)
        else:
            part = part_of(os.fsencode(path), status, status.st_size)
            source = Source(False, is_executable(status), part.size, part.stamp, parts=[part])
    except OSError as error:
        raise unreadable(error) from None
    source.path, source.private = os.fsencode(path), is_private(status)
    return source


def scan_original(path: Path, identity: Identity, exclude: Sequence[str] = ()) -> Source:
    """Scan a message's file. If its hash is wrong, that shows once the source has been read."""
    with suppress(InvalidInput):
        if path.is_file() or path.is_dir():  # Opening a pipe would wait.
            source = scan(path, exclude)
            source.expected_hash = identity.hash
            may_be_it = not source.skipped if identity.hash else source.stamp == identity.stamp
            if may_be_it:
                return source
    raise NotTheSame(path)


def _is_junction(status: os.stat_result) -> bool:
    """Say whether this is Windows' link to another folder, which `lstat` calls a folder."""
    if sys.platform == "win32":
        return status.st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT
    return False


def is_executable(status: os.stat_result) -> bool:
    return bool(status.st_mode & stat.S_IXUSR)


def is_private(status: os.stat_result) -> bool:
    return not status.st_mode & stat.S_IROTH


def _matches(pattern: str, path: Path, root: Path) -> bool:
    """Match a name at any depth, or with a slash a path. A slash at its end is for folders only."""
    pattern = pattern.replace(os.sep, "/")
    if pattern.endswith("/") and not path.is_dir():
        return False
    pattern, inside = pattern.rstrip("/"), path.relative_to(root).as_posix()
    if "/" not in pattern:
        return fnmatch(path.name, pattern)
    # A path may begin inside the folder or at its name, or be whole, as a shell completes it.
    spellings = [
        f"{start}{inside}" for start in ("", "./", "/", f"{root.name}/", f"./{root.name}/")
    ]
    whole = os.path.normpath(of_any_length(Path(pattern).absolute())) == os.path.normpath(path)
    return whole or any(fnmatch(spelling, pattern) for spelling in spellings)


def _scan_folder(root: Path, exclude: Sequence[str]) -> Source:
    def is_wanted(path: bytes) -> bool:
        return not any(_matches(pattern, Path(os.fsdecode(path)), root) for pattern in exclude)

    source, stamp = Source(folder=True), hashlib.sha256()
    entries: list[Entry] = []
    names = _names(os.fsencode(root), files.MAX_ENTRIES, root, is_wanted)
    unvisited, room = [(0, os.fsencode(root), names)], files.MAX_ENTRIES - len(names)
    while unvisited:
        parent, folder, names = unvisited.pop()
        for name in names:
            path, kind, size = os.path.join(folder, name), None, 0
            with suppress(PermissionError, FileNotFoundError):
                status = os.lstat(path)
                if stat.S_ISDIR(status.st_mode) and not _is_junction(status):
                    inside = _names(path, room, root, is_wanted)
                    unvisited.append((len(entries) + 1, path, inside))
                    kind, room = EntryKind.FOLDER, room - len(inside)
                elif stat.S_ISREG(status.st_mode):
                    source.parts.append(part := part_of(path, status, status.st_size))
                    size = part.size
                    kind = EntryKind.EXECUTABLE if is_executable(status) else EntryKind.FILE
                    stamp.update(part.stamp)
            if kind is None:
                source.skipped.append(text_name(os.path.relpath(os.fsdecode(path), root)))
            else:
                modified = status.st_mtime_ns // 10**9
                entries.append(Entry(parent, name, kind, size, modified, is_private(status)))
    source.manifest = files.encode_manifest(entries)
    stamp.update(source.manifest)
    source.stamp = stamp.digest()
    source.size = len(source.manifest) + sum(part.size for part in source.parts)
    return source


def _names(folder: bytes, room: int, root: Path, is_wanted: Callable[[bytes], bool]) -> list[bytes]:
    names = []
    with os.scandir(folder) as listing:
        for entry in listing:
            if is_wanted(entry.path):
                names.append(entry.name)
            if len(names) > room:
                raise InvalidInput(
                    f"{root} has more than {files.MAX_ENTRIES:,} entries",
                    hint="send it in parts, or as one archive",
                    code="too_large",
                )
    return sorted(names, key=os.fsdecode)
