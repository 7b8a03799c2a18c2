"""Welch's |t| for the hardened operations, with double-and-add as the control.

    python -m benchmarks.leakage [--samples N] [CURVE ...]

The exit status is 1 if a hardened operation leaks, or if the control's leak goes unnoticed.
"""

import argparse
import sys
from statistics import median

from ecmsg.analysis.leakage import COMPARISONS, OPERATIONS, Implementation, Operation, measure
from ecmsg.curves import Curve, get_curve

CONTROL_SAMPLES = 60


def leaks(curve: Curve, operation: Operation, implementation: Implementation, samples: int) -> bool:
    """Print one row, and say whether any comparison in it shows a leak."""
    row = [
        measure(curve, operation, comparison, samples, implementation=implementation)
        for comparison in COMPARISONS
    ]
    cells = [curve.name, operation, implementation, f"{samples:,}"]
    cells.append(f"{median(row[-1].nanoseconds) / 1e3:.0f}")
    cells += [f"**{m.largest_t:.1f}**" if m.leaks else f"{m.largest_t:.1f}" for m in row]
    print(f"| {' | '.join(cells)} |", flush=True)
    return any(measurement.leaks for measurement in row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("curves", nargs="*", default=["Curve25519", "P-256", "M-511"])
    parser.add_argument("--samples", type=int, default=20_000, help="a class; ECDH takes a quarter")
    options = parser.parse_args()
    print(f"| Curve | Operation | Code | Samples a class | Median µs | {' | '.join(COMPARISONS)} |")
    print("|---|---|---|--:|--:|" + "--:|" * len(COMPARISONS))
    failed = False
    for curve in map(get_curve, options.curves):
        for operation in OPERATIONS:
            samples = options.samples // (4 if operation == "ecdh" else 1)
            failed |= leaks(curve, operation, "hardened", samples)
            failed |= not leaks(curve, operation, "textbook", CONTROL_SAMPLES)
    sys.exit(failed)


if __name__ == "__main__":
    main()
