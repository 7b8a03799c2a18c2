"""List what a file or a folder holds, as the source of a stream.

Paths are plain bytes here, since `pathlib` would take longer than the files of a large folder.
"""

import hashlib
import os
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ecmsg.client.files import homes
from ecmsg.client.files.excluding import Exclusion, Rules
from ecmsg.client.files.homes import HomeFiles
from ecmsg.client.files.sources import Identity, NotTheSame, Source, part_of, text_name
from ecmsg.errors import InvalidInput
from ecmsg.folders import of_any_length
from ecmsg.protocol import files, released
from ecmsg.protocol.files import Entry, EntryKind
from ecmsg.readable import unreadable


def scan(path: Path, exclusion: Exclusion | None = None) -> Source:
    """Scan a file or a folder, but for the entries that are excluded or belong to a home."""
    try:
        status, home_files = path.stat(), HomeFiles()
        home_files.refuse(path, status)
        if stat.S_ISDIR(status.st_mode):
            source = _scan_folder(of_any_length(path), exclusion, home_files)
        else:
            part = part_of(os.fsencode(path), status, status.st_size)
            source = Source(False, is_executable(status), part.size, part.stamp, parts=[part])
    except OSError as error:
        raise unreadable(error) from None
    source.path, source.private = os.fsencode(path), is_private(status)
    return source


def scan_original(path: Path, identity: Identity, exclude: Rules = ()) -> Source:
    """Scan a message's file. If its hash is wrong, that shows once the source has been read."""
    with suppress(InvalidInput):
        if path.is_file() or path.is_dir():  # Opening a pipe would wait.
            source = scan(path, Exclusion(path, exclude) if exclude else None)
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


def _scan_folder(root: Path, exclusion: Exclusion | None, home_files: HomeFiles) -> Source:
    top = len(os.path.join(os.fsencode(root), b""))

    def is_wanted(entry: os.DirEntry[bytes]) -> bool:
        if exclusion is None:
            return True
        inside = os.fsdecode(entry.path[top:]).replace(os.sep, "/")
        return not exclusion.leaves_out(inside, entry.is_dir())

    source, stamp = Source(folder=True), hashlib.sha256()
    entries: list[Entry] = []
    names = _names(os.fsencode(root), files.MAX_ENTRIES, root, is_wanted)
    unvisited, room = [(0, os.fsencode(root), names)], files.MAX_ENTRIES - len(names)
    while unvisited:
        parent, folder, names = unvisited.pop()
        for name in names:
            path, kind, size = os.path.join(folder, name), None, 0
            unsent: list[str] = []
            try:
                status = os.lstat(path)
                if status in home_files or _holds_accounts(name, path, status):
                    unsent = sorted(homes.files_under(os.fsdecode(path)))
                elif stat.S_ISDIR(status.st_mode) and not _is_junction(status):
                    inside = _names(path, room, root, is_wanted)
                    unvisited.append((len(entries) + 1, path, inside))
                    kind, room = EntryKind.FOLDER, room - len(inside)
                elif stat.S_ISREG(status.st_mode):
                    source.parts.append(part := part_of(path, status, status.st_size))
                    size = part.size
                    kind = EntryKind.EXECUTABLE if is_executable(status) else EntryKind.FILE
                    stamp.update(part.stamp)
            except FileNotFoundError:
                pass
            except PermissionError:
                source.unreadable += 1
            if kind is None:
                for each in unsent or [os.fsdecode(path)]:
                    source.skipped.append(text_name(os.path.relpath(each, root)))
            else:
                modified = status.st_mtime_ns // 10**9
                entries.append(Entry(parent, name, kind, size, modified, is_private(status)))
    source.manifest = files.encode_manifest(entries)
    stamp.update(released.manifest(entries))  # A stamp must match one that any release stored.
    source.stamp = stamp.digest()
    source.size = len(source.manifest) + sum(part.size for part in source.parts)
    return source


def _holds_accounts(name: bytes, path: bytes, status: os.stat_result) -> bool:
    is_likely = name == homes.ACCOUNTS and stat.S_ISDIR(status.st_mode)
    return is_likely and homes.holds_accounts(Path(os.fsdecode(path)))


def _names(
    folder: bytes, room: int, root: Path, is_wanted: Callable[[os.DirEntry[bytes]], bool]
) -> list[bytes]:
    names = []
    with os.scandir(folder) as listing:
        for entry in listing:
            if is_wanted(entry):
                names.append(entry.name)
            if len(names) > room:
                raise InvalidInput(
                    f"{root} has more than {files.MAX_ENTRIES:,} entries",
                    hint="send it in parts, or as one archive",
                    code="too_large",
                )
    return sorted(names, key=os.fsdecode)
