"""Seeded histories of the whole system, on real accounts and a real relay.

    python -m benchmarks.simulation [--first SEED] [--count N] [--jobs N] [--without PART]

A history that fails is shrunk, and printed as a list that `play` takes again. With --without, one
part of catching up is turned off, and the run ends at the first history that notices.
The exit status is 1 if a history fails, or with --without if none does.
"""

import argparse
import logging
import multiprocessing
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.simulation import history, parts
from tests.simulation.checks import play
from tests.simulation.system import stage

# Nothing here is about the disk, whose syncs would take most of the time.
_MEMORY = Path("/dev/shm")


def run(seeds, without):
    counts = Counter()
    logging.disable(logging.WARNING)  # The relay's, of each store that is put back.
    with ExitStack() as stack:
        folder = tempfile.TemporaryDirectory(dir=_MEMORY if _MEMORY.is_dir() else None)
        start = stack.enter_context(stage(Path(stack.enter_context(folder))))
        if without:
            parts.TURN_OFF[without](stack.enter_context(pytest.MonkeyPatch.context()))

        def failure(steps):
            try:
                counts["split"] += play(start, steps)
            except Exception as error:
                return error
            return None

        for seed in seeds:
            counts["histories"] += 1
            if error := failure(steps := history.draw(seed)):
                counts["failed"] += 1
                print(f"seed {seed}: {error!r}"[:600], flush=True)
                split = counts["split"]
                print(f"seed {seed} shrinks to {history.shrink(steps, failure)}", flush=True)
                counts["split"] = split
                if without:
                    break
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--jobs", type=int, default=multiprocessing.cpu_count())
    parser.add_argument("--without", choices=parts.TURN_OFF, metavar="PART")
    options = parser.parse_args()
    seeds, started = range(options.first, options.first + options.count), time.monotonic()
    shares = [(seeds[job :: options.jobs], options.without) for job in range(options.jobs)]
    with multiprocessing.Pool(options.jobs) as pool:
        counts = sum(pool.starmap(run, shares), Counter())
    print(
        f"{counts['histories']:,} histories in {time.monotonic() - started:.0f} s: "
        f"{counts['failed']} failed, and {counts['split']} left a group apart and said so"
    )
    sys.exit(bool(counts["failed"]) != bool(options.without))


if __name__ == "__main__":
    main()
