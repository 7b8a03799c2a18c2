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
from typing import BinaryIO

from ecmsg import durable
from ecmsg.client.files import placing, room
from ecmsg.client.files.partial import Disturbed, Partial
from ecmsg.errors import Malformed
from ecmsg.folders import of_any_length
from ecmsg.protocol import files, released
from ecmsg.protocol.files import Entry, EntryKind
from ecmsg.protocol.stream import BLOCK_SIZE, Place

_MAX_PATH_BYTES = 3000
_MAX_DEPTH = 200
# Full paths can be hundreds of times the size of the manifest that implies them.
_MAX_LISTED = 1000
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)


def was_placed(partial: Partial, target: Path) -> bool:
    """Say whether an attempt that was cut short left the whole file at `target`."""
    target, offer = of_any_length(target), partial.offer
    with suppress(OSError, Malformed):
        if offer.folder:
            with partial.blocks.open("rb") as blocks:
                entries = _manifest(blocks, offer.size)
            return not partial.tree.exists() and _holds(target, entries)
        if target.is_file() and target.stat().st_size == offer.size:
            hasher = released.unpacker(offer, Place()).new_hasher()
            with target.open("rb") as file:
                while block := file.read(BLOCK_SIZE):
                    hasher.update(block)
            return hasher.digest() == offer.hash
    return False


def _holds(root: Path, entries: list[Entry]) -> bool:
    """Say whether the folder has as many entries and bytes as its manifest."""
    count = size = 0
    for parent, folders, names in os.walk(root):
        count += len(folders) + len(names)
        size += sum(os.lstat(f"{parent}{os.sep}{name}").st_size for name in names)
    return root.is_dir() and (count, size) == (len(entries), sum(entry.size for entry in entries))


def _manifest(stream: BinaryIO, size: int) -> list[Entry]:
    stream.seek(0)
    length = files.manifest_size(stream.read(files.MANIFEST_PREFIX_SIZE))
    return files.decode_manifest(stream.read(length), size)


def unpack(stream: BinaryIO, size: int, root: Path) -> dict[str, str]:
    """Make the folder `root` anew, on disk. Return each name that changed with its new one."""
    entries, root = _manifest(stream, size), of_any_length(root)
    shutil.rmtree(root, ignore_errors=True)
    if not room.for_files(root.parent, size, len(entries)):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    root.mkdir()
    tree = _Tree(root, stream)
    for number, entry in enumerate(entries, 1):
        tree.add(number, entry)
    # Last, since filling a folder changes its date.
    for number, (_, path) in tree.folders.items():
        if number:
            _set_date(tree.whole_path(path), entries[number - 1])
    durable.sync_tree(root, len(entries))  # The receipt lets the relay delete the only other copy.
    if not _holds(root, entries):
        raise Disturbed
    return tree.renamed


class _Tree:
    def __init__(self, root: Path, stream: BinaryIO) -> None:
        self._root, self._stream = os.fspath(root), stream
        # By its entry's number, each folder's path as it was sent and as it is here.
        self.folders: dict[int, tuple[str, str]] = {0: ("", "")}
        self.renamed: dict[str, str] = {}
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
                if entry.kind == EntryKind.FOLDER:
                    os.mkdir(path)
                else:
                    self._write(path, entry)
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

    def _write(self, path: str, entry: Entry) -> None:
        mode = 0o777 if entry.kind == EntryKind.EXECUTABLE else 0o666
        with FileIO(os.open(path, _NEW_FILE, mode), "w") as file:
            left = entry.size
            while left:
                piece = self._stream.read(min(left, BLOCK_SIZE))
                if not piece:
                    raise Malformed("the folder's stream ends early")
                left -= len(piece)
                while piece:
                    piece = piece[file.write(piece) :]
        _set_date(path, entry)


def _set_date(path: str, entry: Entry) -> None:
    with suppress(OSError, OverflowError):
        os.utime(path, (entry.modified, entry.modified))
