"""Read a file or a folder on disk as the one stream that is sent.

Paths are plain bytes here, since `pathlib` would take longer than the files of a large folder.
"""

import hashlib
import os
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from io import FileIO
from pathlib import Path

from msgspec import Struct

from ecmsg.errors import InvalidInput
from ecmsg.folders import of_any_length
from ecmsg.protocol import files, stream
from ecmsg.protocol.encoding import Record
from ecmsg.protocol.files import CHUNK_SIZE, Entry, EntryKind
from ecmsg.readable import unreadable

# So much of each end tells a file that was written anew from one that has only grown.
_SAMPLE_SIZE = 4096


class SourceChanged(InvalidInput):
    code = "source_changed"


class Part(Record, frozen=True, gc=False):
    """A part is one file, as it stood when it was queued."""

    path: bytes
    size: int
    stamp: bytes
    inode: bytes
    sample: bytes
    # Of a file whose stated size is not true, as in /proc and /sys. It may never read alike twice.
    contents: bytes | None = None

    @property
    def shown(self) -> str:
        return os.fsdecode(self.path)


class Source(Struct, array_like=True):
    folder: bool
    executable: bool = False
    size: int = 0
    # Differs if anything in it was touched since.
    stamp: bytes = b""
    skipped: list[str] = []
    manifest: bytes = b""
    parts: list[Part] = []

    def pieces(self) -> Iterator[bytes]:
        yield self.manifest
        for part in self.parts:
            if part.contents is not None:
                yield part.contents
                continue
            with FileIO(part.path) as file:
                size = part.size
                while size:
                    piece = file.read(min(size, CHUNK_SIZE))
                    if not piece:
                        raise SourceChanged(f"{part.shown} shrank while it was being read")
                    size -= len(piece)
                    yield piece

    def check(self, read_hash: bytes | None = None) -> None:
        """Raise if a file has changed, unless it has only grown, as a log does.

        `read_hash` is the hash of what was just read.
        """
        grown = False
        for part in (part for part in self.parts if part.contents is None):
            if stamp_of(status := os.stat(part.path)) != part.stamp:
                grown, now = True, _part(part.path, status, part.size)
                is_same = now.inode == part.inode and now.sample == part.sample
                if status.st_size <= part.size or not is_same:
                    raise SourceChanged(f"{part.shown} changed after it was queued")
        if grown and read_hash:
            hasher = stream.new_hasher()
            for piece in self.pieces():
                hasher.update(piece)
            if hasher.digest() != read_hash:
                raise SourceChanged("a file changed while it was being read")


def text_name(name: str) -> str:
    """Turn a name from the system into valid text, whatever its bytes and the locale."""
    return name.encode(errors="surrogateescape").decode(errors="replace")


def scan(path: Path, exclude: Sequence[str] = ()) -> Source:
    """Scan a file or a folder, but for the entries that match a pattern in `exclude`."""
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            return _scan_folder(of_any_length(path), exclude)
        part = _part(os.fsencode(path), status, status.st_size)
    except OSError as error:
        raise unreadable(error) from None
    return Source(False, is_executable(status), part.size, stamp_of(status), parts=[part])


def _part(path: bytes, status: os.stat_result, size: int) -> Part:
    with open(path, "rb", buffering=_SAMPLE_SIZE) as file:
        ends, contents = file.read(min(size, _SAMPLE_SIZE)), None
        if size > _SAMPLE_SIZE:
            file.seek(size - _SAMPLE_SIZE)
            ends += file.read(_SAMPLE_SIZE)
        if not size or len(ends) < (size if size <= _SAMPLE_SIZE else 2 * _SAMPLE_SIZE):
            file.seek(0)
            contents = file.read(CHUNK_SIZE)
            if len(contents) == CHUNK_SIZE:
                raise SourceChanged(f"{os.fsdecode(path)} does not have the size that it states")
            size = len(contents)
    sample = hashlib.sha256(ends).digest()[:8]
    return Part(path, size, stamp_of(status), b"%x" % status.st_ino, sample, contents)


def _is_junction(status: os.stat_result) -> bool:
    """Say whether this is Windows' link to another folder, which `lstat` calls a folder."""
    if sys.platform == "win32":
        return status.st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT
    return False


def is_executable(status: os.stat_result) -> bool:
    return bool(status.st_mode & stat.S_IXUSR)


def stamp_of(status: os.stat_result) -> bytes:
    return b"%d %d %d;" % (status.st_size, status.st_mtime_ns, status.st_ctime_ns)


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
                    source.parts.append(part := _part(path, status, status.st_size))
                    size = part.size
                    kind = EntryKind.EXECUTABLE if is_executable(status) else EntryKind.FILE
                    stamp.update(part.stamp)
            if kind is None:
                source.skipped.append(text_name(os.path.relpath(os.fsdecode(path), root)))
            else:
                modified = status.st_mtime_ns // 10**9
                entries.append(Entry(parent, name, kind, size, modified))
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
