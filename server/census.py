"""What a relay holds, for its operator."""

import shutil
from contextlib import suppress
from dataclasses import dataclass

from ecmsg.protocol.address import Address
from ecmsg.server import room
from ecmsg.server.database import Database, get_setting
from ecmsg.server.limits import Limits
from ecmsg.server.storage import Location


@dataclass(frozen=True, slots=True)
class Totals:
    accounts: int
    devices: int
    envelopes: int
    envelope_bytes: int
    blobs: int
    blob_bytes: int


@dataclass(frozen=True, slots=True)
class User:
    name: str
    curve: str
    created: float
    devices: int
    seen: float | None
    waiting: int
    # The mail that waits for it, and the files that it has sent and others have yet to fetch.
    mail_bytes: int
    file_bytes: int
    role: str
    # None for somebody who needed no invitation, or who came before that was recorded.
    admitted_by: str | None


def last_start(database: Database) -> tuple[Address, str]:
    """The address and the registration mode of the node that started last."""
    address, mode = (get_setting(database, name) or b"" for name in ("address", "registration"))
    return Address.parse(address.decode()), mode.decode()


def shortage(location: Location, database: Database) -> room.Shortage:
    """What a node on this machine refuses, with the reserve of the one that started last."""
    limits, free_for_files = Limits(), None
    if reserve := get_setting(database, "disk_reserve"):
        limits = Limits(disk_reserve=int(reserve))
    if folder := location.as_served(database).blob_folder:
        with suppress(OSError):  # This machine need not mount what the nodes do.
            free_for_files = shutil.disk_usage(folder).free
    return room.shortage(limits, database.free_space(), free_for_files)


def totals(database: Database) -> Totals:
    row = database.query(
        "SELECT (SELECT COUNT(*) FROM accounts), "
        "(SELECT COUNT(*) FROM devices JOIN accounts USING (name)), w.*, b.* "
        "FROM (SELECT SUM(envelopes) AS n, SUM(size) AS s FROM waiting) w, "
        "(SELECT COUNT(*) AS n, SUM(size) AS s FROM blobs) b"
    )[0]
    return Totals(*(int(value or 0) for value in row))


def users(database: Database) -> list[User]:
    rows = database.query(
        "SELECT a.name, a.curve, a.created, COUNT(*), MAX(d.seen), CAST(COALESCE(SUM("
        "(SELECT SUM(envelopes) FROM waiting WHERE device = d.id)), 0) AS BIGINT), "
        "CAST(COALESCE(SUM((SELECT SUM(size) FROM waiting WHERE device = d.id)), 0) AS BIGINT), "
        "CAST(COALESCE((SELECT SUM(size) FROM blobs WHERE owner = a.name), 0) AS BIGINT), "
        "a.role, a.admitted_by "
        "FROM accounts a JOIN devices d ON d.name = a.name GROUP BY a.name ORDER BY a.name"
    )
    return [User(*row) for row in rows]
