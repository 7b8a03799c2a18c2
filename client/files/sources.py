"""A file or folder on disk, read as the one stream that is sent."""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ecmsg.errors import InvalidInput
from ecmsg.protocol import files
from ecmsg.protocol.files import CHUNK_SIZE, Entry, EntryKind
from ecmsg.readable import check_readable, unreadable


class SourceChanged(InvalidInput):
    code = "source_changed"


@dataclass(slots=True)
class Source:
    path: Path
    folder: bool
    executable: bool = False
    size: int = 0
    # Differs if anything in it was touched since.
    stamp: bytes = b""
    skipped: list[str] = field(default_factory=list)
    manifest: bytes = b""
    parts: list[tuple[str, int]] = field(default_factory=list)

    def pieces(self) -> Iterator[bytes]:
        yield self.manifest
        for path, size in self.parts:
            with Path(path).open("rb", buffering=0) as file:
                while size:
                    piece = file.read(min(size, CHUNK_SIZE))
                    if not piece:
                        raise SourceChanged(f"{path} shrank while it was being read")
                    size -= len(piece)
                    yield piece


def text_name(name: str) -> str:
    """A name from the system as valid text, whatever its bytes and the locale."""
    return name.encode(errors="surrogateescape").decode(errors="replace")


def chunks(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Full chunks, then one short one."""
    buffer = bytearray()
    for piece in pieces:
        if not buffer and len(piece) == CHUNK_SIZE:
            yield piece
            continue
        buffer += piece
        while len(buffer) >= CHUNK_SIZE:
            yield bytes(buffer[:CHUNK_SIZE])
            del buffer[:CHUNK_SIZE]
    yield bytes(buffer)


def scan(path: Path) -> Source:
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            return _scan_folder(path)
    except OSError as error:
        raise unreadable(error) from None
    check_readable(path)
    parts = [(str(path), status.st_size)]
    return Source(path, False, _is_executable(status), status.st_size, _stamp(status), parts=parts)


def _is_executable(status: os.stat_result) -> bool:
    return bool(status.st_mode & stat.S_IXUSR)


def _stamp(status: os.stat_result) -> bytes:
    return b"%d %d %d;" % (status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _scan_folder(root: Path) -> Source:
    source, stamp = Source(root, folder=True), hashlib.sha256()
    entries: list[Entry] = []
    unvisited = [(0, str(root))]
    while unvisited:
        parent, folder = unvisited.pop()
        for name in _names(folder, files.MAX_ENTRIES - len(entries) - len(source.skipped), root):
            path = f"{folder}{os.sep}{name}"
            status, size = os.lstat(path), 0
            if stat.S_ISDIR(status.st_mode):
                kind = EntryKind.FOLDER
                unvisited.append((len(entries) + 1, path))
            elif stat.S_ISREG(status.st_mode):
                check_readable(Path(path))
                kind = EntryKind.EXECUTABLE if _is_executable(status) else EntryKind.FILE
                size = status.st_size
                source.parts.append((path, size))
                stamp.update(_stamp(status))
            else:
                source.skipped.append(text_name(os.path.relpath(path, root)))
                continue
            entries.append(
                Entry(parent, os.fsencode(name), kind, size, status.st_mtime_ns // 10**9)
            )
    source.manifest = files.encode_manifest(entries)
    stamp.update(source.manifest)
    source.stamp = stamp.digest()
    source.size = len(source.manifest) + sum(size for _, size in source.parts)
    return source


def _names(folder: str, room: int, root: Path) -> list[str]:
    names = []
    with os.scandir(folder) as listing:
        for entry in listing:
            names.append(entry.name)
            if len(names) > room:
                raise InvalidInput(
                    f"{root} has more than {files.MAX_ENTRIES:,} entries",
                    hint="send it in parts, or as one archive",
                    code="too_large",
                )
    return sorted(names)
