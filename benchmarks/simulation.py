"""Seeded histories of the whole system, on real accounts and a real relay.

    python -m benchmarks.simulation [--first SEED] [--count N] [--jobs N] [--minutes M]
    python -m benchmarks.simulation --without [PART ...] [--count N]

The first form prints how often each check ran, and what excused it. A history that fails is shrunk,
and printed as a list that `play` takes again. The second form switches off each part in turn, and
counts the histories that use it and those that then fail for the part's own reason.
The exit status is 1 if a history fails, or if a part is missed by no more than half of its users.
"""

import argparse
import math
import multiprocessing
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import takewhile
from pathlib import Path

from tests.simulation import history
from tests.simulation.parts import PARTS
from tests.simulation.stage import Stage
from tests.simulation.verdicts import Broken, Check, Limit

# Nothing here is about the disk.
_MEMORY = Path("/dev/shm")
# So many histories that use a part are played again without it.
_USERS = 8


@contextmanager
def _stage():
    with (
        tempfile.TemporaryDirectory(dir=_MEMORY if _MEMORY.is_dir() else None) as folder,
        closing(Stage(Path(folder))) as stage,
    ):
        yield stage


def _failures(stage, steps):
    """Return the checks that fail, or the kind of error that ends the history."""
    try:
        history.play(stage, steps)
    except Exception as error:
        return error.checks if isinstance(error, Broken) else {type(error)}
    return set()


def _for_at_most(minutes, seeds):
    deadline = time.monotonic() + 60 * minutes
    return takewhile(lambda _: time.monotonic() < deadline, seeds)


def play(seeds, minutes):
    counts = Counter()
    with _stage() as stage:
        for seed in _for_at_most(minutes, seeds):
            counts["played"] += 1
            try:
                counts += history.play(stage, steps := history.draw(seed))
            except Exception as error:
                counts["failed"] += 1
                print(f"seed {seed}: {error!r}"[:900], flush=True)
                kinds = error.checks if isinstance(error, Broken) else {type(error)}
                shrunk = history.shrink(steps, lambda some, k=kinds: _failures(stage, some) & k)
                print(f"seed {seed} shrinks to {shrunk}", flush=True)
    return counts


def play_without(seeds, minutes, names, users):
    counts = Counter()
    with _stage() as stage:
        for seed in _for_at_most(minutes, seeds):
            steps = history.draw(seed)
            if not (wanted := [name for name in names if counts["used", name] < users]):
                break
            with ExitStack() as stack:
                uses = {name: stack.enter_context(PARTS[name].watched()) for name in wanted}
                try:
                    cases = history.play(stage, steps)
                except Exception as error:
                    print(f"seed {seed} fails with every part on: {error!r}"[:900], flush=True)
                    continue
            for name in (name for name in wanted if uses[name] and PARTS[name].was_needed(cases)):
                with PARTS[name].switched_off():
                    counts["used", name] += 1
                    if _failures(stage, steps) & PARTS[name].checks:
                        counts["missed", name] += 1
                    else:
                        print(f"seed {seed} does not miss {name}", flush=True)
    return counts


def report(counts):
    print("| Check | Held | Excused |\n|---|--:|---|")
    for check in Check:
        excused = (f"{n:,} {limit.name}" for limit in Limit if (n := counts[check, limit]))
        print(f"| {check.value} | {counts[check, None]:,} | {', '.join(excused)} |")
    for limit in Limit:
        print(f"{limit.name}: {limit.value[1]} (docs/{limit.value[0]})")
    for what in "taken", "crashed":
        numbers = sorted((key[1], n) for key, n in counts.items() if key[0] == what)
        print(f"{what}: {', '.join(f'{kind} {n:,}' for kind, n in numbers)}")
    print(f"{counts['played']:,} histories, of which {counts['failed']} failed")
    return not counts["failed"]


def report_parts(counts, names):
    print("| Part | Histories that use it | Fail without it | By the check |\n|---|--:|--:|---|")
    for name in names:
        checks = " or ".join(sorted(check.name for check in PARTS[name].checks))
        print(f"| {name} | {counts['used', name]} | {counts['missed', name]} | {checks} |")
    return all(2 * counts["missed", name] > counts["used", name] for name in names)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--jobs", type=int, default=multiprocessing.cpu_count())
    parser.add_argument("--minutes", type=float, default=math.inf, help="stop after this long")
    parser.add_argument("--without", nargs="*", choices=PARTS, metavar="PART")
    options = parser.parse_args()
    seeds, names = range(options.first, options.first + options.count), options.without or [*PARTS]
    if options.without is None:
        work = play
    else:
        work = partial(play_without, names=names, users=math.ceil(_USERS / options.jobs))
    with multiprocessing.Pool(options.jobs) as pool:
        shares = [seeds[job :: options.jobs] for job in range(options.jobs)]
        counts = sum(pool.map(partial(work, minutes=options.minutes), shares), Counter())
    sys.exit(not (report(counts) if options.without is None else report_parts(counts, names)))


if __name__ == "__main__":
    main()
