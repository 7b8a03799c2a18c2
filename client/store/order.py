"""Find where in history a backfilled message belongs.

History is in the order of arrival, and clocks can be wrong, so other messages' times need not rise.
A backfilled message stands before the first one that is no older, but behind all older ones of its
own conversation. Neither bound falls as its time rises, so backfilled messages keep their order.
"""

from bisect import bisect_left, bisect_right
from itertools import accumulate

from ecmsg.client.store import rows
from ecmsg.client.store.database import Database

_IS_HERE = f"conversation = {rows.NUMBER_OF.format('?1')} AND kind != 'notice'"
# The least that `stands_before` can be for a message that is to come after this one.
_BEHIND = "IFNULL(stands_before, cursor + 1)"


def cursors_after(
    db: Database, conversation: str, times: list[int], now: int, end: int
) -> list[int]:
    """Return for each time the cursor that it stands before. `end` is the next one to be used."""
    # One pass serves a whole page. What lies outside its times is folded into a row at either end.
    found = db.query(
        "SELECT MIN(MAX(time, ?2 - 1), ?3 + 1) AS t, "
        "MIN(IIF(time <= ?4, IFNULL(stands_before, cursor), ?5)), "
        f"MAX(IIF({_IS_HERE}, {_BEHIND}, 0)) FROM messages NOT INDEXED "
        "WHERE time >= ?2 OR stands_before IS NULL GROUP BY t ORDER BY t",
        *(conversation, min(times), max(times), now, end),
    )
    known = [time for time, _, _ in found]
    first_later = list(accumulate((row[1] for row in reversed(found)), min, initial=end))[::-1]
    last_earlier = list(accumulate((row[2] for row in found), max, initial=0))
    return [
        max(first_later[bisect_left(known, time)], last_earlier[bisect_right(known, time)])
        for time in times
    ]
