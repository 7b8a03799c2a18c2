"""Read a file or a folder on disk as the one stream that is sent.

Paths are plain bytes here, since `pathlib` would take longer than the files of a large folder.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from stat import S_ISREG

from msgspec import Struct

from ecmsg.client.files.homes import HomeFiles
from ecmsg.errors import InvalidInput
from ecmsg.protocol import files, stream, symmetric
from ecmsg.protocol.encoding import Record
from ecmsg.protocol.files import CHUNK_SIZE, Entry, EntryKind

# So much of each end tells a file that was written anew from one that has only grown.
_SAMPLE_SIZE = 4096
# Without waiting, in case a pipe has taken the file's place.
_READING = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


class SourceChanged(InvalidInput):
    code = "source_changed"


class NotTheSame(SourceChanged):
    code = "not_on_disk"

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{text_name(str(path))} is no longer the file of that message",
            hint="to send it as it is now, run: ecmsg send NAME --file PATH",
        )


class Identity(Record, frozen=True):
    """What a message's file must be: of this hash or, if it was sent from here, of this stamp."""

    hash: bytes = b""
    stamp: bytes = b""


class FolderHasher:
    """Hashes the paths and contents of a folder's entries, in whichever order they come."""

    def __init__(self) -> None:
        self._digests: list[bytes] = []

    @contextmanager
    def entry(self, inside: bytes, kind: EntryKind) -> Iterator[stream.Hasher]:
        """Yield the hasher for the contents of the entry at this path inside the folder."""
        hasher = stream.new_hasher()
        hasher.update(inside + (b"/\0" if kind == EntryKind.FOLDER else b"\0"))
        yield hasher
        self._digests.append(hasher.digest())

    def digest(self) -> bytes:
        # Under a label, so that no file has the hash of a folder.
        return symmetric.digest("folder", b"".join(sorted(self._digests)))


class Part(Record, frozen=True, gc=False):
    """One file, as it stood when it was queued."""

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

    def pieces(self) -> Iterator[bytes]:
        if self.contents is not None:
            yield self.contents
            return
        # Before it is opened, since a link to a home's file may have taken its place.
        if _inode_of(status := os.stat(self.path)) != self.inode:
            raise _replaced(self.path)
        with FileIO(open_same(self.path, status)) as file:
            size = self.size
            while size:
                piece = file.read(min(size, CHUNK_SIZE))
                if not piece:
                    raise SourceChanged(f"{self.shown} shrank while it was being read")
                size -= len(piece)
                yield piece


class Source(Struct, array_like=True):
    folder: bool
    executable: bool = False
    size: int = 0
    # Differs if anything in it was touched since.
    stamp: bytes = b""
    skipped: list[str] = []
    manifest: bytes = b""
    parts: list[Part] = []
    private: bool = True
    # If given, reading it to its end raises unless it has this hash.
    expected_hash: bytes = b""
    path: bytes = b""
    # How many of the skipped entries the user may not read.
    unreadable: int = 0

    def pieces(self) -> Iterator[bytes]:
        yield self.manifest
        if self.expected_hash:
            for _, pieces in self.entries():
                yield from pieces
        else:
            for part in self.parts:
                yield from part.pieces()

    def entries(self) -> Iterator[tuple[Entry | None, Iterator[bytes]]]:
        """Yield each entry with its contents, which must then be read. A file has no entry."""
        if self.folder:
            folder_hasher = FolderHasher()
            yield from self._hashed_entries(folder_hasher)
            found = folder_hasher.digest()
        else:
            hasher = stream.new_hasher()
            yield None, _hashing(self.parts[0].pieces(), hasher)
            found = hasher.digest()
        if self.expected_hash not in (b"", found):
            raise NotTheSame(Path(os.fsdecode(self.path)))

    def _hashed_entries(self, folder: FolderHasher) -> Iterator[tuple[Entry, Iterator[bytes]]]:
        parts, paths = iter(self.parts), {0: b""}
        manifest = self.manifest[files.MANIFEST_PREFIX_SIZE :]
        for number, entry in enumerate(files.decode_manifest(manifest, self.size), 1):
            inside = paths[entry.parent] + entry.name
            with folder.entry(inside, entry.kind) as hasher:
                if entry.kind == EntryKind.FOLDER:
                    paths[number] = inside + b"/"
                    yield entry, iter(())
                else:
                    yield entry, _hashing(next(parts).pieces(), hasher)

    def verify(self) -> None:
        """Read it all, and raise unless it has the expected hash."""
        for _ in self.pieces():
            pass

    def check(self, read_hash: bytes | None = None) -> None:
        """Raise if a file has changed, unless it has only grown, as a log does.

        `read_hash` is the hash of what was just read.
        """
        grown, home_files = False, HomeFiles()
        for part in (part for part in self.parts if part.contents is None):
            if (status := os.stat(part.path)) in home_files:
                raise SourceChanged(f"{part.shown} leads to a file of an ecmsg home")
            if stamp_of(status) != part.stamp:
                grown = status.st_size > part.size and _inode_of(status) == part.inode
                if not grown or part_of(part.path, status, part.size).sample != part.sample:
                    raise SourceChanged(f"{part.shown} changed after it was queued")
        if grown and read_hash and stream.hash_of(self.pieces()) != read_hash:
            raise SourceChanged("a file changed while it was being read")


def _hashing(pieces: Iterator[bytes], hasher: stream.Hasher) -> Iterator[bytes]:
    for piece in pieces:
        hasher.update(piece)
        yield piece


def text_name(name: str) -> str:
    """Turn a name from the system into valid text, whatever its bytes and the locale."""
    return name.encode(errors="surrogateescape").decode(errors="replace")


def open_same(path: bytes, status: os.stat_result, flags: int = _READING) -> int:
    """Open the file that `status` was taken of. Raise if another has taken its place since."""
    descriptor = os.open(path, flags)
    opened = os.fstat(descriptor)
    # Only a regular file is sure to show the same inode by its path as by its descriptor.
    if opened.st_ino == status.st_ino or not any(S_ISREG(s.st_mode) for s in (opened, status)):
        return descriptor
    if opened not in HomeFiles():  # Such a one must stay open, or its store's locks would go.
        os.close(descriptor)
    raise _replaced(path)


def _replaced(path: bytes) -> SourceChanged:
    return SourceChanged(f"{os.fsdecode(path)} was replaced after it was queued")


def _inode_of(status: os.stat_result) -> bytes:
    return b"%x" % status.st_ino


def part_of(path: bytes, status: os.stat_result, size: int) -> Part:
    with open(open_same(path, status), "rb", buffering=_SAMPLE_SIZE) as file:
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
    return Part(path, size, stamp_of(status), _inode_of(status), sample, contents)


def stamp_of(status: os.stat_result) -> bytes:
    return b"%d %d %d;" % (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
