"""A pytest plugin that runs the tests once unharmed, and then on each mutant, in a fork."""

import gc
import os
import resource
import signal
import time
from contextlib import suppress
from itertools import pairwise

import pytest

from benchmarks.mutation.survey import Cost

# A mutant that makes a test take this many times as long, and some seconds more, has hung it.
SLOWDOWN, SPARE_CPU_SECONDS, SPARE_SECONDS = 4, 3, 20
MEMORY_LIMIT = 4 * 2**30
# These notice needless work and needless warnings anywhere, and so are near no condition.
ALWAYS_TRIED = "tests/client/days/"


class Trials:
    """Calls `report(number, value, killed, account)` for both mutants of each of `numbers`."""

    def __init__(self, table, survey, numbers, seconds, report):
        self._table, self._survey, self._numbers = table, survey, numbers
        self._seconds, self._report = seconds, report
        self._tests, self._controls = {}, {}
        self._failed = self._skipped = self._is_child = False
        self.failed_unharmed, self.finished = [], False

    def pytest_runtest_logreport(self, report):
        self._failed |= report.failed
        self._skipped |= report.skipped

    def pytest_runtest_makereport(self, item, call):
        failed = call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception)
        if self._is_child and failed:
            os._exit(1)  # A report and a teardown would take longer than most tests.

    def pytest_runtestloop(self, session):
        if session.testsfailed:
            raise session.Interrupted("some tests could not be collected")
        self._tests = {test.nodeid: test for test in session.items}
        self._survey.load(self._tests)
        new = [test for test in session.items if test.nodeid not in self._survey.costs]
        for test, following in pairwise([*new, None]):
            self._watch(test, following)
        gc.freeze()  # Or each child's collector would copy every page.
        for number in self._numbers:
            for value in (False, True):
                self._report(number, value, *self._try(number, value))
        self.finished = True
        return True

    def _watch(self, test, following):
        """Run a test unharmed, and note its cost and the outcomes that it meets."""
        self._table.clear()
        self._failed = self._skipped = False
        cpu_before, before = time.process_time(), time.monotonic()
        test.ihook.pytest_runtest_protocol(item=test, nextitem=following)
        cost = Cost(time.process_time() - cpu_before, time.monotonic() - before)
        if self._failed or test.get_closest_marker("xfail"):
            self.failed_unharmed.append(test.nodeid)
        elif not self._skipped:
            self._survey.add(test.nodeid, cost, self._table.met())

    def _try(self, number, value):
        affected = self._survey.likeliest_first(number, not value)
        if not affected:
            return False, f"no test meets it {not value}"
        tests, spent = [], 0
        for test in affected:
            if spent < self._seconds:
                tests.append(test)
                spent += self._survey.costs[test].seconds
        tests += [test for test in affected[len(tests) :] if test.startswith(ALWAYS_TRIED)]
        untried = tests
        while failure := self._first_to_fail(untried, (number, value)):
            place, manner = failure
            if self._passes_in_a_fork(untried[place]):
                return True, untried[place] + manner
            untried = untried[place + 1 :]
        return False, f"passes {len(tests)} of the {len(affected)} tests that it changes"

    def _passes_in_a_fork(self, test):
        """The control: a test that also fails with no mutant has killed nothing."""
        if test not in self._controls:
            self._controls[test] = not self._first_to_fail([test], None)
            if not self._controls[test]:
                self.failed_unharmed.append(test)
        return self._controls[test]

    def _first_to_fail(self, tests, mutant):
        """Return the place in `tests` of the one that fails, and how it does, or None."""
        self._table.clear()
        if mutant:
            self._table.force(*mutant)
        reading, writing = os.pipe()
        if not (child := os.fork()):
            try:
                self._run_in_child(tests, writing)
                os._exit(0)
            finally:
                os._exit(1)
        os.close(writing)
        try:
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child, signal.SIGKILL)  # Whatever the test had started.
        with os.fdopen(reading, "rb") as pipe:
            begun = len(pipe.read())
        if status == 0:
            return None
        return begun - 1, " (hung)" if status < 0 else ""

    def _run_in_child(self, tests, progress):
        os.setpgid(0, 0)
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
        self._is_child = True
        for test, following in pairwise([*map(self._tests.get, tests), None]):
            os.write(progress, b".")
            cost = self._survey.costs[test.nodeid]
            signal.setitimer(signal.ITIMER_PROF, SLOWDOWN * cost.cpu_seconds + SPARE_CPU_SECONDS)
            signal.setitimer(signal.ITIMER_REAL, SLOWDOWN * cost.seconds + SPARE_SECONDS)
            test.ihook.pytest_runtest_protocol(item=test, nextitem=following)
