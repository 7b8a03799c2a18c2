"""Welch's |t| for the hardened operations, with double-and-add as the control.

    python -m benchmarks.leakage [--samples N] [--operation NAME] [--comparison NAME] [CURVE ...]

The exit status is 1 if a hardened operation leaks, or if the control's leak goes unnoticed.
"""

import argparse
import sys
from collections.abc import Sequence
from statistics import median
from typing import get_args

from ecmsg.analysis.leakage.measurement import (
    COMPARISONS,
    TEXTBOOK_OPERATIONS,
    Comparison,
    Implementation,
    Operation,
    measure,
    operations_on,
)
from ecmsg.curves import Curve, get_curve

SAMPLES, CONTROL_SAMPLES = 20_000, 60
SLOW = ("ecdh", "keygen-no-table", "sign-no-table")
# It shows how many of RFC 6979's candidates were rejected, so it runs only when asked for.
KNOWN_TO_VARY = "sign-deterministic"


def leaks(
    curve: Curve,
    operation: Operation,
    implementation: Implementation,
    comparisons: Sequence[Comparison],
    samples: int,
) -> bool:
    """Print one row, and say whether any comparison in it shows a leak."""
    row = [
        measure(curve, operation, comparison, samples, implementation=implementation)
        for comparison in comparisons
    ]
    cells = [curve.name, operation, implementation, f"{samples:,}"]
    cells.append(f"{median(row[-1].nanoseconds) / 1e3:.0f}")
    cells += [f"**{m.largest_t:.1f}**" if m.leaks else f"{m.largest_t:.1f}" for m in row]
    print(f"| {' | '.join(cells)} |", flush=True)
    return any(measurement.leaks for measurement in row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("curves", nargs="*", default=["Curve25519", "P-256", "M-511"])
    parser.add_argument(
        "--samples", type=int, help=f"a class; otherwise {SAMPLES}, or a quarter without a table"
    )
    parser.add_argument("--operation", action="append", choices=get_args(Operation))
    parser.add_argument("--comparison", action="append", choices=COMPARISONS)
    options = parser.parse_args()
    comparisons = options.comparison or [*COMPARISONS]
    wanted = options.operation or {*get_args(Operation)} - {KNOWN_TO_VARY}
    print(f"| Curve | Operation | Code | Samples a class | Median µs | {' | '.join(comparisons)} |")
    print("|---|---|---|--:|--:|" + "--:|" * len(comparisons))
    failed = False
    for curve in map(get_curve, options.curves):
        for operation in (name for name in operations_on(curve) if name in wanted):
            samples = options.samples or SAMPLES // (4 if operation in SLOW else 1)
            failed |= leaks(curve, operation, "hardened", comparisons, samples)
            if operation in TEXTBOOK_OPERATIONS:
                caught = leaks(curve, operation, "textbook", comparisons, CONTROL_SAMPLES)
                failed |= "weight" in comparisons and not caught  # So few miss its other leaks.
    sys.exit(failed)


if __name__ == "__main__":
    main()
