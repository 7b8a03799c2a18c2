"""The test of `ecmsg analyze leak` on the hardened operations, with double-and-add as a control.

    python -m benchmarks.leakage [--samples N] [--operation NAME] [CURVE ...]

Each cell is the largest |t| on either clock. The exit status is 1 unless no leak is detected in
any hardened operation, and every control's leak is found.
"""

import argparse
import sys
from functools import partial
from typing import get_args

from ecmsg.analysis.frame.study import Run
from ecmsg.analysis.leakage.clocks import time_calls
from ecmsg.analysis.leakage.examination import examine
from ecmsg.analysis.leakage.judging import LeakVerdict, judge
from ecmsg.analysis.leakage.operations import (
    TEXTBOOK_OPERATIONS,
    Implementation,
    Operation,
    operation_on_scalar,
    operations_on,
)
from ecmsg.analysis.leakage.results import FEWEST_SAMPLES, LABELS, Examination
from ecmsg.curves import Curve, get_curve

SAMPLES = 10_000
SLOW = ("ecdh", "keygen-no-table", "sign-no-table")
# It shows how many of RFC 6979's candidates were rejected, so it runs only when asked for.
KNOWN_TO_VARY = "sign-deterministic"
NAMES = ("Curve", "Operation", "Code", "Verdict")
FIGURES = ("Samples a class", "Median µs", *LABELS, "Visible µs", "Visible if rare, µs")


def examined(
    curve: Curve, operation: Operation, implementation: Implementation, samples: int
) -> LeakVerdict:
    """Print one row, and return its verdict."""
    taken, function = Examination(), operation_on_scalar(curve, operation, implementation)
    examine(Run(seed=0), operation, partial(time_calls, function), curve, samples, taken)
    verdict, clocks = judge(taken)[0].verdict, taken.fine_clocks.values()
    cells = [curve.name, operation, implementation, verdict, f"{samples:,}"]
    cells.append(f"{taken.usual_ns / 1e3:.0f}")
    cells += [f"{max(times.t(check) for times in clocks):.1f}" for check in LABELS]
    cells.append(f"{max(times.class_visible_ns for times in clocks) / 1e3:.1f}")
    cells.append(f"{min(times.rare_visible_ns for times in clocks) / 1e3:.0f}")
    print(f"| {' | '.join(cells)} |", flush=True)
    return verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("curves", nargs="*", default=["Curve25519", "P-256", "M-511"])
    parser.add_argument(
        "--samples", type=int, help=f"a class; otherwise {SAMPLES}, or a quarter without a table"
    )
    parser.add_argument("--operation", action="append", choices=get_args(Operation))
    options = parser.parse_args()
    if options.samples is not None and options.samples < FEWEST_SAMPLES:
        parser.error(f"--samples must be {FEWEST_SAMPLES} or more")
    wanted = options.operation or {*get_args(Operation)} - {KNOWN_TO_VARY}
    print(f"| {' | '.join((*NAMES, *FIGURES))} |")
    print("|" + "---|" * len(NAMES) + "--:|" * len(FIGURES))
    failed = False
    for curve in map(get_curve, options.curves):
        for operation in (name for name in operations_on(curve) if name in wanted):
            samples = options.samples or SAMPLES // (4 if operation in SLOW else 1)
            failed |= examined(curve, operation, "hardened", samples) != LeakVerdict.QUIET
            if operation in TEXTBOOK_OPERATIONS:
                failed |= examined(curve, operation, "textbook", FEWEST_SAMPLES) != LeakVerdict.LEAK
    sys.exit(failed)


if __name__ == "__main__":
    main()
