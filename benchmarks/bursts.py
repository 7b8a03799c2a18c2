"""Many texts at once, in client CPU time, beside ecmsg 1.2.0.

    python -m benchmarks.bursts [--rounds N] [PART ...]

Each release runs `burst_parts.py` in its own Python, against its own relay. They take turns, and a
ratio is the median of the ratios within a round. The exit status is 1 if a target is missed.
"""

import argparse
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.burst_parts import PARTS
from benchmarks.relay_load import ratio
from benchmarks.rig import in_turns, scratch_folder
from tests.compatibility import release

TARGETS = {"confirmed": 4, "single": 0.95}


def cpu_seconds(python, part):
    script = Path(__file__).with_name("burst_parts.py")
    return float(subprocess.check_output([*python, script, part]))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--rounds", type=int, default=3)
    options, missed = parser.parse_args(), False
    pythons = release.install("1.2.0"), [sys.executable]
    print("| Work | 1.2.0 | Now | Gain |\n|---|--:|--:|--:|")
    with scratch_folder():
        for part in options.parts or PARTS:
            old, new = in_turns(options.rounds, *(partial(cpu_seconds, p, part) for p in pythons))
            gain = ratio(old, new)
            is_met = gain >= TARGETS.get(part, 0)
            missed |= not is_met
            times = f"{median(old):.2f} s | {median(new):.2f} s"
            verdict = f"{gain:.2f}×{'' if is_met else ', MISSED'}"
            print(f"| {PARTS[part].__doc__} | {times} | {verdict} |")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
