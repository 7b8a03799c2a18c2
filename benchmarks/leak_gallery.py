"""How often `ecmsg analyze leak --quick` is right about the functions in planted_leaks.py.

    python -m benchmarks.leak_gallery [--runs N] [FUNCTION ...]

Run it beside other work, to test it under load. The exit status is 1 if a leak is missed in more
than one run of 20, or if a level function ever raises an alarm.
"""

import argparse
import os
import sys
from collections import Counter

from benchmarks import planted_leaks
from ecmsg.analysis.frame.study import Run
from ecmsg.analysis.leakage.judging import LeakVerdict, judge
from ecmsg.analysis.studies.leak import study

FUNCTIONS = {each.__name__: each for each in (*planted_leaks.LEAKY, *planted_leaks.LEVEL)}
MOST_MISSED = 1 / 20


def verdict_on(name: str, seed: int) -> LeakVerdict:
    data = study.Data()
    study.measure(Run(seed=seed, quick=True, target=f"{planted_leaks.__name__}:{name}"), data)
    (verdict, reason), _ = judge(data.times)
    if (verdict == LeakVerdict.LEAK) == (FUNCTIONS[name] in planted_leaks.LEVEL):
        print(f"{name}, seed {seed}: {verdict} ({reason})", file=sys.stderr)
    return verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("functions", nargs="*", help=f"of {', '.join(FUNCTIONS)}")
    parser.add_argument("--runs", type=int, default=20)
    options = parser.parse_args()
    if unknown := {*options.functions} - {*FUNCTIONS}:
        parser.error(f"there is no function {unknown.pop()}")
    print(f"| Function | {' | '.join(LeakVerdict)} | Load |\n|---|--:|--:|--:|--:|")
    failed = False
    for name in options.functions or FUNCTIONS:
        verdicts = Counter(verdict_on(name, seed) for seed in range(options.runs))
        counts = " | ".join(str(verdicts[verdict]) for verdict in LeakVerdict)
        print(f"| {name} | {counts} | {os.getloadavg()[0]:.1f} |", flush=True)
        found = verdicts[LeakVerdict.LEAK]
        if FUNCTIONS[name] in planted_leaks.LEVEL:
            failed |= found > 0
        else:
            failed |= options.runs - found > MOST_MISSED * options.runs
    sys.exit(failed)


if __name__ == "__main__":
    main()
