"""The messenger's speed and memory in large accounts, without an account, and on slow links.

    python -m benchmarks.messenger [--wormhole DIR] [--rounds N] [--mebibytes N] [PART ...]

These are the measurements beyond those of `benchmarks.targets`. Contenders take turns, and a ratio
is the median of the ratios within a round. `far` needs magic-wormhole and its two servers, and
`slow` half an hour. Linux only. The exit status is 1 if a target is missed.
"""

import sys

from benchmarks import parts
from benchmarks.accountless import put_time, share_memory, token_group, token_runs, token_time
from benchmarks.backfill import backfill
from benchmarks.commands import group, history
from benchmarks.export import export
from benchmarks.links import distance, far, floor, interrupt, share, slow, trips
from benchmarks.live import burst, live
from benchmarks.screen import screen

ON_LOOPBACK = floor, live, burst, history, export, backfill, group, screen
ACCOUNTLESS = token_time, token_runs, token_group, put_time, share_memory
ON_A_LINK = trips, distance, share, far, interrupt, slow
PARTS = {part.__name__: part for part in (*ON_LOOPBACK, *ACCOUNTLESS, *ON_A_LINK)}


def main():
    _, missed = parts.run(parts.parser(__doc__, PARTS), PARTS)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
