"""Make a folder from its manifest and its files' contents.

Paths are plain text here, since `pathlib` would take longer than the files of a large folder.
"""

import errno
import itertools
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

from msgspec.structs import replace

from ecmsg import durable
from ecmsg.client.files import placing, quarantine, room
from ecmsg.client.files.partial import Disturbed
from ecmsg.client.files.saved import Survey, survey
from ecmsg.client.files.sources import FolderHasher
from ecmsg.errors import Malformed
from ecmsg.folders import of_any_length
from ecmsg.protocol import files
from ecmsg.protocol.files import Entry, EntryKind
from ecmsg.protocol.stream import BLOCK_SIZE, Hasher

_MAX_PATH_BYTES = 3000
_MAX_DEPTH = 200
# Full paths can be hundreds of times the size of the manifest that implies them.
_MAX_LISTED = 1000
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)


class Unpacked(NamedTuple):
    # Each name that changed, with its new one.
    renamed: dict[str, str]
    hash: bytes
    survey: Survey


def _manifest(stream: BinaryIO, size: int) -> list[Entry]:
    stream.seek(0)
    length = files.manifest_size(stream.read(files.MANIFEST_PREFIX_SIZE))
    return files.decode_manifest(stream.read(length), size)


def unpack(stream: BinaryIO, size: int, root: Path, *, programs: bool = True) -> Unpacked:
    """Make the folder `root` anew, on disk, so that only its owner can look into it.

    Without `programs`, no file in it is executable.
    """
    entries, root = _manifest(stream, size), of_any_length(root)
    shutil.rmtree(root, ignore_errors=True)
    if not room.for_files(root.parent, size, len(entries)):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    root.mkdir(0o700)
    tree = _Tree(root, stream)
    for number, entry in enumerate(entries, 1):
        is_disarmed = entry.kind == EntryKind.EXECUTABLE and not programs
        tree.add(number, replace(entry, kind=EntryKind.FILE) if is_disarmed else entry)
    # Last, since filling a folder changes its date.
    for number, (_, path) in tree.folders.items():
        if number:
            _set_date(tree.whole_path(path), entries[number - 1])
    durable.sync_tree(root, len(entries))  # The receipt lets the relay delete the only other copy.
    found = survey(root)
    if found.entries != len(entries) or found.size != sum(entry.size for entry in entries):
        raise Disturbed
    return Unpacked(tree.renamed, tree.hasher.digest(), found)


class _Tree:
    def __init__(self, root: Path, stream: BinaryIO) -> None:
        self._root, self._stream = os.fspath(root), stream
        # By its entry's number, each folder's path as it was sent and as it is here.
        self.folders: dict[int, tuple[str, str]] = {0: ("", "")}
        self.renamed: dict[str, str] = {}
        self.hasher = FolderHasher()
        # The number that the last clash of a name was given.
        self._clashes: dict[str, int] = {}

    def whole_path(self, inside: str) -> str:
        return f"{self._root}/{inside}".replace("/", os.sep)

    def add(self, number: int, entry: Entry) -> None:
        sent_parent, parent = self.folders[entry.parent]
        name = entry.name.decode(errors="replace")
        too_deep = len(os.fsencode(parent)) > _MAX_PATH_BYTES or parent.count("/") >= _MAX_DEPTH
        if too_deep:
            parent = ""
        created = self._create(parent, placing.safe_name(name, top=False), entry)
        sent = f"{sent_parent}{name}"[-_MAX_PATH_BYTES:]
        if (too_deep or os.fsencode(created) != entry.name) and len(self.renamed) < _MAX_LISTED:
            self.renamed[sent] = os.fsencode(parent + created).decode()
        if entry.kind == EntryKind.FOLDER:
            self.folders[number] = f"{sent}/", f"{parent}{created}/"

    def _create(self, parent: str, name: str, entry: Entry) -> str:
        for spelling in self._spellings(parent, name):
            path = self.whole_path(parent + spelling)
            try:
                with self.hasher.entry(os.fsencode(parent + spelling), entry.kind) as hasher:
                    self._make(path, entry, hasher)
                break
            except FileExistsError:
                continue
            except OSError as error:
                if os.path.lexists(path):  # Its name was not the trouble.
                    raise
                return self._create(parent, placing.plainer(name, error), entry)
        return spelling

    def _spellings(self, parent: str, name: str) -> Iterator[str]:
        """Counting on from the last clash keeps many equal names from taking quadratic time."""
        yield placing.spelling(name, 1)
        key = (parent + name[:50]).casefold()
        for number in itertools.count(self._clashes.get(key, 1) + 1):
            self._clashes[key] = number
            yield placing.spelling(name, number)

    def _make(self, path: str, entry: Entry, hasher: Hasher) -> None:
        mode = placing.mode_for(entry.kind != EntryKind.FILE, entry.private)
        if entry.kind == EntryKind.FOLDER:
            os.mkdir(path, mode)
            quarantine.mark(path, is_folder=True)
            return
        with FileIO(os.open(path, _NEW_FILE, mode), "w") as file:
            left = entry.size
            while left:
                piece = self._stream.read(min(left, BLOCK_SIZE))
                if not piece:
                    raise Malformed("the folder's stream ends early")
                left -= len(piece)
                hasher.update(piece)
                while piece:
                    piece = piece[file.write(piece) :]
        quarantine.mark(path)
        _set_date(path, entry)


def _set_date(path: str, entry: Entry) -> None:
    with suppress(OSError, OverflowError):
        os.utime(path, (entry.modified, entry.modified))
