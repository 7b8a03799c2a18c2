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
    # Each is an encoded `Decision`. The latest that was made on this device:
    decision_made: bytes | None = None
    # The same, as of when the record last lacked nothing. Our packets name it to our other devices.
    decision_recorded: bytes | None = None
    # One that another device has named, and that we do not have.
    decision_missed: bytes | None = None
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
