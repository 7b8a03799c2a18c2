"""A pytest plugin that runs the tests once unharmed, and then on each mutant, in a fork."""

import gc
import os
import resource
import signal
import sys
import time
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

import pytest

from benchmarks.mutation import probe

# A mutant that makes a test take this many times as long, and some seconds more, has hung it.
SLOWDOWN, SPARE_CPU_SECONDS, SPARE_SECONDS = 4, 3, 20
MEMORY_LIMIT = 4 * 2**30


class Cost(NamedTuple):
    cpu_seconds: float
    seconds: float


class Trials:
    """Calls `report(number, value, killed, account)` for each mutant of `count` conditions."""

    def __init__(self, count, cpu_seconds, report):
        self._count, self._cpu_seconds, self._report = count, cpu_seconds, report
        self._costs, self._meeting = {}, defaultdict(list)
        self._failed = self._skipped = False
        self.failed_unharmed = []

    def pytest_runtest_logreport(self, report):
        self._failed |= report.failed
        self._skipped |= report.skipped

    def pytest_runtest_makereport(self, item, call):
        if probe.forced and call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception):
            os._exit(1)  # A report and a teardown would take longer than most tests.

    def pytest_runtestloop(self, session):
        if session.testsfailed:
            raise session.Interrupted("some tests could not be collected")
        for test, following in zip(session.items, [*session.items[1:], None], strict=True):
            self._watch(test, following)
        gc.freeze()  # Or each child's collector would copy every page.
        self._check_control()
        for number in range(self._count):
            for value in (False, True):
                self._report(number, value, *self._try(number, value))
        return True

    def _watch(self, test, following):
        """Run a test unharmed, and note its cost and the conditions that it meets."""
        probe.met.clear()
        self._failed = self._skipped = False
        cpu_before, before = time.process_time(), time.monotonic()
        test.ihook.pytest_runtest_protocol(item=test, nextitem=following)
        if self._failed or test.get_closest_marker("xfail"):
            self.failed_unharmed.append(test.nodeid)
            return
        if self._skipped:  # Or, as its file's cheapest, it would be the control.
            return
        self._costs[test] = Cost(time.process_time() - cpu_before, time.monotonic() - before)
        for outcome in probe.met.copy():
            self._meeting[outcome].append(test)

    def _check_control(self):
        """A mutant that changes nothing must survive, or every kill would be in doubt."""
        one_of_each_file = {test.path: test for test in self._cheapest_first(self._costs)[::-1]}
        if killer := self._first_to_fail(list(one_of_each_file.values()), {self._count: True}):
            sys.exit(f"{killer} fails in a forked process with no mutant")

    def _cheapest_first(self, tests):
        return sorted(tests, key=self._costs.get)

    def _try(self, number, value):
        affected = self._cheapest_first(self._meeting[number, not value])
        if not affected:
            return False, f"no test meets it {not value}"
        tests, spent = [], 0
        for test in affected:
            if spent < self._cpu_seconds:
                tests.append(test)
                spent += self._costs[test].cpu_seconds
        if killer := self._first_to_fail(tests, {number: value}):
            return True, killer
        return False, f"passes {len(tests)} of the {len(affected)} tests that it changes"

    def _first_to_fail(self, tests, forced):
        reading, writing = os.pipe()
        if not (child := os.fork()):
            try:
                self._run_in_child(tests, forced, writing)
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
        return tests[begun - 1].nodeid + (" (hung)" if status < 0 else "")

    def _run_in_child(self, tests, forced, progress):
        os.setpgid(0, 0)
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
        probe.forced.update(forced)
        for test, following in zip(tests, [*tests[1:], None], strict=True):
            os.write(progress, b".")
            cost = self._costs[test]
            signal.setitimer(signal.ITIMER_PROF, SLOWDOWN * cost.cpu_seconds + SPARE_CPU_SECONDS)
            signal.setitimer(signal.ITIMER_REAL, SLOWDOWN * cost.seconds + SPARE_SECONDS)
            test.ihook.pytest_runtest_protocol(item=test, nextitem=following)
