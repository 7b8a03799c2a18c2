"""Store how far this device has read the account's record, and which entries that has."""

from collections.abc import Iterable
from typing import ClassVar

from ecmsg.client.store.database import AMONG_IDS, Tables, batch
from ecmsg.client.store.values import Values


class RecordState(Values):
    prefix: ClassVar[str] = "record."

    # The id of the last page that is merged. The next five describe the pages up to that one.
    head: bytes | None = None
    pages: int = 0
    size: int = 0
    first_page_size: int = 0
    # Whether this device could not read one of them.
    incomplete: bool = False
    # The oldest device list that one was written under, and the devices that can open them all.
    oldest_list: int = 0
    readers: bytes = b""
    # The facts that changed after this one may be missing from the record.
    last_change: int = 0
    # Whether a roster or a removal may be missing from it.
    lists_changed: bool = True
    # The version of the latest decision that it has: as far as we know, and as another device says.
    decided: int = 0
    decided_elsewhere: int = 0
    # Set from a restore or a recovery until the first reading: the device list that it replaced.
    replaced_list: int | None = None


class RecordedEntries(Tables):
    """The ids of the entries that the record is known to have."""

    def among(self, ids: Iterable[bytes]) -> set[bytes]:
        return set(self._db.column(f"SELECT id FROM recorded WHERE id {AMONG_IDS}", batch(ids)))

    def add(self, ids: Iterable[bytes]) -> None:
        sql = "INSERT OR IGNORE INTO recorded SELECT unhex(value) FROM json_each(?)"
        self._db.query(sql, batch(ids))

    def clear(self) -> None:
        self._db.query("DELETE FROM recorded")
