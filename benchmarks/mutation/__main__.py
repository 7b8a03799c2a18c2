"""The mutation benchmark's command."""

import argparse
import ast
import contextlib
import math
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from benchmarks import mutation
from benchmarks.mutation import conditions
from benchmarks.mutation.confinement import confined_to
from benchmarks.mutation.trials import Trials

ROOT = Path(__file__).absolute().parents[2]
MUTATED = (
    "ecmsg/protocol",
    "server",
    "client/actions",
    "client/files",
    "client/mail",
    "client/store",
    "client/sync",
)
SECURITY_TESTS = sorted(f"tests/{path.name}" for path in ROOT.glob("tests/test_security*.py"))
TESTS = "tests/protocol", "tests/server", "tests/client", *SECURITY_TESTS, "tests/compatibility"
TARGET = 0.9


def _copy_checkout(folder):
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")[:-1]:
        if os.path.lexists(ROOT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)


def _plant_probes(options):
    """Rewrite the files under the current folder. Return the sampled conditions, as text."""
    paths = sorted(path for folder in MUTATED for path in Path(folder).rglob("*.py"))
    trees = {path: ast.parse(path.read_text()) for path in paths}
    found = [condition for path in paths for condition in conditions.find(path, trees[path])]
    chosen = conditions.sample(found, options.count, options.seed)
    chosen = [each for each in chosen if any(text in each.name for text in options.only or [""])]
    print(f"{len(chosen)} of {len(found)} conditions, seed {options.seed}", flush=True)
    labels = list(map(str, chosen))
    for path, source in conditions.with_probes(trees, chosen).items():
        path.write_text(source)
    return labels


def _run_trials(options, labels, temporary):
    """Return, for each mutant, its condition's number and whether it was killed."""
    results = []

    def report(number, value, killed, account):
        results.append((number, killed))
        verdict = "killed" if killed else "SURVIVED"
        print(f"{verdict} always {value}: {labels[number]}\n    {account}", flush=True)

    trials = Trials(len(labels), options.seconds, report)
    settings = "-p", "no:terminal", "-o", "addopts=", "-o", "faulthandler_timeout=0"
    status = pytest.main([*settings, f"--basetemp={temporary}", *options.tests], [trials])
    for test in trials.failed_unharmed:
        print(f"Left out, since it fails with no mutant: {test}")
    if not results or len(results) < 2 * len(labels):
        sys.exit(f"the trials did not finish: {status!r}")
    return results


def main():
    parser = argparse.ArgumentParser(description=mutation.__doc__.partition("\n")[0])
    parser.add_argument("tests", nargs="*", metavar="TEST", default=TESTS)
    parser.add_argument("--count", type=int, default=200, help="of conditions")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", action="append", help="those of the sample with this in them")
    parser.add_argument("--seconds", type=float, default=math.inf, help="of CPU for each mutant")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        copy = Path(scratch, "copy")
        _copy_checkout(copy)
        os.chdir(copy)
        # Nothing of ecmsg is imported yet, so the tests and their processes get the copy.
        sys.path[0] = os.environ["PYTHONPATH"] = str(copy)
        # Some guards have only slow tests. Set it to nothing to go without them.
        os.environ.setdefault("ECMSG_TEST_SLOW", "1")
        os.environ.pop("ECMSG_TEST_SERVICES", None)  # Those tests fail in a fork with no mutant.
        labels = _plant_probes(options)
        # The unharmed run is confined too, so that a refusal is never mistaken for a kill.
        with confined_to(scratch):
            results = _run_trials(options, labels, Path(scratch, "tests"))
    kills = sum(killed for _, killed in results)
    guarded = len(labels) - len({number for number, killed in results if not killed})
    print(f"{kills} of {len(results)} mutants killed: {kills / len(results):.1%}", end=" ")
    print(f"(target: {TARGET:.0%}). Both were killed for {guarded} of {len(labels)} conditions.")
    return int(kills < TARGET * len(results))


if __name__ == "__main__":
    sys.exit(main())
