"""Leave reports in mailboxes, where they wait, wake and are acknowledged as envelopes are.

A mailbox holds one report on each subject, so a busy token or share cannot fill it with them.
"""

import secrets
from collections.abc import Iterable

from msgspec.structs import replace

from ecmsg.protocol.encoding import ID_SIZE
from ecmsg.protocol.reports import Report, TokenMailLost, decode_report, encode_report
from ecmsg.protocol.symmetric import digest
from ecmsg.server.database import Reader, Transaction, marks

# A report's sender in the tables. No account has this name.
SENDER = ""


def new_id() -> bytes:
    return secrets.token_bytes(ID_SIZE)


def devices_of(reader: Reader, name: str) -> list[bytes]:
    return [device for (device,) in reader.query("SELECT id FROM devices WHERE name = ?", name)]


def leave(tx: Transaction, devices: Iterable[bytes], report: Report, now: float) -> None:
    """Leave the report for each of these devices that still exists."""
    if not (wanted := list(devices)):
        return
    tx.lock(*wanted)
    subject = _subject(report)
    for (device,) in tx.query(f"SELECT id FROM devices WHERE id IN ({marks(wanted)})", *wanted):
        sql = "DELETE FROM envelopes WHERE device = ? AND sender = ? AND id = ? RETURNING body"
        earlier = [body for (body,) in tx.query(sql, device, SENDER, subject)]
        body = encode_report(_covering(report, decode_report(earlier[0])) if earlier else report)
        row = device, SENDER, subject, len(body), now, body
        tx.insert("envelopes (device, sender, id, size, created, body)", [row])
        tx.query(
            "INSERT INTO waiting VALUES (?, ?, ?, ?) ON CONFLICT (device, sender) DO UPDATE SET "
            "envelopes = waiting.envelopes + excluded.envelopes, "
            "size = waiting.size + excluded.size",
            *(device, SENDER, 1 - len(earlier), len(body) - sum(map(len, earlier))),
        )
    tx.wake(wanted)


def _subject(report: Report) -> bytes:
    if isinstance(report, TokenMailLost):
        return digest("report", report.token, report.reader, report.cause.encode())[:ID_SIZE]
    return digest("report", report.share)[:ID_SIZE]


def _covering(report: Report, earlier: Report) -> Report:
    """Return a report that also says what the earlier one on its subject did."""
    if isinstance(report, TokenMailLost) and isinstance(earlier, TokenMailLost):
        first, last = min(report.first, earlier.first), max(report.last, earlier.last)
        return replace(report, id=new_id(), first=first, last=last)
    return report
