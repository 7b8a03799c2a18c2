"""Report the mail that the relay drops, and that nobody can send again: a token's or a request's.

The device that it waited for is told, or the one that replaces it. The token's owner is told
unless another device of the reader has fetched its copy, or still can. Copies of one message are
known by their sender and the time of their deposit.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ecmsg.protocol.reports import Loss, Report, TokenMailLost, decode_report
from ecmsg.server import reports
from ecmsg.server.database import Reader, Transaction, marks

# Word of a loss outlasts the retention, since its reader has been away for that long already.
_LOSS_WAITS = 365 * 86400
# Every sender that cannot send again.
_TOKENS = (
    "(SELECT name, owner, profile FROM tokens "
    "UNION ALL SELECT name, owner, profile FROM requests) AS t"
)
_FROM_A_TOKEN = f"EXISTS (SELECT 1 FROM {_TOKENS} WHERE t.name = sender)"


class Dropped(NamedTuple):
    """What must be told of the letters that an account has lost."""

    # The times of deposit, by token.
    token_mail: dict[str, set[float]]
    reports: list[Report]


def about_to_drop(reader: Reader, test: str, *values: object) -> Dropped:
    """Look at the envelopes that pass this test in SQL, which all wait for one account."""
    dropped = Dropped(defaultdict(set), [])
    for sender, created, report in reader.query(
        "SELECT sender, created, CASE WHEN sender = ? THEN body END FROM envelopes "
        f"WHERE {test} AND (sender = ? OR {_FROM_A_TOKEN})",
        *(reports.SENDER, *values, reports.SENDER),
    ):
        if report is None:
            dropped.token_mail[sender].add(created)
        else:
            dropped.reports.append(decode_report(report))
    return dropped


def tell(
    tx: Transaction,
    dropped: Dropped,
    cause: Loss,
    *,
    reader: tuple[str, bytes],
    heir: bytes | None,
    now: float,
) -> None:
    """Tell of mail that has been deleted. `reader` is the name and fingerprint that it was for.

    `heir` is the device that lacks it now. That also gets the reports that were deleted with it.
    """
    (name, fingerprint), heirs = reader, [heir] if heir else []
    for report in dropped.reports:
        is_of_recent_loss = isinstance(report, TokenMailLost) and now - report.last < _LOSS_WAITS
        if cause != Loss.EXPIRED or is_of_recent_loss:
            reports.leave(tx, heirs, report, now)
    for token, times in dropped.token_mail.items():
        sql = f"SELECT owner, profile FROM {_TOKENS} WHERE name = ?"
        for owner, profile in tx.query(sql, token):
            lost_by_all = times - _had_elsewhere(tx, name, token)
            for devices, lost in (heirs, times), (reports.devices_of(tx, owner), lost_by_all):
                if lost:
                    span = int(min(lost)), int(max(lost))
                    report = TokenMailLost(reports.new_id(), profile, fingerprint, cause, *span)
                    reports.leave(tx, devices, report, now)


def _had_elsewhere(reader: Reader, name: str, token: str) -> set[float]:
    rows = reader.query(
        "SELECT created FROM token_fetches WHERE name = ? AND token = ? UNION "
        "SELECT created FROM envelopes WHERE sender = ? "
        "AND device IN (SELECT id FROM devices WHERE name = ?)",
        *(name, token, token, name),
    )
    return {created for (created,) in rows}


def note_fetched(tx: Transaction, name: str, device: bytes, positions: Sequence[int]) -> None:
    """Remember which of these letters are a token's, if its reader's other devices have copies."""
    tx.query(
        "INSERT INTO token_fetches SELECT DISTINCT CAST(? AS TEXT), sender, created FROM envelopes "
        f"WHERE (device = ?) IS TRUE AND position IN ({marks(positions)}) AND {_FROM_A_TOKEN} "
        "AND EXISTS (SELECT 1 FROM devices WHERE name = ? AND devices.id != ?)",
        *(name, device, *positions, name, device),
    )


def forget_fetches(tx: Transaction, cutoff: float) -> None:
    """Forget those whose other copies are gone. Call this once mail from before has expired."""
    tx.query(
        "DELETE FROM token_fetches WHERE created < ? OR NOT EXISTS (SELECT 1 FROM devices d "
        "JOIN waiting ON device = d.id WHERE d.name = token_fetches.name AND sender = token)",
        cutoff,
    )
