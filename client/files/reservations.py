"""Remember a share's download until it is written out, so that its reader can come back for it.

The relay lets whoever knows a counted download's id have the share again. So the id lies in a
private note, which one process at a time may use. Behind it stand the folders that it has used.
A request's sending is kept in the same way.
"""

import os
import secrets
import sys
import tempfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ecmsg import folders, locking
from ecmsg.durable import sync_folder, sync_open_file
from ecmsg.errors import EcmsgError
from ecmsg.protocol.encoding import ID_SIZE
from ecmsg.protocol.symmetric import digest

_NOTE, _LOCK = ".get", ".lock"
# Another process may hold a new lock for a moment, to see whether its note was left behind.
_GLANCE_SECONDS = 1


@dataclass(slots=True)
class Reservation:
    download_id: bytes = field(repr=False)
    # Whether the relay may be keeping the share for this id. If not, its note is removed.
    is_needed: bool
    note: Path

    def add(self, entry: bytes) -> None:
        """Note something, which holds no NUL, for the next try."""
        with suppress(OSError), self.note.open("ab") as file:
            file.write(entry + b"\0")

    def entries(self) -> list[bytes]:
        return read_own(self.note)[ID_SIZE:].split(b"\0")[:-1]

    def add_folder(self, folder: Path) -> None:
        """Note that a partial file will lie there, so that a try with another folder removes it."""
        if folder not in self.folders():
            self.add(os.fsencode(folder))

    def folders(self) -> list[Path]:
        return [Path(os.fsdecode(folder)) for folder in self.entries()]


def _is_own(path: Path) -> bool:
    with suppress(OSError):
        return sys.platform == "win32" or path.lstat().st_uid == os.geteuid()
    return False


def read_own(path: Path) -> bytes:
    """Return a note's contents. One that is missing, or that another user has planted, is empty."""
    with suppress(OSError):
        if _is_own(path):
            return path.read_bytes()
    return b""


def _id_in(note: Path) -> bytes:
    return read_own(note)[:ID_SIZE]


def write_new(path: Path, contents: bytes) -> None:
    """Make a private file, and put it on disk."""
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(contents)
        sync_open_file(file)


class Reservations:
    """This user's reservations of one share or request. `failure` begins the error for no note."""

    def __init__(self, id_: bytes, failure: str) -> None:
        self._prefix, self._places = f".ecmsg-{id_[:12].hex()}-", list(_places())
        self._failure = failure
        # Whether another process turned out to be using one.
        self.one_is_in_use = False

    def each(self, known_id: bytes | None) -> Generator[Reservation, None, None]:
        """Hold each in turn: that of `known_id`, those that earlier tries left, and a new one."""
        left = sorted(self._left(), key=lambda note: _id_in(note) != known_id)
        if known_id and known_id not in map(_id_in, left):
            with self._made(known_id, is_needed=True) as reservation:
                yield reservation
        for note in left:
            with ExitStack() as stack:
                if taken := self._take_over(note, stack):
                    yield taken
        with self._made(secrets.token_bytes(ID_SIZE), is_needed=False) as reservation:
            yield reservation

    def _left(self) -> set[Path]:
        found: set[Path] = set()
        for place in self._places:
            with suppress(OSError):
                found.update(filter(_is_own, place.glob(f"{self._prefix}*")))
        return {path.with_suffix(_NOTE) for path in found}

    def _take_over(self, note: Path, stack: ExitStack) -> Reservation | None:
        try:
            stack.enter_context(locking.holding(note.with_suffix(_LOCK), remove=True))
        except OSError as error:
            self.one_is_in_use |= isinstance(error, locking.Taken)
            return None
        download_id = _id_in(note)
        reservation = Reservation(download_id, is_needed=len(download_id) == ID_SIZE, note=note)
        stack.callback(_remove_unless_needed, reservation)
        return reservation if reservation.is_needed else None

    @contextmanager
    def _made(self, download_id: bytes, *, is_needed: bool) -> Iterator[Reservation]:
        """Write its note in the first place that will take it."""
        name = f"{self._prefix}{digest('reservation', download_id)[:8].hex()}{_NOTE}"
        for place in self._places:
            note = place / name
            reservation = Reservation(download_id, is_needed, note)
            with ExitStack() as stack:
                try:
                    lock = locking.holding(note.with_suffix(_LOCK), _GLANCE_SECONDS, remove=True)
                    stack.enter_context(lock)
                    stack.callback(_remove_unless_needed, reservation)
                    write_new(note, download_id)
                    sync_folder(place)
                except OSError:
                    continue
                if read_own(note):  # Some file systems give every file to another user.
                    yield reservation
                    return
        raise EcmsgError(
            f"{self._failure}: there is nowhere to note its progress, so a failure would lose it",
            hint="free some space, or set TMPDIR to a folder that you can write to",
            code="no_room",
        )


def _remove_unless_needed(reservation: Reservation) -> None:
    if not reservation.is_needed:
        with suppress(OSError):
            reservation.note.unlink()


def _places() -> Iterator[Path]:
    """Yield folders that exist already, first those that outlast a restart."""
    import platformdirs

    with suppress(folders.Homeless):
        home = folders.expanded("~")
        yield from filter(os.path.isdir, (platformdirs.user_state_path(), home))
    with suppress(FileNotFoundError):
        yield Path(tempfile.gettempdir())
