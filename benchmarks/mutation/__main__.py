"""The mutation benchmark's command."""

import argparse
import ast
import math
import os
import shutil
import subprocess
import sys
import tempfile
from copy import deepcopy
from itertools import product
from pathlib import Path

import pytest

from benchmarks import mutation
from benchmarks.mutation import conditions
from benchmarks.mutation.probe import Table, attach
from benchmarks.mutation.survey import Survey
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
TESTS = (
    "tests/protocol",
    "tests/server",
    "tests/client",
    *SECURITY_TESTS,
    "tests/compatibility",
    "tests/cli",
)
TARGET = 0.9


def _copy_checkout(folder):
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")[:-1]:
        if os.path.lexists(ROOT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)


def _plant_probes(table):
    """Rewrite the files under the current folder. Return all their conditions."""
    paths = sorted(path for folder in MUTATED for path in Path(folder).rglob("*.py"))
    trees = {path: ast.parse(path.read_text()) for path in paths}
    found = [condition for path in paths for condition in conditions.find(path, trees[path])]
    # Probes go into trees of their own, so that the conditions keep their names.
    for path, source in conditions.with_probes(*deepcopy((trees, found)), table).items():
        path.write_text(source)
    return found


def _run_trials(options, found, table, temporary):
    """Return the survey and, for each mutant, its condition's number and whether it was killed."""
    chosen = [
        number
        for number in conditions.sample(found, options.count, options.seed)
        if any(text in found[number].name for text in options.only or [""])
    ]
    print(f"{len(chosen)} of {len(found)} conditions, seed {options.seed}", flush=True)
    results = []

    def report(number, value, killed, account):
        results.append((number, killed))
        verdict = "killed" if killed else "SURVIVED"
        print(f"{verdict} always {value}: {found[number]}\n    {account}", flush=True)

    survey = Survey(found, options.survey)
    trials = Trials(table, survey, chosen, options.seconds, report)
    settings = "-p", "no:terminal", "-o", "addopts=", "-o", "faulthandler_timeout=0"
    status = pytest.main([*settings, f"--basetemp={temporary}", *options.tests], [trials])
    for test in trials.failed_unharmed:
        print(f"Left out, since it fails with no mutant: {test}")
    if not trials.finished:
        sys.exit(f"the trials did not finish: {status!r}")
    return survey, results


def _report_unmet(options, found, survey):
    outcomes = list(product(range(len(found)), (False, True)))
    unmet = [outcome for outcome in outcomes if not survey.meeting[outcome]]
    for number, value in unmet if options.unmet else ():
        print(f"never {value}: {found[number]}")
    print(
        f"No test can kill {len(unmet)} of all {len(outcomes)} mutants, as none is changed by them."
    )


def main():
    parser = argparse.ArgumentParser(description=mutation.__doc__.partition("\n")[0])
    parser.add_argument("tests", nargs="*", metavar="TEST", default=TESTS)
    parser.add_argument("--count", type=int, default=200, help="of conditions")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", action="append", help="those of the sample with this in them")
    parser.add_argument("--seconds", type=float, default=math.inf, help="of tests for each mutant")
    parser.add_argument("--unmet", action="store_true", help="list the outcomes that no test meets")
    parser.add_argument("--survey", type=argparse.FileType("a+"), help="keeps the unharmed run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "copy")
        _copy_checkout(copy)
        os.chdir(copy)
        # Nothing of ecmsg is imported yet, so the tests and their processes get the copy.
        sys.path[0] = os.environ["PYTHONPATH"] = str(copy)
        # Some guards have only slow tests. Set it to nothing to go without them.
        os.environ.setdefault("ECMSG_TEST_SLOW", "1")
        os.environ.pop("ECMSG_TEST_SERVICES", None)  # Those tests fail in a fork with no mutant.
        table_path = Path(scratch, "table")
        found = _plant_probes(table_path)
        table = Table.create(table_path, len(found))
        # The unharmed run is confined too, so that a refusal is never mistaken for a kill.
        attach(str(table_path))
        survey, results = _run_trials(options, found, table, Path(scratch, "tests"))
        os.chdir(scratch)  # The confinement takes the names that are removed to lie here.
    _report_unmet(options, found, survey)
    if not results:
        return 0
    count = len(results) // 2
    kills = sum(killed for _, killed in results)
    guarded = count - len({number for number, killed in results if not killed})
    print(f"{kills} of {len(results)} mutants killed: {kills / len(results):.1%}", end=" ")
    print(f"(target: {TARGET:.0%}). Both were killed for {guarded} of {count} conditions.")
    return int(kills < TARGET * len(results))


if __name__ == "__main__":
    sys.exit(main())
