"""Turn names that somebody else chose into new files inside one folder, and nowhere else."""

import bisect
import errno
import itertools
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from ecmsg.client.files import room
from ecmsg.client.files.partial import Disturbed, Partial
from ecmsg.durable import sync_file, sync_folder, write_behind
from ecmsg.errors import Malformed
from ecmsg.folders import is_windows_device, of_any_length
from ecmsg.protocol import files, released_files
from ecmsg.protocol.files import Entry, EntryKind
from ecmsg.protocol.stream import BLOCK_SIZE, Place

_UNSAFE = re.compile("[/\\\\\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ufffd]")
# What FAT, exFAT, NTFS and their network shares refuse, or drop at a name's end.
_UNPORTABLE = re.compile(r'[:*?"<>|]|[. ]\Z')
_UNFIT = (errno.EINVAL, errno.EILSEQ)
_MAX_NAME_BYTES = 255
_MAX_PATH_BYTES = 3000
_MAX_DEPTH = 200
# Full paths can be hundreds of times the size of the manifest that implies them.
_MAX_LISTED = 1000


def safe_name(name: str, *, top: bool) -> str:
    """Make a name one plain path component. At the top it is neither hidden nor an option."""
    name = _UNSAFE.sub("_", name)
    if top:
        name = re.sub(r"\A[.-]", "_", name)
    if not name.strip(". ") or (os.name == "nt" and is_windows_device(name)):
        name = f"_{name}"
    return name if os.name == "posix" else _UNPORTABLE.sub("_", name)


def portable(name: str) -> str:
    """Return a name that every common file system takes, for a copy that may be carried around."""
    name = _UNPORTABLE.sub("_", safe_name(name, top=True))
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


def _spellings(name: str, first: int = 1) -> Iterator[tuple[int, str]]:
    """Yield `a.txt`, `a (2).txt` and so on, each short enough for a file system, in UTF-8."""
    stem, dot, extension = name.rpartition(".")
    if not stem or len(extension) > 16:
        stem, dot, extension = name, "", ""
    for number in itertools.count(first):
        ending = f"{f' ({number})' if number > 1 else ''}{dot}{extension}".encode()
        start = stem.encode()[: _MAX_NAME_BYTES - len(ending)].decode(errors="ignore")
        yield number, os.fsdecode(start.encode() + ending)


def free_path(folder: Path, name: str) -> Path:
    """Return a path for the name that is not taken.

    It is found by doubling and halving, so that many files of one name take no quadratic time.
    """

    def path(number: int) -> Path:
        _, spelling = next(_spellings(safe_name(name, top=True), number))
        return folder / spelling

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
        target.mkdir()
        _fill(source, target, Path.rmdir)
    else:
        try:
            os.link(source, target)
        except (FileExistsError, FileNotFoundError):
            raise
        except OSError:  # This file system has no hard links.
            target.touch(exist_ok=False)
            _fill(source, target, Path.unlink)
        else:
            source.unlink()
    sync_folder(target.parent)


def _fill(source: Path, reserved: Path, remove: Callable[[Path], None]) -> None:
    """Put `source` in place of the empty file or folder that reserves its name."""
    if os.name == "nt" and source.is_dir():
        reserved.rmdir()
    try:
        source.replace(reserved)
    except OSError:
        with suppress(OSError):
            remove(reserved)
        raise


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


def was_placed(partial: Partial, target: Path) -> bool:
    """Say whether an attempt that was cut short left the whole file at `target`."""
    target, offer = of_any_length(target), partial.offer
    with suppress(OSError, Malformed):
        if offer.folder:
            with partial.blocks.open("rb") as blocks:
                entries = _manifest(blocks, offer.size)
            return not partial.tree.exists() and _holds(target, entries)
        if target.is_file() and target.stat().st_size == offer.size:
            hasher = released_files.unpacker(offer, Place()).new_hasher()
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
        size += sum(Path(parent, name).lstat().st_size for name in names)
    return root.is_dir() and (count, size) == (len(entries), sum(entry.size for entry in entries))


def _manifest(stream: BinaryIO, size: int) -> list[Entry]:
    stream.seek(0)
    length = files.manifest_size(stream.read(files.MANIFEST_PREFIX_SIZE))
    return files.decode_manifest(stream.read(length), size)


def make_executable(path: Path) -> None:
    mode = path.stat().st_mode
    with suppress(OSError):
        path.chmod(mode | (mode & 0o444) >> 2)


def unpack(stream: BinaryIO, size: int, root: Path) -> dict[str, str]:
    """Make the folder `root` anew, on disk. Return each name that changed with its new one."""
    entries, root = _manifest(stream, size), of_any_length(root)
    shutil.rmtree(root, ignore_errors=True)
    if not room.for_files(root.parent, size, len(entries)):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    root.mkdir()
    # Each folder's path as it was sent and as it is here.
    folders: dict[int, tuple[str, str]] = {0: ("", "")}
    renamed: dict[str, str] = {}
    taken: dict[str, int] = {}
    for number, entry in enumerate(entries, 1):
        sent_parent, parent = folders[entry.parent]
        name = entry.name.decode(errors="replace")
        too_deep = len(os.fsencode(parent)) > _MAX_PATH_BYTES or parent.count("/") >= _MAX_DEPTH
        if too_deep:
            parent = ""
        created = _create(root, parent, safe_name(name, top=False), entry, stream, taken)
        sent = f"{sent_parent}{name}"[-_MAX_PATH_BYTES:]
        if (too_deep or os.fsencode(created) != entry.name) and len(renamed) < _MAX_LISTED:
            renamed[sent] = os.fsencode(parent + created).decode()
        if entry.kind == EntryKind.FOLDER:
            folders[number] = f"{sent}/", f"{parent}{created}/"
    # Last, since filling a folder changes its date.
    for number, (_, path) in folders.items():
        if number:
            _set_date(root / path, entries[number - 1])
    # The receipt lets the relay delete the only other copy.
    for where, _, names in os.walk(root):
        for name in names:
            sync_file(Path(where, name))
        sync_folder(Path(where))
    if not _holds(root, entries):
        raise Disturbed
    return renamed


def _create(
    root: Path, parent: str, name: str, entry: Entry, stream: BinaryIO, taken: dict[str, int]
) -> str:
    # Counting on from the last clash keeps many equal names from taking quadratic time.
    key = (parent + name[:50]).casefold()
    for number, spelling in itertools.chain(
        itertools.islice(_spellings(name), 1), _spellings(name, taken.get(key, 1) + 1)
    ):
        path = root / parent / spelling
        try:
            if entry.kind == EntryKind.FOLDER:
                path.mkdir()
            else:
                _write(path, entry, stream)
        except FileExistsError:
            continue
        except OSError as error:
            if os.path.lexists(path):  # Its name was not the trouble.
                raise
            return _create(root, parent, plainer(name, error), entry, stream, taken)
        if number > 1:
            taken[key] = number
        break
    return spelling


def _write(path: Path, entry: Entry, stream: BinaryIO) -> None:
    with path.open("xb") as file:
        left = entry.size
        while left:
            piece = stream.read(min(left, files.CHUNK_SIZE))
            if not piece:
                raise Malformed("the folder's stream ends early")
            left -= file.write(piece)
        write_behind(file)
    if entry.kind == EntryKind.EXECUTABLE:
        make_executable(path)
    _set_date(path, entry)


def _set_date(path: Path, entry: Entry) -> None:
    with suppress(OSError, OverflowError):
        os.utime(path, (entry.modified, entry.modified))
