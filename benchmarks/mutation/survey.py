"""What the unharmed tests show: the cost of each, and the outcomes that it meets."""

import json
import re
from collections import Counter, defaultdict
from functools import cache
from itertools import chain, zip_longest
from typing import NamedTuple

# An outcome that is so many lines away counts half.
_NEAR_LINES = 10


class Cost(NamedTuple):
    cpu_seconds: float  # Without the test's other processes.
    seconds: float


class Survey:
    """Given a text `file`, it starts from what is there and adds a line for each further test."""

    def __init__(self, conditions, file=None):
        self._conditions, self._file = conditions, file
        self.costs, self.meeting = {}, defaultdict(set)
        self._outcomes_in = defaultdict(list)
        for number, condition in enumerate(conditions):
            self._outcomes_in[condition.path] += [(number, False), (number, True)]

    def load(self, tests):
        """Take in the saved lines of these tests. A condition is known by its `key`."""
        if self._file:
            numbers = {condition.key: number for number, condition in enumerate(self._conditions)}
            self._file.seek(0)
            for test, cost, met in map(json.loads, self._file):
                if test in tests:
                    known = [(numbers[key], value) for key, value in met if key in numbers]
                    self._note(test, Cost(*cost), known)

    def add(self, test, cost, outcomes):
        self._note(test, cost, outcomes)
        if self._file:
            met = [(self._conditions[number].key, value) for number, value in outcomes]
            print(json.dumps([test, cost, met]), file=self._file, flush=True)

    def _note(self, test, cost, outcomes):
        self.costs[test] = cost
        for outcome in outcomes:
            self.meeting[outcome].add(test)

    def likeliest_first(self, number, value):
        """Return the tests that meet this outcome, those about the condition's subject first.

        Such a test meets outcomes near it which few others do, or has words in its name that the
        condition has and few other tests do. Its cost counts against it.
        """
        interest = dict.fromkeys(sorted(self.meeting[number, value]), 0)
        condition = self._conditions[number]
        for outcome in self._outcomes_in[condition.path]:
            lines_away = abs(self._conditions[outcome[0]].node.lineno - condition.node.lineno)
            for test in self.meeting[outcome] & interest.keys():
                interest[test] += 1 / len(self.meeting[outcome]) / (_NEAR_LINES + lines_away)
        by_outcomes = sorted(interest, key=lambda test: self.costs[test].seconds / interest[test])
        by_words = self._named_alike(condition, by_outcomes)
        return list(dict.fromkeys(filter(None, chain(*zip_longest(by_outcomes, by_words)))))

    def _named_alike(self, condition, tests):
        likeness = Counter()
        for stem in _stems(f"{condition.path.stem} {condition.name.partition(' ')[2]}"):
            sharing = [test for test in tests if stem in _stems(test)]
            likeness.update(dict.fromkeys(sharing, 1 / (len(sharing) or 1)))
        return sorted(likeness, key=lambda test: self.costs[test].seconds / likeness[test] ** 2)


@cache
def _stems(text):
    return {word[:5] for word in re.findall("[a-z]{4,}", text.lower())}
