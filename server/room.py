"""What a relay refuses for lack of disk space, in the words that its operator is told."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from ecmsg.quantities import size_text
from ecmsg.server.chunk_store import ChunkStore
from ecmsg.server.database import Database
from ecmsg.server.limits import Limits

log = logging.getLogger("ecmsg.relay")

# Senders try again, so a database that stays full says so again within this time.
_FULL_FOR_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Shortage:
    """Why mail is refused, and why files are. Each is None while there is room."""

    mail: str | None
    files: str | None

    def lines(self) -> list[str]:
        causes = {"mail is": self.mail, "files are": self.files}
        return [f"{what} refused: {cause}" for what, cause in causes.items() if cause]


def shortage(limits: Limits, free_for_mail: int | None, free_for_files: int | None) -> Shortage:
    """Judge the free space. It is None where it cannot be seen, as in a bucket."""

    def cause(free: int | None, reserve: int) -> str | None:
        if free is None or free >= reserve:
            return None
        return f"the disk has {size_text(free)} free, under the reserve of {size_text(reserve)}"

    return Shortage(
        cause(free_for_mail, limits.mail_reserve), cause(free_for_files, limits.disk_reserve)
    )


class Room:
    """One node's view of that."""

    def __init__(
        self, database: Database, chunks: ChunkStore, limits: Limits, clock: Callable[[], float]
    ) -> None:
        self._database, self._chunks, self._limits, self._clock = database, chunks, limits, clock
        self._found_full: float | None = None
        self._logged = False, False

    def note_write(self, *, full: bool) -> None:
        """Remember how a deposit fared, since a database can be full where we see room."""
        self._found_full = self._clock() if full else None

    def shortage(self) -> Shortage:
        seen = shortage(self._limits, self._database.free_space(), self._chunks.free_space())
        found_full = self._found_full
        if found_full is not None and self._clock() - found_full < _FULL_FOR_SECONDS:
            return Shortage(seen.mail or "the database is full", seen.files)
        return seen

    def log_changes(self) -> None:
        now = self.shortage()
        before, self._logged = self._logged, (bool(now.mail), bool(now.files))
        if self._logged == before:
            return
        for line in now.lines():
            log.error("%s", line)
        if not now.lines():
            log.info("there is room again for mail and files")
